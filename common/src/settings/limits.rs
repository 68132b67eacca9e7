//! The limits on statements: how many run at once, and the memory, disk and time of each.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use super::value::{DataSize, Memory, Value};

settings! {
    /// What keeps one statement from taking the server.
    pub struct LimitSettings {
        /// Statements that run at once. Unset, 8 for each core.
        max_concurrent: Option<NonZeroUsize> = "query.max-concurrent-queries";
        /// Statements that may wait for their turn. More are refused.
        max_queued: usize = "query.max-queued-queries", default "1000";
        /// Memory for one statement: a size, or a share of `query.max-memory`.
        max_memory: MemoryShare = "query.max-memory-per-node", default "100%";
        /// How long a statement may take, its time in the queue included. Unset, no limit.
        max_run_time: Option<Duration> = "query.max-run-time";
        /// How long a statement may take once it has left the queue. Unset, no limit.
        max_execution_time: Option<Duration> = "query.max-execution-time";
        /// Whether sorts, joins and aggregates go to disk when memory is short.
        is_spill_enabled: bool = "spill-enabled", default "true";
        /// Folders for spill files. Unset, the system's temporary folder.
        spill_paths: Vec<PathBuf> = "spiller-spill-path";
        /// Disk for the spill files of all statements together.
        max_spill: DataSize = "max-spill-per-node", default "100GB";
        /// Disk for the spill files of one statement.
        query_max_spill: DataSize = "query-max-spill-per-node", default "100GB";
        /// Disk for the temporary tables of one session.
        max_temporary_size: DataSize = "session.max-temporary-size", default "100GB";
        /// Statements that `system.runtime.queries` and the console keep after they end.
        max_history: usize = "query.max-history", default "1000";
        /// Whether each statement leaves a line in the log.
        is_audited: bool = "audit-log.enabled", default "true";
    }
}

/// A size, or a share of a larger amount.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryShare(Memory);

impl MemoryShare {
    /// Never more than `whole`.
    pub fn of(self, whole: usize) -> usize {
        self.0.bytes(whole as u64).min(whole as u64) as usize
    }
}

impl Value for MemoryShare {
    fn parse(text: &str) -> Result<Self, String> {
        Memory::parse(text).map(Self)
    }
}
