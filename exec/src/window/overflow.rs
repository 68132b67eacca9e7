//! Hands a stream that outgrew its memory to DataFusion's sort, which spills, and to its window.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    ExecutionPlan, SendableRecordBatchStream, SpillManager, WindowExpr,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

/// With less, a sort would write a file for every few batches.
const MIN_SORT_BYTES: usize = 8 << 20;

/// Runs the `stock` operators, one above the other, on the `held` batches and then on the `rest`.
pub(super) fn run_stock<'a>(
    stock: impl Iterator<Item = &'a Arc<dyn ExecutionPlan>>,
    window: &dyn WindowExpr,
    (held, memory): (Vec<RecordBatch>, MemoryReservation),
    rest: SendableRecordBatchStream,
    metrics: SpillMetrics,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    // The batches go to disk first, so that the sort starts with room to work in.
    let schema = rest.schema();
    let spills = SpillManager::new(context.runtime_env(), metrics, Arc::clone(&schema));
    let file = spills.spill_record_batch_and_finish(&held, "a window's input")?;
    drop((held, memory));
    let spilled = file.map(|file| spills.read_spill_as_stream(file, None));
    let batches = stream::iter(spilled.transpose()?).flatten().chain(rest);
    let batches = RecordBatchStreamAdapter::new(Arc::clone(&schema), batches);
    let source = Arc::new(Source {
        schema: Arc::clone(&schema),
        batches: Mutex::new(Some(Box::pin(batches))),
    });
    let source = StreamingTableExec::try_new(schema, vec![source], None, [], false, None)?;

    let keys = window.partition_by().iter().cloned();
    let keys = keys.map(PhysicalSortExpr::new_default);
    let order = LexOrdering::new(keys.chain(window.order_by().iter().cloned()))
        .ok_or_else(|| internal_datafusion_err!("A window has no keys"))?;
    let mut plan: Arc<dyn ExecutionPlan> = Arc::new(SortExec::new(order, Arc::new(source)));
    for operator in stock {
        plan = replace_children_if_necessary(Arc::clone(operator), vec![plan])?;
    }
    plan.execute(0, context)
}

/// A context in which a sort spills once it holds `share`. Otherwise the first stream to overflow
/// would fill the pool, and the sorts of the others could not start.
pub(super) fn within_share(context: &TaskContext, share: usize) -> Result<Arc<TaskContext>> {
    let pool = Arc::new(Capped {
        pool: Arc::clone(context.memory_pool()),
        most: share.max(MIN_SORT_BYTES),
    });
    let runtime = RuntimeEnvBuilder::from_runtime_env(&context.runtime_env());
    let context = TaskContext::default()
        .with_session_config(context.session_config().clone())
        .with_runtime(runtime.with_memory_pool(pool).build_arc()?);
    Ok(Arc::new(context))
}

/// A pool in which a reservation that can spill stops growing at `most`.
#[derive(Debug)]
struct Capped {
    pool: Arc<dyn MemoryPool>,
    most: usize,
}

impl MemoryPool for Capped {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, freed: usize) {
        self.pool.shrink(reservation, freed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        // Only the rows that are held can be spilled. A merge needs what it asks for.
        let can_spill = reservation.consumer().can_spill() && reservation.size() > 0;
        if can_spill && reservation.size().saturating_add(additional) > self.most {
            return resources_err!("A window's sort has used its share of {}", self.pool);
        }
        self.pool.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }
}

impl fmt::Display for Capped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}

/// A stream that has already started, as the input of a plan.
struct Source {
    schema: SchemaRef,
    batches: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.batches.lock().take().unwrap_or_else(|| {
            let error = internal_datafusion_err!("A window's input was read twice");
            let failure = stream::iter([Err(error)]);
            Box::pin(RecordBatchStreamAdapter::new(
                Arc::clone(&self.schema),
                failure,
            ))
        })
    }
}
