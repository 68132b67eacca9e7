//! The root of what a worker runs of one stage.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::PlanProperties;
use futures::future::{join_all, select};
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::{Error, error};

use crate::Plan;
use crate::operator::{Batches, Operator, partitions, unordered};
use crate::wire::{Reader, Travels, Writer, exactly};

/// A join's filters come late only if this worker is that far behind another, or has given up.
const MAX_WAIT_FOR_FILTERS: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub id: usize,
    pub tasks: usize,
    /// What joins in later stages, on the same worker, send to the scans beneath. The first worker
    /// to build its joins starts this stage on all, so the others wait for their own.
    pub awaited: Vec<Arc<DynamicFilterPhysicalExpr>>,
}

impl Operator for Stage {
    const NAME: &str = "Stage";

    fn detail(&self) -> Option<String> {
        Some(format!("id={}, tasks={}", self.id, self.tasks))
    }

    /// What holds for one task's rows need not hold for all the tasks' together.
    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        let properties = unordered(inputs[0].schema(), partitions(&inputs[0]));
        let boundedness = inputs[0].properties().boundedness;
        Arc::new(properties.as_ref().clone().with_boundedness(boundedness))
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (input, awaited) = (Arc::clone(&inputs[0]), self.awaited.clone());
        let start = async move {
            let filters = join_all(awaited.iter().map(|filter| released(filter)));
            // The scans give the same rows without them.
            let _ = tokio::time::timeout(MAX_WAIT_FOR_FILTERS, filters).await;
            input.execute(partition, context)
        };
        // The library would take a panic for the end of the rows.
        let batches = AssertUnwindSafe(stream::once(start).try_flatten()).catch_unwind();
        let batches = batches.map(|batch| match batch {
            Ok(batch) => batch.map_err(|error| Error::from(error).for_wire()),
            Err(_) => Err(error!(Internal, "A worker's task failed unexpectedly").for_wire()),
        });
        Ok(batches.boxed())
    }
}

/// DataFusion's wait misses an end that comes as it subscribes. A second one then sees it.
async fn released(filter: &DynamicFilterPhysicalExpr) {
    select(pin!(filter.wait_complete()), pin!(filter.wait_complete())).await;
}

impl Travels for Stage {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let Some(stage) = Self::of(node) else {
            return Ok(false);
        };
        out.number(stage.id);
        out.number(stage.tasks);
        out.list(&stage.awaited, Writer::runtime_filter)?;
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let stage = Self {
            id: from.number()?,
            tasks: from.number()?,
            awaited: from.list(Reader::runtime_filter)?,
        };
        Ok(stage.over(exactly::<1>(inputs)?))
    }
}
