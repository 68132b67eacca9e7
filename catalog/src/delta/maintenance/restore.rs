//! Makes an earlier version the latest one again, by a commit that undoes the difference.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use foldhash::HashSet;
use itertools::Itertools;
use sandbar_common::{Result, bail};

use super::{bytes_of, commit_to_the_end, turns};
use crate::delta::files::DataFile;
use crate::delta::history::missing_files;
use crate::delta::snapshot::Snapshot;
use crate::delta::{Operation, Transaction};

/// A message names no more missing files than this.
const MAX_NAMED_FILES: usize = 10;

/// A restoration that has been checked, and has not yet touched anything.
pub struct Restore {
    transaction: Transaction,
    target: Arc<Snapshot>,
    removed: Vec<Arc<DataFile>>,
    added: Vec<Arc<DataFile>>,
}

impl Restore {
    /// `transaction` is a new one on `latest`.
    pub async fn plan(
        transaction: Transaction,
        latest: &Snapshot,
        target: Arc<Snapshot>,
    ) -> Result<Self> {
        let (now, then) = (latest.files().await?.files(), target.files().await?.files());
        let (removed, added) = (lacking_from(then, now), lacking_from(now, then));
        let restore = Self {
            transaction,
            target,
            removed,
            added,
        };
        restore.ensure_files_exist().await?;
        Ok(restore)
    }

    pub async fn run(self, context: Arc<TaskContext>) -> Result<()> {
        // No vacuum of ours can come between this check and the commit.
        let turn = turns::OLD_FILES.of(self.target.location());
        let turn = turn.lock_owned().await;
        self.ensure_files_exist().await?;
        let after = self.target.files().await?.totals();
        let operation = Operation::new("RESTORE")
            .with("version", self.target.version().to_string())
            .with_metric("numRestoredFiles", self.added.len() as u64)
            .with_metric("restoredFilesSize", bytes_of(&self.added))
            .with_metric("numRemovedFiles", self.removed.len() as u64)
            .with_metric("removedFilesSize", bytes_of(&self.removed))
            .with_metric("numOfFilesAfterRestore", after.files as u64)
            .with_metric("tableSizeAfterRestore", after.bytes);
        self.transaction.restore_metadata(&self.target).await?;
        self.transaction
            .swap_files(operation, self.removed, self.added, true)?;
        commit_to_the_end(self.transaction, context, turn).await
    }

    async fn ensure_files_exist(&self) -> Result<()> {
        let missing = missing_files(self.target.table(), &self.added, MAX_NAMED_FILES + 1).await?;
        if missing.is_empty() {
            return Ok(());
        }
        bail!(
            InvalidArguments,
            "Cannot restore version {} of the table at {}, because files of it are missing, as \
             after a vacuum: {}{}",
            self.target.version(),
            self.target.location(),
            missing.iter().take(MAX_NAMED_FILES).join(", "),
            if missing.len() > MAX_NAMED_FILES {
                " and more"
            } else {
                ""
            }
        )
    }
}

/// Those of `files` that `others` does not have with the same deletion vector.
fn lacking_from(others: &[Arc<DataFile>], files: &[Arc<DataFile>]) -> Vec<Arc<DataFile>> {
    let identity = |file: &Arc<DataFile>| {
        let vector = file.deleted.as_ref().map(|vector| vector.unique_id());
        (Arc::clone(&file.path), vector)
    };
    let others: HashSet<_> = others.iter().map(identity).collect();
    let lacking = files
        .iter()
        .filter(|file| !others.contains(&identity(file)));
    lacking.cloned().collect()
}
