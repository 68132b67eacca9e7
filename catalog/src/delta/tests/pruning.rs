//! A property: whatever is pruned, cached or filtered on compact blocks, a scan returns the rows
//! that stock DataFusion finds in the same data held in memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, UInt32Array};
use arrow::compute::{cast, filter_record_batch, sort};
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use serde_json::{Map, Value, json};

use super::fixture::{self, CACHE_ON, Fixture, with_deleted};
use crate::delta::AsOf;

/// A column's name, Delta type, SQL type and values, in ascending order. Each is awkward for
/// something: a narrowed width, a truncated or rounded bound, or the text of a partition value.
type Domain = (
    &'static str,
    &'static str,
    &'static str,
    &'static [&'static str],
);

#[rustfmt::skip]
const DOMAINS: [Domain; 9] = [
    ("a", "long", "BIGINT", &[
        "-9223372036854775808", "-1", "0", "254", "255", "256", "65535", "65536", "4294967295",
        "4294967296", "9007199254740993", "9223372036854775807",
    ]),
    ("b", "long", "BIGINT", &["-1", "0", "1", "255", "256", "65536"]),
    ("x", "double", "DOUBLE", &["-inf", "-1.5", "-0.0", "0.0", "0.1", "1e300", "inf", "NaN"]),
    ("s", "string", "VARCHAR", &[
        "", "a", "ab", "abcdefghijklmnop", "abcdefghijklmnopq", "abcdefgh\u{FFFD}",
        "abcdefgh\u{1F600}", "b%", "\u{10FFFF}",
    ]),
    ("m", "decimal(38,6)", "DECIMAL(38,6)", &[
        "-99999999999999999999999999999999.999999", "-0.000001", "0.29", "9007199254.740993",
        "12345678901234567890.123456", "12345678901234567890.123457",
    ]),
    ("ts", "timestamp_ntz", "TIMESTAMP(6)", &[
        "1969-12-31 23:59:59.999999", "2024-01-01 00:00:00", "2024-01-01 00:00:00.0001",
        "2024-01-01 00:00:00.0005", "2024-01-01 00:00:00.001", "2024-01-02 00:00:00",
    ]),
    ("flag", "boolean", "BOOLEAN", &["false", "true"]),
    ("p", "string", "VARCHAR", &[" ", "%", "a b", "a/b", "null", "é"]),
    ("day", "date", "DATE", &["0001-01-01", "1969-12-31", "2024-02-29", "9999-12-31"]),
];
const PARTITIONS: [&str; 2] = ["p", "day"];
const NESTED: &str =
    r#"{"type":"struct","fields":[{"name":"b","type":"long","nullable":true,"metadata":{}}]}"#;

fn arrow_type(delta_type: &str) -> DataType {
    match delta_type {
        "long" => DataType::Int64,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "boolean" => DataType::Boolean,
        "date" => DataType::Date32,
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => DataType::Decimal128(38, 6),
    }
}

/// Runs of values from a random stretch of the domain, so that files and pages differ in bounds.
fn random_column(
    rng: &mut StdRng,
    (_, delta_type, _, values): Domain,
    rows: usize,
    run: usize,
) -> ArrayRef {
    let all = cast(
        &arrow::array::StringArray::from(values.to_vec()),
        &arrow_type(delta_type),
    )
    .unwrap();
    let first = rng.random_range(0..values.len() as u32);
    let last = rng.random_range(first..values.len() as u32);
    let null_share = *[0.0, 0.0, 0.3, 1.0].choose(rng).unwrap();
    let runs = std::iter::repeat_with(|| {
        let value = rng.random_range(first..=last);
        std::iter::repeat_n((!rng.random_bool(null_share)).then_some(value), run)
    });
    let picks: UInt32Array = runs.flatten().take(rows).collect();
    arrow::compute::take(&all, &picks, None).unwrap()
}

