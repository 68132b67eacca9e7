//! When commits were made, and which one was the newest at a given time.

use std::collections::HashMap;

use chrono::DateTime;
use delta_kernel::table_features::TableFeature;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sandbar_common::Result;

use super::commit::{CONCURRENT_COMMITS, CommitInfo};
use crate::delta::snapshot::Snapshot;

/// The times read so far, by version. A commit never changes.
#[derive(Debug, Default)]
pub(in crate::delta) struct CommitTimes(Mutex<HashMap<u64, i64>>);

#[derive(Clone, Copy, Debug)]
pub(in crate::delta) enum TimeSearch {
    Found(u64),
    /// Every commit from this version on is later, and the one before it is not in the log.
    Before(u64),
}

impl Snapshot {
    /// In microseconds; `None` if the log no longer holds the commit.
    pub(in crate::delta) async fn commit_time(&self, version: u64) -> Result<Option<i64>> {
        let CommitTimes(known) = &self.table().commit_times;
        if let Some(time) = known.lock().get(&version) {
            return Ok(Some(*time));
        }
        let time = CommitInfo::read(self.table(), version)
            .await?
            .map(|info| info.time);
        known.lock().extend(time.map(|time| (version, time)));
        Ok(time)
    }

    /// The newest version, up to this one, that is not later than `time`.
    ///
    /// In-commit timestamps rise with the version, so they are bisected. Other times come from the
    /// clocks of several writers and may fall, so each is looked at, from the newest back.
    pub(in crate::delta) async fn search_time(&self, time: i64) -> Result<TimeSearch> {
        // Every version from `later` on is known to be later than `time`.
        let mut later = self.kernel().version() + 1;
        let mut low = self.first_in_commit_timestamp().unwrap_or(later);
        while low < later {
            let middle = low.midpoint(later);
            match self.commit_time(middle).await? {
                Some(found) if found > time => later = middle,
                _ => low = middle + 1,
            }
        }
        let mut window = 1;
        while later > 0 {
            let versions = (later.saturating_sub(window)..later).rev();
            let times = stream::iter(versions).map(|version| self.commit_time(version));
            let times: Vec<_> = times.buffered(CONCURRENT_COMMITS).try_collect().await?;
            for found in times {
                match found {
                    Some(found) if found > time => later -= 1,
                    Some(_) => return Ok(TimeSearch::Found(later - 1)),
                    None => return Ok(TimeSearch::Before(later)),
                }
            }
            window = (window * 2).min(CONCURRENT_COMMITS as u64);
            tokio::task::consume_budget().await;
        }
        Ok(TimeSearch::Before(0))
    }

    fn first_in_commit_timestamp(&self) -> Option<u64> {
        let table = self.kernel().table_configuration();
        let since = table
            .table_properties()
            .in_commit_timestamp_enablement_version;
        let is_enabled = table.is_feature_enabled(&TableFeature::InCommitTimestamp);
        is_enabled.then_some(since.unwrap_or(0))
    }
}

/// A time in microseconds, as a message shows it.
pub(in crate::delta) fn display_time(micros: i64) -> String {
    let time = DateTime::from_timestamp_micros(micros);
    time.map_or_else(
        || format!("{micros} microseconds from 1970"),
        |time| time.to_string(),
    )
}
