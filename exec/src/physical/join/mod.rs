//! A hash join whose one table is built by all cores, and probed by all without repartitioning.
//!
//! The left input is the build side. [`build`] reads and indexes it, [`publish`] passes its keys to
//! the scans on the right, [`probe`] joins a batch, and [`leftovers`] ends an outer or semi join.
//! If the build side does not fit in memory, [`spilled`] takes the join through those steps in parts.

mod build;
mod index;
mod leftovers;
mod parts;
mod probe;
mod publish;
mod rules;
mod spec;
mod spilled;
mod stream;
mod wire;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, apply_expression_roots,
};
use itertools::Itertools;
use sandbar_common::Rendezvous;

use super::parallel::{SharedStep, share};
use super::subscriber::Subscriber;
use crate::Plan;
use crate::operator::{partitions, unordered};
use build::Build;
pub(super) use rules::{CollectBuildSides, ShareHashTables};
pub(crate) use spec::{JoinSpec, NullKeys};

#[derive(Clone, Debug)]
pub(crate) struct SharedHashJoinExec {
    left: Arc<dyn ExecutionPlan>,
    right: Arc<dyn ExecutionPlan>,
    pub(crate) spec: Arc<JoinSpec>,
    /// The most rows that a partition returns.
    fetch: Option<usize>,
    /// For each key, the scans that wait for its values. Empty if there are none.
    filters: Arc<[Vec<Subscriber>]>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    build: Arc<Rendezvous<SharedStep<Build>>>,
}

impl SharedHashJoinExec {
    fn new(
        [left, right]: [Arc<dyn ExecutionPlan>; 2],
        spec: Arc<JoinSpec>,
        fetch: Option<usize>,
        mut properties: Arc<PlanProperties>,
    ) -> Self {
        let partitions = right.output_partitioning().partition_count();
        if properties.partitioning.partition_count() != partitions {
            let partitioning = Partitioning::UnknownPartitioning(partitions);
            properties = Arc::new(properties.as_ref().clone().with_partitioning(partitioning));
        }
        Self {
            left,
            right,
            spec,
            fetch,
            filters: Arc::new([]),
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
            build: Arc::default(),
        }
    }

    /// A node that shares no state with this one.
    pub(super) fn rebuilt(
        &self,
        inputs: [Arc<dyn ExecutionPlan>; 2],
        filters: Arc<[Vec<Subscriber>]>,
    ) -> Arc<dyn ExecutionPlan> {
        let (spec, properties) = (Arc::clone(&self.spec), Arc::clone(&self.properties));
        Arc::new(Self {
            filters,
            ..Self::new(inputs, spec, self.fetch, properties)
        })
    }

    pub(crate) fn inputs(&self) -> [Arc<dyn ExecutionPlan>; 2] {
        [&self.left, &self.right].map(Arc::clone)
    }

    /// The same join of other inputs, with nothing known of its rows' order. The build rows are
    /// one of so many `shares`.
    pub(crate) fn over(&self, inputs: [Plan; 2], shares: usize) -> Plan {
        let spec = JoinSpec {
            shares,
            ..JoinSpec::clone(&self.spec)
        };
        Arc::new(Self::unordered(inputs, Arc::new(spec), self.fetch))
    }

    fn unordered(inputs: [Plan; 2], spec: Arc<JoinSpec>, fetch: Option<usize>) -> Self {
        let properties = unordered(Arc::clone(&spec.output.schema), partitions(&inputs[1]));
        Self::new(inputs, spec, fetch, properties)
    }

    /// `kind` is one of the two semi joins.
    pub(crate) fn semi(
        kind: JoinType,
        inputs: [Plan; 2],
        on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
        null_keys: NullKeys,
        shares: usize,
    ) -> Result<Plan> {
        let [left, right] = inputs.each_ref().map(|it| it.schema());
        let (schema, origins) = build_join_schema(&left, &right, &kind);
        let spec = JoinSpec::new(kind, on, null_keys, (schema.into(), origins), None, &left)?;
        let spec = Arc::new(JoinSpec { shares, ..spec });
        Ok(Arc::new(Self::unordered(inputs, spec, None)))
    }

    /// Lets the stages that wait for this join's filters go on, with whatever it has sent.
    fn release_scans(&self) {
        self.filters.iter().flatten().for_each(Subscriber::release);
    }
}

impl DisplayAs for SharedHashJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let spec = &self.spec;
        let equals = if spec.null_keys == NullKeys::Equal {
            "IS NOT DISTINCT FROM"
        } else {
            "="
        };
        let mut on = spec.on.iter().map(|(left, right)| {
            format!(
                "{} {equals} {}",
                fmt_sql(left.as_ref()),
                fmt_sql(right.as_ref())
            )
        });
        write!(
            f,
            "{}: join_type={}, on=[{}]",
            self.name(),
            spec.join_type,
            on.join(", ")
        )?;
        if let Some((condition, _)) = &spec.residual {
            write!(f, ", filter={}", fmt_sql(condition.as_ref()))?;
        }
        if spec.null_keys == NullKeys::Unknown {
            write!(f, ", null_aware")?;
        }
        self.fetch
            .map_or(Ok(()), |fetch| write!(f, ", fetch={fetch}"))
    }
}

impl ExecutionPlan for SharedHashJoinExec {
    fn name(&self) -> &str {
        "SharedHashJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.left, &self.right]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs = [&children[0], &children[1]].map(Arc::clone);
        Ok(self.rebuilt(inputs, Arc::clone(&self.filters)))
    }

    /// The scans below start afresh too, and no longer listen.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.rebuilt(self.inputs(), Arc::new([])))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let keys = self.spec.on.iter().flat_map(|(left, right)| [left, right]);
        let residual = self.spec.residual.iter().map(|(condition, _)| condition);
        apply_expression_roots(keys.chain(residual).cloned(), visit)
    }

    fn fetch(&self) -> Option<usize> {
        self.fetch
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        // The step must not hold the place where it is kept, or neither would ever be freed.
        let detached = || Self {
            build: Arc::default(),
            ..self.clone()
        };
        let partitions = self.properties.partitioning.partition_count();
        let begin = || {
            let (join, context) = (detached(), Arc::clone(&context));
            share(async move {
                let build = Build::new(join.clone(), context).await;
                join.release_scans();
                build
            })
        };
        let build = self.build.join(partition, partitions, begin);
        Ok(stream::join_stream(detached(), build, partition, context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
