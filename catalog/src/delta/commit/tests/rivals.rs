//! Random transactions that overlap, against a model in which they run one after the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::prelude::{col, lit};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sandbar_common::ErrorCode::TransactionConflict;

use super::{FEED, Table, VECTORS, definition};
use crate::delta::commit::{Operation, TableChange, Transaction};
use crate::delta::tests::fixture::query;
use crate::delta::{AsOf, ChangeRange, ChangeStart};
use crate::testing::code;

const SERIALIZABLE: (&str, &str) = ("delta.isolationLevel", "Serializable");

/// `p` and `v` by `id`.
type Model = BTreeMap<i64, (i64, i64)>;

#[derive(Clone, Copy, Debug)]
enum Statement {
    /// Four rows, whose ids start here.
    Insert(i64),
    /// Deletes a third of the ids from here to 10 above, and updates another.
    Merge(i64),
    /// Moves the odd ids of a partition to the next.
    Move(i64),
    DeletePartition(i64),
    /// Replaces a partition by a row with this id.
    Overwrite(i64, i64),
    /// Inserts a row with this id, which holds the number of rows in a partition.
    Count(i64, i64),
    Compact,
}

impl Statement {
    fn random(random: &mut StdRng, next_id: &mut i64) -> Self {
        let (id, partition) = (*next_id, random.random_range(0..3));
        *next_id += 4;
        match random.random_range(-4..12) {
            ..4 => Self::Insert(id),
            4..7 => Self::Merge((id - random.random_range(0..40)).max(0)),
            7 => Self::Move(partition),
            8 => Self::DeletePartition(partition),
            9 => Self::Overwrite(partition, id),
            10 => Self::Count(partition, id),
            _ => Self::Compact,
        }
    }

    fn apply(self, model: &mut Model, partitioned: bool) {
        match self {
            Self::Insert(first) => model.extend((first..first + 4).map(|id| (id, (id / 3 % 3, 0)))),
            Self::Merge(first) => model.retain(|id, (_, v)| {
                let is_hit = (first..first + 10).contains(id);
                *v += i64::from(is_hit && id % 3 == 1);
                !(is_hit && id % 3 == 0)
            }),
            Self::Move(from) => {
                for (_, (p, _)) in model
                    .iter_mut()
                    .filter(|(id, row)| *id % 2 == 1 && row.0 == from)
                {
                    *p = (from + 1) % 3;
                }
            }
            Self::DeletePartition(gone) => model.retain(|_, (p, _)| *p != gone),
            Self::Overwrite(gone, id) => {
                model.retain(|_, (p, _)| partitioned && *p != gone);
                model.insert(id, (gone, 0));
            }
            Self::Count(of, id) => {
                let count = model.values().filter(|(p, _)| *p == of).count();
                model.insert(id, (of, count as i64));
            }
            Self::Compact => {}
        }
    }

    async fn run(self, table: &Table, transaction: &Transaction) {
        let (operation, view) = (Operation::new("ANY"), transaction.snapshot().await.unwrap());
        match self {
            Self::Insert(first) => {
                let rows = (first..first + 4).map(|id| format!("({id}, {}, 0)", id / 3 % 3));
                let sql = format!("VALUES {}", rows.format(", "));
                table.insert(transaction, &sql).await.unwrap();
            }
            Self::Merge(first) => {
                let kind = "CASE id % 3 WHEN 0 THEN 2 WHEN 1 THEN 3 END";
                let rest =
                    format!(", id, p, v + 1 FROM t WHERE id BETWEEN {first} AND {first} + 9");
                table.change(transaction, kind, &rest).await.unwrap();
            }
            Self::Move(from) => {
                let rest = format!(", id, (p + 1) % 3, v FROM t WHERE p = {from} AND id % 2 = 1");
                table.change(transaction, "3", &rest).await.unwrap();
            }
            Self::DeletePartition(gone) => {
                let (filters, state) = ([col("p").eq(lit(gone))], table.state(&view));
                let deleted = transaction.delete_partitions(operation, &filters, &state);
                let from_log = deleted.await.unwrap().is_some();
                assert_eq!(from_log, !view.partition_columns().is_empty());
                if !from_log {
                    let rest = format!(" FROM t WHERE p = {gone}");
                    table.change(transaction, "2", &rest).await.unwrap();
                }
            }
            Self::Overwrite(gone, id) => {
                let sql = format!("VALUES ({id}, {gone}, 0)");
                let plan = table.plan(transaction, &sql).await;
                let written = transaction.overwrite_partitions(operation, plan, table.context());
                written.await.unwrap();
            }
            Self::Count(of, id) => {
                let sql = format!("SELECT {id} AS a, {of} AS b, count(*) FROM t WHERE p = {of}");
                table.insert(transaction, &sql).await.unwrap();
            }
            Self::Compact => {
                let files = view.files().await.unwrap().files().to_vec();
                let bins = files.iter().cloned();
                let bins = bins.into_group_map_by(|file| file.partition_values.clone());
                let added = transaction.compact(bins.into_values().collect(), table.context());
                let added = added.await.unwrap();
                transaction
                    .swap_files(operation, files, added, false)
                    .unwrap();
            }
        }
    }
}

