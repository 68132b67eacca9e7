use sandbar_common::names::field_type_name;
use serde_json::{Value, json};

use super::MetadataTable::{
    self, Detail, Files, History, Partitions, Properties, Stats, Transactions,
};
use crate::delta::AsOf;
use crate::delta::history::tests::{checkpoint, clean_up_before};
use crate::delta::tests::fixture::{Fixture, commit_path, metadata, protocol, query, with_deleted};

const ID: [(&str, &str); 1] = [("id", "long")];

async fn run(table: &Fixture, kind: MetadataTable, sql: &str) -> Vec<String> {
    query(
        table.latest().await.metadata_table(kind).await.unwrap(),
        sql,
    )
    .await
    .unwrap()
}

async fn columns(table: &Fixture, kind: MetadataTable) -> Vec<String> {
    let schema = table
        .latest()
        .await
        .metadata_table(kind)
        .await
        .unwrap()
        .schema();
    let fields = schema.fields().iter();
    fields
        .map(|field| format!("{} {}", field.name(), field_type_name(field)))
        .collect()
}

async fn table_up_to(version: u64) -> Fixture {
    let table = Fixture::create(&ID, &[], json!({})).await;
    for _ in 0..version {
        table
            .commit([json!({"commitInfo": {"operation": "WRITE"}})])
            .await;
    }
    table
}

/// The rows of a query on the history, and the requests that it made.
async fn history_cost(table: &Fixture, sql: &str) -> (Vec<String>, usize) {
    let history = table.latest().await.metadata_table(History).await.unwrap();
    table.store.take_requests();
    (
        query(history, sql).await.unwrap(),
        table.store.take_requests().len(),
    )
}

/// No query here opens the file, so it need not exist.
fn add(path: &str, partition: Value, statistics: Value) -> Value {
    json!({"add": {
        "path": path, "partitionValues": {"Day": partition}, "size": 100, "modificationTime": 5000,
        "dataChange": true, "stats": (!statistics.is_null()).then(|| statistics.to_string()),
    }})
}

fn statistics(rows: i64, [min, max]: [i64; 2], nulls: i64) -> Value {
    json!({"numRecords": rows, "minValues": {"Id": min}, "maxValues": {"Id": max}, "nullCount": {"Id": nulls}})
}

async fn partitioned_table() -> Fixture {
    let table = Fixture::create(&[("Day", "integer"), ("Id", "long")], &["Day"], json!({})).await;
    table
        .commit([
            add("a%20b", "1".into(), statistics(4, [9, 10], 1)),
            with_deleted(&add("c", "01".into(), statistics(4, [-2, 3], 0)), [0, 1]),
            add(
                "d",
                "1".into(),
                json!({"numRecords": 1, "nullCount": {"Id": 1}}),
            ),
            add("e", Value::Null, statistics(1, [50, 50], 0)),
        ])
        .await;
    table
}

#[tokio::test]
async fn history_has_trinos_columns_whatever_a_writer_puts_in_them() {
    let table = table_up_to(0).await;
    let spark = json!({
        "timestamp": 1500, "userId": "7", "userName": "ann", "operation": "WRITE",
        "operationParameters": {"mode": "Append"}, "clusterId": "c", "readVersion": 0,
        "isolationLevel": "Serializable", "isBlindAppend": true, "operationMetrics": {"numFiles": "1"},
    });
    let other = json!({
        "timestamp": 1, "inCommitTimestamp": 2000, "userId": 7, "readVersion": "x",
        "operationParameters": {"predicate": null}, "operationMetrics": {"added": {"max": 2}},
    });
    table.commit([json!({"commitInfo": spark})]).await;
    table.commit([json!({"commitInfo": other})]).await;
    let expected = [
        "version bigint",
        "timestamp timestamp(6) with time zone",
        "user_id varchar",
        "user_name varchar",
        "operation varchar",
        "operation_parameters map(varchar, varchar)",
        "cluster_id varchar",
        "read_version bigint",
        "isolation_level varchar",
        "is_blind_append boolean",
        "operation_metrics map(varchar, varchar)",
    ];
    assert_eq!(columns(&table, History).await, expected);
    let expected = [
        r#"2|1970-01-01T00:00:02Z|7|NULL|NULL|{predicate: NULL}|NULL|NULL|NULL|NULL|{added: {"max":2}}"#,
        "1|1970-01-01T00:00:01.500Z|7|ann|WRITE|{mode: Append}|c|0|Serializable|true|{numFiles: 1}",
    ];
    assert_eq!(
        run(&table, History, "SELECT * FROM t LIMIT 2").await,
        expected
    );
    let without_info = "SELECT operation, timestamp IS NULL FROM t WHERE version = 0";
    assert_eq!(run(&table, History, without_info).await, ["NULL|false"]);
}

