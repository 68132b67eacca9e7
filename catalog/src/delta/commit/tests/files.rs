//! Which files a commit has, and what it says of them.

use std::num::NonZeroUsize;

use arrow::datatypes::{DataType, Field, TimeUnit};
use sandbar_common::ErrorCode::{MergeTargetRowMultipleMatches, NotSupported};
use sandbar_common::settings::DataSize;
use serde_json::{Value, json};

use super::{Table, VECTORS, definition};
use crate::delta::commit::TableDefinition;
use crate::testing::code;

fn series(rows: usize, partitions: usize) -> String {
    format!("SELECT value, value % {partitions} AS p, value * 7 AS v FROM range({rows})")
}

fn statistics(add: &Value) -> Value {
    serde_json::from_str(add["stats"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn many_partitions_get_few_files_in_little_memory() {
    let mut table = Table::create(definition(true, &[])).await;
    table.memory = 16 << 20;
    table.author.settings.open_partitions = NonZeroUsize::new(5).unwrap();
    table.append(&series(200_000, 300)).await.unwrap();
    // At most one from each of the plan's three partitions.
    assert!((300..=900).contains(&table.files().await.len()));
    let sql = "SELECT count(*), sum(id) FROM t WHERE id % 300 = p AND v = id * 7";
    assert_eq!(table.query(sql).await, ["200000|19999900000"]);
}

#[tokio::test]
async fn files_end_at_the_target_size() {
    let mut table = Table::create(definition(false, &[])).await;
    table.author.settings.target_file_size = DataSize(200_000);
    table.append(&series(100_000, 1)).await.unwrap();
    let adds = table.actions(1, "add").await;
    assert!(adds.len() > 1);
    assert!(adds.iter().all(|add| add["size"].as_u64() < Some(400_000)));
    assert_eq!(table.query("SELECT sum(id) FROM t").await, ["4999950000"]);
}

#[tokio::test]
async fn many_small_statements_make_one_file() {
    let table = Table::create(definition(false, &[])).await;
    let transaction = table.begin().await;
    for id in 0..20 {
        let sql = format!("VALUES ({id}, 0, 0)");
        table.insert(&transaction, &sql).await.unwrap();
    }
    let rest = " FROM t WHERE id < 5";
    table.change(&transaction, "2", rest).await.unwrap();
    table.commit(transaction).await.unwrap();
    assert_eq!(table.files().await.len(), 1);
    assert!(table.actions(1, "remove").await.is_empty());
    assert_eq!(table.query("SELECT count(*) FROM t").await, ["15"]);
}

#[tokio::test]
async fn a_second_deletion_vector_cancels_the_first() {
    let table = Table::create(definition(false, &[VECTORS])).await;
    table.append(&series(30_000, 1)).await.unwrap();
    for id in [5, 29_000] {
        let transaction = table.begin().await;
        let rest = format!(" FROM t WHERE id = {id}");
        table.change(&transaction, "2", &rest).await.unwrap();
        table.commit(transaction).await.unwrap();
    }
    let (first, second) = (table.actions(2, "add").await, table.actions(3, "add").await);
    let removed = table.actions(3, "remove").await;
    assert_eq!(removed[0]["deletionVector"], first[0]["deletionVector"]);
    assert_eq!(second[0]["deletionVector"]["cardinality"], 2);
    assert_eq!(statistics(&second[0])["tightBounds"], false);
    assert_eq!(statistics(&second[0])["numRecords"], 30_000);
    let sql = "SELECT count(*), sum(id) FROM t";
    assert_eq!(table.query(sql).await, ["29998|449955995"]);
}

#[tokio::test]
async fn a_row_cannot_be_changed_twice_by_one_statement() {
    let table = Table::create(definition(false, &[])).await;
    table.append(&series(10, 1)).await.unwrap();
    let transaction = table.begin().await;
    let rest = ", id, p, v FROM t JOIN (VALUES (1), (2), (2)) s(key) ON id = key";
    let changed = table.change(&transaction, "3", rest).await;
    assert_eq!(code(changed), Some(MergeTargetRowMultipleMatches));
    assert_eq!(table.commit(transaction).await, Ok(1));
}

#[tokio::test]
async fn bounds_are_moved_outwards_or_left_out() {
    let inner = vec![Field::new("x", DataType::Int64, true)];
    let types = [
        DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Decimal128(38, 2),
        DataType::Float64,
        DataType::Float64,
        DataType::Utf8,
        DataType::Struct(inner.into()),
    ];
    let columns = ["at", "wide", "nan", "endless", "text", "row"]
        .iter()
        .zip(types);
    let columns = columns.map(|(name, data_type)| Field::new(*name, data_type, true));
    let table = Table::create(TableDefinition {
        columns: columns.collect(),
        ..TableDefinition::default()
    })
    .await;
    let sql = "VALUES
        ('1969-12-31 23:59:59.999500', '-1234567890123456789.01', 1.0, 1.0, repeat('a', 70), NULL),
        ('2024-01-01 00:00:00.000500', '1234567890123456789.01', CAST('NaN' AS DOUBLE),
         CAST('inf' AS DOUBLE), repeat('b', 70), named_struct('x', 7))";
    table.append(sql).await.unwrap();
    let expected = json!({
        "numRecords": 2,
        "minValues": {
            "at": "1969-12-31T23:59:59.999", "wide": -1234567890123460000.00, "endless": 1.0,
            "text": "a".repeat(64), "row": {"x": 7},
        },
        "maxValues": {
            "at": "2024-01-01T00:00:00.001", "wide": 1234567890123460000.00,
            "text": "b".repeat(63) + "c", "row": {"x": 7},
        },
        "nullCount": {"at": 0, "wide": 0, "nan": 0, "endless": 0, "text": 0, "row": {"x": 1}},
    });
    let add = &table.actions(1, "add").await[0];
    assert_eq!(statistics(add)["nullCount"], expected["nullCount"]);
    assert!(
        add["stats"]
            .as_str()
            .unwrap()
            .contains(":1234567890123460000.00,")
    );
    for side in ["minValues", "maxValues"] {
        let mut logged = statistics(add)[side].clone();
        logged["wide"] = expected[side]["wide"].clone();
        assert_eq!(logged, expected[side]);
    }
}

#[tokio::test]
async fn only_the_indexed_columns_get_statistics() {
    let cases = [
        (("delta.dataSkippingNumIndexedCols", "1"), json!({"id": 1})),
        (("delta.dataSkippingStatsColumns", "V"), json!({"v": 3})),
    ];
    for (property, expected) in cases {
        let table = Table::create(definition(true, &[property])).await;
        table.append("VALUES (1, 2, 3)").await.unwrap();
        let adds = table.actions(1, "add").await;
        assert_eq!(statistics(&adds[0])["maxValues"], expected);
    }
}

#[tokio::test]
async fn a_partition_value_is_escaped_once_in_its_folder_and_again_in_the_log() {
    let mut by_text = definition(true, &[]);
    by_text.columns[1] = Field::new("p", DataType::Utf8, true);
    let table = Table::create(by_text).await;
    table.append("VALUES (1, '../a b%', 1)").await.unwrap();
    let add = &table.actions(1, "add").await[0];
    assert_eq!(add["partitionValues"], json!({"p": "../a b%"}));
    assert!(table.files().await[0].starts_with("p=..%2Fa%20b%25/part-"));
    let path = add["path"].as_str().unwrap();
    assert!(path.starts_with("p=..%252Fa%2520b%2525/part-"));
    let empty = table.append("VALUES (2, '', 1)").await;
    assert_eq!(code(empty), Some(NotSupported));
}
