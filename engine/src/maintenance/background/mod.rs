//! Looks after the tables that ask for it, while the server runs.
//!
//! One task goes through them in [`rounds`]. Each gets a [`visit`], whose work is a [`job`]. This
//! file has what the rest of the engine tells that task, and sees of it.

mod job;
mod rounds;
mod visit;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use sandbar_common::{Error, TableName};
use sandbar_sql_ext::{Relation, Statement, UPLOADED_TABLE};
use tokio_util::sync::CancellationToken;

use crate::run::Request;

#[derive(Default)]
pub(crate) struct Background {
    is_started: AtomicBool,
    stopped: CancellationToken,
    /// To be looked at in the next round.
    noticed: Mutex<BTreeSet<TableName>>,
    /// Of the tables that are known to ask.
    statuses: Mutex<HashMap<TableName, Status>>,
    totals: Mutex<MaintenanceStats>,
}

/// How one table's maintenance stands.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub is_running: bool,
    /// Why the last try came to nothing.
    pub obstacle: Option<Error>,
    pub optimized: Option<DateTime<Utc>>,
    pub vacuumed: Option<DateTime<Utc>>,
}

/// Background maintenance now, and its totals since the server started.
#[derive(Clone, Debug, Default)]
pub struct MaintenanceStats {
    /// Those that are known to ask for it.
    pub tables: u64,
    pub tables_backing_off: u64,
    pub rounds: u64,
    pub commits: u64,
    pub rewritten_bytes: u64,
    pub vacuums: u64,
    pub deleted_files: u64,
    /// Tries that failed, or gave way to a writer.
    pub backoffs: u64,
}

impl Background {
    pub fn is_started(&self) -> bool {
        self.is_started.load(Relaxed)
    }

    /// For a table that may have come to ask for maintenance, so that it need not be searched for.
    pub fn notice(&self, name: &TableName) {
        if self.is_started() && !name.table.is_empty() {
            self.noticed.lock().insert(name.clone());
        }
    }

    pub fn status(&self, name: &TableName) -> Option<Status> {
        self.statuses.lock().get(name).cloned()
    }

    fn update(&self, name: &TableName, change: impl FnOnce(&mut Status)) {
        change(self.statuses.lock().entry(name.clone()).or_default());
    }

    pub fn stats(&self) -> MaintenanceStats {
        let totals = self.totals.lock().clone();
        let statuses = self.statuses.lock();
        let backing_off = statuses.values().filter(|it| it.obstacle.is_some());
        MaintenanceStats {
            tables: statuses.len() as u64,
            tables_backing_off: backing_off.count() as u64,
            ..totals
        }
    }

    /// Drops the work under way, unless its commit has begun.
    pub fn stop(&self) {
        self.stopped.cancel();
    }
}

impl Request {
    /// Whether a compaction that commits after the statement has read a table could make it fail,
    /// or a later statement of its transaction.
    pub(crate) fn may_lose_to_compaction(&self, statement: &Statement) -> bool {
        let is_stored = |relation: &Relation| match relation {
            Relation::Table { name, .. } => name.table() != UPLOADED_TABLE,
            Relation::Function(_) => false,
        };
        match statement {
            _ if self.staging.is_read_only.load(Relaxed) => false,
            _ if self.in_transaction() => true,
            Statement::Write(write) => {
                write.effects().deletes || write.query.relations().iter().any(is_stored)
            }
            _ => !statement.is_query(),
        }
    }
}
