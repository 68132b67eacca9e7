//! The rules that need estimates: from DataFusion's optimized plan to a physical one.
//!
//! They work on a [`tree`] of their own, in which a column has one name from where it is made to
//! where it is last used. No alias or projection stands between two joins there, and moving an
//! operator renames nothing. [`import`] and [`export`] translate.

mod columns;
mod eager_aggregation;
mod early_projection;
mod estimate;
mod export;
mod import;
mod join_order;
mod outer_joins;
mod planner;
mod shared_subplans;
mod sizes;
mod tree;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use sandbar_columnar::ScanEstimate;

use crate::{Rule, Rules, shared};
use planner::Planner;
pub(crate) use sizes::JoinRows;
pub use sizes::Sizes;

/// What the rules need to know about tables and functions.
#[async_trait]
pub trait Host: Send + Sync {
    /// A scan of `columns` under `filters`, if the table can tell.
    async fn estimate(
        &self,
        table: &dyn TableProvider,
        columns: &[usize],
        filters: &[Expr],
    ) -> Option<ScanEstimate>;

    /// Whether some row could make the expression raise an error.
    fn can_fail(&self, expr: &Expr) -> bool;

    /// Where to note the estimates, if the plan may be distributed.
    fn sizes(&self) -> Option<&Sizes>;

    /// The last step before a plan, or a shared part of one, becomes physical.
    fn finish(&self, plan: LogicalPlan) -> Result<LogicalPlan>;
}

/// Takes a plan that the session's own optimizer has seen.
pub async fn create_physical_plan(
    plan: LogicalPlan,
    state: &SessionState,
    rules: Rules,
    host: &dyn Host,
) -> Result<Arc<dyn ExecutionPlan>> {
    let ours = [
        Rule::OuterJoins,
        Rule::JoinOrder,
        Rule::BuildSide,
        Rule::EagerAggregation,
        Rule::EarlyProjection,
        Rule::SharedSubplans,
    ];
    let planner = state.query_planner();
    if !ours.into_iter().any(|rule| rules.is_enabled(rule)) || !has_choices(&plan)? {
        return planner
            .create_physical_plan(&host.finish(plan)?, state)
            .await;
    }
    let mut query = import::import(&plan)?;
    // First, since only inner joins can be reordered freely.
    if rules.is_enabled(Rule::OuterJoins) {
        outer_joins::simplify(&mut query, state);
    }
    estimate::estimate_scans(&mut query, host).await;
    // Whether sharing pays depends on the joins around, so that rule has each alternative planned.
    let plan_all = |query| Planner::run(query, rules, host);
    let mut query = match rules.is_enabled(Rule::SharedSubplans) {
        true => shared_subplans::share(query, plan_all)?,
        false => plan_all(query)?,
    };
    if let Some(sizes) = host.sizes() {
        sizes.note(&query);
    }
    // After the sizes are noted, since it does not estimate its columns.
    if rules.is_enabled(Rule::EarlyProjection) {
        early_projection::project_early(&mut query, host)?;
    }
    let has_shared = query.has_shared();
    let plan = export::export(query, host)?;
    let plan = planner.create_physical_plan(&plan, state).await?;
    if has_shared {
        shared::reveal(&plan)?;
    }
    Ok(plan)
}

/// A query of one table has no join to order and nothing to share, and pays for no estimates.
fn has_choices(plan: &LogicalPlan) -> Result<bool> {
    let mut scans = 0;
    let search = plan.apply_with_subqueries(|node| {
        scans += usize::from(matches!(node, LogicalPlan::TableScan(_)));
        Ok(match scans > 1 || matches!(node, LogicalPlan::Join(_)) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}
