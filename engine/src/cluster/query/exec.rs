//! The root of a plan that runs on the workers. Beneath it, it shows its latest attempt.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sandbar_common::cast::cast_batch;
use sandbar_exec::{Plan, unordered};

use super::{MAX_ATTEMPTS, Query, Staged};
use crate::cluster::nodes::Cluster;
use crate::pipeline::Pipeline;
use crate::queries::Record;

pub(crate) struct ClusterExec {
    query: Arc<Query>,
    /// Until it runs.
    first: Mutex<Option<Staged>>,
    /// With the number of its workers.
    attempts: Arc<[OnceLock<(Plan, usize)>; MAX_ATTEMPTS]>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Staged {
    fn shown(&self) -> (Plan, usize) {
        (self.reports.show(&self.plan), self.workers.len())
    }
}

impl ClusterExec {
    pub fn new(
        plan: Plan,
        cluster: &Arc<Cluster>,
        record: &Arc<Record>,
        pipeline: &Pipeline,
    ) -> Result<Self> {
        let query = Query::new(plan, cluster, record, pipeline);
        let (first, attempts) = (
            query.stage()?,
            Arc::<[OnceLock<_>; MAX_ATTEMPTS]>::default(),
        );
        attempts[0].get_or_init(|| first.shown());
        Ok(Self {
            properties: unordered(query.plan.schema(), 1),
            query: Arc::new(query),
            first: Mutex::new(Some(first)),
            attempts,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn latest(&self) -> Option<&(Plan, usize)> {
        self.attempts.iter().rev().find_map(OnceLock::get)
    }
}

impl fmt::Debug for ClusterExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let workers = self.latest().map_or(0, |(_, workers)| *workers);
        write!(f, "{}: workers={workers}", self.name())?;
        match self.attempts.iter().filter_map(OnceLock::get).count() {
            attempts @ 2.. => write!(f, ", attempts={attempts}"),
            _ => Ok(()),
        }
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::from_iter(self.latest().map(|(plan, _)| plan))
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        internal_err!("A distributed plan cannot be changed")
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(first) = self.first.lock().take() else {
            return internal_err!("A distributed plan runs only once");
        };
        let (query, attempts) = (Arc::clone(&self.query), Arc::clone(&self.attempts));
        let retries = MetricBuilder::new(&self.metrics).global_counter("retries");
        let show = move |attempt: usize, staged: &Staged| {
            attempts[attempt].get_or_init(|| staged.shown());
            retries.add(1);
        };
        let (schema, run) = (self.schema(), async move { query.run(first, show).await });
        // A worker's fields lack the metadata that marks our types.
        let batches = stream::once(run).try_flatten();
        let batches = batches.map(move |batch| Ok(cast_batch(&batch?, &schema)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
