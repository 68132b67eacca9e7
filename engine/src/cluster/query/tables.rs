//! Tells the planner of stages about Delta scans, and about what is behind access rules.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::physical_expr::PhysicalExprRef;
use sandbar_catalog::delta::wire as catalog;
use sandbar_exec::{Bounds, Plan, ScanSize, ShareBounds, Tables};

use crate::access::ProtectedScanExec;
use crate::cluster::nodes::Node;

/// What a row of a table is taken to weigh, where its files' size must not show.
const HIDDEN_ROW_BYTES: u64 = 32;

/// The size of the files that workers could scan for the plan. `None` if it has no such scan.
pub(crate) fn scanned_bytes(plan: &Plan) -> Option<u64> {
    if let Some(barrier) = plan.downcast_ref::<ProtectedScanExec>() {
        let actual = scanned_bytes(barrier.rows())?;
        return Some(size(plan).map_or(actual, |rough| rough.bytes));
    }
    let below = plan.children().into_iter().filter_map(scanned_bytes);
    let own = catalog::scanned_bytes(plan.as_ref());
    below.chain(own).reduce(u64::saturating_add)
}

/// A user can see how a query is distributed, so behind a barrier only the rough size counts.
fn size(leaf: &Plan) -> Option<ScanSize> {
    if let Some(barrier) = leaf.downcast_ref::<ProtectedScanExec>() {
        let rows = barrier.rough_size()? as u64;
        let bytes = rows.saturating_mul(HIDDEN_ROW_BYTES);
        return Some(ScanSize { bytes, rows });
    }
    Some(ScanSize {
        bytes: catalog::scanned_bytes(leaf.as_ref())?,
        rows: catalog::scanned_rows(leaf.as_ref())?,
    })
}

#[derive(Debug)]
pub(super) struct WorkerTables {
    workers: Vec<String>,
    partitions: usize,
}

impl WorkerTables {
    pub fn new(workers: &[Node], partitions: usize) -> Self {
        Self {
            workers: workers.iter().map(|it| it.url.to_string()).collect(),
            partitions,
        }
    }
}

impl Tables for WorkerTables {
    fn size(&self, leaf: &Plan) -> Option<ScanSize> {
        size(leaf).filter(|_| !self.workers.is_empty())
    }

    fn whole(&self, scan: &Plan) -> Result<Plan> {
        let one = self.workers.get(..1).unwrap_or_default();
        match catalog::split_scan(scan.as_ref(), one, self.partitions)?.pop() {
            Some(whole) => Ok(whole),
            None => internal_err!("A scan has no worker"),
        }
    }

    fn split(&self, scan: &Plan) -> Result<Vec<Plan>> {
        catalog::split_scan(scan.as_ref(), &self.workers, self.partitions)
    }

    fn contested(
        &self,
        scan: &Plan,
        column: usize,
    ) -> Result<Option<Vec<(ScalarValue, ScalarValue)>>> {
        catalog::contested_ranges(scan.as_ref(), &self.workers, column)
    }

    fn bounds(&self, scan: &Plan, column: usize, kind: Bounds) -> Result<Option<ShareBounds>> {
        let bounds =
            catalog::share_bounds(scan.as_ref(), &self.workers, column, kind == Bounds::Likely)?;
        Ok(bounds.map(|(by_worker, copies)| ShareBounds { by_worker, copies }))
    }

    fn filtered(&self, scan: &Plan, filter: PhysicalExprRef) -> Result<Plan> {
        catalog::with_filter(scan.as_ref(), filter)
    }

    fn is_partition_wise(&self, node: &Plan) -> bool {
        catalog::is_file_writer(node.as_ref())
    }

    fn hidden(&self, leaf: &Plan) -> Option<Plan> {
        let barrier = leaf.downcast_ref::<ProtectedScanExec>()?;
        Some(Arc::clone(barrier.rows()))
    }

    fn hide(&self, leaf: &Plan, rows: Plan) -> Result<Plan> {
        match leaf.downcast_ref::<ProtectedScanExec>() {
            Some(barrier) => Ok(barrier.over(rows)),
            None => internal_err!("{} hides no plan", leaf.name()),
        }
    }
}
