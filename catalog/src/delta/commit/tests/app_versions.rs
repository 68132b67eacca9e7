//! Applications' versions: what the log keeps of them, and who wins a race.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use rand::prelude::*;
use sandbar_common::ErrorCode::{CommitOutcomeUnknown, TransactionConflict};

use super::{Table, Transaction, definition};
use crate::delta::tests::store::Fault;
use crate::testing::code;

const ROW: &str = "VALUES (1, 1, 10)";
const COUNT: &str = "SELECT count(*) FROM t";

async fn version(table: &Table, app_id: &str) -> Option<i64> {
    table.latest().await.app_version(app_id).await.unwrap()
}

/// A row, and the next version of each application.
async fn advance(table: &Table, app_ids: &[&str]) -> Transaction {
    let transaction = table.begin().await;
    table.insert(&transaction, ROW).await.unwrap();
    for app_id in app_ids {
        let seen = version(table, app_id).await;
        let set = transaction.set_app_version(app_id, seen, seen.map_or(0, |it| it + 1));
        set.await.unwrap();
    }
    transaction
}

#[tokio::test]
async fn of_racing_commits_those_land_that_share_no_application_with_an_earlier_one() {
    for seed in 0..3 {
        let mut random = StdRng::seed_from_u64(seed);
        let first = Table::create(definition(false, &[("delta.checkpointInterval", "4")])).await;
        let processes = [first.reopen(), first];
        let (mut model, mut history) = (HashMap::new(), Vec::new());
        for _ in 0..6 {
            let mut racers = Vec::new();
            for _ in 0..3 {
                let apps = ["a", "b", "c"].into_iter();
                let apps = Vec::from_iter(apps.filter(|_| random.random_bool(0.4)));
                let table = &processes[random.random_range(0..2)];
                racers.push((table, advance(table, &apps).await, apps));
            }
            let mut taken = Vec::new();
            for (table, transaction, apps) in racers {
                let is_late = apps.iter().any(|app| taken.contains(app));
                let failure = code(table.commit(transaction).await);
                assert_eq!(failure, is_late.then_some(TransactionConflict));
                if !is_late {
                    for app in apps {
                        *model.entry(app).or_insert(-1) += 1;
                        taken.push(app);
                    }
                    history.push((table.latest().await, model.clone()));
                }
            }
        }
        let afresh = processes[0].reopen();
        assert_eq!(afresh.query(COUNT).await, [history.len().to_string()]);
        history.push((afresh.latest().await, model));
        for (snapshot, model) in history.iter().rev() {
            for app in ["a", "b", "c"] {
                assert_eq!(snapshot.app_version(app).await, Ok(model.get(app).copied()));
            }
        }
    }
}

#[tokio::test]
async fn a_lookup_reads_only_the_commits_since_the_last_one() {
    let table = Table::create(definition(false, &[])).await;
    for _ in 0..3 {
        table.commit(advance(&table, &["a"]).await).await.unwrap();
    }
    let latest = table.latest().await;
    table.store.take_requests();
    assert_eq!(latest.app_version("a").await, Ok(Some(2)));
    assert_eq!(latest.app_version("b").await, Ok(None));
    let only = format!("GET _delta_log/{:020}.json", 3);
    assert_eq!(table.store.take_requests(), [only]);
}

#[tokio::test]
async fn a_commit_in_doubt_cannot_be_doubled() {
    let table = Table::create(definition(false, &[])).await;
    let transaction = advance(&table, &["a"]).await;
    table.store.goes_down.store(true, Relaxed);
    table.store.fail(".json", Fault::After, 1);
    assert_eq!(
        code(table.commit(transaction).await),
        Some(CommitOutcomeUnknown)
    );
    table.store.is_down.store(false, Relaxed);
    let again = table.begin().await.set_app_version("a", None, 0).await;
    assert_eq!(code(again), Some(TransactionConflict));
    assert_eq!(table.query(COUNT).await, ["1"]);
}

#[tokio::test]
async fn a_version_expires_as_the_table_says() {
    for (period, kept) in [("interval 0 seconds", None), ("30 days", Some(0))] {
        let properties = [("delta.setTransactionRetentionDuration", period)];
        let table = Table::create(definition(false, &properties)).await;
        table.commit(advance(&table, &["a"]).await).await.unwrap();
        assert_eq!(version(&table, "a").await, kept);
    }
}
