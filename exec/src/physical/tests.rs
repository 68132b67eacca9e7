//! Our operators against DataFusion's, on seeded tables that are large enough for hash tables to be
//! split, bypassed, spilled and reseeded. `tests/interop` covers the variety of queries.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::concat_batches;
use arrow::row::{RowConverter, SortField};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Rules;

const PARTITIONS: usize = 2;
const BATCH_ROWS: usize = 8192;

fn table(seed: u64, rows: usize) -> Arc<MemTable> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut column = |values: i64, spread: i64| -> Int64Array {
        let value = |_| {
            random
                .random_ratio(49, 50)
                .then(|| random.random_range(-values..values).wrapping_mul(spread))
        };
        (0..rows).map(value).collect()
    };
    let (few, dense, sparse) = (
        column(3, 1),
        column(2000, 1),
        column(400_000, i64::MAX / 400_001),
    );
    let words = column(20_000, 1);
    let text = words
        .iter()
        .map(|n| n.map(|n| format!("{n:0width$}", width = n.unsigned_abs() as usize % 20)));
    let batch = RecordBatch::try_from_iter([
        ("few", Arc::new(few) as ArrayRef),
        ("dense", Arc::new(dense)),
        ("sparse", Arc::new(sparse)),
        ("text", Arc::new(text.collect::<StringViewArray>())),
        (
            "run",
            Arc::new(Int64Array::from_iter_values(
                (0..rows as i64).map(|row| row - row % 2),
            )),
        ),
    ])
    .unwrap();
    let mut partitions = vec![Vec::new(); PARTITIONS];
    for (at, start) in (0..rows).step_by(BATCH_ROWS).enumerate() {
        partitions[at % PARTITIONS].push(batch.slice(start, BATCH_ROWS.min(rows - start)));
    }
    Arc::new(MemTable::try_new(batch.schema(), partitions).unwrap())
}

/// The plan that ran, and its rows in a form that compares.
async fn run(
    sql: &str,
    tables: &[Arc<MemTable>],
    disabled: &str,
    memory: usize,
) -> (Arc<dyn ExecutionPlan>, Vec<Vec<u8>>) {
    let environment = RuntimeEnvBuilder::new().with_memory_limit(memory, 1.0);
    // A batch must fit in the memory many times over.
    let config = SessionConfig::new()
        .with_target_partitions(PARTITIONS)
        .with_sort_spill_reservation_bytes(0)
        .with_batch_size((memory >> 11).clamp(128, BATCH_ROWS));
    let builder = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(environment.build_arc().unwrap());
    let context = SessionContext::from(
        super::configure(builder, &disabled.parse::<Rules>().unwrap()).build(),
    );
    for (name, table) in ["a", "b"].into_iter().zip(tables) {
        context
            .register_table(name, Arc::clone(table) as _)
            .unwrap();
    }
    let state = context.state();
    let plan = state.create_logical_plan(sql).await.unwrap();
    let plan = state.create_physical_plan(&plan).await.unwrap();
    let batches = collect(Arc::clone(&plan), context.task_ctx())
        .await
        .unwrap();
    let all = concat_batches(&plan.schema(), &batches).unwrap();
    let fields = all
        .columns()
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())
        .unwrap()
        .convert_columns(all.columns())
        .unwrap();
    let mut rows: Vec<_> = rows.iter().map(|row| row.as_ref().to_vec()).collect();
    rows.sort_unstable();
    // The stock join keeps its table for as long as its plan.
    if disabled.is_empty() {
        // The tasks that a limit cuts short end a moment after it.
        let freed = async {
            while context.runtime_env().memory_pool.reserved() > 0 {
                tokio::task::yield_now().await;
            }
        };
        let freed = tokio::time::timeout(Duration::from_secs(60), freed).await;
        assert!(freed.is_ok(), "{sql} keeps memory");
    }
    (plan, rows)
}

async fn assert_same(
    sql: &str,
    tables: &[Arc<MemTable>],
    operator: &str,
    memory: usize,
) -> Arc<dyn ExecutionPlan> {
    let (_, expected) = run(sql, tables, "all", usize::MAX / 4).await;
    let (plan, found) = run(sql, tables, "", memory).await;
    let shown = displayable(plan.as_ref()).indent(false).to_string();
    assert!(shown.contains(operator), "{shown}");
    assert!(
        found == expected,
        "{sql}: {} rows for {}",
        found.len(),
        expected.len()
    );
    plan
}

