//! Runs a piece of background work as a statement, which is listed and can be killed like any other.
//! It takes no slot in the queue, and has one task and a part of the memory.

use std::sync::Arc;

use datafusion::execution::{SessionState, TaskContext};
use sandbar_catalog::delta::{Pace, UpkeepProgress};
use sandbar_common::{Result, TableName};
use sandbar_sql_ext::time::UTC;

use crate::pipeline::context_of;
use crate::queries::{Lane, Record, Submission};
use crate::running::Running;
use crate::session::Variables;
use crate::{Client, Engine, Progress};

/// Whose statements and commits they are, and whose access rules hold.
pub(super) const USER: &str = "sandbar_maintenance";
const MOST_MEMORY: u64 = 1 << 30;
/// It has no more than this part of the memory of all statements.
const MEMORY_PART: u64 = 4;

pub(super) struct Job<'a> {
    engine: &'a Arc<Engine>,
    name: &'a TableName,
    pub running: Running,
    pub progress: UpkeepProgress,
}

impl<'a> Job<'a> {
    pub async fn begin(engine: &'a Arc<Engine>, verb: &str, name: &'a TableName) -> Result<Self> {
        let registry = &engine.registry;
        let memory = MOST_MEMORY.min(registry.stats().max_memory_bytes / MEMORY_PART);
        let mut variables = Variables::new(&engine.catalogs, None, "", engine.rules);
        variables.set("query_max_memory", &format!("{memory}B"))?;
        let client = Client {
            protocol: "maintenance",
            ..Client::default()
        };
        let submission = Submission {
            text: &format!("{verb} {name}").into(),
            user: USER,
            client: &client,
            catalog: Some(&name.catalog),
            schema: &name.schema,
            limits: registry.limits.lowered_by(&variables),
            canceled: engine.runtime.cancellation(),
        };
        let record = Arc::new(Record::new(registry, submission));
        let running = engine.runtime.admit(Arc::clone(&record))?;
        registry.add(&record);
        record.enter(Lane::Free).await?;
        let progress = UpkeepProgress::default();
        let watched = progress.clone();
        record.watch(Progress::reported(Arc::new(move || watched.now())));
        Ok(Self {
            engine,
            name,
            running,
            progress,
        })
    }

    /// What to plan and to run a rewrite in.
    pub fn paced(&self) -> Result<(SessionState, Arc<TaskContext>)> {
        let pipeline = self.engine.pipeline(UTC, self.engine.rules);
        let own = pipeline.for_statement(self.running.record())?.task_context;
        let config = own.session_config().clone().with_target_partitions(1);
        let config = config.with_extension(Arc::new(pace(self.engine)));
        let mut state = pipeline.state.clone();
        state.config_mut().clone_from(&config);
        Ok((state, context_of(config, own.runtime_env())))
    }

    pub async fn run(self, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        let background = &self.engine.maintenance;
        background.update(self.name, |status| status.is_running = true);
        let outcome = self.running.spawn_last(Box::pin(work)).await;
        background.update(self.name, |status| status.is_running = false);
        outcome
    }
}

pub(super) fn pace(engine: &Engine) -> Pace {
    let registry = Arc::clone(&engine.registry);
    Pace::new(move || registry.is_busy())
}