/// A bound as a careless but real writer logs it.
fn logged_bound(array: &ArrayRef, is_max: bool) -> Option<Value> {
    let sorted = sort(array, None).unwrap();
    let texts = cast(&sorted, &DataType::Utf8).unwrap();
    let mut texts = texts
        .as_string::<i32>()
        .iter()
        .flatten()
        .filter(|text| *text != "NaN");
    let text = if is_max {
        texts.next_back()
    } else {
        texts.next()
    }?;
    Some(match array.data_type() {
        DataType::Utf8 if text.chars().count() > 8 => {
            let prefix = text.chars().take(8).chain(is_max.then_some('\u{FFFD}'));
            prefix.collect::<String>().into()
        }
        DataType::Utf8 => text.into(),
        DataType::Timestamp(..) => text[..text.len().min(23)].into(),
        DataType::Float64 | DataType::Decimal128(..) => text.parse::<f64>().unwrap().into(),
        _ => serde_json::from_str(text).unwrap(),
    })
}

/// Adds a random file to the table, and returns its live rows.
async fn add_random_file(rng: &mut StdRng, table: &Fixture, rows: usize) -> RecordBatch {
    let (mut stored, mut constant) = (Vec::new(), Vec::new());
    let [mut min, mut max, mut nulls, mut partition] = [(); 4].map(|()| Map::new());
    for domain @ (name, ..) in DOMAINS {
        if PARTITIONS.contains(&name) {
            let array = random_column(rng, domain, rows, rows);
            let value =
                ScalarValue::try_from_array(&cast(&array, &DataType::Utf8).unwrap(), 0).unwrap();
            partition.insert(name.into(), value.try_as_str().flatten().into());
            constant.push((name, array));
            continue;
        }
        let run = *[1, rows.div_ceil(3)].choose(rng).unwrap();
        let array = random_column(rng, domain, rows, run);
        if rng.random_bool(0.8) {
            min.extend(logged_bound(&array, false).map(|bound| (name.into(), bound)));
            max.extend(logged_bound(&array, true).map(|bound| (name.into(), bound)));
            nulls.insert(name.into(), array.null_count().into());
        }
        stored.push((name, array));
    }
    let field = Arc::new(Field::new("b", DataType::Int64, true));
    stored.push((
        "r",
        Arc::new(StructArray::from(vec![(field, Arc::clone(&stored[1].1))])),
    ));
    for statistic in [&mut min, &mut max, &mut nulls] {
        statistic.insert("r".into(), json!({"b": statistic.get("b")}));
    }

    let layout = WriterProperties::builder()
        .set_max_row_group_row_count(Some(rows * 5 / 6 + 1))
        .set_data_page_row_count_limit(3000)
        .set_dictionary_enabled(rng.random())
        .set_statistics_truncate_length(Some(9))
        .set_column_index_truncate_length(Some(9));
    let mut add = table
        .write_with(&fixture::batch(stored.clone()), layout.build())
        .await;
    let statistics =
        json!({"numRecords": rows, "minValues": min, "maxValues": max, "nullCount": nulls});
    add["add"]["stats"] = rng.random_bool(0.9).then(|| statistics.to_string()).into();
    add["add"]["partitionValues"] = partition.into();
    let deleted_share = *[0.0, 0.4].choose(rng).unwrap();
    let live: Vec<bool> = (0..rows).map(|_| !rng.random_bool(deleted_share)).collect();
    if live.contains(&false) {
        add = with_deleted(&add, (0..rows as u64).filter(|row| !live[*row as usize]));
    }
    table.commit([add]).await;
    let all = fixture::batch(stored.into_iter().chain(constant));
    filter_record_batch(&all, &BooleanArray::from(live)).unwrap()
}

