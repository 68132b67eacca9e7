//! What a simple operator must say to become a node of a plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use futures::stream::BoxStream;

pub type Plan = Arc<dyn ExecutionPlan>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One that has no expressions and no metrics.
pub(crate) trait Operator: Clone + fmt::Debug + Send + Sync + 'static {
    const NAME: &str;

    /// What `EXPLAIN` shows after the name.
    fn detail(&self) -> Option<String> {
        None
    }

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        Arc::clone(inputs[0].properties())
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches>;

    fn over(self, inputs: impl Into<Vec<Plan>>) -> Plan {
        let inputs = inputs.into();
        Arc::new(Node {
            properties: self.properties(&inputs),
            operator: self,
            inputs,
        })
    }

    fn of(node: &Plan) -> Option<&Self> {
        node.downcast_ref::<Node<Self>>().map(|node| &node.operator)
    }
}

/// Those of rows that are in no order, and in no particular partitions.
pub fn unordered(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

pub(crate) fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

#[derive(Debug)]
struct Node<T> {
    operator: T,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl<T: Operator> DisplayAs for Node<T> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match self.operator.detail() {
            Some(detail) => write!(f, "{}: {detail}", T::NAME),
            None => f.write_str(T::NAME),
        }
    }
}

impl<T: Operator> ExecutionPlan for Node<T> {
    fn name(&self) -> &str {
        T::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(self.operator.clone().over(inputs))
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
        let batches = self.operator.execute(&self.inputs, partition, context)?;
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(Box::pin(batches))
    }
}
