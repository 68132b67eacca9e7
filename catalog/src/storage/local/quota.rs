//! The limit on the size of a session's temporary tables.

use std::path::PathBuf;

use datafusion::common::human_readable_size;
use object_store::path::Path;
use parking_lot::Mutex;
use sandbar_common::error;

use super::path_of;
use crate::storage::errors::carry;

#[derive(Debug)]
pub(in crate::storage) struct Quota {
    folder: PathBuf,
    limit: u64,
    /// Deleted files still count here, until the limit is reached and the folder is measured.
    used: Mutex<u64>,
}

impl Quota {
    pub fn new(folder: &Path, limit: u64) -> Self {
        Self {
            folder: path_of(folder),
            limit,
            used: Mutex::new(0),
        }
    }

    /// Only Parquet files are refused, so that a table can be dropped when the folder is full.
    pub(super) fn take(&self, key: &Path, bytes: usize) -> object_store::Result<()> {
        let (mut used, bytes) = (self.used.lock(), bytes as u64);
        let is_refused = |used| used + bytes > self.limit && key.extension() == Some("parquet");
        if is_refused(*used) {
            *used = bytes_in(&self.folder);
        }
        if is_refused(*used) {
            return Err(carry(error!(
                ExceededSpillLimit,
                "The temporary tables need more than the {} that session.max-temporary-size \
                 allows. Drop some",
                human_readable_size(self.limit as usize)
            )));
        }
        *used += bytes;
        Ok(())
    }
}

/// What has gone since it was listed takes no room.
fn bytes_in(folder: &std::path::Path) -> u64 {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path()),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    });
    sizes.sum()
}