fn random_predicate(rng: &mut StdRng, depth: usize) -> String {
    if depth > 0 && rng.random_bool(0.6) {
        let (left, right) = (
            random_predicate(rng, depth - 1),
            random_predicate(rng, depth - 1),
        );
        let forms = [
            "({l} AND {r})",
            "({l} OR {r})",
            "NOT ({l} AND {r})",
            "({l} AND NOT {r})",
        ];
        return forms
            .choose(rng)
            .unwrap()
            .replace("{l}", &left)
            .replace("{r}", &right);
    }
    let (name, _, sql_type, values) = *DOMAINS.choose(rng).unwrap();
    let name = if name == "b" && rng.random() {
        "r.b"
    } else {
        name
    };
    let [u, v, w, z] =
        [(); 4].map(|()| format!("CAST('{}' AS {sql_type})", values.choose(rng).unwrap()));
    let op = ["=", "<>", "<", "<=", ">", ">="].choose(rng).unwrap();
    let special = [
        format!("a {op} b"),
        format!("CAST(a AS DOUBLE) {op} 255.5"),
        format!("TRY_CAST(b AS TINYINT) {op} 1"),
        format!("CAST(CAST(b AS VARCHAR) AS VARCHAR) {op} '256'"),
        format!("CAST(ts AS DATE) {op} DATE '2024-01-01'"),
        format!("coalesce(s, 'ab') {op} 'ab'"),
        format!("length(p) {op} b"),
        "CAST(b AS BOOLEAN)".into(),
        "s LIKE 'abcdefgh_%'".into(),
        "flag".into(),
    ];
    format!(
        "({})",
        match rng.random_range(0..10) {
            0 => format!("{name} IS NULL"),
            1 => format!("{name} IS NOT NULL"),
            2 => format!("{name} BETWEEN {u} AND {v}"),
            3 => format!("{name} IN ({u}, {v}, {w}, {z}, {u})"),
            4 => format!("{u} {op} {name}"),
            5 | 6 => special.choose(rng).unwrap().clone(),
            _ => format!("{name} {op} {u}"),
        }
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn pruned_and_unpruned_results_are_equal() {
    let (mut nonempty, mut skipped) = (0, [0; 3]);
    for seed in 0..4 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let columns = DOMAINS
            .iter()
            .map(|(name, delta_type, ..)| (*name, *delta_type));
        let columns: Vec<_> = columns.chain([("r", NESTED)]).collect();
        let table = Fixture::create(&columns, &PARTITIONS, json!({})).await;
        let mut batches = Vec::new();
        for rows in [1, 2, 3, 7, 64, 65, 200, 1000, 21_000] {
            batches.push(add_random_file(rng, &table, rows).await);
            // Statistics that are parsed now are carried over to the next version.
            table
                .query("SELECT a FROM t WHERE a = 3 AND p = 'q'")
                .await
                .unwrap();
        }
        let unpruned = Arc::new(MemTable::try_new(batches[0].schema(), vec![batches]).unwrap());
        let uncached = table.reopen(0).snapshot(AsOf::Latest).await.unwrap();
        let half_cached = table
            .reopen(CACHE_ON >> 13)
            .snapshot(AsOf::Latest)
            .await
            .unwrap();
        for _ in 0..40 {
            let predicate = random_predicate(rng, 2);
            let outputs = DOMAINS
                .sample(rng, 2)
                .map(|(name, ..)| *name)
                .collect::<Vec<_>>()
                .join(", ");
            let sql =
                format!("SELECT {outputs}, count(*) FROM t WHERE {predicate} GROUP BY {outputs}");
            let mut expected = fixture::query(Arc::clone(&unpruned) as _, &sql)
                .await
                .unwrap();
            expected.sort();
            nonempty += usize::from(!expected.is_empty());
            for snapshot in [&table.latest().await, &uncached, &half_cached] {
                let (mut rows, plan) = fixture::execute(snapshot.provider(false), &sql)
                    .await
                    .unwrap();
                rows.sort();
                assert_eq!(rows, expected, "seed {seed}: {sql}");
                let levels = ["files_skipped", "row_groups_skipped", "page_rows_skipped"];
                for (count, name) in skipped.iter_mut().zip(levels) {
                    *count += fixture::metric(&plan, name);
                }
            }
        }
    }
    assert!(
        nonempty > 80 && !skipped.contains(&0),
        "too easy: {nonempty}, {skipped:?}"
    );
}