#[tokio::test]
async fn the_newest_ten_rows_of_a_long_history_cost_ten_requests() {
    let table = table_up_to(600).await;
    let newest: Vec<_> = (591..=600)
        .rev()
        .map(|version| format!("WRITE|{version}"))
        .collect();
    for order in [
        "",
        "ORDER BY version DESC",
        "ORDER BY version DESC NULLS LAST",
    ] {
        let sql = format!("SELECT operation, version FROM t {order} LIMIT 10");
        assert_eq!(
            history_cost(&table, &sql).await,
            (newest.clone(), 10),
            "{sql}"
        );
    }
    let some = history_cost(
        &table,
        "SELECT version FROM t WHERE version IN (3, 77, 601)",
    )
    .await;
    assert_eq!(some, (vec!["77".to_owned(), "3".to_owned()], 2));
    let all = history_cost(&table, "SELECT count(*), min(version) FROM t").await;
    assert_eq!(all, (vec!["601|0".to_owned()], 601));
    let oldest = run(
        &table,
        History,
        "SELECT version FROM t ORDER BY version LIMIT 2",
    )
    .await;
    assert_eq!(oldest, ["0", "1"]);
}

#[tokio::test]
async fn history_lists_every_commit_that_is_left_and_none_after_its_version() {
    let table = table_up_to(100).await;
    clean_up_before(&table, 60).await;
    checkpoint(&table, 99).await;
    table.delete(&commit_path(95)).await;
    let summary = "SELECT count(*), min(version), max(version) FROM t";
    assert_eq!(
        history_cost(&table, summary).await,
        (vec!["40|60|100".to_owned()], 42)
    );
    assert_eq!(
        run(
            &table,
            History,
            "SELECT count(*) FROM t WHERE 600 / version > 0"
        )
        .await,
        ["40"]
    );
    let earlier = table.table.snapshot(AsOf::Version(70)).await.unwrap();
    let history = earlier.metadata_table(History).await.unwrap();
    assert_eq!(query(history, summary).await.unwrap(), ["11|60|70"]);
}

#[tokio::test]
async fn transactions_are_the_actions_as_written() {
    let table = table_up_to(0).await;
    let (first, second) = (
        r#"{"commitInfo":{"z":1.10,"a":2}}"#,
        r#"{"txn":{"appId":"a","version":1}}"#,
    );
    table
        .put(&commit_path(1), format!("{first}\r\n{second}\r\n").into())
        .await;
    assert_eq!(
        columns(&table, Transactions).await,
        ["version bigint", "transaction json"]
    );
    assert_eq!(
        run(&table, Transactions, "SELECT * FROM t LIMIT 1").await,
        [format!("1|[{first},{second}]")]
    );
}

#[tokio::test]
async fn properties_include_the_protocol_and_the_location() {
    let table = Fixture::empty();
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["appendOnly"]}});
    table
        .commit([protocol, metadata(&ID, &[], json!({"team": "x"}))])
        .await;
    let expected = [
        "delta.feature.appendOnly|supported",
        "delta.minReaderVersion|1",
        "delta.minWriterVersion|7",
        "location|s3://bucket/t",
        "team|x",
    ];
    assert_eq!(
        run(&table, Properties, "SELECT key, value FROM t").await,
        expected
    );
}

#[tokio::test]
async fn partitions_group_by_value_and_leave_unknown_what_a_file_does() {
    let table = partitioned_table().await;
    let expected = [
        "partition row(day integer)",
        "file_count bigint",
        "total_size bigint",
        "data row(id row(min bigint, max bigint, null_count bigint))",
    ];
    assert_eq!(columns(&table, Partitions).await, expected);
    let ones = "{day: 1}|3|300|{id: {min: -2, max: 10, null_count: 2}}";
    let nulls = "{day: NULL}|1|100|{id: {min: 50, max: 50, null_count: 0}}";
    assert_eq!(
        run(&table, Partitions, "SELECT * FROM t").await,
        [nulls, ones]
    );
    table.commit([add("f", "".into(), Value::Null)]).await;
    let nulls = "{day: NULL}|2|200|{id: {min: NULL, max: NULL, null_count: NULL}}";
    assert_eq!(
        run(&table, Partitions, "SELECT * FROM t").await,
        [nulls, ones]
    );
}

#[tokio::test]
async fn a_table_that_is_not_partitioned_has_no_partitions() {
    let table = table_up_to(0).await;
    assert!(run(&table, Files, "SELECT * FROM t").await.is_empty());
    table.commit([table.write_ids(0..1).await]).await;
    assert!(run(&table, Partitions, "SELECT * FROM t").await.is_empty());
    assert_eq!(run(&table, Files, "SELECT count(*) FROM t").await, ["1"]);
}

#[tokio::test]
async fn files_show_each_add() {
    let table = partitioned_table().await;
    let expected = [
        "s3://bucket/t/a b|{day: 1}|100|1970-01-01T00:00:05Z|4|0|{id: {min: 9, max: 10, null_count: 1}}",
        "s3://bucket/t/c|{day: 1}|100|1970-01-01T00:00:05Z|4|2|{id: {min: -2, max: 3, null_count: 0}}",
    ];
    assert_eq!(
        run(&table, Files, "SELECT * FROM t ORDER BY path LIMIT 2").await,
        expected
    );
}

