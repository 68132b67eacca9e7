use std::ops::Range;
use std::sync::Arc;

use delta_kernel::Engine;
use sandbar_common::{Error, ErrorCode};
use serde_json::{Value, json};

use super::CommitInfo;
use crate::delta::AsOf;
use crate::delta::tests::fixture::{
    CACHE_ON, Fixture, commit_path, metadata, protocol, query, remove, with_deleted,
};

const ID: [(&str, &str); 1] = [("id", "long")];

fn at(seconds: i64) -> Value {
    json!({"commitInfo": {"timestamp": seconds * 1000}})
}

/// Version `n` is committed at `seconds[n]`, and has `n` rows.
async fn table_with_times(seconds: &[i64]) -> Fixture {
    let table = Fixture::empty();
    table
        .commit([at(seconds[0]), protocol(), metadata(&ID, &[], json!({}))])
        .await;
    for (id, time) in (0..).zip(&seconds[1..]) {
        table
            .commit([table.write_ids(id..id + 1).await, at(*time)])
            .await;
    }
    table
}

/// Writes a checkpoint of `version`, and deletes the commits before it as log cleanup does.
pub(in crate::delta) async fn clean_up_before(table: &Fixture, version: u64) {
    checkpoint(table, version).await;
    delete_commits(table, 0..version).await;
}

pub(in crate::delta) async fn checkpoint(table: &Fixture, version: u64) {
    let snapshot = table
        .reopen(0)
        .snapshot(AsOf::Version(version as i64))
        .await
        .unwrap();
    let kernel = Arc::clone(snapshot.kernel());
    let write = move |engine: &dyn Engine| kernel.checkpoint(engine, None).map(|_| ());
    snapshot.table().log.run(write).await.unwrap();
}

async fn delete_commits(table: &Fixture, versions: Range<u64>) {
    for version in versions {
        table.delete(&commit_path(version)).await;
    }
}

async fn version_at(table: &Fixture, micros: i64) -> i64 {
    table
        .table
        .snapshot(AsOf::Timestamp(micros))
        .await
        .unwrap()
        .version()
}

async fn refusal(table: &Fixture, as_of: AsOf) -> Error {
    table.reopen(0).snapshot(as_of).await.unwrap_err()
}

#[track_caller]
pub(in crate::delta) fn assert_error(error: &Error, code: ErrorCode, parts: &[&str]) {
    assert_eq!(error.code(), code, "{error}");
    for part in parts {
        assert!(error.message().contains(part), "no '{part}' in: {error}");
    }
}

#[tokio::test]
async fn a_version_out_of_range_gives_the_range() {
    let table = table_with_times(&[10, 20, 30]).await;
    for version in [3, -1, i64::MAX, i64::MIN] {
        let error = refusal(&table, AsOf::Version(version)).await;
        let parts = [
            &format!("Version {version} "),
            "does not exist",
            "versions: 0 to 2",
        ];
        assert_error(&error, ErrorCode::InvalidArguments, &parts);
    }
}

#[tokio::test]
async fn a_time_gives_the_newest_version_that_is_not_later() {
    let table = table_with_times(&[10, 20, 30]).await;
    let expected = [
        (10_000_000, 0),
        (19_999_999, 0),
        (20_000_000, 1),
        (30_000_000, 2),
        (i64::MAX, 2),
    ];
    for (micros, version) in expected {
        assert_eq!(version_at(&table, micros).await, version, "at {micros}");
    }
    for micros in [9_999_999, i64::MIN] {
        let error = refusal(&table, AsOf::Timestamp(micros)).await;
        let parts = [
            "versions: 0 to 2",
            "Version 0 was committed at 1970-01-01 00:00:10 UTC",
        ];
        assert_error(&error, ErrorCode::InvalidArguments, &parts);
    }
}

#[tokio::test]
async fn a_writer_whose_clock_is_behind_is_not_missed() {
    let table = table_with_times(&[10, 20, 50, 60, 70, 25, 80]).await;
    assert_eq!(version_at(&table, 24_000_000).await, 1);
    assert_eq!(version_at(&table, 25_000_000).await, 5);
}

#[tokio::test]
async fn in_commit_timestamps_are_bisected_and_earlier_commits_still_found() {
    let table = table_with_times(&[10, 20]).await;
    let in_commit =
        |seconds: i64| json!({"commitInfo": {"inCommitTimestamp": seconds * 1000, "timestamp": 1}});
    let properties = json!({
        "delta.enableInCommitTimestamps": "true",
        "delta.inCommitTimestampEnablementVersion": "2",
        "delta.inCommitTimestampEnablementTimestamp": "102000",
    });
    let features = json!({"protocol": {
        "minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["inCommitTimestamp"],
    }});
    table
        .commit([in_commit(102), features, metadata(&ID, &[], properties)])
        .await;
    for version in 3..256 {
        table.commit([in_commit(100 + version)]).await;
    }
    let latest = table.latest().await;
    table.store.take_requests();
    assert!(matches!(
        latest.search_time(107_500_000).await,
        Ok(super::TimeSearch::Found(7))
    ));
    assert!(table.store.take_requests().len() <= 8);
    assert_eq!(version_at(&table, 102_000_000).await, 2);
    assert_eq!(version_at(&table, 101_999_999).await, 1);
    assert_eq!(version_at(&table, 15_000_000).await, 0);
}

