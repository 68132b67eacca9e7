//! Rewrites files without changing rows: to merge small ones, to order rows, or to leave out the
//! rows that deletion vectors hide.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::settings::WriteSettings;
use sandbar_common::{Result, bail};

use super::cubes::Cubes;
use super::progress::UpkeepProgress;
use super::purge::files_to_purge;
use super::zorder::ZOrder;
use super::{bytes_of, commit_to_the_end};
use crate::delta::files::{DataFile, Totals};
use crate::delta::snapshot::Snapshot;
use crate::delta::{Operation, Transaction};

/// As in Spark, a file of any size is compacted once it has lost more than one row in so many.
pub(super) const ROWS_PER_DELETED_ROW: u64 = 20;
/// Partitions up to this size are sorted side by side. A larger one has the memory to itself.
const SMALL_SORT_BYTES: u64 = 8 << 20;

/// A longer sort is made in parts, as in Spark.
const LARGEST_CUBE_BYTES: u64 = 150 << 30;

pub(super) type Files = Vec<Arc<DataFile>>;

#[derive(Clone, Debug)]
pub enum Layout {
    /// Merges the files under `threshold` bytes, or else under the target size. In a clustered
    /// table, clusters the files that are not yet.
    Compact {
        threshold: Option<u64>,
    },
    /// Each column is a name, followed by those of struct fields.
    ZOrder(Vec<Vec<String>>),
    /// Clusters all the files of a clustered table anew.
    Recluster,
    Purge,
}

/// What a `WHERE` clause chose.
#[derive(Clone, Debug)]
pub struct FileChoice {
    /// As `"$path"` shows them.
    pub paths: HashSet<String>,
    pub condition: String,
}

/// A rewrite that has been checked, and has not yet touched anything.
pub struct Rewrite {
    pub(super) transaction: Transaction,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) operation: Operation,
    pub(super) order: Option<ZOrder>,
    pub(super) cubes: Option<Cubes>,
    pub(super) target_size: u64,
    /// The files that are rewritten together. Each group is within one partition.
    pub(super) groups: Vec<Files>,
}

impl Snapshot {
    pub(super) fn target_file_size(&self, settings: &WriteSettings) -> u64 {
        let own = self.kernel().table_properties().target_file_size;
        own.map_or(settings.target_file_size.0, u64::from)
    }
}

impl Rewrite {
    /// `transaction` is a new one on `snapshot`.
    pub async fn plan(
        transaction: Transaction,
        snapshot: Arc<Snapshot>,
        layout: Layout,
        choice: Option<FileChoice>,
    ) -> Result<Self> {
        snapshot.ensure_unmanaged("rewrite the files of")?;
        let target_size = snapshot.target_file_size(&transaction.author().settings);
        let condition = Vec::from_iter(choice.iter().map(|choice| &choice.condition));
        let named = |name| Operation::new(name).with_json("predicate", &condition);
        let files = chosen_files(&snapshot, choice.as_ref()).await?;
        let clustering = snapshot.clustering_columns().await?;
        let mut cubes = None;
        let (operation, order, groups) = match layout {
            Layout::Recluster if clustering.is_empty() => bail!(
                NotSupported,
                "OPTIMIZE FULL is for a table that has clustering columns"
            ),
            Layout::ZOrder(_) if !clustering.is_empty() => bail!(
                NotSupported,
                "Cannot ZORDER a clustered table. OPTIMIZE orders it by its clustering columns"
            ),
            Layout::Compact { threshold } if clustering.is_empty() => {
                let threshold = threshold.unwrap_or(target_size);
                let is_wanted = |file: &Arc<DataFile>| file.size < threshold || is_sparse(file);
                let groups = by_partition(files)
                    .flat_map(|files| pack(files.into_iter().filter(is_wanted), target_size))
                    .filter(|group| group.len() > 1 || group.iter().any(has_deleted_rows));
                let operation = named("OPTIMIZE").with_json("zOrderBy", &[""; 0]);
                (operation, None, groups.collect())
            }
            Layout::Compact { .. } | Layout::Recluster => {
                let names = Vec::from_iter(clustering.iter().map(|path| path.join(".")));
                let cubes = cubes.insert(Cubes::new(&names));
                let files = match layout {
                    Layout::Compact { threshold } => {
                        cubes.open(files, threshold.unwrap_or(target_size))
                    }
                    _ => Cubes::all(files),
                };
                let operation = named("OPTIMIZE").with_json("clusterBy", &names);
                let operation = operation.with("isFull", matches!(layout, Layout::Recluster));
                let order = ZOrder::new(&snapshot, &clustering)?;
                (
                    operation,
                    Some(order),
                    pack(files.into_iter(), LARGEST_CUBE_BYTES),
                )
            }
            Layout::ZOrder(columns) => {
                let names = Vec::from_iter(columns.iter().map(|path| path.join(".")));
                let operation = named("OPTIMIZE").with_json("zOrderBy", &names);
                let order = ZOrder::new(&snapshot, &columns)?;
                (operation, Some(order), by_partition(files).collect())
            }
            Layout::Purge => {
                let groups = by_partition(files_to_purge(&snapshot, files).await?);
                let groups = groups.flat_map(|files| pack(files.into_iter(), target_size));
                let operation = named("REORG").with("applyPurge", "true");
                (operation, None, groups.collect())
            }
        };
        Ok(Self {
            transaction,
            snapshot,
            operation,
            order,
            cubes,
            target_size,
            groups,
        })
    }

