//! The shortcuts that only larger files call for: Bloom filters, and the pages of a checkpoint.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray};
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use serde_json::json;

use super::fixture::{CACHE_ON, Fixture, batch, execute, metadata, metric, protocol, query};
use crate::delta::AsOf;
use crate::delta::history::tests::clean_up_before;

#[tokio::test]
async fn bloom_filters_rule_out_row_groups_whose_bounds_overlap() {
    let columns = [("id", "long"), ("widened", "long"), ("name", "string")];
    let table = Fixture::create(&columns, &[], json!({})).await;
    // Row group `n` has the ids that end in `n`.
    let ids = (0..5000).map(|row: i32| row % 500 * 10 + row / 500);
    let names = ids.clone().map(|id| format!("n{id}"));
    let rows = batch([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(ids.clone().map(i64::from))) as ArrayRef,
        ),
        ("widened", Arc::new(Int32Array::from_iter_values(ids))),
        ("name", Arc::new(StringArray::from_iter_values(names))),
    ]);
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(500))
        .set_bloom_filter_enabled(true)
        .set_bloom_filter_fpp(0.0001);
    table
        .commit([table.write_with(&rows, properties.build()).await])
        .await;
    for (filter, sum, skipped) in [
        ("id = 1234", "1234", 9),
        ("widened = 1234", "1234", 9),
        ("name = 'n1234'", "1234", 9),
        ("name = 'n1234x'", "NULL", 10),
        ("id IN (1001, 2001, 3002, 4002)", "10006", 8),
        ("id = 1234 OR name = 'n2345'", "3579", 0),
    ] {
        let snapshot = table.reopen(CACHE_ON).snapshot(AsOf::Latest).await.unwrap();
        let sql = format!("SELECT sum(id) FROM t WHERE {filter}");
        let (rows, plan) = execute(snapshot.provider(false), &sql).await.unwrap();
        assert_eq!(rows, [sum], "{filter}");
        assert_eq!(metric(&plan, "row_groups_skipped"), skipped, "{filter}");
        table.store.take_requests();
        assert_eq!(query(snapshot.provider(false), &sql).await.unwrap(), [sum]);
        assert!(table.store.take_requests().is_empty(), "{filter}");
    }
}

#[tokio::test]
async fn a_checkpoint_of_several_pages_gives_the_metadata_and_every_file() {
    let table = Fixture::empty();
    let rng = &mut StdRng::seed_from_u64(0);
    let adds = (0..22_000).map(|_| {
        json!({"add": {
            "path": format!("{:x}.parquet", rng.random::<u128>()),
            "partitionValues": {},
            "size": 1,
            "modificationTime": 0,
            "dataChange": true,
            "stats": r#"{"numRecords":3}"#,
        }})
    });
    let definition = [
        protocol(),
        metadata(&[("id", "long")], &[], json!({"a": "b"})),
    ];
    table
        .commit(adds.chain(definition).collect::<Vec<_>>())
        .await;
    table.commit([json!({"commitInfo": {}})]).await;
    clean_up_before(&table, 1).await;
    let snapshot = table.reopen(0).snapshot(AsOf::Latest).await.unwrap();
    assert_eq!(snapshot.configuration()["a"], "b");
    let count = query(snapshot.provider(false), "SELECT count(*) FROM t").await;
    assert_eq!(count.unwrap(), ["66000"]);
}
