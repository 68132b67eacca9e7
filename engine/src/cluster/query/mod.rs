//! Runs one query on the workers, and begins it again on the others if it loses one.

mod channel;
mod codec;
mod exec;
mod tables;

use std::sync::{Arc, Weak};
use std::task::{Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream;
use datafusion_distributed::{DistributedExt, RouteTasksEvent, RouteTasksEventResponse};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandbar_catalog::delta::wire::is_file_writer;
use sandbar_common::{Error, ErrorCode, Result, error};
use sandbar_exec::{Layout, Plan, Reports, Rules, Sizes, distribute};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::nodes::{Cluster, Node};
use crate::pipeline::{Pipeline, context_of};
use crate::queries::Record;
use channel::Sender;
pub(crate) use codec::StageCodec;
pub(crate) use exec::ClusterExec;
use tables::WorkerTables;
pub(crate) use tables::scanned_bytes;

/// The first try, and one for each worker that is lost.
const MAX_ATTEMPTS: usize = 4;
/// A build side of files smaller than this is quicker to read everywhere than to send.
const MAX_REPLICATED_BYTES: u64 = 16 << 20;

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug)]
struct Query {
    /// As one node would run it. It is never run itself.
    plan: Plan,
    cluster: Arc<Cluster>,
    /// It holds the plan that holds this.
    record: Weak<Record>,
    sizes: Arc<Sizes>,
    rules: Rules,
    context: Arc<TaskContext>,
}

/// The query's plan for one set of workers. With none, the coordinator does it all.
struct Staged {
    plan: Plan,
    workers: Vec<Node>,
    partitions: usize,
    reports: Arc<Reports>,
}

impl Query {
    fn new(plan: Plan, cluster: &Arc<Cluster>, record: &Arc<Record>, pipeline: &Pipeline) -> Self {
        Self {
            plan,
            cluster: Arc::clone(cluster),
            record: Arc::downgrade(record),
            sizes: Arc::clone(&pipeline.sizes),
            rules: pipeline.rules,
            context: Arc::clone(&pipeline.task_context),
        }
    }

    fn stage(&self) -> Result<Staged> {
        let workers = self.cluster.workers();
        let partitions = workers.iter().map(|it| it.cores).max().unwrap_or(1);
        let layout = Layout {
            attempt: Uuid::new_v4(),
            workers: workers.len(),
            partitions,
            max_broadcast: self.cluster.max_broadcast_size,
            max_replicated: self.cluster.min_scan_size.min(MAX_REPLICATED_BYTES),
            tables: Arc::new(WorkerTables::new(&workers, partitions)),
            extensions: &StageCodec::for_sending(),
            sizes: &self.sizes,
            rules: self.rules,
            options: self.context.session_config().options(),
        };
        Ok(Staged {
            plan: distribute(&self.plan, &layout)?,
            workers,
            partitions,
            reports: Arc::default(),
        })
    }

    /// The rows, from the first attempt that gets as far as returning one. `show` is told of each
    /// attempt after the `first`.
    async fn run(&self, first: Staged, show: impl Fn(usize, &Staged)) -> Result<Batches> {
        self.cluster.count_query();
        let mut outcome = self.start(first).await;
        for attempt in 1..MAX_ATTEMPTS {
            match &outcome {
                Err(lost) if lost.code() == ErrorCode::RemoteHostGone => {
                    tracing::warn!("Beginning a query again: {lost}");
                }
                _ => break,
            }
            self.cluster.count_retry();
            self.cluster.recheck().await;
            let staged = self.stage()?;
            show(attempt, &staged);
            outcome = self.start(staged).await;
        }
        outcome
    }

    /// Runs until it has rows that may leave. A write's may only when all of them are there.
    async fn start(&self, staged: Staged) -> Result<Batches> {
        let (mut batches, mut held) = (self.attempt(staged).await?, Vec::new());
        let is_write = is_file_writer(self.plan.as_ref());
        while let Some(batch) = batches.try_next().await? {
            held.extend((batch.num_rows() > 0).then_some(Ok(batch)));
            if !is_write && !held.is_empty() {
                break;
            }
        }
        Ok(stream::iter(held).chain(batches).boxed())
    }

    async fn attempt(&self, staged: Staged) -> Result<Batches> {
        let record = self.record.upgrade();
        let record = record.ok_or_else(|| error!(UserCanceled, "Query was canceled"))?;
        let mut config = self.context.session_config().clone();
        let on_workers = config.clone().with_target_partitions(staged.partitions);
        let attempt = self.cluster.begin(&staged.workers, &record, &on_workers);
        let attempt = attempt.await?;
        attempt.configure(&mut config)?;

        let (failures, mut failed) = mpsc::unbounded_channel();
        let context = context_of(config.clone(), self.context.runtime_env());
        config.set_distributed_channel_resolver(Sender::new(&context, staged.reports, failures));
        config.set_distributed_user_codec(StageCodec::for_sending());
        let urls = Vec::from_iter(staged.workers.into_iter().map(|worker| worker.url));
        config.set_distributed_route_tasks_handler(move |_: RouteTasksEvent| {
            Some(Ok(RouteTasksEventResponse::new(urls.clone())))
        });
        let context = context_of(config, self.context.runtime_env());
        let mut running = Some((execute_stream(staged.plan, context)?, attempt));
        // The library would tell of a stage that it could not send only after the last row.
        let batches = stream::poll_fn(move |waker| {
            let Some((batches, _)) = &mut running else {
                return Poll::Ready(None);
            };
            let next = match failed.poll_recv(waker) {
                Poll::Ready(Some(error)) => Some(Err(error)),
                _ => ready!(batches.poll_next_unpin(waker)).map(|batch| batch.map_err(Error::from)),
            };
            running.take_if(|_| !matches!(next, Some(Ok(_))));
            Poll::Ready(next)
        });
        Ok(batches.boxed())
    }
}