#[tokio::test]
async fn repeated_time_travel_costs_only_the_check_for_a_new_version() {
    let table = table_with_times(&[10, 20, 30, 40]).await;
    version_at(&table, 25_000_000).await;
    table.store.take_requests();
    assert_eq!(version_at(&table, 25_000_000).await, 1);
    assert_eq!(table.store.take_requests(), ["LIST _delta_log"]);
}

#[tokio::test]
async fn a_cleaned_up_version_or_time_gives_the_range() {
    let table = table_with_times(&[10, 20, 30, 40, 50]).await;
    checkpoint(&table, 3).await;
    // The commit of version 2 is left, but nothing to apply it to.
    delete_commits(&table, 0..2).await;
    for as_of in [
        AsOf::Version(0),
        AsOf::Version(2),
        AsOf::Timestamp(15_000_000),
        AsOf::Timestamp(35_000_000),
    ] {
        assert_error(
            &refusal(&table, as_of).await,
            ErrorCode::InvalidArguments,
            &["versions: 3 to 4"],
        );
    }
    assert_eq!(version_at(&table, 45_000_000).await, 3);
}

#[tokio::test]
async fn versions_on_both_sides_of_a_gap_are_available() {
    let table = table_with_times(&[10, 20, 30, 40, 50]).await;
    checkpoint(&table, 3).await;
    delete_commits(&table, 2..3).await;
    let error = refusal(&table, AsOf::Version(2)).await;
    assert_error(
        &error,
        ErrorCode::InvalidArguments,
        &["versions: 0 to 1, 3 to 4"],
    );
    // Version 2 may have been the newest at this time.
    let error = refusal(&table, AsOf::Timestamp(25_000_000)).await;
    assert_error(
        &error,
        ErrorCode::InvalidArguments,
        &["No temporal version history"],
    );
    assert_eq!(
        table
            .table
            .snapshot(AsOf::Version(1))
            .await
            .unwrap()
            .version(),
        1
    );
}

#[tokio::test]
async fn an_unreadable_log_names_its_cause() {
    let cause = async |table: &Fixture, part: &str| {
        let error = refusal(table, AsOf::Latest).await;
        assert_error(&error, ErrorCode::InvalidTable, &["s3://bucket/t/", part]);
        assert!(!error.message().contains(['{', '}']), "{error}");
    };
    cause(&Fixture::empty(), "no Delta log").await;

    let table = Fixture::empty();
    table.commit([protocol()]).await;
    cause(&table, "has no metadata").await;
    table.commit_as(0, [metadata(&ID, &[], json!({}))]).await;
    cause(&table, "has no protocol").await;
    let mut schemaless = metadata(&ID, &[], json!({}));
    schemaless["metaData"]["schemaString"].take();
    table.commit_as(0, [schemaless.clone()]).await;
    cause(&table, "has no protocol").await;
    table.commit_as(0, [protocol(), schemaless]).await;
    cause(&table, "no schema").await;
    let mut nameless = metadata(&ID, &[], json!({}));
    nameless["metaData"]["format"]["provider"].take();
    table.commit_as(0, [protocol(), nameless]).await;
    cause(&table, "required field metaData.format.provider").await;

    let table = table_with_times(&[1; 3]).await;
    clean_up_before(&table, 1).await;
    let checkpoint = format!("{:020}.checkpoint.parquet", 1);
    table
        .put(&format!("_delta_log/{checkpoint}"), vec![0; 100])
        .await;
    cause(&table, &format!("{checkpoint} is damaged")).await;
    table.put(&commit_path(2), "not json".into()).await;
    cause(&table, "00002.json is damaged").await;

    let table = table_with_times(&[1; 8]).await;
    delete_commits(&table, 2..3).await;
    cause(&table, "version 2 is missing").await;
    delete_commits(&table, 3..5).await;
    cause(&table, "versions 2 to 4 are missing").await;
    for part in [1, 3] {
        let name = format!(
            "_delta_log/{:020}.checkpoint.{part:010}.{:010}.parquet",
            6, 3
        );
        table.put(&name, vec![0]).await;
    }
    cause(&table, "checkpoint of version 6 lacks part 2 of 3").await;
}

#[tokio::test]
async fn a_reader_version_of_the_future_is_named_whatever_else_its_protocol_has() {
    let table = table_with_times(&[10]).await;
    let mut future = protocol();
    future["protocol"]["minReaderVersion"] = 4.into();
    table.commit([future]).await;
    assert_error(
        &refusal(&table, AsOf::Latest).await,
        ErrorCode::NotSupported,
        &["reader version 4"],
    );
}

#[tokio::test]
async fn a_catalog_managed_table_is_refused_by_its_feature() {
    let table = table_with_times(&[10]).await;
    let managed = json!({"protocol": {
        "minReaderVersion": 3, "readerFeatures": ["catalogManaged"],
        "minWriterVersion": 7, "writerFeatures": ["catalogManaged", "inCommitTimestamp"],
    }});
    table.commit([managed]).await;
    assert_error(
        &refusal(&table, AsOf::Latest).await,
        ErrorCode::NotSupported,
        &["catalogManaged"],
    );
}

