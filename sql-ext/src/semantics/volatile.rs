//! Keeps a filter such as `random() < 0.1` where it is written. As it uses no column, DataFusion would
//! move it beneath an aggregate or `UNNEST`, where it decides about other rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;

const VERDICT: &str = "$is_kept";

#[derive(Debug)]
pub(super) struct PinVolatileFilters;

impl AnalyzerRule for PinVolatileFilters {
    fn name(&self) -> &str {
        "pin_volatile_filters"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(pin)?.data)
    }
}

/// No filter passes a projection that computes a volatile column for it.
fn pin(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &node else {
        return Ok(Transformed::no(node));
    };
    if !filter.predicate.is_volatile() || !filter.input.exists(changes_rows)? {
        return Ok(Transformed::no(node));
    }
    let (volatile, steady): (Vec<_>, Vec<_>) = split_conjunction(&filter.predicate)
        .into_iter()
        .cloned()
        .partition(Expr::is_volatile);
    let mut input = LogicalPlanBuilder::from(Arc::clone(&filter.input));
    if let Some(steady) = conjunction(steady) {
        input = input.filter(steady)?;
    }
    let columns: Vec<_> = input
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let verdict = conjunction(volatile).map(|verdict| verdict.alias(VERDICT));
    let judged = input.project(columns.iter().cloned().chain(verdict))?;
    Ok(Transformed::yes(
        judged
            .filter(Expr::Column(Column::from_name(VERDICT)))?
            .project(columns)?
            .build()?,
    ))
}

fn changes_rows(node: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    Ok(matches!(
        node,
        Aggregate(_) | Distinct(_) | Join(_) | Unnest(_) | Window(_)
    ))
}
