//! Runs a shared subplan once, for whichever reader comes first.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::{Keeper, KeptRows};
use crate::operator::Batches;

type Outcome = Result<Arc<Vec<KeptRows>>, Arc<DataFusionError>>;

pub(crate) struct Subplan {
    pub id: usize,
    pub plan: Arc<dyn ExecutionPlan>,
    /// Runs in tasks of its own, so that it depends on no one reader being polled.
    run: OnceLock<Shared<BoxFuture<'static, Outcome>>>,
}

impl fmt::Debug for Subplan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Subplan({})", self.id)
    }
}

impl Subplan {
    pub fn new(id: usize, plan: Arc<dyn ExecutionPlan>) -> Self {
        let run = OnceLock::new();
        Self { id, plan, run }
    }

    pub fn read(&self, partition: usize, context: Arc<TaskContext>) -> Batches {
        let start = || {
            run(Arc::clone(&self.plan), context)
                .map_err(Arc::new)
                .boxed()
                .shared()
        };
        let done = self
            .run
            .get_or_init(start)
            .clone()
            .map_err(DataFusionError::Shared);
        let batches = done.and_then(move |all| async move { all[partition].read() });
        batches.try_flatten_stream().boxed()
    }
}

async fn run(
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<Arc<Vec<KeptRows>>> {
    let mut tasks = Vec::new();
    for partition in 0..plan.output_partitioning().partition_count() {
        let task = SpawnedTask::spawn(keep(Arc::clone(&plan), partition, Arc::clone(&context)));
        let stopped = |_| Err(exec_datafusion_err!("A shared subplan was stopped"));
        tasks.push(
            task.join_unwind()
                .map(move |joined| joined.unwrap_or_else(stopped)),
        );
    }
    Ok(Arc::new(try_join_all(tasks).await?))
}

async fn keep(
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<KeptRows> {
    let mut keeper = Keeper::new(plan.schema(), &context);
    let mut input = plan.execute(partition, context)?;
    while let Some(batch) = input.try_next().await? {
        keeper.push(batch)?;
    }
    keeper.finish()
}
