//! Makes operators that multiply rows give way to other tasks.
//!
//! DataFusion yields only where rows enter a plan. A join can make thousands of batches from one,
//! and until it is done its thread neither notices a cancellation nor runs another query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Plan;
use crate::operator::{Batches, Operator};
use crate::wire::{Reader, Travels, Writer, exactly};

const FIRST_DOSE_ROWS: usize = 16;
/// About how long a join may work on one dose.
const DOSE_TIME: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct YieldAfterFanOut;

impl PhysicalOptimizerRule for YieldAfterFanOut {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wrap = |mut node: Arc<dyn ExecutionPlan>| {
            if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
                let inputs = vec![
                    Arc::clone(join.left()),
                    Dose.over([Arc::clone(join.right())]),
                ];
                node = replace_children_if_necessary(node, inputs)?;
            }
            let fans_out = node.is::<CrossJoinExec>()
                || node.is::<NestedLoopJoinExec>()
                || node.is::<HashJoinExec>()
                || node.is::<SortMergeJoinExec>()
                || node.is::<UnnestExec>()
                || node.is::<RecursiveQueryExec>();
            Ok(match fans_out {
                true => Transformed::yes(Arc::new(CooperativeExec::new(node)) as _),
                false => Transformed::no(node),
            })
        };
        plan.transform_up(wrap).data()
    }

    fn name(&self) -> &str {
        "yield_after_fan_out"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Feeds a nested loop, which compares each row with a whole table and may return nothing meanwhile.
#[derive(Clone, Debug)]
pub(crate) struct Dose;

impl Operator for Dose {
    const NAME: &str = "DoseExec";

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (input, rest) = (inputs[0].execute(partition, context)?, None::<RecordBatch>);
        let start = (input, rest, FIRST_DOSE_ROWS, Instant::now());
        let doses = stream::try_unfold(start, async |(mut input, rest, mut rows, given)| {
            let is_slow = given.elapsed() > DOSE_TIME;
            if is_slow || rest.is_none() {
                tokio::task::yield_now().await;
            }
            let batch = match rest {
                Some(rest) => rest,
                None => match input.try_next().await? {
                    Some(batch) => batch,
                    None => return Ok(None),
                },
            };
            let all = batch.num_rows();
            match is_slow {
                true => rows = rows.div_ceil(2),
                false if rows < all => rows *= 2,
                false => {}
            }
            let rest = (rows < all).then(|| batch.slice(rows, all - rows));
            let dose = batch.slice(0, rows.min(all));
            Ok(Some((dose, (input, rest, rows, Instant::now()))))
        });
        Ok(doses.boxed())
    }
}

impl Travels for Dose {
    fn write(node: &Plan, _: &mut Writer) -> Result<bool> {
        Ok(Self::of(node).is_some())
    }

    fn read(inputs: Vec<Plan>, _: &mut Reader) -> Result<Plan> {
        Ok(Self.over(exactly::<1>(inputs)?))
    }
}
