//! Makes join keys of `IS NOT DISTINCT FROM` only after the other rules have run.
//!
//! DataFusion has one flag for all of a join's keys that says whether NULL matches NULL. Its rules
//! move keys between joins and add keys to them without regard to that flag, which gives `=` the
//! meaning of `IS NOT DISTINCT FROM`, or the reverse. As a join's filter, the condition is safe.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{JoinType, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ExtractJoinKeys {
    /// Takes the place of DataFusion's rule.
    EqualOnly,
    NullSafeToo,
}

impl OptimizerRule for ExtractJoinKeys {
    fn name(&self) -> &str {
        "extract_join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let extract = |plan| ExtractEquijoinPredicate.rewrite(plan, config);
        let extracted = null_safe_keys_as_filter(plan).transform_data(extract)?;
        match self {
            Self::EqualOnly => extracted.transform_data(|plan| Ok(null_safe_keys_as_filter(plan))),
            Self::NullSafeToo => Ok(extracted),
        }
    }
}

/// Only inner joins are rearranged, and only a join's filter can yield more keys.
fn null_safe_keys_as_filter(plan: LogicalPlan) -> Transformed<LogicalPlan> {
    match plan {
        LogicalPlan::Join(mut join)
            if join.null_equality == NullEquality::NullEqualsNull
                && (join.join_type == JoinType::Inner || join.filter.is_some()) =>
        {
            let keys = join.on.drain(..);
            let keys = keys.map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
            join.filter = conjunction(keys.chain(join.filter.take()));
            join.null_equality = NullEquality::NullEqualsNothing;
            Transformed::yes(LogicalPlan::Join(join))
        }
        other => Transformed::no(other),
    }
}
