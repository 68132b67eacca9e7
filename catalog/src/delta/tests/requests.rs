//! Pruning and caching, proved by what is asked of storage.

use parquet::file::properties::WriterProperties;
use serde_json::json;

use super::fixture::{self, CACHE_ON, Fixture, ids_batch, metric, remove};
use crate::delta::AsOf;

/// Ten files of 100 ids each, in partitions `even` and `odd` by turns.
async fn ten_files() -> Fixture {
    let table = Fixture::create(&[("id", "long"), ("side", "string")], &["side"], json!({})).await;
    for file in 0..10 {
        let mut add = table.write_ids(file * 100..file * 100 + 100).await;
        add["add"]["partitionValues"] = json!({"side": (["even", "odd"][file as usize % 2])});
        table.commit([add]).await;
    }
    table
}

fn data_files_read(table: &Fixture) -> Vec<String> {
    let requests = table.store.take_requests().into_iter();
    let mut files: Vec<_> = requests
        .filter_map(|r| Some(r.strip_prefix("GET ")?.strip_suffix(".parquet")?.to_owned()))
        .collect();
    files.sort();
    files
}

#[tokio::test]
async fn only_files_that_may_match_are_read_and_each_in_one_request() {
    for (filter, sum, files) in [
        ("id = 250", "250", &["2"][..]),
        ("id IN (5, 905, 906, 907, 5000)", "2723", &["0", "9"]),
        ("id BETWEEN 199 AND 200", "399", &["1", "2"]),
        ("side = 'odd' AND id < 400", "49900", &["1", "3"]),
        ("upper(side) LIKE '%VE%' AND id >= 700", "84950", &["8"]),
        ("(side = 'odd' AND id > 998) OR id = 1", "1000", &["0", "9"]),
        ("CAST(id AS DOUBLE) > 998.5", "999", &["9"]),
        ("\"$path\" = 's3://bucket/t/4.parquet'", "44950", &["4"]),
        ("id IS NULL", "NULL", &[]),
        (
            "id = (SELECT max(v) FROM (VALUES (1), (777)) AS s(v))",
            "777",
            &["7"],
        ),
        (
            "id IN (SELECT v FROM (VALUES (1), (777)) AS s(v))",
            "778",
            &["0", "7"],
        ),
    ] {
        let table = ten_files().await;
        let rows = table
            .query(&format!("SELECT sum(id) FROM t WHERE {filter}"))
            .await;
        assert_eq!(rows.unwrap(), [sum], "{filter}");
        assert_eq!(data_files_read(&table), files, "{filter}");
    }
}

#[tokio::test]
async fn counts_come_from_the_log_where_it_is_exact() {
    let table = ten_files().await;
    let add = table.write_ids(1000..1100).await;
    table.commit([fixture::with_deleted(&add, 0..30)]).await;
    assert_eq!(
        table.query("SELECT count(*) FROM t").await.unwrap(),
        ["1070"]
    );
    let in_partition = table
        .query("SELECT count(*) FROM t WHERE side = 'odd'")
        .await;
    assert_eq!(in_partition.unwrap(), ["500"]);
    assert_eq!(data_files_read(&table), [""; 0]);

    let mut without_statistics = table.write_ids(0..7).await;
    without_statistics["add"]["stats"] = json!(null);
    table.commit([without_statistics]).await;
    assert_eq!(
        table.query("SELECT count(*) FROM t").await.unwrap(),
        ["1077"]
    );
}

#[tokio::test]
async fn a_repeat_query_costs_one_listing() {
    let table = ten_files().await;
    let sql = "SELECT sum(id) FROM t WHERE id % 2 = 0";
    assert_eq!(table.query(sql).await.unwrap(), ["249500"]);
    table.store.take_requests();
    assert_eq!(table.query(sql).await.unwrap(), ["249500"]);
    assert_eq!(table.store.take_requests(), ["LIST _delta_log"]);
}

#[tokio::test]
async fn with_the_cache_off_every_query_reads_its_files() {
    let table = ten_files().await;
    let snapshot = table.reopen(0).snapshot(AsOf::Latest).await.unwrap();
    for _ in 0..2 {
        let rows = fixture::query(snapshot.provider(false), "SELECT sum(id) FROM t").await;
        assert_eq!(rows.unwrap(), ["499500"]);
        assert_eq!(data_files_read(&table).len(), 10);
    }
}

#[tokio::test]
async fn a_new_commit_costs_only_that_commit_and_its_files() {
    let table = ten_files().await;
    let sql = "SELECT count(*), max(id) FROM t WHERE id >= 0";
    let doomed = table.write_ids(5000..5001).await;
    table.commit([doomed.clone()]).await;
    assert_eq!(table.query(sql).await.unwrap(), ["1001|5000"]);
    table
        .commit([remove(&doomed), table.write_ids(2000..2002).await])
        .await;
    table.store.take_requests();

    assert_eq!(table.query(sql).await.unwrap(), ["1002|2001"]);
    let mut reads = table.store.take_requests();
    reads.retain(|request| request.starts_with("GET"));
    reads.dedup();
    assert_eq!(
        reads,
        [
            format!("GET {}", fixture::commit_path(12)),
            "GET 11.parquet".into()
        ]
    );
}

#[tokio::test]
async fn row_groups_and_pages_are_skipped_and_a_second_touch_caches() {
    let table = Fixture::create(&[("id", "long")], &[], json!({})).await;
    let layout = WriterProperties::builder()
        .set_max_row_group_row_count(Some(100_000))
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(4096);
    let add = table
        .write_with(&ids_batch(0..400_000), layout.build())
        .await;
    let size = add["add"]["size"].as_u64().unwrap() as usize;
    table.commit([add]).await;
    let snapshot = table.reopen(CACHE_ON).snapshot(AsOf::Latest).await.unwrap();
    let lookup = async || {
        let sql = "SELECT id FROM t WHERE id = 150000";
        let (rows, plan) = fixture::execute(snapshot.provider(false), sql)
            .await
            .unwrap();
        assert_eq!(rows, ["150000"]);
        plan
    };

    let first = lookup().await;
    assert_eq!(metric(&first, "row_groups_skipped"), 3);
    assert_eq!(metric(&first, "page_rows_skipped"), 100_000 - 8192);
    assert!(metric(&first, "bytes_skipped") > size / 2);
    assert!(metric(&first, "bytes_read") < size / 10);
    assert_eq!(metric(&lookup().await, "cache_misses"), 1);
    let third = lookup().await;
    assert_eq!(
        (metric(&third, "cache_hits"), metric(&third, "bytes_read")),
        (1, 0)
    );
}

#[tokio::test]
async fn a_limit_reads_no_more_than_it_needs() {
    let table = ten_files().await;
    assert_eq!(
        table.query("SELECT id FROM t LIMIT 5").await.unwrap().len(),
        5
    );
    assert!(data_files_read(&table).len() <= 2);
}