    /// Makes one commit, or none if there is nothing to rewrite.
    pub async fn run(
        self,
        session: &dyn Session,
        context: Arc<TaskContext>,
        progress: &UpkeepProgress,
    ) -> Result<()> {
        if self.groups.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let transaction = self.write(session, Arc::clone(&context), progress).await?;
        commit_to_the_end(transaction, context, ()).await
    }

    /// The size of the files that it replaces.
    pub fn bytes(&self) -> u64 {
        bytes_of(&self.groups.concat())
    }

    /// Writes the new files, and leaves the commit to the caller.
    pub async fn write(
        self,
        session: &dyn Session,
        context: Arc<TaskContext>,
        progress: &UpkeepProgress,
    ) -> Result<Transaction> {
        let removed = self.groups.concat();
        let writer = self.transaction.clone();
        let reporting = progress.follow(Totals::of(&removed).rows, move || writer.rows_written());
        let added = match &self.order {
            Some(order) => self.sorted(order, session, &context).await?,
            None => {
                let groups = self.groups.clone();
                self.transaction.compact(groups, context).await?
            }
        };
        drop(reporting);
        let sizes = || added.iter().map(|file| file.size);
        let vectors = removed.iter().filter(|file| has_deleted_rows(file)).count();
        let operation = self
            .operation
            .with_metric("numRemovedFiles", removed.len() as u64)
            .with_metric("numRemovedBytes", bytes_of(&removed))
            .with_metric("numAddedFiles", added.len() as u64)
            .with_metric("numAddedBytes", bytes_of(&added))
            .with_metric("minFileSize", sizes().min().unwrap_or_default())
            .with_metric("maxFileSize", sizes().max().unwrap_or_default())
            .with_metric("numDeletionVectorsRemoved", vectors as u64);
        self.transaction
            .swap_files(operation, removed, added, false)?;
        Ok(self.transaction)
    }

    async fn sorted(
        &self,
        order: &ZOrder,
        session: &dyn Session,
        context: &Arc<TaskContext>,
    ) -> Result<Files> {
        let snapshot = self.snapshot.without_cache();
        let are_small = |files: &Files| bytes_of(files) <= SMALL_SORT_BYTES;
        let at_once = match self.groups.iter().all(are_small) {
            true => session.config().target_partitions(),
            false => 1,
        };
        let sorts = self.groups.iter().map(|files| async {
            let rows = order.sort(&snapshot, files, session, context).await?;
            let (transaction, context) = (&self.transaction, Arc::clone(context));
            let sorted = transaction.reorder(files.clone(), rows, context, self.target_size);
            let sorted = sorted.await?;
            Result::<Files>::Ok(match &self.cubes {
                Some(cubes) => cubes.mark(sorted),
                None => sorted,
            })
        });
        let sorts = Vec::from_iter(sorts);
        stream::iter(sorts).buffered(at_once).try_concat().await
    }
}

/// The oldest first, so that rows that came in order stay so.
pub(super) async fn chosen_files(
    snapshot: &Snapshot,
    choice: Option<&FileChoice>,
) -> Result<Files> {
    let mut files = Files::new();
    // The log lists the newest first, which decides among files of one time.
    for file in snapshot.files().await?.files().iter().rev() {
        match choice {
            Some(choice) if !choice.paths.contains(&snapshot.display_path(file)?) => {}
            _ => files.push(Arc::clone(file)),
        }
    }
    files.sort_by_key(|file| file.modified_millis);
    Ok(files)
}

pub(super) fn by_partition(files: Files) -> impl Iterator<Item = Files> {
    let mut partitions: BTreeMap<_, Files> = BTreeMap::new();
    for file in files {
        let mut key = file.partition_values.to_vec();
        // By the protocol, an empty value is NULL.
        key.retain(|(_, value)| !value.is_empty());
        key.sort_unstable();
        partitions.entry(key).or_default().push(file);
    }
    partitions.into_values()
}

/// Runs of files that each make about one file of the target size.
pub(super) fn pack(files: impl Iterator<Item = Arc<DataFile>>, target_size: u64) -> Vec<Files> {
    let (mut groups, mut size) = (Vec::<Files>::new(), 0_u64);
    for file in files {
        size = size.saturating_add(file.size);
        match groups.last_mut() {
            Some(group) if size <= target_size => group.push(file),
            _ => {
                size = file.size;
                groups.push(vec![file]);
            }
        }
    }
    groups
}

fn has_deleted_rows(file: &Arc<DataFile>) -> bool {
    file.deleted.is_some()
}

pub(super) fn is_sparse(file: &DataFile) -> bool {
    let deleted = file
        .deleted
        .as_ref()
        .map(|it| it.cardinality.unsigned_abs());
    let rows = file.statistics.num_records.unwrap_or_default();
    deleted.is_some_and(|deleted| deleted > rows / ROWS_PER_DELETED_ROW)
}
