//! Prepares the input of DataFusion's operators that hold all of it.
//!
//! A sort is charged for every buffer that a batch keeps alive, which after a join can be the whole
//! build side, again for each batch. An unbounded window reserves nothing at all.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Either;

use crate::Plan;
use crate::operator::{Batches, Operator};
use crate::physical::arrays::{batch_size, pieces, used_size};
use crate::wire::{Reader, Travels, Writer, exactly};

/// A batch may keep this much alive, however little of it is used.
const NEGLIGIBLE_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct CompactHeldInputs;

impl PhysicalOptimizerRule for CompactHeldInputs {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let compact = |node: Arc<dyn ExecutionPlan>| {
            let reserves = node.is::<WindowAggExec>();
            if !(reserves || node.is::<SortExec>() && node.fetch().is_none()) {
                return Ok(Transformed::no(node));
            }
            let input = Arc::clone(node.children()[0]);
            let input = Compact { reserves }.over([input]);
            replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
        };
        plan.transform_up(compact).data()
    }

    fn name(&self) -> &str {
        "compact_held_inputs"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The same rows, in batches of at most `rows` that keep little else alive.
pub(crate) fn compacted(
    batches: impl Stream<Item = Result<RecordBatch>>,
    rows: usize,
) -> impl Stream<Item = Result<RecordBatch>> {
    let compact = move |batch: RecordBatch| {
        let held = get_record_batch_memory_size(&batch);
        let is_tight = held <= NEGLIGIBLE_BYTES || held <= 2 * used_size(&batch);
        stream::iter(match is_tight && batch.num_rows() <= rows {
            true => Either::Left(std::iter::once(Ok(batch))),
            false => Either::Right(pieces(batch, rows)),
        })
    };
    batches.map_ok(compact).try_flatten()
}

#[derive(Clone, Debug)]
pub(crate) struct Compact {
    /// On behalf of the operator above.
    pub reserves: bool,
}

impl Operator for Compact {
    const NAME: &str = "CompactExec";

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let consumer = MemoryConsumer::new("A window over all rows");
        let memory = (self.reserves).then(|| consumer.register(context.memory_pool()));
        let rows = context.session_config().batch_size();
        let batches = compacted(inputs[0].execute(partition, context)?, rows).map(move |batch| {
            let batch = batch?;
            if let Some(memory) = &memory {
                // The window copies its batches into one.
                memory.try_grow(2 * batch_size(&batch))?;
            }
            Ok(batch)
        });
        Ok(batches.boxed())
    }
}

impl Travels for Compact {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let compact = Self::of(node);
        Ok(compact.inspect(|it| out.flag(it.reserves)).is_some())
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let reserves = from.flag()?;
        Ok(Self { reserves }.over(exactly::<1>(inputs)?))
    }
}
