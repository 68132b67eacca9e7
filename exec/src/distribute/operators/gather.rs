//! The coordinator's part in stages that need something done first.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::{PlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Plan;
use crate::operator::{Batches, Operator, unordered};
use crate::physical::arrays::{batch_of, batch_size, compact_batch};

/// Gives the rows of its first input, once it has run each of the others to its end, in order.
#[derive(Clone, Debug)]
pub(crate) struct After(pub Arc<PlanProperties>);

impl Operator for After {
    const NAME: &str = "AfterExec";

    fn properties(&self, _: &[Plan]) -> Arc<PlanProperties> {
        Arc::clone(&self.0)
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let inputs = inputs.to_vec();
        let start = async move {
            for step in &inputs[1..] {
                let batches = execute_stream(Arc::clone(step), Arc::clone(&context))?;
                batches.try_for_each(async |_| Ok(())).await?;
            }
            inputs[0].execute(partition, context)
        };
        Ok(stream::once(start).try_flatten().boxed())
    }
}

/// Rows of the coordinator's that go to the workers as a part of their plan.
///
/// Over an input it is the step that collects them. With none it stands for them.
#[derive(Clone, Debug)]
pub(crate) struct Collect {
    schema: SchemaRef,
    rows: Arc<OnceLock<(Vec<RecordBatch>, MemoryReservation)>>,
}

impl Collect {
    pub fn new(schema: SchemaRef) -> Self {
        let rows = Arc::default();
        Self { schema, rows }
    }

    /// What a worker runs in place of `node`, if that is one of these.
    pub fn for_worker(node: &Plan) -> Result<Option<Plan>> {
        let Some(Self { schema, rows }) = Self::of(node) else {
            return Ok(None);
        };
        let Some((rows, _)) = rows.get() else {
            return internal_err!("A stage was sent before the rows that it needs");
        };
        let rows = std::slice::from_ref(rows);
        let source = MemorySourceConfig::try_new_exec(rows, Arc::clone(schema), None)?;
        Ok(Some(source))
    }
}

impl Operator for Collect {
    const NAME: &str = "CollectedExec";

    fn properties(&self, _: &[Plan]) -> Arc<PlanProperties> {
        unordered(Arc::clone(&self.schema), 1)
    }

    fn execute(&self, inputs: &[Plan], _: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let ([input], Self { schema, rows }) = (inputs, self.clone()) else {
            return internal_err!("Only a worker reads collected rows");
        };
        let memory = MemoryConsumer::new("Rows for the workers").register(context.memory_pool());
        let mut input = execute_stream(Arc::clone(input), context)?;
        let collect = async move {
            let mut batches = Vec::new();
            while let Some(batch) = input.try_next().await? {
                let batch = compact_batch(&batch)?;
                memory.try_grow(batch_size(&batch))?;
                batches.push(batch_of(
                    &schema,
                    batch.columns().to_vec(),
                    batch.num_rows(),
                )?);
            }
            rows.get_or_init(|| (batches, memory));
            Ok(RecordBatch::new_empty(schema))
        };
        Ok(stream::once(collect).boxed())
    }
}