fn spilled_rows(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_rows());
    own.unwrap_or(0) + plan.children().into_iter().map(spilled_rows).sum::<usize>()
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_give_what_the_stock_operator_does() {
    let tables = [table(1, 300_000)];
    for sql in [
        "SELECT sparse, count(*), min(text) FROM a GROUP BY 1",
        "SELECT run, count(dense), sum(few) FROM a GROUP BY 1",
        "SELECT few, dense, count(*) FILTER (WHERE run % 3 = 0) FROM a GROUP BY ROLLUP (few, dense)",
        "SELECT few, run, text, count(*) FROM a GROUP BY GROUPING SETS ((run), (few, text), (few), (few))",
        "SELECT few, count(DISTINCT text), count(DISTINCT dense), count(*) FROM a GROUP BY 1",
        "SELECT count(DISTINCT few), count(*), max(dense) FROM a WHERE run < 0",
    ] {
        assert_same(sql, &tables, "HashAggregateExec", 1 << 30).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_that_outgrows_memory_spills() {
    let sql = "SELECT text, dense, count(*), max(sparse) FROM a GROUP BY 1, 2";
    // With the second, even one partition of the spilled states has to be split again.
    for memory in [2 << 20, 100 << 10] {
        let plan = assert_same(sql, &[table(2, 60_000)], "HashAggregateExec", memory).await;
        assert!(spilled_rows(&plan) > 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_give_what_the_stock_operator_does() {
    let tables = [table(3, 70_000), table(4, 20_000)];
    for on in [
        "a.sparse = b.sparse",
        "a.run = b.run AND a.few < b.few",
        "a.text = b.text AND a.few = b.few",
    ] {
        for (kind, columns) in [
            ("INNER", "a.dense, b.text"),
            ("FULL", "a.text, b.dense"),
            ("LEFT SEMI", "a.run"),
            ("LEFT ANTI", "a.run"),
            ("RIGHT SEMI", "b.run"),
            ("RIGHT ANTI", "b.run"),
        ] {
            let sql = format!("SELECT {columns} FROM a {kind} JOIN b ON {on}");
            assert_same(&sql, &tables, "SharedHashJoinExec", 1 << 30).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_that_outgrow_memory_spill() {
    let tables = [table(5, 12_000), table(6, 9_000)];
    // The last has two thirds of its rows under one key, which no split can part.
    let skewed = |side| format!("CASE WHEN {side}.run % 3 > 0 THEN 0 ELSE {side}.dense END");
    for on in [
        "a.dense = b.dense".to_owned(),
        "a.text = b.text AND a.few < b.few".to_owned(),
        "a.text IS NOT DISTINCT FROM b.text".to_owned(),
        "CAST(a.dense AS DOUBLE) = -CAST(b.dense AS DOUBLE)".to_owned(),
        format!("{} = b.run AND a.few <> b.few", skewed("a")),
        format!("a.run = {}", skewed("b")),
    ] {
        let joins = [
            ("INNER", "a.dense, b.text"),
            ("LEFT", "a.text, b.run"),
            ("RIGHT", "a.text, b.run"),
            ("FULL", "a.text, b.dense"),
            ("LEFT SEMI", "a.run"),
            ("LEFT ANTI", "a.run"),
            ("RIGHT SEMI", "b.run"),
            ("RIGHT ANTI", "b.run"),
        ];
        let joins =
            joins.map(|(kind, columns)| format!("SELECT {columns} FROM a {kind} JOIN b ON {on}"));
        let marks = [("a", "b"), ("b", "a")].map(|(outer, inner)| {
            let exists = format!("EXISTS (SELECT * FROM {inner} WHERE {on})");
            format!("SELECT run FROM {outer} WHERE few = 1 OR {exists}")
        });
        for sql in joins.iter().chain(&marks) {
            let plan = assert_same(sql, &tables, "SharedHashJoinExec", 96 << 10).await;
            assert!(spilled_rows(&plan) > 0, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_limit_keeps_the_rows_that_a_heap_does() {
    let tables = [table(5, 200_000)];
    for sql in [
        "SELECT text, run FROM a ORDER BY text DESC, run LIMIT 70000",
        "SELECT sparse, run FROM a ORDER BY sparse NULLS FIRST, run LIMIT 10 OFFSET 150000",
        "SELECT dense FROM a WHERE few = 0 ORDER BY dense LIMIT 100000",
    ] {
        assert_same(sql, &tables, "LocalLimitExec", usize::MAX / 4).await;
    }
    let sql = "SELECT run FROM a ORDER BY run LIMIT 10";
    assert_same(sql, &tables, "TopK", usize::MAX / 4).await;
}
