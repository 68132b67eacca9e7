//! From a Kafka topic to a table, exactly once.
//!
//! The table is the only record of progress: each commit has its rows and the [`offsets`] that
//! they reach, and fails if those have moved since the rows were read. So the consumer group, which
//! the [`broker`] keeps us in, only divides the work. A crash or a member that is wrongly taken
//! for dead can waste some, and nothing more.
//!
//! A [`landing`] lasts while our partitions stay the same and no commit fails. It starts a
//! [`reader`] at the table's offsets, and commits each [`chunk`] of messages after its
//! [`transform`]s, or as [`dead_letters`].

mod batches;
mod broker;
mod chunk;
mod dead_letters;
mod landing;
mod metrics;
mod offsets;
mod reader;
mod settings;
mod transform;

use std::sync::Arc;
use std::time::Duration;

use sandbar_common::{ErrorCode, Result, bail};
use sandbar_engine::Engine;
use sandbar_engine::ingest::{Place, Table};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::IngestArgs;
use crate::serve::Signals;
use broker::{Broker, Spans};
use dead_letters::DeadLetterTable;
use landing::{Ending, Landing};
use metrics::Metrics;
use transform::Transforms;

const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(100);
/// For the first commit after a conflict. With the full latency, the writer that has won could
/// come first again each time.
const LATENCY_AFTER_CONFLICT: Duration = Duration::from_secs(1);

/// What all the landings of a process share.
struct Ingest {
    args: IngestArgs,
    table: Arc<Table>,
    dead_letters: Option<DeadLetterTable>,
    transforms: Arc<Transforms>,
    broker: Arc<Broker>,
    metrics: Arc<Metrics>,
    /// How many chunks are decoded at once.
    concurrency: usize,
}

pub async fn run(args: IngestArgs) -> Result<()> {
    let mut signals = Signals::listen()?;
    args.refused.ensure_unused()?;
    let transforms = Arc::new(Transforms::parse(&args.transform, &args.topic)?);
    let kafka = settings::of(&args)?;
    let settings = args.settings()?;
    let engine = Engine::start(&settings).await?;
    let metrics = Arc::new(Metrics::default());
    if let Some(port) = args.metrics_port {
        metrics.serve(&args.metrics_host, port).await?;
    }
    let user = std::env::var("USER").unwrap_or_else(|_| "sandbar".to_owned());
    let open = async |text: &str| match args.has_catalog() && !text.contains('/') {
        true => Table::open(&engine, Place::Name(text), &user).await,
        false => Table::open(&engine, Place::Location(text), &user).await,
    };
    let table = open(&args.table).await?;
    let dead_letters = match &args.dlq_table_location {
        Some(text) => Some(DeadLetterTable::new(open(text).await?, &table, &args).await?),
        None => None,
    };
    let stop = CancellationToken::new();
    let ingest = Ingest {
        broker: Broker::connect(kafka, &args.topic, &stop)?,
        concurrency: settings.task_concurrency,
        args,
        table,
        dead_letters,
        transforms,
        metrics,
    };
    let interrupted = async {
        signals.next().await;
        info!("Stopping, once what was read is committed");
        stop.cancel();
        signals.next().await;
    };
    let outcome = tokio::select! {
        outcome = ingest.run(&stop) => outcome,
        () = interrupted => bail!(UserCanceled, "Stopped by a second signal"),
    };
    let refusal = ingest.broker.leave().await;
    engine.drain(settings.shutdown_grace_period).await;
    refusal.and(outcome)
}

impl Ingest {
    async fn run(&self, stop: &CancellationToken) -> Result<()> {
        let Some(spans) = stop.run_until_cancelled(self.prepare()).await.transpose()? else {
            return Ok(());
        };
        let until = self.args.ends_at_latest_offsets.then_some(&spans);
        match until {
            Some(spans) => self.broker.take_all(spans.keys().copied()),
            None => self.broker.join_group()?,
        }
        let lag = Arc::clone(&self.metrics).watch_lag(Arc::clone(&self.broker));
        let _lag = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(lag));
        info!(
            "Ingesting topic '{}' into '{}'",
            self.args.topic, self.args.table
        );

        let allowed = Duration::from_secs(self.args.allowed_latency);
        let mut first_latency = allowed;
        while let Some(turn) = self.broker.next_turn().await {
            let landed = Landing::run(self, &turn, until, first_latency).await;
            drop(turn);
            first_latency = allowed;
            match landed {
                Ok(Ending::ReachedEnds) => break,
                Ok(Ending::TurnOver) => {}
                Err(error) if is_undecided(error.code()) => {
                    warn!("Reading again from the table's offsets. {error}");
                    self.metrics.conflicts.inc();
                    first_latency = allowed.min(LATENCY_AFTER_CONFLICT);
                    tokio::time::sleep(PAUSE_AFTER_CONFLICT).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Commits where the flags say to start, and gives what the topic has now.
    async fn prepare(&self) -> Result<Spans> {
        let spans = self.broker.spans(self.broker.partitions().await?).await?;
        loop {
            match offsets::commit_starts(&self.table, &self.args, &spans).await {
                Err(error) if is_undecided(error.code()) => {
                    tokio::time::sleep(PAUSE_AFTER_CONFLICT).await;
                }
                committed => return committed.map(|()| spans),
            }
        }
    }
}

/// After such a commit, the table's offsets tell what has landed. If it lands later still, it
/// conflicts with the next.
fn is_undecided(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::TransactionConflict | ErrorCode::CommitOutcomeUnknown
    )
}
