use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;

use super::{SharedSubplanExec, Subplan};

const BATCH_ROWS: i64 = 1_000;
const BATCH_BYTES: usize = 8_000;

/// Reads ten batches twice, and returns the memory that they then take.
async fn held_within(limit: usize) -> usize {
    let batch = |number: i64| {
        let values = Int64Array::from_iter_values(number * BATCH_ROWS..(number + 1) * BATCH_ROWS);
        RecordBatch::try_from_iter([("n", Arc::new(values) as _)]).unwrap()
    };
    let batches: Vec<_> = (0..10).map(batch).collect();
    let schema = batches[0].schema();
    let source = MemorySourceConfig::try_new_exec(&[batches], schema, None).unwrap();
    let subplan = Arc::new(Subplan::new(0, source));
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0);
    let context = Arc::new(TaskContext::default().with_runtime(runtime.build_arc().unwrap()));
    for _ in 0..2 {
        let reader = Arc::new(SharedSubplanExec::new(Arc::clone(&subplan)));
        let read = collect(reader, Arc::clone(&context)).await.unwrap();
        let columns = read
            .iter()
            .map(|batch| batch.column(0).as_primitive::<Int64Type>());
        assert!(columns.flatten().flatten().eq(0..10 * BATCH_ROWS));
    }
    let held = context.memory_pool().reserved();
    drop(subplan);
    assert_eq!(context.memory_pool().reserved(), 0);
    held
}

#[tokio::test]
async fn rows_are_accounted_once_and_freed_with_the_plan() {
    assert_eq!(held_within(1 << 20).await / BATCH_BYTES, 10);
}

#[tokio::test]
async fn rows_that_do_not_fit_are_read_from_disk() {
    assert_eq!(held_within(3 * BATCH_BYTES).await, 0);
}
