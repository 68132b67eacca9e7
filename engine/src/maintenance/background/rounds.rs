//! Finds the tables that ask for maintenance, and gives each its turn.
//!
//! A round visits the tables that are known to ask, and those that this server has just changed.
//! All others are searched far less often. Of a table that does not ask, only the end of its log is
//! remembered, so it costs one request to the store for as long as it stays the same.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandbar_catalog::Catalog;
use sandbar_catalog::delta::Pace;
use sandbar_common::{Error, ErrorCode, Result, TableName};
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::job::pace;
use super::visit::{Known, Left, Visit};
use crate::Engine;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Searches are at least so many rounds apart, and on average take so many tables for each round.
const ROUNDS_PER_SEARCH: u64 = 5;
const SEARCHED_PER_ROUND: u64 = 20;
/// The rounds between a table's tries double so many times.
const MOST_DOUBLINGS: u32 = 5;

impl Engine {
    /// Starts background maintenance, which goes on until [`Self::drain`].
    pub fn start_maintenance(self: &Arc<Self>, interval: Duration) {
        self.maintenance.is_started.store(true, Relaxed);
        let rounds = Rounds {
            engine: Arc::clone(self),
            interval: interval.max(SHORTEST_INTERVAL),
            pace: pace(self),
            number: 0,
            began: Instant::now(),
            next_search: 0,
            unsearched: BTreeSet::new(),
            known: BTreeMap::new(),
        };
        let stopped = self.maintenance.stopped.clone();
        self.runtime.detach(async move {
            stopped.run_until_cancelled(Box::pin(rounds.run())).await;
        });
    }
}

struct Rounds {
    engine: Arc<Engine>,
    interval: Duration,
    pace: Pace,
    /// That of the present round.
    number: u64,
    began: Instant,
    next_search: u64,
    /// What is left of the search under way.
    unsearched: BTreeSet<TableName>,
    known: BTreeMap<TableName, Known>,
}

impl Rounds {
    async fn run(mut self) {
        loop {
            sleep(self.interval).await;
            while self.round().await {}
        }
    }

    /// Gives whether work is left. A long search or a long backlog is cut after an interval, so
    /// that neither holds up the other tables.
    async fn round(&mut self) -> bool {
        (self.number, self.began) = (self.number + 1, Instant::now());
        let mut names = std::mem::take(&mut *self.engine.maintenance.noticed.lock());
        let asking = self.known.iter().filter(|(_, known)| known.wishes.any());
        names.extend(asking.map(|(name, _)| name.clone()));
        let mut unfinished = VecDeque::new();
        for name in names {
            unfinished.extend(self.visit(&name).await.then_some(name));
        }

        if self.unsearched.is_empty() && self.number >= self.next_search {
            self.begin_search().await;
        }
        let began = Instant::now();
        while began.elapsed() < self.interval
            && let Some(name) = self.unsearched.pop_first()
        {
            unfinished.extend(self.visit(&name).await.then_some(name));
        }

        let began = Instant::now();
        while began.elapsed() < self.interval
            && let Some(name) = unfinished.pop_front()
        {
            unfinished.extend(self.visit(&name).await.then_some(name));
        }
        self.engine.maintenance.totals.lock().rounds += 1;
        !unfinished.is_empty() || !self.unsearched.is_empty()
    }

    async fn begin_search(&mut self) {
        let mut names = BTreeSet::new();
        for catalog in self.engine.catalogs.iter() {
            match tables_of(catalog, &self.pace).await {
                Ok(tables) => names.extend(tables),
                Err(error) => warn!(catalog = catalog.name(), "Cannot list tables: {error}"),
            }
        }
        self.next_search =
            self.number + ROUNDS_PER_SEARCH.max(names.len() as u64 / SEARCHED_PER_ROUND);
        self.known.retain(|name, known| match known.wishes.any() {
            true => {
                names.remove(name);
                true
            }
            false => names.contains(name),
        });
        self.unsearched = names;
    }

    /// Gives whether the table has more work that can be done at once.
    async fn visit(&mut self, name: &TableName) -> bool {
        let known = self.known.entry(name.clone()).or_default();
        if self.number < known.next_round {
            return false;
        }
        self.pace.rest().await;
        let visit = Visit {
            engine: &self.engine,
            name,
            interval: self.interval,
            pace: &self.pace,
            round_began: self.began,
        };
        let outcome = visit.run(known).await;
        let background = &self.engine.maintenance;
        if !known.wishes.any() {
            background.statuses.lock().remove(name);
            match outcome {
                Ok(Left::NoTable) => drop(self.known.remove(name)),
                Ok(_) => {}
                Err(error) => debug!(table = %name, "Cannot tell what it asks for: {error}"),
            }
            return false;
        }
        background.update(name, |status| status.obstacle = outcome.clone().err());
        known.failed = outcome.is_err().then(Instant::now);
        match &outcome {
            Ok(_) => known.setbacks = 0,
            Err(error) => {
                known.setbacks = MOST_DOUBLINGS.min(known.setbacks + 1);
                known.next_round = self.number + (1 << known.setbacks);
                background.totals.lock().backoffs += 1;
                log_setback(name, error);
            }
        }
        outcome == Ok(Left::Work)
    }
}

/// A schema that cannot be listed must not hide the others.
async fn tables_of(catalog: &Catalog, pace: &Pace) -> Result<Vec<TableName>> {
    let mut names = Vec::new();
    for schema in catalog.schemas().await? {
        pace.rest().await;
        let name = |table: &String| TableName::new(catalog.name(), &schema, table);
        match catalog.tables(&schema).await {
            Ok(tables) => names.extend(tables.iter().map(name)),
            Err(error) => debug!(
                catalog = catalog.name(),
                schema, "Cannot list tables: {error}"
            ),
        }
    }
    Ok(names)
}

fn log_setback(name: &TableName, error: &Error) {
    match error.code() {
        ErrorCode::TransactionConflict => info!(table = %name, "Maintenance backs off: {error}"),
        _ => warn!(table = %name, "Maintenance backs off: {error}"),
    }
}
