//! One statement, from its arrival until the history forgets it.

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use parking_lot::Mutex;
use sandbar_common::{Error, Result, bail, error};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::admission::{Lane, Slot};
use super::limits::Limits;
use super::memory::StatementMemory;
use super::spill::StatementSpill;
use super::{PlanNode, QueryInfo, QueryState, Registry, plan};
use crate::{Client, Progress};

const MAX_TEXT: usize = 64 << 10;
/// A statement gives up its slot when it has waited this long for its client, in all.
const PATIENCE: Duration = Duration::from_millis(100);
/// The plan of a statement that takes longer is rendered as it ends.
const QUICK: Duration = Duration::from_millis(50);

/// A statement as it arrives.
pub(crate) struct Submission<'a> {
    pub text: &'a Arc<str>,
    pub user: &'a str,
    pub client: &'a Client,
    pub catalog: Option<&'a str>,
    pub schema: &'a str,
    pub limits: Limits,
    pub canceled: CancellationToken,
}

pub(crate) struct Record {
    pub(super) number: u64,
    pub id: String,
    pub(super) user: String,
    client: Client,
    catalog: Option<String>,
    schema: String,
    text: Arc<str>,
    created: DateTime<Utc>,
    arrival: Instant,
    pub limits: Limits,
    registry: Weak<Registry>,
    pub(super) memory: Arc<StatementMemory>,
    spill: Arc<StatementSpill>,
    pub canceled: CancellationToken,
    /// Set by whichever comes first: a cancellation, or the step that cannot be taken back.
    pub is_committing: OnceLock<bool>,
    rows: AtomicU64,
    life: Mutex<Life>,
}

/// Its moments are counted from the statement's arrival.
#[derive(Default)]
struct Life {
    started: Option<Duration>,
    analyzed: Option<Duration>,
    planned: Option<Duration>,
    ended: Option<Duration>,
    error: Option<Error>,
    lane: Option<Lane>,
    slot: Option<Slot>,
    /// For the client: in all, while holding the present slot, and since when if it still does.
    waited: Duration,
    waited_in_slot: Duration,
    waiting_since: Option<Duration>,
    /// A statement that never ends rests between pieces of work. Its time limits hold for each.
    is_resting: bool,
    rested: Duration,
    progress: Option<Progress>,
    plan: Option<Arc<dyn ExecutionPlan>>,
    rendered: Option<Arc<[PlanNode]>>,
    /// How many plans are being optimized, each within the one before.
    optimizing: usize,
}

impl Life {
    fn state(&self) -> QueryState {
        match (self.started, self.planned, self.ended) {
            (.., Some(_)) if self.error.is_some() => QueryState::Failed,
            (.., Some(_)) => QueryState::Finished,
            (None, ..) => QueryState::Queued,
            // A command runs with no plan, but may tell how far it has come.
            (_, None, _) if self.progress.is_none() => QueryState::Planning,
            _ => QueryState::Running,
        }
    }
}

