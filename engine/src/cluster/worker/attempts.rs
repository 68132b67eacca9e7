//! The attempts that run on a worker. Each is a statement of the worker's engine, so its tasks
//! share one memory limit and spill file, and a drain waits for it.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::common::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion_distributed::{
    DistributedExt, ExecuteTaskRequest, ProducerHead, TaskKey, Worker as Runner, WorkerQueryContext,
};
use futures::{FutureExt, future};
use hyper::HeaderMap;
use parking_lot::Mutex;
use sandbar_common::{Error, Result, error};
use sandbar_exec::Board;
use uuid::Uuid;

use crate::cluster::nodes::channels::Channels;
use crate::cluster::nodes::links::Links;
use crate::cluster::nodes::protocol::{Terms, attempt_of};
use crate::cluster::query::StageCodec;
use crate::queries::{Lane, Record, Submission};
use crate::running::Running;
use crate::{Client, Engine};

/// The library's cache tidies up every 64 reads, and a dropped entry goes in the third round.
const READS_TO_TIDY: usize = 3 * 64;
/// With pauses that double from a millisecond, they span half a minute.
const SWEEPS: u32 = 15;

pub(super) struct Attempts {
    engine: Arc<Engine>,
    links: Arc<Links>,
    running: Mutex<HashMap<Uuid, Arc<Attempt>>>,
    tasks: AtomicU64,
}

/// What the tasks of an attempt share.
pub(super) struct Attempt {
    /// Has the options, and the attempt's memory and disk.
    context: Arc<TaskContext>,
    partitions: usize,
    channels: Channels,
    board: Arc<Board>,
}

/// Dropping it ends the attempt.
pub(super) struct Lease {
    id: Uuid,
    attempts: Arc<Attempts>,
    runner: Runner,
    running: Running,
}

impl Attempts {
    pub fn new(engine: &Arc<Engine>, links: &Arc<Links>) -> Self {
        Self {
            engine: Arc::clone(engine),
            links: Arc::clone(links),
            running: Mutex::default(),
            tasks: AtomicU64::new(0),
        }
    }

    /// The library's worker, which gets each task's session from here.
    pub fn runner(self: &Arc<Self>) -> Runner {
        let attempts = Arc::clone(self);
        Runner::from_session_builder(move |task: WorkerQueryContext| {
            future::ready(attempts.session(task))
        })
    }

    /// How many have been begun.
    pub fn tasks(&self) -> u64 {
        self.tasks.load(Relaxed)
    }

    pub fn find(&self, headers: &HeaderMap) -> Option<Arc<Attempt>> {
        self.running.lock().get(&attempt_of(headers)?).cloned()
    }

    /// An attempt never waits in a queue here: its tasks on other workers would wait with it.
    pub async fn begin(self: &Arc<Self>, id: Uuid, terms: Terms, runner: &Runner) -> Result<Lease> {
        let (engine, registry) = (&self.engine, &self.engine.registry);
        let submission = Submission {
            text: &terms.query_id.into(),
            user: "",
            client: &Client::default(),
            catalog: None,
            schema: "",
            limits: registry.limits.within(terms.limits),
            canceled: engine.runtime.cancellation(),
        };
        let record = Arc::new(Record::new(registry, submission));
        let running = engine.runtime.admit(Arc::clone(&record));
        let running = running.map_err(|_| shutting_down())?;
        record.enter(Lane::Free).await?;
        registry.add(&record);
        let pipeline = engine.pipeline(&terms.time_zone, engine.rules);
        let attempt = Attempt {
            context: Arc::clone(&pipeline.for_statement(&record)?.task_context),
            partitions: terms.partitions,
            channels: Channels::new(&self.links, id)?,
            board: Arc::default(),
        };
        self.running.lock().insert(id, Arc::new(attempt));
        Ok(Lease {
            id,
            attempts: Arc::clone(self),
            runner: runner.clone(),
            running,
        })
    }

    /// A plan comes whole, with its functions, so this has no registries and no optimizers.
    fn session(&self, mut task: WorkerQueryContext) -> Result<SessionState, DataFusionError> {
        let ended = || error!(RemoteHostGone, "The query has ended on a worker").for_wire();
        let attempt = self.find(&task.headers).ok_or_else(ended)?;
        self.tasks.fetch_add(1, Relaxed);
        let mut config = task.builder.config().take().unwrap_or_default();
        let (options, ours) = (config.options_mut(), attempt.context.session_config());
        options.catalog = ours.options().catalog.clone();
        options.execution = ours.options().execution.clone();
        options.optimizer = ours.options().optimizer.clone();
        let config = config
            .with_target_partitions(attempt.partitions)
            .with_extension(Arc::clone(&attempt.board))
            .with_distributed_channel_resolver(attempt.channels.clone())
            .with_distributed_user_codec(StageCodec::new(Arc::clone(&self.engine)));
        let builder = SessionStateBuilder::new()
            .with_session_id(String::new())
            .with_config(config)
            .with_runtime_env(attempt.context.runtime_env())
            .with_analyzer_rules(Vec::new())
            .with_optimizer_rules(Vec::new())
            .with_physical_optimizer_rules(Vec::new());
        Ok(builder.build())
    }
}

impl Lease {
    /// Returns if the worker stops the attempt: for its memory, or at the end of a drain.
    pub fn stopped(&self) -> impl Future<Output = Error> + Send + use<> {
        let record = Arc::clone(self.running.record());
        async move {
            record.canceled.cancelled().await;
            record.error().unwrap_or_else(shutting_down)
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let attempt = self.attempts.running.lock().remove(&self.id);
        self.running.record().end(None);
        if let Some(attempt) = attempt {
            let sweep = sweep(self.runner.clone(), Arc::downgrade(&attempt.board));
            self.attempts.engine.runtime.detach(sweep);
        }
    }
}

/// The library keeps ended tasks, and the memory of their operators, until its cache has been used
/// enough to tidy up. This uses it, until no task holds the attempt's `board`.
async fn sweep(runner: Runner, board: Weak<Board>) {
    let no_task = || ExecuteTaskRequest {
        task_key: TaskKey {
            query_id: Uuid::nil(),
            stage_id: 0,
            task_number: 0,
        },
        target_partition_start: 0,
        target_partition_end: 0,
        producer_head: ProducerHead::None,
    };
    for round in 0..SWEEPS {
        tokio::time::sleep(Duration::from_millis(1 << round)).await;
        if board.strong_count() == 0 {
            return;
        }
        for _ in 0..READS_TO_TIDY {
            drop(runner.execute_task(no_task()).now_or_never());
        }
    }
}

fn shutting_down() -> Error {
    error!(RemoteHostGone, "it is shutting down")
}
