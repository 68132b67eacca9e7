//! Sorts all the rows where `ORDER BY ... LIMIT` keeps a good part of them.
//!
//! A heap that outgrows the processor's cache costs many times what a sort does for each row, and
//! it cannot spill.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use crate::Plan;

const MAX_CACHED_HEAP_ROWS: usize = 1 << 16;
/// With more rows than this for each that is kept, a heap turns most away at a glance.
const MAX_ROWS_PER_KEPT: usize = 32;

#[derive(Debug)]
pub(super) struct SortForLongLimits;

impl PhysicalOptimizerRule for SortForLongLimits {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let replace = |node: Plan| {
            if let Some(sort) = node.downcast_ref::<SortExec>()
                && let Some(kept) = sort.fetch().filter(|kept| *kept > MAX_CACHED_HEAP_ROWS)
                && largest_leaf(&node)? / MAX_ROWS_PER_KEPT <= kept
            {
                let limit = LocalLimitExec::new(Arc::new(sort.with_fetch(None)), kept);
                return Ok(Transformed::yes(Arc::new(limit) as Plan));
            }
            Ok(Transformed::no(node))
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "sort_for_long_limits"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// In rows. One of unknown size counts as endless.
fn largest_leaf(node: &Plan) -> Result<usize> {
    let children = node.children();
    if children.is_empty() {
        let statistics = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new())?;
        return Ok(*statistics.num_rows.get_value().unwrap_or(&usize::MAX));
    }
    (children.into_iter()).try_fold(0, |most, child| Ok(largest_leaf(child)?.max(most)))
}
