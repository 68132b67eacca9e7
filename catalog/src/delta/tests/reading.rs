//! Tables as other writers leave them, and as damage leaves them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Float32Array, Int32Array, StringArray, TimestampMicrosecondArray,
};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use sandbar_common::ErrorCode;
use serde_json::json;

use super::fixture::{self, CACHE_ON, Fixture, batch, ids_batch, protocol, remove, with_deleted};
use crate::delta::AsOf;

async fn ids_table() -> Fixture {
    Fixture::create(&[("id", "long")], &[], json!({})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_vectors_hold_across_row_groups_partitions_and_filters() {
    let table = ids_table().await;
    let layout = WriterProperties::builder().set_max_row_group_row_count(Some(10_000));
    let add = table
        .write_with(&ids_batch(0..100_000), layout.build())
        .await;
    table
        .commit([with_deleted(&add, (0..10).chain([99_999]))])
        .await;
    for cache_size in [0, CACHE_ON] {
        let snapshot = table
            .reopen(cache_size)
            .snapshot(AsOf::Latest)
            .await
            .unwrap();
        for (sql, expected) in [
            (
                "SELECT count(*), min(id), sum(id) FROM t",
                "99989|10|4999849956",
            ),
            ("SELECT count(*) FROM t WHERE id >= 50000", "49999"),
            (
                "SELECT count(*) FROM (SELECT id FROM t LIMIT 9995) WHERE id >= 10",
                "9995",
            ),
        ] {
            let rows = fixture::query(snapshot.provider(false), sql).await;
            assert_eq!(rows.unwrap(), [expected], "{sql}");
        }
    }
}

#[tokio::test]
async fn a_later_deletion_vector_replaces_the_earlier_one() {
    let table = ids_table().await;
    let whole = table.write_ids(1..11).await;
    let once = with_deleted(&whole, [4]);
    let twice = with_deleted(&whole, [4, 8]);
    table.commit([whole.clone()]).await;
    for (actions, expected) in [
        ([remove(&whole), once.clone()], "9|50"),
        ([remove(&once), twice], "8|41"),
    ] {
        table.query("SELECT sum(id) FROM t").await.unwrap();
        table.commit(actions).await;
        let rows = table.query("SELECT count(*), sum(id) FROM t").await;
        assert_eq!(rows.unwrap(), [expected]);
    }
}

#[tokio::test]
async fn a_rebuilt_table_shares_nothing_with_the_old_one_even_under_the_same_file_names() {
    let table = ids_table().await;
    table.commit([table.write_ids(10..20).await]).await;
    assert_eq!(table.query("SELECT sum(id) FROM t").await.unwrap(), ["145"]);

    let other = ids_table().await;
    let add = other.write_ids(20..30).await;
    let path = "t/0.parquet".into();
    let file = object_store::ObjectStoreExt::get(&*other.store, &path)
        .await
        .unwrap();
    table
        .put("0.parquet", file.bytes().await.unwrap().into())
        .await;
    table.commit_as(1, [add]).await;
    assert_eq!(table.query("SELECT sum(id) FROM t").await.unwrap(), ["245"]);
}

#[tokio::test]
async fn old_files_are_read_in_the_widened_types_and_found_by_their_old_statistics() {
    let columns = [
        ("N", "decimal(12,2)"),
        ("x", "double"),
        ("at", "timestamp_ntz"),
        ("added", "string"),
    ];
    let table = Fixture::create(&columns, &[], json!({})).await;
    let old = batch([
        ("n", Arc::new(Int32Array::from(vec![7])) as ArrayRef),
        ("x", Arc::new(Float32Array::from(vec![1.1]))),
        ("at", Arc::new(Date32Array::from(vec![1]))),
    ]);
    let mut add = table.write(&old).await;
    let bounds = json!({"N": 7, "x": 1.1, "at": "1970-01-02"});
    add["add"]["stats"] = json!({"numRecords": 1, "minValues": bounds, "maxValues": bounds})
        .to_string()
        .into();
    table.commit([add]).await;
    let sql = "SELECT n, x, at, added FROM t WHERE x BETWEEN 1.10000001 AND 2 AND n = 7 AND at < '1970-01-03'";
    assert_eq!(
        table.query(sql).await.unwrap(),
        ["7.00|1.100000023841858|1970-01-02T00:00:00|NULL"]
    );
}

#[tokio::test]
async fn the_julian_dates_of_legacy_spark_files_keep_their_written_value() {
    // What Spark's hybrid calendar stores for 0001-01-01.
    const DAY: i32 = -719_164;
    let rows = batch([
        ("day", Arc::new(Date32Array::from(vec![DAY])) as ArrayRef),
        (
            "at",
            Arc::new(
                TimestampMicrosecondArray::from(vec![i64::from(DAY) * 86_400_000_000])
                    .with_timezone("UTC"),
            ),
        ),
    ]);
    let read = async |zone: &str| {
        let table = Fixture::create(&[("day", "date"), ("at", "timestamp")], &[], json!({})).await;
        let footer = [
            ("version", "3.5.0"),
            ("legacyDateTime", ""),
            ("timeZone", zone),
        ]
        .map(|(key, value)| KeyValue::new(format!("org.apache.spark.{key}"), value.to_owned()));
        let properties = WriterProperties::builder().set_key_value_metadata(Some(footer.into()));
        table
            .commit([table.write_with(&rows, properties.build()).await])
            .await;
        table
            .query("SELECT day, at FROM t WHERE day = DATE '0001-01-01'")
            .await
    };
    assert_eq!(
        read("Etc/UTC").await.unwrap(),
        ["0001-01-01|0001-01-01T00:00:00Z"]
    );
    let refusal = read("Europe/Oslo").await.unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::NotSupported);
    assert!(refusal.message().contains("Europe/Oslo"), "{refusal}");
}

#[tokio::test]
async fn a_filter_never_fails_on_a_row_that_is_deleted_or_guarded() {
    let table = Fixture::create(&[("text", "string"), ("p", "string")], &["p"], json!({})).await;
    let texts = |values: &[&str]| {
        batch([(
            "text",
            Arc::new(StringArray::from(values.to_vec())) as ArrayRef,
        )])
    };
    let mut numbers = table.write(&texts(&["1", "deleted", "2", "guarded"])).await;
    numbers["add"]["partitionValues"] = json!({"p": "5"});
    let mut words = table.write(&texts(&["a", "guarded", "z"])).await;
    words["add"]["partitionValues"] = json!({"p": "five"});
    table
        .commit([with_deleted(&numbers, [1]), with_deleted(&words, [0, 2])])
        .await;
    let sql = "SELECT text FROM t WHERE text <> 'guarded' AND CAST(text AS INT) + CAST(p AS INT) > 6 \
               AND CAST(text AS INT) > 0 AND CAST(p AS INT) = 5";
    assert_eq!(table.query(sql).await.unwrap(), ["2"]);
}

#[tokio::test]
async fn damage_is_an_error_that_names_the_file() {
    let sql = "SELECT sum(id) FROM t";
    let table = ids_table().await;
    let add = table.write_ids(0..10).await;
    table.commit([add.clone()]).await;
    let size = add["add"]["size"].as_u64().unwrap() as usize;
    let failure = async || table.query(sql).await.unwrap_err().to_string();

    table.put("0.parquet", vec![7; size]).await;
    assert!(
        failure()
            .await
            .contains("t/0.parquet: it is not valid Parquet"),
        "{}",
        failure().await
    );
    table.put("0.parquet", vec![7; size / 2]).await;
    assert!(
        failure().await.contains("t/0.parquet is shorter"),
        "{}",
        failure().await
    );
    table.delete("0.parquet").await;
    assert!(
        failure().await.contains("t/0.parquet is missing"),
        "{}",
        failure().await
    );

    let words = batch([("id", Arc::new(StringArray::from(vec!["1"])) as ArrayRef)]);
    table
        .commit([remove(&add), table.write(&words).await])
        .await;
    assert!(
        failure()
            .await
            .contains("t/1.parquet: column id: it is stored as"),
        "{}",
        failure().await
    );
}

#[tokio::test]
async fn a_deletion_vector_that_disagrees_with_the_log_is_refused() {
    let table = ids_table().await;
    let mut add = with_deleted(&table.write_ids(0..10).await, [1, 2]);
    add["add"]["deletionVector"]["cardinality"] = 3.into();
    table.commit([add]).await;
    let error = table.query("SELECT id FROM t").await.unwrap_err();
    assert!(
        error.message().contains("has 2 rows and the log says 3"),
        "{error}"
    );
}

#[tokio::test]
async fn a_log_without_its_beginning_is_refused_even_if_it_has_a_schema() {
    let table = Fixture::empty();
    let metadata = fixture::metadata(&[("id", "long")], &[], json!({}));
    table
        .commit_as(3, [protocol(), metadata, table.write_ids(0..1).await])
        .await;
    let error = table.query("SELECT id FROM t").await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidTable, "{error}");
}

#[tokio::test]
async fn a_hint_at_a_checkpoint_that_is_gone_is_ignored() {
    let table = ids_table().await;
    table.commit([table.write_ids(0..3).await]).await;
    table
        .put(
            "_delta_log/_last_checkpoint",
            br#"{"version":1,"size":3}"#.into(),
        )
        .await;
    assert_eq!(table.query("SELECT sum(id) FROM t").await.unwrap(), ["3"]);
}

#[tokio::test]
async fn an_add_without_a_required_field_names_the_field() {
    let table = ids_table().await;
    let mut add = table.write_ids(0..3).await;
    add["add"].as_object_mut().unwrap().remove("size");
    table.commit([add]).await;
    let error = table.query("SELECT id FROM t").await.unwrap_err();
    assert!(error.message().ends_with("field add.size"), "{error}");
}
