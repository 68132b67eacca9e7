use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray};
use sandbar_common::{ErrorCode, Result};
use serde_json::{Value, json};

use super::ChangeRange;
use super::ChangeStart::{self, AfterVersion, AtTimestamp, AtVersion, Beginning};
use crate::Catalogs;
use crate::delta::AsOf::{self, Latest, Timestamp, Version};
use crate::delta::ColumnCache;
use crate::delta::history::tests::{assert_error, clean_up_before};
use crate::delta::tests::fixture::{
    Fixture, batch, commit_path, metadata, protocol, query, remove, with_deleted,
};
use crate::testing::{Sandbox, code};

const ID: [(&str, &str); 1] = [("id", "long")];
const IDS: &str = "SELECT _commit_version, _change_type, id FROM t ORDER BY 1, 2, 3";

fn feed_on() -> Value {
    json!({"delta.enableChangeDataFeed": "true"})
}

fn longs(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

async fn run(table: &Fixture, start: ChangeStart, end: AsOf, sql: &str) -> Result<Vec<String>> {
    query(
        table
            .latest()
            .await
            .changes(ChangeRange { start, end })
            .await?,
        sql,
    )
    .await
}

async fn all(table: &Fixture, sql: &str) -> Result<Vec<String>> {
    run(table, Beginning, Latest, sql).await
}

/// A change file in which `old` becomes `new`, in the column stored as `name`.
async fn update(table: &Fixture, name: &'static str, old: i64, new: i64) -> Value {
    let types: ArrayRef = Arc::new(StringArray::from(vec![
        "update_preimage",
        "update_postimage",
    ]));
    let add = table
        .write(&batch([
            (name, longs(&[old, new])),
            ("_change_type", types),
        ]))
        .await;
    let (path, size) = (&add["add"]["path"], &add["add"]["size"]);
    json!({"cdc": {"path": path, "size": size, "partitionValues": {}, "dataChange": false}})
}

fn with(action: &Value, field: &str, value: Value) -> Value {
    let mut action = action.clone();
    action.as_object_mut().unwrap().values_mut().next().unwrap()[field] = value;
    action
}

/// Each column is its name, its name in files, its id and its type.
fn mapped(mode: &str, columns: &[(&str, &str, i64, &str)]) -> Value {
    let fields = columns.iter().map(|(name, physical, id, data_type)| {
        let mapping =
            json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": physical});
        json!({"name": name, "type": data_type, "nullable": true, "metadata": mapping})
    });
    let schema = json!({"type": "struct", "fields": Vec::from_iter(fields)});
    let properties =
        json!({"delta.enableChangeDataFeed": "true", "delta.columnMapping.mode": mode});
    with(
        &metadata(&[], &[], properties),
        "schemaString",
        schema.to_string().into(),
    )
}

/// Version 1 inserts 0 and 1, version 2 updates 1 to 5, version 3 compacts, version 4 deletes all.
/// Version `n` is committed at second `10 * n`.
async fn edited_table() -> Fixture {
    let at = |version: i64| json!({"commitInfo": {"timestamp": version * 10_000}});
    let rows = batch([("id", longs(&[0, 5]))]);
    let table = Fixture::empty();
    table
        .commit([at(0), protocol(), metadata(&ID, &[], feed_on())])
        .await;
    let (first, second, third) = (
        table.write_ids(0..2).await,
        table.write(&rows).await,
        table.write(&rows).await,
    );
    table.commit([at(1), first.clone()]).await;
    table
        .commit([
            at(2),
            remove(&first),
            second.clone(),
            update(&table, "id", 1, 5).await,
        ])
        .await;
    let moved = |action: &Value| with(action, "dataChange", false.into());
    table
        .commit([at(3), moved(&remove(&second)), moved(&third)])
        .await;
    table.commit([at(4), remove(&third)]).await;
    table
}

#[tokio::test]
async fn change_files_come_before_adds_and_removes_and_compaction_is_no_change() {
    let table = edited_table().await;
    let expected = [
        "1|insert|0",
        "1|insert|1",
        "2|update_postimage|5",
        "2|update_preimage|1",
        "4|delete|0",
        "4|delete|5",
    ];
    assert_eq!(all(&table, IDS).await.unwrap(), expected);
    let row = all(
        &table,
        "SELECT * FROM t WHERE _change_type = 'update_postimage'",
    )
    .await;
    assert_eq!(row.unwrap(), ["5|update_postimage|2|1970-01-01T00:00:20Z"]);
    assert_eq!(all(&table, "SELECT count(*) FROM t").await.unwrap(), ["6"]);
    assert_eq!(
        all(&table, "SELECT id FROM t LIMIT 3").await.unwrap().len(),
        3
    );
}

#[tokio::test]
async fn each_kind_of_bound_selects_its_versions() {
    let table = edited_table().await;
    let second = 1_000_000;
    let cases: [(_, _, &[&str]); _] = [
        (AfterVersion(1), Latest, &["2", "4"]),
        (AfterVersion(4), Latest, &[]),
        (AfterVersion(2), Version(2), &[]),
        (Beginning, Version(1), &["1"]),
        (AtVersion(2), Version(2), &["2"]),
        (AtTimestamp(i64::MIN), Timestamp(20 * second), &["1", "2"]),
        (AtTimestamp(20 * second), Timestamp(40 * second - 1), &["2"]),
        (AtTimestamp(20 * second + 1), Timestamp(i64::MAX), &["4"]),
        (AtTimestamp(11 * second), Timestamp(19 * second), &[]),
    ];
    for (start, end, versions) in cases {
        let found = run(
            &table,
            start,
            end,
            "SELECT DISTINCT _commit_version FROM t ORDER BY 1",
        )
        .await;
        assert_eq!(found.unwrap(), versions, "{start:?} to {end:?}");
    }
    let refused = [
        (
            AfterVersion(-1),
            Latest,
            "since_version: -1. It must not be negative",
        ),
        (
            AfterVersion(i64::MAX),
            Latest,
            "higher than the current table version: 4",
        ),
        (
            AtVersion(5),
            Latest,
            "higher than the current table version: 4",
        ),
        (Beginning, Version(5), "until_version: 5 is higher"),
        (AtVersion(2), Version(1), "ends before it starts"),
        (AfterVersion(2), Version(1), "ends before it starts"),
        (
            AtTimestamp(19 * second),
            Timestamp(11 * second),
            "ends before it starts",
        ),
        (
            AtTimestamp(41 * second),
            Latest,
            "after the table's last commit",
        ),
        (Beginning, Timestamp(-1), "versions: 0 to 4"),
    ];
    for (start, end, cause) in refused {
        let error = run(&table, start, end, IDS).await.unwrap_err();
        assert_error(&error, ErrorCode::InvalidFunctionArgument, &[cause]);
    }
}

#[tokio::test]
async fn filters_prune_files_and_the_cache_serves_a_repeat() {
    let table = edited_table().await;
    let files_read = async |filter: &str| {
        let server = table.reopen(0).snapshot(Latest).await.unwrap();
        let feed = server
            .changes(ChangeRange {
                start: Beginning,
                end: Latest,
            })
            .await
            .unwrap();
        table.store.take_requests();
        query(feed, &format!("SELECT id FROM t WHERE {filter}"))
            .await
            .unwrap();
        let mut requests = table.store.take_requests();
        requests.sort();
        requests
    };
    assert_eq!(files_read("_commit_version = 4").await, ["GET 2.parquet"]);
    assert_eq!(
        files_read("_commit_timestamp < TIMESTAMP '1970-01-01 00:00:15Z'").await,
        ["GET 0.parquet"]
    );
    assert_eq!(
        files_read("_change_type = 'insert'").await,
        ["GET 0.parquet", "GET 3.parquet"]
    );
    assert_eq!(
        files_read("id > 1").await,
        ["GET 2.parquet", "GET 3.parquet"]
    );

    all(&table, IDS).await.unwrap();
    table.store.take_requests();
    all(&table, IDS).await.unwrap();
    assert!(
        table
            .store
            .take_requests()
            .iter()
            .all(|request| request.contains("_delta_log"))
    );
}

#[tokio::test]
async fn deletion_vectors_give_the_rows_that_went_or_came_back() {
    let table = Fixture::create(&ID, &[], feed_on()).await;
    let whole = table.write_ids(0..4).await;
    // Tight bounds leave out the deleted rows, which a filter must still find in the feed.
    let tight = json!({"numRecords": 4, "minValues": {"id": 1}, "maxValues": {"id": 2}, "tightBounds": true});
    let middle = with(
        &with_deleted(&whole, [0, 3]),
        "stats",
        tight.to_string().into(),
    );
    let upper = with_deleted(&whole, [0, 1]);
    table.commit([whole.clone()]).await;
    table.commit([remove(&whole), middle.clone()]).await;
    table.commit([upper.clone(), remove(&middle)]).await;
    table.commit([remove(&upper)]).await;
    table.commit([middle.clone()]).await;
    table.commit([remove(&middle), whole.clone()]).await;
    let expected = [
        "2|delete|0",
        "2|delete|3",
        "3|delete|1",
        "3|insert|3",
        "4|delete|2",
        "4|delete|3",
        "5|insert|1",
        "5|insert|2",
        "6|insert|0",
        "6|insert|3",
    ];
    assert_eq!(
        run(&table, AtVersion(2), Latest, IDS).await.unwrap(),
        expected
    );
    let threes = run(
        &table,
        AtVersion(2),
        Latest,
        "SELECT _commit_version FROM t WHERE id = 3 ORDER BY 1",
    );
    assert_eq!(threes.await.unwrap(), ["2", "3", "4", "6"]);
    assert_eq!(all(&table, "SELECT count(*) FROM t").await.unwrap(), ["14"]);
}

#[tokio::test]
async fn a_bare_remove_gets_its_size_and_partition_from_the_add() {
    let table = Fixture::create(&[("id", "long"), ("p", "string")], &["p"], feed_on()).await;
    let add = with(
        &table.write_ids(7..8).await,
        "partitionValues",
        json!({"p": "a/b"}),
    );
    table.commit([add.clone()]).await;
    table
        .commit([json!({"remove": {"path": add["add"]["path"], "dataChange": true}})])
        .await;
    for start in [Beginning, AtVersion(2)] {
        let deleted = run(
            &table,
            start,
            Latest,
            "SELECT id, p FROM t WHERE _change_type = 'delete'",
        );
        assert_eq!(deleted.await.unwrap(), ["7|a/b"]);
    }
}

#[tokio::test]
async fn with_the_feed_off_appends_are_inserts_and_removes_are_refused() {
    let table = Fixture::create(&ID, &[], json!({})).await;
    let (first, second) = (table.write_ids(0..1).await, table.write_ids(1..2).await);
    table.commit([first.clone(), second.clone()]).await;
    assert_eq!(
        all(&table, IDS).await.unwrap(),
        ["1|insert|0", "1|insert|1"]
    );
    table.commit([remove(&first)]).await;
    table.commit([metadata(&ID, &[], feed_on())]).await;
    table.commit([remove(&second)]).await;
    for start in [Beginning, AtVersion(2)] {
        let error = run(&table, start, Latest, IDS).await.unwrap_err();
        assert_error(
            &error,
            ErrorCode::InvalidFunctionArgument,
            &["not enabled at version 2"],
        );
    }
    assert_eq!(
        run(&table, AtVersion(3), Latest, IDS).await.unwrap(),
        ["4|delete|1"]
    );
}

#[tokio::test]
async fn a_merge_that_changed_no_row_has_no_changes() {
    let table = Fixture::create(&ID, &[], feed_on()).await;
    let first = table.write_ids(0..1).await;
    table.commit([first.clone()]).await;
    let metrics = json!({"numTargetRowsInserted": "0", "numTargetRowsUpdated": "0", "numTargetRowsDeleted": "0"});
    let merge = json!({"commitInfo": {"operation": "MERGE", "operationMetrics": metrics}});
    table
        .commit([merge, remove(&first), table.write_ids(0..1).await])
        .await;
    assert_eq!(all(&table, IDS).await.unwrap(), ["1|insert|0"]);
}

#[tokio::test]
async fn cleaned_up_commits_are_an_error_that_gives_what_is_left() {
    let table = edited_table().await;
    clean_up_before(&table, 2).await;
    let error = all(&table, IDS).await.unwrap_err();
    assert_error(
        &error,
        ErrorCode::BadData,
        &["missing for version 0", "versions 2 to 4"],
    );
    let error = run(&table, AtTimestamp(19_000_000), Latest, IDS)
        .await
        .unwrap_err();
    assert_error(
        &error,
        ErrorCode::InvalidFunctionArgument,
        &["does not reach back", "versions 2 to 4"],
    );
    for start in [AfterVersion(1), AtTimestamp(20_000_000)] {
        assert_eq!(run(&table, start, Latest, IDS).await.unwrap().len(), 4);
    }
}

#[tokio::test]
async fn added_and_widened_columns_are_read_exactly() {
    let table = Fixture::create(&[("id", "integer")], &[], feed_on()).await;
    let narrow: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    table
        .commit([table.write(&batch([("id", narrow)])).await])
        .await;
    let wide = table
        .write(&batch([("id", longs(&[1 << 40])), ("n", longs(&[2]))]))
        .await;
    table
        .commit([
            metadata(&[("id", "long"), ("n", "long")], &[], feed_on()),
            wide,
        ])
        .await;
    let rows = all(&table, "SELECT id, n FROM t ORDER BY 1").await;
    assert_eq!(rows.unwrap(), ["1|NULL", "1099511627776|2"]);
    let earlier = run(
        &table,
        Beginning,
        Version(1),
        "SELECT * EXCLUDE (_commit_timestamp) FROM t",
    )
    .await;
    assert_eq!(earlier.unwrap(), ["1|insert|1"]);
}

#[tokio::test]
async fn mapped_columns_can_be_renamed_and_dropped_but_not_replaced() {
    let table = Fixture::empty();
    let (id, old) = (("id", "c1", 1, "long"), ("old", "c2", 2, "long"));
    table.commit([protocol(), mapped("name", &[id, old])]).await;
    table
        .commit([table
            .write(&batch([("c1", longs(&[1])), ("c2", longs(&[9]))]))
            .await])
        .await;
    table
        .commit([mapped("name", &[("key", "c1", 1, "long")])])
        .await;
    table.commit([update(&table, "c1", 1, 2).await]).await;
    let rows = all(&table, "SELECT key, _change_type FROM t ORDER BY 2").await;
    assert_eq!(
        rows.unwrap(),
        ["1|insert", "2|update_postimage", "1|update_preimage"]
    );

    let replacements = [
        (
            mapped("name", &[id, ("old", "c3", 3, "long")]),
            "column old was replaced",
        ),
        (
            mapped("id", &[id, ("new", "c3", 2, "long")]),
            "column old was replaced",
        ),
        (
            mapped("name", &[("other", "c4", 4, "long")]),
            "every column was replaced",
        ),
        (metadata(&ID, &[], feed_on()), "column mapping was removed"),
    ];
    for (definition, cause) in replacements {
        table.commit([definition]).await;
        assert_error(
            &all(&table, "SELECT * FROM t").await.unwrap_err(),
            ErrorCode::NotSupported,
            &[cause],
        );
    }
}

#[tokio::test]
async fn rows_from_before_an_overwritten_schema_are_refused_by_name() {
    let row = |x: &str| {
        let field = json!({"name": "x", "type": x, "nullable": true, "metadata": {}});
        json!({"type": "struct", "fields": [field]}).to_string()
    };
    let (longs, strings) = (row("long"), row("string"));
    let cases: [(&[_], &[_], _); _] = [
        (
            &[("id", "integer"), ("s", &*longs)],
            &[],
            "column id changed its type from long to integer",
        ),
        (
            &[("id", "long"), ("s", &*strings)],
            &[],
            "column s.x changed its type from long to string",
        ),
        (&[("id", "long")], &[], "column s was removed"),
        (
            &[("id", "long"), ("s", &*longs)],
            &["id"],
            "partitioning by column id changed",
        ),
    ];
    for (columns, partitioned_by, cause) in cases {
        let table = Fixture::create(&[("id", "long"), ("s", &longs)], &[], feed_on()).await;
        let add = table.write_ids(0..1).await;
        table.commit([add.clone()]).await;
        table
            .commit([metadata(columns, partitioned_by, feed_on()), remove(&add)])
            .await;
        // The overwrite itself deletes rows of the old schema.
        for start in [Beginning, AtVersion(2)] {
            assert_error(
                &run(&table, start, Latest, IDS).await.unwrap_err(),
                ErrorCode::NotSupported,
                &[cause],
            );
        }
        assert_eq!(
            run(&table, Beginning, Version(1), IDS).await.unwrap(),
            ["1|insert|0"]
        );
        assert!(
            run(&table, AfterVersion(2), Latest, IDS)
                .await
                .unwrap()
                .is_empty()
        );
    }
}

#[tokio::test]
async fn a_column_of_the_feeds_own_name_is_refused() {
    let table = Fixture::create(&[("_Change_Type", "string")], &[], json!({})).await;
    assert_error(
        &all(&table, "SELECT 1").await.unwrap_err(),
        ErrorCode::NotSupported,
        &["_change_type"],
    );
}

#[tokio::test]
async fn files_beyond_the_allowed_locations_are_refused_although_no_version_lists_them() {
    let sandbox = Sandbox::new();
    sandbox.table("data/t");
    let file = json!({"path": "../../other/x.parquet", "size": 1, "partitionValues": {}});
    let settings = sandbox.settings(&[]);
    let catalogs = Catalogs::open(&settings, ColumnCache::new(&settings))
        .await
        .unwrap();
    sandbox.write(
        &format!("data/t/{}", commit_path(1)),
        json!({"cdc": file}).to_string(),
    );
    let table = catalogs
        .get("delta")
        .unwrap()
        .table("default", "t")
        .await
        .unwrap();
    let everything = ChangeRange {
        start: Beginning,
        end: Latest,
    };
    let feed = table
        .snapshot(Latest)
        .await
        .unwrap()
        .changes(everything)
        .await;
    assert_eq!(code(feed), Some(ErrorCode::PermissionDenied));
}
