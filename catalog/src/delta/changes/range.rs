//! Which commits a change feed covers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use sandbar_common::{Error, ErrorCode, Result, bail};

use crate::delta::history::{TimeSearch, display_time};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::AsOf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeRange {
    pub start: ChangeStart,
    /// Inclusive.
    pub end: AsOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeStart {
    Beginning,
    /// Trino's `since_version`.
    AfterVersion(i64),
    AtVersion(i64),
    /// The first commit at or after this time, in microseconds since the epoch.
    AtTimestamp(i64),
}

impl ChangeRange {
    /// Empty for a reader that has caught up, and for a span of time without a commit.
    pub(super) async fn resolve(self, latest: &Arc<Snapshot>) -> Result<RangeInclusive<u64>> {
        let first = match self.start {
            ChangeStart::Beginning => 0,
            ChangeStart::AfterVersion(version) => committed(latest, "since_version", version)? + 1,
            ChangeStart::AtVersion(version) => committed(latest, "start", version)?,
            ChangeStart::AtTimestamp(time) => first_commit_from(latest, time).await?,
        };
        let last = match self.end {
            AsOf::Version(version) => {
                let is_spark = matches!(
                    self.start,
                    ChangeStart::AtVersion(_) | ChangeStart::AtTimestamp(_)
                );
                committed(
                    latest,
                    if is_spark { "end" } else { "until_version" },
                    version,
                )?
            }
            end => latest
                .as_of(end)
                .await
                .map_err(bad_argument)?
                .kernel()
                .version(),
        };
        let is_in_order = match (self.start, self.end) {
            (ChangeStart::AtTimestamp(start), AsOf::Timestamp(end)) => start <= end,
            (ChangeStart::AfterVersion(_), _) => first <= last + 1,
            _ => first <= last,
        };
        if !is_in_order {
            bail!(
                InvalidFunctionArgument,
                "The range of changes ends before it starts: from version {first} to version {last}"
            );
        }
        Ok(first..=last)
    }
}

impl Snapshot {
    /// A version whose columns a change feed needs. `self` is the latest one.
    pub(super) async fn version_for_changes(self: &Arc<Self>, version: u64) -> Result<Arc<Self>> {
        let snapshot = self.as_of(AsOf::Version(version as i64)).await;
        snapshot.map_err(|error| bad_argument(error).context("Cannot read this range of changes"))
    }
}

fn committed(latest: &Snapshot, argument: &str, version: i64) -> Result<u64> {
    let current = latest.version();
    if version < 0 {
        bail!(
            InvalidFunctionArgument,
            "Invalid value of {argument}: {version}. It must not be negative"
        );
    }
    if version > current {
        bail!(
            InvalidFunctionArgument,
            "{argument}: {version} is higher than the current table version: {current}"
        );
    }
    Ok(version as u64)
}

async fn first_commit_from(latest: &Snapshot, time: i64) -> Result<u64> {
    let (shown, current) = (display_time(time), latest.kernel().version());
    match latest.search_time(time.saturating_sub(1)).await? {
        TimeSearch::Found(earlier) if earlier < current => Ok(earlier + 1),
        TimeSearch::Found(_) => bail!(
            InvalidFunctionArgument,
            "The start, {shown}, is after the table's last commit, version {current}"
        ),
        TimeSearch::Before(0) => Ok(0),
        TimeSearch::Before(first) if latest.commit_time(first).await? == Some(time) => Ok(first),
        // Commits that have been cleaned up may have been made since that time.
        TimeSearch::Before(first) => bail!(
            InvalidFunctionArgument,
            "The log of the table at {} does not reach back to {shown}. \
             Changes are available for versions {first} to {current}",
            latest.location()
        ),
    }
}

/// Here a version that is out of range is the fault of a function's argument.
fn bad_argument(error: Error) -> Error {
    match error.code() {
        ErrorCode::InvalidArguments => {
            Error::new(ErrorCode::InvalidFunctionArgument, error.message())
        }
        _ => error,
    }
}
