//! One reader of a shared subplan, as a node of a physical plan.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use foldhash::HashSet;
use futures::TryStreamExt;

use super::rows::Subplan;
use crate::operator::{partitions, unordered};

#[derive(Debug)]
pub(crate) struct SharedSubplanExec {
    subplan: Arc<Subplan>,
    /// Whether the subplan is this node's child: see [`reveal`].
    shows_subplan: AtomicBool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SharedSubplanExec {
    pub fn new(subplan: Arc<Subplan>) -> Self {
        Self {
            properties: unordered(subplan.plan.schema(), partitions(&subplan.plan)),
            subplan,
            shows_subplan: AtomicBool::new(false),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn subplan(&self) -> &Arc<Subplan> {
        &self.subplan
    }
}

/// Makes each subplan the child of its first reader, for `EXPLAIN` and for progress. No rule may
/// run after this.
pub(crate) fn reveal(plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    let mut seen = HashSet::default();
    plan.apply(|node| {
        if let Some(reader) = node.downcast_ref::<SharedSubplanExec>() {
            reader
                .shows_subplan
                .store(seen.insert(reader.subplan.id), Relaxed);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

impl DisplayAs for SharedSubplanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: id={}", self.name(), self.subplan.id)
    }
}

impl ExecutionPlan for SharedSubplanExec {
    fn name(&self) -> &str {
        "SharedSubplanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::from_iter(
            self.shows_subplan
                .load(Relaxed)
                .then_some(&self.subplan.plan),
        )
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = self.subplan.read(partition, context);
        let batches = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