fn lines(model: &Model) -> Vec<String> {
    let lines = model.iter().map(|(id, (p, v))| format!("{id}|{p}|{v}"));
    lines.collect()
}

async fn rows(table: Arc<dyn TableProvider>, filter: &str) -> Vec<String> {
    let sql = format!("SELECT id, p, v FROM t {filter} ORDER BY id");
    query(table, &sql).await.unwrap()
}

/// The feed of the latest commit must lead from the rows before it to those after it.
async fn check_feed(table: &Table, before: &Model, after: &Model) {
    let latest = table.latest().await;
    let range = ChangeRange {
        start: ChangeStart::AtVersion(latest.version()),
        end: AsOf::Latest,
    };
    let sql = "SELECT _change_type, id, p, v FROM t";
    let feed = query(latest.changes(range).await.unwrap(), sql)
        .await
        .unwrap();
    let of_type = |kind: &str| {
        let rows = feed.iter().filter_map(|row| row.strip_prefix(kind));
        rows.map(|row| row[1..].to_owned()).collect_vec()
    };
    let [old, new] = [of_type("update_preimage"), of_type("update_postimage")];
    let ids = |rows: &[String]| {
        let ids = rows
            .iter()
            .map(|row| row.split('|').next().unwrap().to_owned());
        ids.sorted().collect_vec()
    };
    assert_eq!(ids(&old), ids(&new));
    let mut rows = BTreeSet::from_iter(lines(before));
    for gone in old.iter().chain(&of_type("delete")) {
        assert!(rows.remove(gone), "{gone} was not there");
    }
    for added in new.into_iter().chain(of_type("insert")) {
        assert!(rows.insert(added), "a row came twice");
    }
    assert_eq!(rows, BTreeSet::from_iter(lines(after)));
}

struct Open {
    transaction: Transaction,
    read_version: i64,
    sees: Model,
    statements: Vec<Statement>,
}

#[tokio::test]
async fn overlapping_transactions_are_serializable() {
    let (mut conflicts, mut overtaken) = (0, 0);
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let partitioned = seed & 1 == 0;
        let mut properties = vec![SERIALIZABLE, FEED];
        properties.extend((seed & 2 == 0).then_some(VECTORS));
        properties.extend((seed & 4 == 0).then_some(("delta.columnMapping.mode", "id")));
        let first = Table::create(definition(partitioned, &properties)).await;
        let tables = [first.reopen(), first];
        let mut open: [Option<Open>; 2] = [None, None];
        let (mut model, mut version, mut next_id) = (Model::new(), 0, 0);
        for _ in 0..50 {
            let writer = usize::from(random.random_bool(0.3));
            let table = &tables[writer];
            let mut current = match open[writer].take() {
                Some(current) => current,
                None => Open {
                    transaction: table.begin().await,
                    read_version: version,
                    sees: model.clone(),
                    statements: Vec::new(),
                },
            };
            let statement = Statement::random(&mut random, &mut next_id);
            statement.run(table, &current.transaction).await;
            statement.apply(&mut current.sees, partitioned);
            current.statements.push(statement);
            let Open { statements, .. } = &current;
            let context = format!("seed {seed}, after version {version}: {statements:?}");
            if random.random_bool(0.1) {
                let view = current.transaction.snapshot().await.unwrap();
                let seen = rows(view.provider(false), "").await;
                assert_eq!(seen, lines(&current.sees), "{context}");
            }
            if random.random_bool(0.45) {
                open[writer] = Some(current);
                continue;
            }
            let has_rival = current.read_version < version;
            match table.commit(current.transaction).await {
                Ok(committed) if committed > version => {
                    let before = model.clone();
                    for statement in current.statements {
                        statement.apply(&mut model, partitioned);
                    }
                    check_feed(table, &before, &model).await;
                    (version, overtaken) = (committed, overtaken + usize::from(has_rival));
                }
                // It changed nothing, and so takes its place where it began.
                Ok(_) => {}
                Err(error) => {
                    assert_eq!(error.code(), TransactionConflict, "{context}: {error}");
                    assert!(has_rival, "{context}");
                    conflicts += 1;
                }
            }
            let found = rows(table.latest().await.provider(false), "").await;
            assert_eq!(found, lines(&model), "{context}");
        }
    }
    assert!(conflicts > 10 && overtaken > 3, "{conflicts} {overtaken}");
}

