//! The log as a sequence of commits: which are left, what each did, and when.
//!
//! A long log is costly to list, so commits are read by number, and only an error or the end of a
//! history calls for a [`LogListing`].

mod commit;
mod diagnosis;
mod listing;
mod parameters;
#[cfg(test)]
pub(super) mod tests;
mod time_travel;
mod times;
mod vacuum;

pub(super) use commit::{
    CONCURRENT_COMMITS, Commit, CommitInfo, FileAction, MetadataAction, read_actions_as_json,
};
pub(super) use diagnosis::explain_unreadable_log;
pub(super) use listing::{LogListing, read_log_file};
pub(super) use times::{CommitTimes, TimeSearch, display_time};
pub(super) use vacuum::missing_files;
