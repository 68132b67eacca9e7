//! What can be seen of one statement, and of all together.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use sandbar_common::{Error, ErrorCode, ErrorKind};

use crate::Client;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueryState {
    #[default]
    Queued,
    Planning,
    Running,
    Finished,
    Failed,
}

impl QueryState {
    /// As in Trino.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "QUEUED",
            Self::Planning => "PLANNING",
            Self::Running => "RUNNING",
            Self::Finished => "FINISHED",
            Self::Failed => "FAILED",
        }
    }

    pub fn is_done(self) -> bool {
        matches!(self, Self::Finished | Self::Failed)
    }
}

/// A statement at one moment.
#[derive(Clone, Debug)]
pub struct QueryInfo {
    /// Like Trino's: `20270102_140837_00012_k3x9a`.
    pub id: String,
    pub user: String,
    pub client: Client,
    pub catalog: Option<String>,
    pub schema: String,
    /// Cut short if it is very long.
    pub text: Arc<str>,
    pub state: QueryState,
    pub created: DateTime<Utc>,
    /// When it left the queue.
    pub started: Option<DateTime<Utc>>,
    pub ended: Option<DateTime<Utc>>,
    pub queued_time: Duration,
    /// Finding the tables and checking the types.
    pub analysis_time: Duration,
    /// Optimizing.
    pub planning_time: Duration,
    /// From `created` until now, or until `ended`.
    pub elapsed_time: Duration,
    /// From 0 to 1, if the statement scans any rows.
    pub progress: Option<f64>,
    pub rows_scanned: u64,
    /// Returned, or changed by a write.
    pub rows: u64,
    /// In bytes, as are the next two.
    pub memory: u64,
    pub peak_memory: u64,
    pub spilled_bytes: u64,
    pub error: Option<Error>,
}

/// The engine's load now, and its totals since it started.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub queued: u64,
    pub running: u64,
    pub memory_bytes: u64,
    pub max_memory_bytes: u64,
    /// What spill files take now.
    pub spill_bytes: u64,
    pub cache_bytes: u64,
    /// Columns of row groups that scans found in the cache, and that they decoded.
    pub cache_hits: u64,
    pub cache_misses: u64,
    /// Queries that went to workers, and how often one was begun again.
    pub distributed: u64,
    pub retries: u64,
    pub finished: u64,
    pub failed_by_user: u64,
    pub failed_for_resources: u64,
    pub failed_externally: u64,
    pub failed_internally: u64,
    /// Those among the failed that found the queue full.
    pub rejected: u64,
    pub rows: u64,
    pub rows_scanned: u64,
    pub spilled_bytes: u64,
    pub queued_time: Duration,
    pub elapsed_time: Duration,
    /// How many statements took at most each of [`Self::DURATION_BOUNDS`], and more than the one
    /// before it. The last counts those that took longer than all.
    pub durations: [u64; Self::DURATION_BOUNDS.len() + 1],
}

impl Stats {
    /// In seconds.
    pub const DURATION_BOUNDS: [f64; 11] = [
        0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0,
    ];

    pub(super) fn add(&mut self, ended: &QueryInfo) {
        let code = ended.error.as_ref().map(Error::code);
        *match code.map(ErrorCode::kind) {
            None => &mut self.finished,
            Some(ErrorKind::User) => &mut self.failed_by_user,
            Some(ErrorKind::Resources) => &mut self.failed_for_resources,
            Some(ErrorKind::External) => &mut self.failed_externally,
            Some(ErrorKind::Internal) => &mut self.failed_internally,
        } += 1;
        self.rejected += u64::from(code == Some(ErrorCode::QueryQueueFull));
        self.rows += ended.rows;
        self.rows_scanned += ended.rows_scanned;
        self.spilled_bytes += ended.spilled_bytes;
        self.queued_time += ended.queued_time;
        self.elapsed_time += ended.elapsed_time;
        let seconds = ended.elapsed_time.as_secs_f64();
        self.durations[Self::DURATION_BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
    }
}