#[tokio::test]
async fn rivals_conflict_only_where_the_isolation_level_says() {
    use Statement::{Compact, Count, DeletePartition, Insert, Merge, Move, Overwrite};
    // The rival, we, and whether that conflicts by default and when serializable.
    let cases = [
        (Insert(20), Insert(30), false, false),
        (Insert(20), DeletePartition(0), false, true),
        (Insert(20), Merge(0), false, false),
        (Insert(20), Compact, false, false),
        (Compact, Insert(20), false, false),
        (Compact, Compact, true, true),
        (Compact, Merge(0), true, true),
        (Merge(0), Merge(1), true, true),
        (DeletePartition(0), DeletePartition(1), false, false),
        (Overwrite(2, 20), Overwrite(2, 30), true, true),
        (Overwrite(1, 20), Overwrite(2, 30), false, false),
        (Move(1), Count(2, 20), true, true),
        (Count(0, 20), Count(0, 30), true, true),
        (Count(1, 20), Count(0, 30), false, false),
    ];
    for (theirs, ours, by_default, when_serializable) in cases {
        for (properties, conflicts) in [(&[][..], by_default), (&[SERIALIZABLE], when_serializable)]
        {
            let table = Table::create(definition(true, properties)).await;
            table
                .append("VALUES (0, 0, 0), (1, 0, 0), (3, 1, 0)")
                .await
                .unwrap();
            let (rival, transaction) = (table.begin().await, table.begin().await);
            ours.run(&table, &transaction).await;
            theirs.run(&table, &rival).await;
            table.commit(rival).await.unwrap();
            assert_eq!(
                code(table.commit(transaction).await),
                conflicts.then_some(TransactionConflict),
                "{ours:?} after {theirs:?} with {properties:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_new_constraint_and_an_append_exclude_each_other() {
    for append_first in [true, false] {
        let table = Table::create(definition(false, &[])).await;
        let (append, alter) = (table.begin().await, table.begin().await);
        table.insert(&append, "VALUES (1, 1, -1)").await.unwrap();
        let view = alter.snapshot().await.unwrap();
        assert!(rows(view.provider(false), "WHERE v < 0").await.is_empty());
        let (name, expression) = ("c".to_owned(), "v >= 0".to_owned());
        let change = TableChange::AddConstraint { name, expression };
        alter.alter(change).await.unwrap();
        let [first, second] = if append_first {
            [append, alter]
        } else {
            [alter, append]
        };
        table.commit(first).await.unwrap();
        assert_eq!(code(table.commit(second).await), Some(TransactionConflict));
    }
}

#[tokio::test]
async fn eight_busy_writers_all_get_through() {
    let first = Table::create(definition(false, &[])).await;
    let writers = (0..8).map(|writer| {
        let table = first.reopen();
        async move {
            for id in writer * 5..writer * 5 + 5 {
                table.append(&format!("VALUES ({id}, 0, 0)")).await.unwrap();
            }
        }
    });
    futures::future::join_all(writers).await;
    let sql = "SELECT count(*), count(DISTINCT id) FROM t";
    assert_eq!(first.query(sql).await, ["40|40"]);
    assert_eq!(first.latest().await.version(), 40);
}
