//! Removes the start of a log once it is older than `delta.logRetentionDuration`.
//!
//! The version that was current when the period began must stay readable. So the log is cut just
//! before the newest checkpoint that is not later than that version.

use futures::{TryStreamExt, future};
use object_store::path::Path;
use sandbar_common::Result;

use super::retention::{self, DAY};
use super::turns;
use super::vacuum::delete_all;
use crate::delta::history::LogListing;
use crate::delta::kernel::LOG_FOLDER;
use crate::delta::snapshot::Snapshot;
use crate::storage::storage_error;

const DEFAULT_DAYS: u32 = 30;

pub(super) async fn remove_expired(snapshot: &Snapshot) -> Result<()> {
    let is_enabled = snapshot
        .configuration()
        .get("delta.enableExpiredLogCleanup");
    if is_enabled.is_some_and(|value| !value.eq_ignore_ascii_case("true")) {
        return Ok(());
    }
    let period = retention::period(snapshot, retention::LOG)?;
    let start = retention::start_of(period.unwrap_or(DAY * DEFAULT_DAYS));
    let store = snapshot.table().log.store();
    // Mostly the first commit ends the listing. One that is out of order can only end it early.
    let expired = store.list(Some(&LOG_FOLDER.into())).try_take_while(|file| {
        let is_commit = file.location.extension() == Some("json");
        future::ok(!is_commit || file.last_modified.timestamp_micros() <= start)
    });
    let expired: Vec<_> = expired.try_collect().await.map_err(storage_error)?;
    let listing = LogListing::of(&expired);
    let mut first_kept = None;
    for version in listing.checkpoints_with_commits().into_iter().rev() {
        // Time travel goes by the time that a commit states, which can be later than its file's.
        let time = snapshot.commit_time(version).await?;
        if version <= snapshot.kernel().version() && time.is_some_and(|time| time <= start) {
            first_kept = Some(version);
            break;
        }
    }
    let Some(first_kept) = first_kept else {
        return Ok(());
    };
    // A vacuum is reading the log, and the next checkpoint will do as well.
    let Ok(_turn) = turns::OLD_LOG.of(snapshot.location()).try_lock_owned() else {
        return Ok(());
    };
    let names = listing.files_before(first_kept);
    let paths = Vec::from_iter(names.map(|name| Path::from_iter([LOG_FOLDER, name])));
    delete_all(store, paths, || {}).await
}