#[tokio::test]
async fn commit_info_may_be_anywhere_anything_or_absent() {
    let table = table_with_times(&[10]).await;
    let access = Arc::clone(table.latest().await.table());
    let read = async |text: &str| {
        table.put(&commit_path(1), text.into()).await;
        CommitInfo::read(&access, 1)
            .await
            .map(|info| info.unwrap().time)
    };
    let last = "{\"txn\":{}}\r\n\r\n{\"commitInfo\":{\"timestamp\":7}}";
    assert_eq!(read(last).await.unwrap(), 7000);
    let before = chrono::Utc::now().timestamp_millis() * 1000;
    for text in [
        "",
        "{\"txn\":{}}\n",
        "{\"commitInfo\":[1]}\n",
        "{\"commitInfo\":{\"timestamp\":\"x\"}}\n",
    ] {
        assert!(read(text).await.unwrap() >= before, "{text}");
    }
    let error = read("{\"commitInfo\":").await.unwrap_err();
    assert_error(&error, ErrorCode::InvalidTable, &["Commit 1 ", "damaged"]);
}

#[tokio::test]
async fn a_vacuumed_version_is_refused_even_from_the_cache_or_the_log() {
    let table = Fixture::create(&ID, &[], json!({})).await;
    let (a, b) = (table.write_ids(0..10).await, table.write_ids(10..20).await);
    table.commit([a.clone(), b.clone()]).await;
    table.commit([remove(&a)]).await;
    table
        .commit([remove(&b), table.write_ids(20..21).await])
        .await;
    table.commit([table.write_ids(21..22).await]).await;
    let first = table.table.snapshot(AsOf::Version(1)).await.unwrap();
    let run = async |sql| query(first.provider(false), sql).await;
    assert_eq!(run("SELECT sum(id) FROM t").await.unwrap(), ["190"]);

    table.delete("0.parquet").await;
    for sql in ["SELECT sum(id) FROM t", "SELECT count(*) FROM t"] {
        let parts = ["vacuumed", "s3://bucket/t/0.parquet", "versions: 2 to 4"];
        assert_error(
            &run(sql).await.unwrap_err(),
            ErrorCode::InvalidArguments,
            &parts,
        );
    }
    assert_eq!(
        run("SELECT sum(id) FROM t WHERE id >= 10").await.unwrap(),
        ["145"]
    );

    table.delete("1.parquet").await;
    let error = run("SELECT sum(id) FROM t").await.unwrap_err();
    assert_error(&error, ErrorCode::InvalidArguments, &["versions: 3 to 4"]);
}

#[tokio::test]
async fn a_vacuumed_deletion_vector_is_named() {
    let table = Fixture::create(&ID, &[], json!({})).await;
    let file = table.write_ids(0..10).await;
    let mut thinned = with_deleted(&file, [1]);
    let vector = &mut thinned["add"]["deletionVector"];
    vector["storageType"] = "p".into();
    vector["pathOrInlineDv"] = "s3://bucket/t/vector.bin".into();
    vector["offset"] = 1.into();
    table.commit([thinned.clone()]).await;
    table
        .commit([remove(&thinned), with_deleted(&file, [1, 2])])
        .await;
    let first = table.table.snapshot(AsOf::Version(1)).await.unwrap();
    let error = query(first.provider(false), "SELECT count(*) FROM t")
        .await
        .unwrap_err();
    assert_error(
        &error,
        ErrorCode::InvalidArguments,
        &["vacuumed", "vector.bin", "versions: 2 to 2"],
    );
}

#[tokio::test]
async fn a_lost_file_that_no_commit_removed_is_not_blamed_on_a_vacuum() {
    let table = table_with_times(&[10, 20, 30]).await;
    table.delete("0.parquet").await;
    let first = table.table.snapshot(AsOf::Version(1)).await.unwrap();
    let error = query(first.provider(false), "SELECT count(*) FROM t")
        .await
        .unwrap_err();
    assert_error(
        &error,
        ErrorCode::FilesystemError,
        &["0.parquet is missing"],
    );
}

#[tokio::test]
async fn of_many_files_only_those_removed_since_are_looked_for() {
    let table = Fixture::create(&ID, &[], json!({})).await;
    let mut adds = Vec::new();
    for id in 0..100 {
        adds.push(table.write_ids(id..id + 1).await);
    }
    table.commit(adds.clone()).await;
    table.commit([remove(&adds[7])]).await;
    let server = table.reopen(CACHE_ON);
    let first = server.snapshot(AsOf::Version(1)).await.unwrap();
    table.store.take_requests();
    assert_eq!(
        query(first.provider(false), "SELECT count(*) FROM t")
            .await
            .unwrap(),
        ["100"]
    );
    let mut requests = table.store.take_requests();
    requests.retain(|request| request.ends_with(".parquet"));
    assert_eq!(requests, ["HEAD 7.parquet"]);
}
