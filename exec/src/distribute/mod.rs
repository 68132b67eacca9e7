//! Cuts a finished plan into stages for `datafusion-distributed`, which schedules and connects them.
//!
//! The library's own planner knows only DataFusion's operators, so [`place`] decides where each
//! node runs, with [`joins`] and [`aggregates`] for ours, and [`exchange`] moves rows between them.
//! Every stage has one task on each worker, and task `i` is always on worker `i`.

mod aggregates;
mod board;
mod exchange;
mod joins;
pub(crate) mod operators;
mod owners;
mod place;
mod shown;

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use uuid::Uuid;

use crate::wire::Extensions;
use crate::{Plan, Rules, Sizes, shared};
pub use board::Board;
use place::Placer;
pub use shown::Reports;

/// What the planner needs to know about the leaves of a plan, on one set of workers.
pub trait Tables: Debug + Send + Sync {
    /// Of a scan that workers can run.
    fn size(&self, leaf: &Plan) -> Option<ScanSize>;

    /// The whole scan, with the partitions that a worker has.
    fn whole(&self, scan: &Plan) -> Result<Plan>;

    /// One scan for each worker.
    fn split(&self, scan: &Plan) -> Result<Vec<Plan>>;

    /// Closed ranges of a column, outside which the rows that have any one value are in one share.
    fn contested(
        &self,
        scan: &Plan,
        column: usize,
    ) -> Result<Option<Vec<(ScalarValue, ScalarValue)>>>;

    /// `None` unless the column has integers or dates, with bounds in every file.
    fn bounds(&self, scan: &Plan, column: usize, kind: Bounds) -> Result<Option<ShareBounds>>;

    fn filtered(&self, scan: &Plan, filter: PhysicalExprRef) -> Result<Plan>;

    /// Whether an operator of another crate's can take its one input in any partitions.
    fn is_partition_wise(&self, node: &Plan) -> bool;

    /// The plan that a leaf runs and does not show.
    fn hidden(&self, leaf: &Plan) -> Option<Plan>;

    /// That leaf, with another plan for the same rows.
    fn hide(&self, leaf: &Plan, rows: Plan) -> Result<Plan>;
}

/// Before filters.
#[derive(Clone, Copy, Debug)]
pub struct ScanSize {
    pub bytes: u64,
    pub rows: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bounds {
    /// They enclose all of a share's values.
    Certain,
    /// Good for choosing where rows meet, so that few of them move.
    Likely,
}

/// The values that a column may have in each share of a scan.
pub struct ShareBounds {
    /// In order, and apart.
    pub by_worker: Vec<Vec<RangeInclusive<i64>>>,
    /// The workers that may have a row's value, on average.
    pub copies: f64,
}

/// One attempt at a query, and the workers that it has.
pub struct Layout<'a> {
    pub attempt: Uuid,
    pub workers: usize,
    /// Of each task.
    pub partitions: usize,
    /// The most bytes of rows that are sent to every worker.
    pub max_broadcast: u64,
    /// Every worker reads a build side whose files are smaller than this, so it need not be sent.
    pub max_replicated: u64,
    pub tables: Arc<dyn Tables>,
    pub extensions: &'a dyn Extensions,
    pub sizes: &'a Sizes,
    pub rules: Rules,
    pub options: &'a ConfigOptions,
}

/// The plan for the coordinator to run. It shares no state with `plan`, nor with an earlier result.
pub fn distribute(plan: &Plan, layout: &Layout) -> Result<Plan> {
    let plan = reset_plan_states(Arc::clone(plan))?;
    let mut placer = Placer::new(layout, &plan);
    let placed = placer.place(&plan)?;
    let staged = placer.on_coordinator(placed, &plan)?;
    shared::reveal(&staged)?;
    Ok(staged)
}
