//! The check that every statement makes: is the log still as a snapshot saw it?

use std::time::SystemTime;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;
use sandbar_common::Result;

use super::kernel::{KernelLog, LOG_FOLDER};
use super::snapshot::Snapshot;
use crate::storage::storage_error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LogChange {
    None,
    Appended,
    /// The snapshot's last file is gone or different: this may be another table.
    Replaced,
}

#[derive(Debug)]
pub(super) struct LogTail {
    version: u64,
    /// The commit or checkpoint that ends the snapshot; `None` if it changed while it was read.
    last_file: Option<ObjectMeta>,
    /// When a local log folder was last changed, as of a listing that found nothing new.
    folder_listed: Mutex<Option<SystemTime>>,
}

impl LogTail {
    pub(super) async fn of(snapshot: &Snapshot) -> Result<Self> {
        let segment = snapshot.kernel().log_segment();
        let listed = &segment.listed;
        let commit = listed.latest_commit_file.as_ref();
        let commit = commit.filter(|commit| commit.version == segment.end_version);
        let mut last_file = None;
        if let Some(read) = commit.or(listed.checkpoint_parts.first()) {
            let found = head(&snapshot.table().log, &read.filename).await?;
            last_file = found.filter(|found| found.size == read.location.size);
        }
        Ok(Self {
            version: segment.end_version,
            last_file,
            folder_listed: Mutex::default(),
        })
    }

    /// One request to an object store; on a local disk, whose listings are slow, three `stat`s.
    pub(super) async fn change(&self, log: &KernelLog) -> Result<LogChange> {
        let Some(last_file) = &self.last_file else {
            return Ok(LogChange::Replaced);
        };
        let folder_changed = log.local_folder().and_then(|folder| {
            let metadata = std::fs::metadata(folder);
            metadata.and_then(|metadata| metadata.modified()).ok()
        });
        // The folder's time alone is too coarse: two changes can fall within one tick.
        if folder_changed.is_some() && folder_changed == *self.folder_listed.lock() {
            let last = head(log, last_file.location.filename().unwrap_or_default()).await?;
            let next = head(log, &format!("{:020}.json", self.version + 1)).await?;
            if next.is_none() && last.is_some_and(|last| is_same_file(&last, last_file)) {
                return Ok(LogChange::None);
            }
        }
        let offset = Path::from_iter([LOG_FOLDER, &format!("{:020}", self.version)]);
        let listing = log
            .store()
            .list_with_offset(Some(&LOG_FOLDER.into()), &offset);
        let files: Vec<ObjectMeta> = listing.try_collect().await.map_err(storage_error)?;
        Ok(if !files.iter().any(|file| is_same_file(file, last_file)) {
            LogChange::Replaced
        } else if files
            .iter()
            .any(|file| version_of(file) > Some(self.version))
        {
            LogChange::Appended
        } else {
            *self.folder_listed.lock() = folder_changed;
            LogChange::None
        })
    }
}

async fn head(log: &KernelLog, name: &str) -> Result<Option<ObjectMeta>> {
    let location = Path::from_iter([LOG_FOLDER, name]);
    match log.store().head(&location).await {
        // Unlike a listing, the reply has the table's folder in its path.
        Ok(file) => Ok(Some(ObjectMeta { location, ..file })),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(storage_error(error)),
    }
}

/// Listings and `HEAD` differ in how they quote tags, and in how finely they give times.
fn is_same_file(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    let same_content = match (&a.e_tag, &b.e_tag) {
        (Some(a), Some(b)) => a.trim_matches('"') == b.trim_matches('"'),
        _ => a.last_modified.timestamp() == b.last_modified.timestamp(),
    };
    a.location == b.location && a.size == b.size && same_content
}

/// The version of a commit or checkpoint. Temporary and staged files have none.
fn version_of(file: &ObjectMeta) -> Option<u64> {
    let name = file.location.as_ref().strip_prefix(LOG_FOLDER)?;
    let (version, kind) = name.strip_prefix('/')?.split_once('.')?;
    let is_version = kind == "json" || kind.starts_with("checkpoint.");
    version.parse().ok().filter(|_| is_version)
}
