//! How much a table would gain from maintenance, as its log tells.

use futures::TryStreamExt;
use object_store::path::Path;
use sandbar_common::Result;
use sandbar_common::settings::WriteSettings;

use super::cubes::Cubes;
use super::optimize::{ROWS_PER_DELETED_ROW, by_partition};
use super::tiers::small_size;
use crate::delta::Snapshot;
use crate::delta::history::LogListing;
use crate::delta::kernel::LOG_FOLDER;
use crate::storage::storage_error;

const HEALTHY_SMALL_FILE_SHARE: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Health {
    pub version: i64,
    pub files: u64,
    pub bytes: u64,
    /// Not counting one that is the only small file of its partition, which no merge would help.
    pub small_files: u64,
    /// Whether the table is clustered, and only `OPTIMIZE FULL` would rewrite any file.
    pub needs_full_optimize: bool,
    /// Those that deletion vectors hide.
    pub deleted_rows: u64,
    /// Guessed for files without statistics.
    live_rows: u64,
    pub commits_since_checkpoint: u64,
    checkpoint_interval: u64,
}

impl Health {
    pub fn small_file_share(&self) -> f64 {
        self.small_files as f64 / self.files.max(1) as f64
    }

    pub fn deleted_row_share(&self) -> f64 {
        self.deleted_rows as f64 / self.stored_rows().max(1) as f64
    }

    pub fn needs_optimize(&self) -> bool {
        self.small_file_share() > HEALTHY_SMALL_FILE_SHARE
    }

    pub fn needs_purge(&self) -> bool {
        self.deleted_rows > self.stored_rows() / ROWS_PER_DELETED_ROW
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.commits_since_checkpoint > self.checkpoint_interval
    }

    fn stored_rows(&self) -> u64 {
        self.live_rows.saturating_add(self.deleted_rows)
    }
}

impl Snapshot {
    pub async fn health(&self, settings: &WriteSettings) -> Result<Health> {
        let all = self.files().await?;
        let (files, totals) = (all.files(), all.totals());
        let small_size = small_size(self, settings);
        let small = files.iter().filter(|file| file.size < small_size);
        let small = by_partition(small.cloned().collect()).map(|files| files.len() as u64);
        let small_files = small.filter(|count| *count > 1).sum();
        let vectors = files.iter().flat_map(|file| &file.deleted);
        let deleted_rows = vectors.fold(0_u64, |sum, vector| {
            sum.saturating_add(vector.cardinality.unsigned_abs())
        });
        let clustering = self.clustering_columns().await?;
        let names = Vec::from_iter(clustering.iter().map(|path| path.join(".")));
        let open = || Cubes::new(&names).open(files.to_vec(), self.target_file_size(settings));
        Ok(Health {
            version: self.version(),
            files: totals.files as u64,
            bytes: totals.bytes,
            small_files,
            needs_full_optimize: !names.is_empty() && open().is_empty(),
            deleted_rows,
            live_rows: totals.rows,
            commits_since_checkpoint: self.commits_since_checkpoint().await?,
            checkpoint_interval: self.checkpoint_interval(settings),
        })
    }

    /// The log is listed, since a checkpoint may have come after this snapshot was read.
    async fn commits_since_checkpoint(&self) -> Result<u64> {
        let version = self.kernel().version();
        let known = self.kernel().log_segment().checkpoint_version;
        let offset = Path::from_iter([LOG_FOLDER, &format!("{:020}", known.unwrap_or(0))]);
        let (store, folder) = (self.table().log.store(), Path::from(LOG_FOLDER));
        let listing = store.list_with_offset(Some(&folder), &offset);
        let files: Vec<_> = listing.try_collect().await.map_err(storage_error)?;
        let listed = LogListing::of(&files).checkpoints_with_commits();
        let last = listed.into_iter().rfind(|it| *it <= version).max(known);
        Ok(last.map_or(version + 1, |checkpoint| version - checkpoint))
    }
}
