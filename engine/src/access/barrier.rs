//! The operator that stands between a user's plan and rows that the user may not see.
//!
//! It is a leaf, although it runs a plan of its own. So no rule moves a filter or a runtime filter
//! into that plan, and neither `EXPLAIN` nor progress shows its files, counts or expressions.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::StreamExt;
use itertools::Itertools;
use sandbar_common::cast::cast_batch;
use sandbar_common::{Error, ErrorCode, ErrorKind, TableName};
use sandbar_exec::wire::{Reader, Writer};
use sandbar_exec::{Plan, unordered};

use super::DENIED;

#[derive(Debug)]
pub(crate) struct ProtectedScanExec {
    name: TableName,
    /// Its first columns are those of this operator.
    rows: Plan,
    /// A power of ten near the table's rows, which is all that a user may learn of its size.
    rough_size: Option<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ProtectedScanExec {
    pub fn new(name: TableName, rows: Plan, schema: SchemaRef, rough_size: Option<usize>) -> Self {
        Self {
            name,
            properties: unordered(schema, rows.output_partitioning().partition_count()),
            rows,
            rough_size,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn rows(&self) -> &Plan {
        &self.rows
    }

    pub fn rough_size(&self) -> Option<usize> {
        self.rough_size
    }

    /// The same barrier, before another plan of the same rows.
    pub fn over(&self, rows: Plan) -> Plan {
        Arc::new(Self::new(
            self.name.clone(),
            rows,
            self.schema(),
            self.rough_size,
        ))
    }

    pub fn write(&self, out: &mut Writer) -> Result<()> {
        let TableName {
            catalog,
            schema,
            table,
        } = &self.name;
        [catalog, schema, table]
            .into_iter()
            .for_each(|part| out.text(part));
        out.plan(&self.rows)?;
        out.schema(&self.schema())
    }

    pub fn read(from: &mut Reader) -> Result<Plan> {
        let name = TableName::new(from.text()?, from.text()?, from.text()?);
        let rows = from.plan().map_err(|error| conceal(&name, error))?;
        Ok(Arc::new(Self::new(name, rows, from.schema()?, None)))
    }
}

/// An error from behind the barrier can quote a hidden value, or a path that holds one.
pub(crate) fn conceal(name: &TableName, error: impl Into<Error>) -> Error {
    let error = error.into();
    let code = error.code();
    let is_ours = error.message().starts_with(DENIED)
        || matches!(
            code,
            ErrorCode::InvalidRowFilter | ErrorCode::InvalidColumnMask
        );
    if is_ours || code == ErrorCode::RemoteHostGone || code.kind() == ErrorKind::Resources {
        return error;
    }
    if code.kind() != ErrorKind::User {
        tracing::warn!("Cannot read {name}: {error}");
    }
    Error::new(
        code,
        format!(
            "Cannot read {name}. The cause is withheld, as it may quote what access rules hide"
        ),
    )
}

impl DisplayAs for ProtectedScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns = schema.fields().iter().map(|it| it.name()).join(", ");
        write!(
            f,
            "ProtectedScanExec: table={}, columns=[{columns}]",
            self.name
        )
    }
}

impl ExecutionPlan for ProtectedScanExec {
    fn name(&self) -> &str {
        "ProtectedScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.over(reset_plan_states(Arc::clone(&self.rows))?))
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
        let (name, schema) = (self.name.clone(), self.schema());
        let conceal = move |error: DataFusionError| DataFusionError::from(conceal(&name, error));
        let batches = self.rows.execute(partition, context).map_err(&conceal)?;
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = batches.map(move |batch| {
            let batch = batch.and_then(|batch| Ok(cast_batch(&batch, &schema)?));
            batch
                .inspect(|batch| metrics.record_output(batch.num_rows()))
                .map_err(&conceal)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