#[tokio::test]
async fn bounds_are_shown_as_logged_and_under_logical_names() {
    let array = json!({"type": "array", "elementType": "long", "containsNull": true});
    let types = [
        json!("string"),
        json!("timestamp"),
        json!("double"),
        json!("decimal(30,8)"),
        json!("date"),
        array,
    ];
    let fields = types.iter().zip(["s", "t", "f", "d", "day", "a"]).zip(1..).map(|((data_type, name), id)| {
        let mapping = json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("c{id}")});
        json!({"name": name, "type": data_type, "nullable": true, "metadata": mapping})
    });
    let mut definition = metadata(&[], &[], json!({"delta.columnMapping.mode": "name"}));
    let schema = json!({"type": "struct", "fields": Vec::from_iter(fields)});
    definition["metaData"]["schemaString"] = schema.to_string().into();
    let bounds = r#"{"c1":"z\"","c2":"2024-01-01T02:00:00.123+02:00","c3":0.1,"c4":1.5E-7,"c5":"2024-02-29"}"#;
    let mut file = add("a", Value::Null, Value::Null);
    file["add"]["stats"] = format!(
        r#"{{"numRecords":2,"minValues":{bounds},"maxValues":{bounds},"nullCount":{{"c6":1}}}}"#
    )
    .into();
    let table = Fixture::empty();
    table.commit([protocol(), definition, file]).await;
    let maximums = ["s", "t", "f", "d", "day", "a"].map(|name| format!("data['{name}']['max']"));
    let sql = format!(
        "SELECT {}, data['a']['null_count'] FROM t",
        maximums.join(", ")
    );
    assert_eq!(
        run(&table, Files, &sql).await,
        ["z\"|2024-01-01T00:00:00.123Z|0.1|0.00000015|2024-02-29|NULL|1"]
    );
    let highs = run(
        &table,
        Stats,
        "SELECT high_value FROM t WHERE column_name NOT IN ('d')",
    )
    .await;
    assert_eq!(
        highs,
        [
            "NULL",
            "2024-01-01 00:00:00.123 UTC",
            "0.1",
            "2024-02-29",
            "NULL"
        ]
    );
}

#[tokio::test]
async fn stats_have_a_row_for_each_column_and_one_for_the_table() {
    let table = partitioned_table().await;
    let expected = [
        "day|NULL|1.0|0.125|NULL|NULL|NULL",
        "id|NULL|NULL|0.2|NULL|-2|50",
        "NULL|NULL|NULL|NULL|8.0|NULL|NULL",
    ];
    assert_eq!(run(&table, Stats, "SELECT * FROM t").await, expected);
    table.commit([add("f", "2".into(), Value::Null)]).await;
    let expected = [
        "day|NULL|2.0|NULL|NULL|NULL|NULL",
        "id|NULL|NULL|NULL|NULL|NULL|NULL",
        "NULL|NULL|NULL|NULL|NULL|NULL|NULL",
    ];
    assert_eq!(run(&table, Stats, "SELECT * FROM t").await, expected);
    let expected = [
        "id|0.0|0.0|1.0|NULL|NULL|NULL",
        "NULL|NULL|NULL|NULL|0.0|NULL|NULL",
    ];
    assert_eq!(
        run(&table_up_to(0).await, Stats, "SELECT * FROM t").await,
        expected
    );
}

#[tokio::test]
async fn detail_has_sparks_columns() {
    let table = partitioned_table().await;
    let mut definition = metadata(
        &[("Day", "integer"), ("Id", "long")],
        &["Day"],
        json!({"k": "v"}),
    );
    definition["metaData"]["createdTime"] = 1000.into();
    definition["metaData"]["description"] = "About".into();
    let legacy = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
    table
        .commit([
            json!({"commitInfo": {"timestamp": 9000}}),
            definition,
            legacy,
        ])
        .await;
    let expected = "delta|9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d|NULL|About|s3://bucket/t|1970-01-01T00:00:01Z|\
                    1970-01-01T00:00:09Z|[day]|[]|4|400|{k: v}|1|2|[appendOnly, invariants]";
    assert_eq!(run(&table, Detail, "SELECT * FROM t").await, [expected]);
}

#[tokio::test]
async fn detail_names_the_clustering_columns() {
    let table = Fixture::empty();
    let features = ["clustering", "domainMetadata", "someday"];
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features}});
    let clustering = json!({"clusteringColumns": [["id"]]}).to_string();
    let domain = json!({"domainMetadata": {"domain": "delta.clustering", "configuration": clustering, "removed": false}});
    table
        .commit([protocol, metadata(&ID, &[], json!({})), domain])
        .await;
    let detail = run(
        &table,
        Detail,
        r#"SELECT "clusteringColumns", "tableFeatures" FROM t"#,
    )
    .await;
    assert_eq!(detail, ["[id]|[clustering, domainMetadata, someday]"]);
}
