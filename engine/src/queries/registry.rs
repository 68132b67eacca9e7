//! The list of statements, and what they share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chrono::{DateTime, Datelike, Timelike, Utc};
use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;
use sandbar_common::Result;
use sandbar_common::settings::Settings;

use super::admission::{Lane, Queue};
use super::limits::Limits;
use super::spill::SpillSpace;
use super::{QueryState, Record, Stats, audit};

const SLOTS_PER_CORE: usize = 8;
const OVERSIGHT_SLOTS: usize = 4;
const OVERSIGHT_QUEUE: usize = 1000;

/// Rendering a plan would be a good part of a quick statement's time, so it is left for later. Of
/// more such statements than this in one period, the earlier ones keep no plan.
const MAX_UNRENDERED: usize = 100;
const RENDERING_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Registry {
    /// Tells this run of the server from others, in the ids of its statements.
    pub node_id: String,
    pub(super) pool: Arc<dyn MemoryPool>,
    pub(super) pool_size: usize,
    pub(super) tasks: usize,
    pub(super) spill: Arc<SpillSpace>,
    pub limits: Limits,
    general: Queue,
    oversight: Queue,
    max_history: usize,
    is_audited: bool,
    next_number: AtomicU64,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    /// By number.
    active: BTreeMap<u64, Arc<Record>>,
    history: VecDeque<Arc<Record>>,
    unrendered: VecDeque<Arc<Record>>,
    totals: Stats,
}

impl Registry {
    /// `pool` has the memory of all statements.
    pub fn new(settings: &Settings, pool: Arc<dyn MemoryPool>) -> Result<Self> {
        let limits = &settings.limits;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let slots = (limits.max_concurrent).map_or(SLOTS_PER_CORE * cores, usize::from);
        Ok(Self {
            node_id: uuid::Uuid::new_v4().to_string(),
            pool,
            pool_size: settings.query_max_memory,
            tasks: settings.task_concurrency,
            spill: Arc::new(SpillSpace::new(limits)?),
            limits: Limits::new(limits, settings.query_max_memory),
            general: Queue::new(slots, limits.max_queued),
            oversight: Queue::new(OVERSIGHT_SLOTS, OVERSIGHT_QUEUE),
            max_history: limits.max_history,
            is_audited: limits.is_audited,
            next_number: AtomicU64::new(0),
            lists: Mutex::default(),
        })
    }

    /// Runs for as long as the registry lives. A plan holds its tables' snapshots until then.
    pub async fn render_plans(registry: Weak<Self>) {
        while let Some(registry) = registry.upgrade() {
            let records = std::mem::take(&mut registry.lists.lock().unrendered);
            drop(registry);
            records.iter().for_each(|record| record.release_plan());
            drop(records);
            tokio::time::sleep(RENDERING_PERIOD).await;
        }
    }

    pub(super) fn queue(&self, lane: Lane) -> Option<&Queue> {
        match lane {
            Lane::General => Some(&self.general),
            Lane::Oversight => Some(&self.oversight),
            Lane::Free => None,
        }
    }

    /// Whether a statement has a slot. One that waits for its client, or rests, has none.
    pub fn is_busy(&self) -> bool {
        self.general.is_busy()
    }

    /// A number that orders statements, and an id in Trino's form.
    pub(super) fn next_id(&self, now: DateTime<Utc>) -> (u64, String) {
        let number = self.next_number.fetch_add(1, Relaxed);
        let date = now.year() as u32 * 10_000 + now.month() * 100 + now.day();
        let time = now.hour() * 10_000 + now.minute() * 100 + now.second();
        let (count, node) = (number % 100_000, &self.node_id[..5]);
        (number, format!("{date}_{time:06}_{count:05}_{node}"))
    }

    pub fn add(&self, record: &Arc<Record>) {
        let active = &mut self.lists.lock().active;
        active.insert(record.number, Arc::clone(record));
    }

    /// Moves a statement that has ended to the history, if it was added.
    pub(super) fn retire(&self, record: &Record, is_rendered: bool) {
        let info = record.info();
        let mut lists = self.lists.lock();
        let Some(record) = lists.active.remove(&record.number) else {
            drop(lists);
            return record.forget_plan();
        };
        lists.totals.add(&info);
        if !is_rendered {
            lists.unrendered.push_back(Arc::clone(&record));
        }
        lists.history.push_back(record);
        let oldest_beyond = |list: &mut VecDeque<Arc<Record>>, most: usize| {
            (list.len() > most).then(|| list.pop_front()).flatten()
        };
        let forgotten = oldest_beyond(&mut lists.history, self.max_history);
        let crowded_out = oldest_beyond(&mut lists.unrendered, MAX_UNRENDERED);
        drop(lists);
        drop(forgotten);
        if let Some(record) = crowded_out {
            record.forget_plan();
        }
        if self.is_audited {
            audit::log(&info);
        }
    }

    /// The newest come first.
    pub(super) fn records(&self) -> Vec<Arc<Record>> {
        let lists = self.lists.lock();
        let mut records = Vec::from_iter(lists.active.values().chain(&lists.history).cloned());
        drop(lists);
        records.sort_by_key(|record| Reverse(record.number));
        records
    }

    pub(super) fn find(&self, id: &str) -> Option<Arc<Record>> {
        let lists = self.lists.lock();
        let mut records = lists.active.values().chain(&lists.history);
        records.find(|record| record.id == id).cloned()
    }

    /// The memory that statements hold although they have ended, and the statement that has not
    /// ended and holds the most.
    pub(super) fn memory_holders(&self) -> (usize, Option<(usize, Arc<Record>)>) {
        let lists = self.lists.lock();
        let held = lists.active.values().map(|it| (it.memory.reserved(), it));
        let total: usize = held.clone().map(|(held, _)| held).sum();
        let largest = held.max_by_key(|(held, _)| *held);
        (
            self.pool.reserved().saturating_sub(total),
            largest.map(|(held, record)| (held, Arc::clone(record))),
        )
    }

    pub fn stats(&self) -> Stats {
        let lists = self.lists.lock();
        let (active, totals) = (
            Vec::from_iter(lists.active.values().cloned()),
            lists.totals.clone(),
        );
        drop(lists);
        let queued = active.iter().filter(|it| it.state() == QueryState::Queued);
        let queued = queued.count();
        Stats {
            queued: queued as u64,
            running: (active.len() - queued) as u64,
            memory_bytes: self.pool.reserved() as u64,
            max_memory_bytes: self.pool_size as u64,
            spill_bytes: self.spill.used(),
            ..totals
        }
    }
}