impl Record {
    /// Others see it only once it is added to the registry.
    pub fn new(registry: &Arc<Registry>, submission: Submission) -> Self {
        let (text, limits, created) = (submission.text, submission.limits, Utc::now());
        let (number, id) = registry.next_id(created);
        Self {
            number,
            id,
            user: submission.user.to_owned(),
            client: submission.client.clone(),
            catalog: submission.catalog.map(Into::into),
            schema: submission.schema.to_owned(),
            text: match text.len() > MAX_TEXT {
                true => format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT)]).into(),
                false => Arc::clone(text),
            },
            created,
            arrival: Instant::now(),
            limits,
            registry: Arc::downgrade(registry),
            memory: Arc::new(StatementMemory::new(registry, limits)),
            spill: Arc::new(StatementSpill::new(Arc::clone(&registry.spill), limits)),
            canceled: submission.canceled,
            is_committing: OnceLock::new(),
            rows: AtomicU64::new(0),
            life: Mutex::default(),
        }
    }

    /// `shared`, with the statement's own memory and disk.
    pub fn environment(&self, shared: &RuntimeEnv) -> Result<Arc<RuntimeEnv>> {
        let files = DiskManagerMode::Custom(Arc::clone(&self.spill) as _);
        let disk = DiskManager::builder().with_mode(files);
        let mut environment = shared.clone();
        environment.memory_pool = Arc::clone(&self.memory) as _;
        environment.disk_manager = Arc::new(disk.build()?);
        Ok(Arc::new(environment))
    }

    pub fn max_memory(&self) -> usize {
        self.limits.memory
    }

    /// Waits for the statement's turn.
    pub async fn enter(&self, lane: Lane) -> Result<()> {
        let registry = self.registry.upgrade();
        let slot = match registry.as_ref().and_then(|it| it.queue(lane)) {
            Some(queue) => Some(queue.enter().await?),
            None => None,
        };
        let mut life = self.life.lock();
        if life.ended.is_none() {
            (life.lane, life.slot) = (Some(lane), slot);
            life.started = Some(self.arrival.elapsed());
        }
        Ok(())
    }

    /// Waits for something that only the client can bring about. Others get the statement's slot
    /// if that takes long, so that idle cursors and slow readers hold up nobody.
    pub async fn wait_for_client<T>(&self, client: impl Future<Output = T>) -> Result<T> {
        let mut client = pin!(client);
        if let Some(ready) = tokio::task::unconstrained(&mut client).now_or_never() {
            return Ok(ready);
        }
        let since = self.arrival.elapsed();
        let patience = {
            let mut life = self.life.lock();
            life.waiting_since = Some(since);
            PATIENCE.saturating_sub(life.waited_in_slot)
        };
        let (ready, lane) = match timeout(patience, &mut client).await {
            Ok(ready) => (ready, None),
            Err(_) => {
                let lane = {
                    let mut life = self.life.lock();
                    life.slot.take().and(life.lane)
                };
                (client.await, lane)
            }
        };
        {
            let (mut life, waited) = (self.life.lock(), self.arrival.elapsed() - since);
            life.waiting_since = None;
            life.waited += waited;
            life.waited_in_slot += waited;
        }
        self.resume(lane).await?;
        Ok(ready)
    }

    /// Waits for more work without a slot. The time limits then begin anew.
    pub async fn rest<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let lane = {
            let mut life = self.life.lock();
            life.is_resting = true;
            life.slot.take().and(life.lane)
        };
        let work = work.await?;
        self.resume(lane).await?;
        let mut life = self.life.lock();
        life.is_resting = false;
        (life.rested, life.waited) = (self.arrival.elapsed(), Duration::ZERO);
        Ok(work)
    }

    /// Takes a slot again in the lane where one was given up, if any was.
    async fn resume(&self, lane: Option<Lane>) -> Result<()> {
        if let (Some(lane), Some(registry)) = (lane, self.registry.upgrade())
            && let Some(queue) = registry.queue(lane)
        {
            let slot = queue.resume().await?;
            let mut life = self.life.lock();
            life.slot = life.ended.is_none().then_some(slot);
            life.waited_in_slot = Duration::ZERO;
        }
        Ok(())
    }

    /// Returns when the statement is canceled, which this does itself if its time is up.
    pub async fn stopped(&self) {
        while let Some((left, name, limit)) = self.time_left() {
            if left.is_zero() {
                let error = error!(
                    ExceededTimeLimit,
                    "Query exceeded its time limit of {limit:?}, set by {name}"
                );
                // One that has ended or is committing is left alone.
                self.stop(error).ok();
                break;
            }
            if timeout(left, self.canceled.cancelled()).await.is_ok() {
                break;
            }
        }
        self.canceled.cancelled().await;
    }

    /// The least time after which a limit may be reached, with that limit.
    fn time_left(&self) -> Option<(Duration, &'static str, Duration)> {
        let limits = &self.limits;
        (limits.run_time.or(limits.execution_time)).or(limits.active_time)?;
        let (life, now) = (self.life.lock(), self.arrival.elapsed());
        let since = if life.is_resting { now } else { life.rested };
        let executing = (life.started).map(|started| now.saturating_sub(started.max(since)));
        let active = life
            .waiting_since
            .unwrap_or(now)
            .saturating_sub(since + life.waited);
        let (is_queued, is_waiting) = (life.started.is_none(), life.waiting_since.is_some());
        let clocks = [
            (limits.run_time, "query_max_run_time", now - since, false),
            (
                limits.execution_time,
                "query_max_execution_time",
                executing.unwrap_or_default(),
                is_queued,
            ),
            (limits.active_time, "statement_timeout", active, is_waiting),
        ];
        let left = clocks
            .into_iter()
            .filter_map(|(limit, name, used, is_paused)| {
                let least = if is_paused { PATIENCE } else { Duration::ZERO };
                Some((limit?.saturating_sub(used).max(least), name, limit?))
            });
        left.min()
    }

    /// Makes the statement fail with `error`, unless it is too late for that.
    pub fn stop(&self, error: Error) -> Result<()> {
        let id = &self.id;
        if !self.state().is_done() && *self.is_committing.get_or_init(|| false) {
            bail!(NotSupported, "Target query is committing: {id}");
        }
        if !self.end(Some(&error)) {
            bail!(NotSupported, "Target query is not running: {id}");
        }
        self.canceled.cancel();
        Ok(())
    }

    /// Only the first call counts, and gives true.
    pub fn end(&self, error: Option<&Error>) -> bool {
        let mut life = self.life.lock();
        if life.ended.is_some() {
            return false;
        }
        let elapsed = self.arrival.elapsed();
        (life.ended, life.error, life.slot) = (Some(elapsed), error.cloned(), None);
        let (progress, has_plan) = (life.progress.take(), life.plan.is_some());
        drop(life);
        self.life.lock().progress = progress.map(|progress| progress.frozen());
        // Some operators keep their state in the plan.
        let holds_state = self.memory.reserved() > 0 || self.spill.written() > 0;
        let is_rendered = !has_plan || elapsed > QUICK || holds_state;
        if is_rendered {
            self.release_plan();
        }
        if let Some(registry) = self.registry.upgrade() {
            registry.retire(self, is_rendered);
        }
        true
    }

    pub fn error(&self) -> Option<Error> {
        self.life.lock().error.clone()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn add_rows(&self, rows: u64) {
        self.rows.fetch_add(rows, Relaxed);
    }

    pub fn watch(&self, progress: Progress) {
        let mut life = self.life.lock();
        if life.ended.is_none() {
            life.progress = Some(progress);
        }
    }

    pub fn begin_optimizing(&self) {
        let mut life = self.life.lock();
        life.analyzed.get_or_insert(self.arrival.elapsed());
        life.optimizing += 1;
    }

    /// Of a statement that runs several plans, the last is the one shown. One that is part of another
    /// never is, as it may be behind access rules.
    pub fn set_plan(&self, plan: &Arc<dyn ExecutionPlan>) {
        let mut life = self.life.lock();
        life.optimizing -= 1;
        if life.optimizing == 0 && life.ended.is_none() {
            life.planned.get_or_insert(self.arrival.elapsed());
            life.plan = Some(Arc::clone(plan));
        }
    }

    pub(super) fn plan(&self) -> Arc<[PlanNode]> {
        let life = self.life.lock();
        let Some(plan) = life.plan.clone() else {
            return life.rendered.clone().unwrap_or_default();
        };
        drop(life);
        plan::render(plan.as_ref())
    }

    /// Keeps what is shown of a plan that has run, and lets go of what it holds.
    pub fn release_plan(&self) {
        let rendered = self.plan();
        self.life.lock().rendered = Some(rendered);
        self.forget_plan();
    }

    pub(super) fn forget_plan(&self) {
        let plan = self.life.lock().plan.take();
        drop(plan);
    }

    pub(super) fn state(&self) -> QueryState {
        self.life.lock().state()
    }

    pub(super) fn info(&self) -> QueryInfo {
        let progress = self.life.lock().progress.clone();
        let progress = progress.map(|progress| progress.frozen());
        let life = self.life.lock();
        let (state, now) = (life.state(), life.ended.unwrap_or(self.arrival.elapsed()));
        let between = |start: Option<Duration>, end: Option<Duration>| {
            end.unwrap_or(now).saturating_sub(start.unwrap_or(now))
        };
        let is_analyzed = life.analyzed.is_some() || state == QueryState::Planning;
        QueryInfo {
            id: self.id.clone(),
            user: self.user.clone(),
            client: self.client.clone(),
            catalog: self.catalog.clone(),
            schema: self.schema.clone(),
            text: Arc::clone(&self.text),
            state,
            created: self.created,
            started: life.started.map(|after| self.created + after),
            ended: life.ended.map(|after| self.created + after),
            queued_time: life.started.unwrap_or(now),
            analysis_time: between(life.started.filter(|_| is_analyzed), life.analyzed),
            planning_time: between(life.analyzed, life.planned),
            elapsed_time: now,
            progress: match state {
                QueryState::Finished => Some(1.0),
                _ => progress.as_ref().and_then(Progress::fraction),
            },
            rows_scanned: progress.as_ref().map_or(0, Progress::rows_scanned),
            rows: self.rows.load(Relaxed),
            memory: self.memory.reserved() as u64,
            peak_memory: self.memory.peak() as u64,
            spilled_bytes: self.spill.written(),
            error: life.error.clone(),
        }
    }
}
