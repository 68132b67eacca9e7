//! Reading and writing Delta tables.
//!
//! A [`DeltaTable`] keeps the latest [`Snapshot`] and checks the log for a newer one on every
//! statement. The kernel replays the log; the snapshot turns the result into a list of files whose
//! statistics can be pruned in bulk. A scan then decodes the Parquet row groups that are left into
//! compact blocks, which the [`ColumnCache`] keeps.
//!
//! Every change is made by a [`Transaction`].

mod cache;
mod changes;
mod commit;
mod deletion_vector;
mod domains;
mod files;
mod history;
mod kernel;
mod log_tail;
mod maintenance;
mod managed;
mod managed_log;
mod metadata_tables;
mod parquet;
mod scan;
mod schema;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod variant;
pub mod wire;
mod write;

pub use cache::{CacheUsage, ColumnCache};
pub use changes::{ChangeRange, ChangeStart, FollowStart, Follower, Ignore};
pub use commit::{
    Author, Identity, IdentityValues, Operation, RowChange, RowCounts, Savepoint, StoredExpression,
    StoredKind, TableChange, TableDefinition, Transaction,
};
pub use maintenance::{
    Analysis, AnalyzeOptions, Claim, FileChoice, Health, Layout, LogMark, Pace, Restore, Rewrite,
    Step, Unclaimed, UpkeepProgress, VacuumRetention, Wishes, finish_upkeep,
};
pub use managed::{ManagingCatalog, Proposal, Ratified, StagedCommit, Verdict};
pub use metadata_tables::MetadataTable;
pub use parquet::{Calendars, read_metadata};
pub use scan::{HIDDEN_COLUMNS, ROW_ID_COLUMN, ScanProgress, estimate_scan};
pub use snapshot::Snapshot;
pub use table::{AsOf, DeltaTable, ReadOptions};
pub use write::NewRows;
