//! A distributed plan for `EXPLAIN` and the console, with the metrics that the workers report.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet, Time};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::{BroadcastExec, DistributedExec, NetworkBoundaryExt};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::operators::{After, Pack, Share, Stage, Unpack};
use crate::Plan;
use crate::operator::Operator;

/// What the tasks of one attempt have done, as far as they have ended.
#[derive(Debug, Default)]
pub struct Reports(Mutex<HashMap<usize, Vec<Report>>>);

#[derive(Debug)]
struct Report {
    worker: String,
    /// One for each operator of the task, from its root down.
    metrics: Vec<MetricsSet>,
}

impl Reports {
    pub fn add(&self, stage: usize, worker: String, metrics: Vec<MetricsSet>) {
        let mut stages = self.0.lock();
        stages
            .entry(stage)
            .or_default()
            .push(Report { worker, metrics });
    }

    /// A plan that looks like `plan`, without its plumbing, and cannot be run.
    pub fn show(self: &Arc<Self>, plan: &Plan) -> Plan {
        self.show_from(plan, &mut None)
    }

    /// `next` is the stage that the node is in, and its position there.
    fn show_from(self: &Arc<Self>, node: &Plan, next: &mut Option<(usize, usize)>) -> Plan {
        let children = node.children();
        if Share::of(node).is_some() {
            return self.show_from(children[0], next);
        }
        let place = *next;
        *next = place.map(|(stage, position)| (stage, position + 1));
        let mut below = (node.as_network_boundary()).map(|it| (it.input_stage().num(), 0));
        let next = if below.is_some() { &mut below } else { next };
        let mut inputs = Vec::from_iter(children.iter().map(|it| self.show_from(it, next)));
        let is_plumbing = node.is::<DistributedExec>()
            || node.is::<BroadcastExec>()
            || node.is::<RepartitionExec>() && Stage::of(children[0]).is_some()
            || Pack::of(node).is_some_and(|pack| pack.0.is_none())
            || Unpack::of(node).is_some()
            || After::of(node).is_some();
        if is_plumbing && inputs.len() == 1 {
            return inputs.remove(0);
        }
        Arc::new(Shown {
            node: Arc::clone(node),
            inputs,
            place,
            reports: Arc::clone(self),
        })
    }
}

#[derive(Debug)]
struct Shown {
    node: Plan,
    inputs: Vec<Plan>,
    /// `None` on the coordinator.
    place: Option<(usize, usize)>,
    reports: Arc<Reports>,
}

impl Shown {
    fn reported(&self, stage: usize, position: usize) -> Option<MetricsSet> {
        let (stages, mut all) = (self.reports.0.lock(), MetricsSet::new());
        let mut add = |value| all.push(Arc::new(Metric::new(value, None)));
        for Report { worker, metrics } in stages.get(&stage)? {
            if Stage::of(&self.node).is_some() {
                let nanoseconds = metrics.iter().filter_map(MetricsSet::elapsed_compute);
                let (name, time) = (worker.clone().into(), Time::new());
                time.add_duration(Duration::from_nanos(nanoseconds.sum::<usize>() as u64));
                add(MetricValue::Time { name, time });
                continue;
            }
            for metric in metrics.get(position).iter().flat_map(|set| set.iter()) {
                let value = metric.value();
                if !self.node.is_network_boundary()
                    || matches!(value, MetricValue::ElapsedCompute(_))
                {
                    add(value.clone());
                } else if value.name() == "bytes_transferred" {
                    let (name, count) = ("bytes_received".into(), Count::new());
                    count.add(value.as_usize());
                    add(MetricValue::Count { name, count });
                }
            }
        }
        Some(all)
    }
}

impl DisplayAs for Shown {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match self.node.is_network_boundary() {
            true => f.write_str(self.name()),
            false => self.node.fmt_as(format, f),
        }
    }
}

impl ExecutionPlan for Shown {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        match self.place {
            Some((stage, position)) => self.reported(stage, position),
            None => self.node.metrics(),
        }
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        internal_err!("A plan that is only shown cannot be changed")
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("A plan that is only shown cannot be run")
    }
}
