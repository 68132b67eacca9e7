//! The statements that change a transaction's rows and files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::catalog::Session;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use roaring::{RoaringBitmap, RoaringTreemap};
use sandbar_common::settings::DataSize;
use sandbar_common::{Result, bail, error};

use super::conflict::PartitionSet;
use super::operation::Operation;
use super::properties::{APPEND_ONLY, CHANGE_FEED, is_on};
use super::sink::{self, Input, RowCounts, Sunk};
use super::staged::{Origin, Thinned};
use super::transaction::Transaction;
use crate::delta::deletion_vector;
use crate::delta::files::{DataFile, Totals};
use crate::delta::scan::{FilesRead, read_files};
use crate::delta::snapshot::Snapshot;
use crate::delta::write::{
    Blueprint, Content, CopiedRows, CopyDestination, Destination, FileWriterExec, NewRows, Source,
    Tasks, copy, copy_in_order, receive_files, write_rows,
};

const VECTORS_READ_AT_ONCE: usize = 32;

impl Transaction {
    /// Gives the number of rows, as do the two ways to overwrite.
    pub async fn insert(
        &self,
        operation: Operation,
        input: impl Into<NewRows>,
        context: Arc<TaskContext>,
    ) -> Result<u64> {
        let view = self.snapshot().await?;
        let new = self.new_files(&view, input.into(), &context).await?;
        // Staging copies the list of files if a snapshot still has it.
        drop(view);
        Ok(self.stage_rows(operation, &[], new))
    }

    pub async fn overwrite(
        &self,
        operation: Operation,
        input: impl Into<NewRows>,
        context: Arc<TaskContext>,
    ) -> Result<u64> {
        let view = self.snapshot().await?;
        let old = view.files().await?.files();
        self.ensure_may_remove(&view, !old.is_empty())?;
        let new = self.new_files(&view, input.into(), &context).await?;
        self.0.reads.record_whole_table();
        Ok(self.stage_rows(operation, old, new))
    }

    /// Overwrites only the partitions for which `input` has rows.
    pub async fn overwrite_partitions(
        &self,
        operation: Operation,
        input: impl Into<NewRows>,
        context: Arc<TaskContext>,
    ) -> Result<u64> {
        let view = self.snapshot().await?;
        let files = view.files().await?;
        let new = self.new_files(&view, input.into(), &context).await?;
        let written = PartitionSet::of(&view, &new)?;
        let old = files.files().iter().zip(written.contains(files)?);
        let old = Vec::from_iter(
            old.filter(|(_, is_in)| *is_in)
                .map(|(file, _)| file.clone()),
        );
        self.ensure_may_remove(&view, !old.is_empty())?;
        self.0.reads.record_partitions(written);
        Ok(self.stage_rows(operation, &old, new))
    }

    /// Deletes, updates and inserts.
    ///
    /// `input` has a [`ROW_ID_COLUMN`](crate::delta::ROW_ID_COLUMN) of `target`, which is the
    /// current [`Self::snapshot`]; a [`RowChange`](super::RowChange), or NULL for none; and then
    /// the row's new values and the [carried columns](Snapshot::carried_columns), unless it only
    /// deletes. A row may be changed only once.
    pub async fn change_rows(
        &self,
        operation: Operation,
        target: &Arc<Snapshot>,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
    ) -> Result<RowCounts> {
        let all = target.files().await?;
        let (files, tracking) = (all.files(), &target.table_schema().tracking);
        let is_too_long = |file: &&Arc<DataFile>| file.statistics.num_records > Some(1 << 32);
        if let Some(file) = files.iter().find(is_too_long) {
            bail!(NotSupported, "File {} has over 2^32 rows", file.path);
        }
        let keeps_updates_apart = is_on(target.configuration(), CHANGE_FEED);
        let kind = Input {
            keeps_updates_apart,
            tracked: tracking.as_ref().map(|_| Arc::clone(all)),
        };
        let work = async {
            let destination = self
                .row_destination(target, &context, Source::Table)
                .await?;
            let sunk = sink::run(&input, kind, &destination, &context).await?;
            self.ensure_may_remove(target, !sunk.changed.is_empty())?;
            let thinned = self.thinned_by(&sunk, files).await?;
            Ok((sunk, thinned))
        };
        let (sunk, thinned) = self.undoing_on_failure(Box::pin(work)).await?;
        let counts = RowCounts {
            inserted: sunk.inserted,
            updated: sunk.updated.len(),
            deleted: sunk.changed.len() - sunk.updated.len(),
        };
        self.stage(|staged| {
            thinned.into_iter().for_each(|file| staged.thin(file));
            staged.pairs_updates &= keeps_updates_apart || counts.updated == 0;
            staged.add(sunk.files, Origin::Inserted);
            staged.add(sunk.updated_files, Origin::Updated);
            operation.add_to(&mut staged.operations);
            staged.counts += counts;
            staged.writes += 1;
        });
        Ok(counts)
    }

    /// Deletes the rows that pass all of `filters` and counts them, if the log alone tells which
    /// they are. Otherwise it does nothing.
    pub async fn delete_partitions(
        &self,
        operation: Operation,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Option<u64>> {
        let view = self.snapshot().await?;
        let Some(read) = FilesRead::whole_files(&view, filters, session).await? else {
            return Ok(None);
        };
        let files = Vec::from_iter(read.files().cloned());
        self.ensure_may_remove(&view, !files.is_empty())?;
        let mut deleted: u64 = files.iter().filter_map(|file| file.live_rows()).sum();
        let uncounted = files.iter().filter(|file| file.live_rows().is_none());
        let uncounted = Vec::from_iter(uncounted.cloned());
        if !uncounted.is_empty() {
            let mut batches = read_files(&view, uncounted, &[], &session.task_ctx())?;
            while let Some(batch) = batches.try_next().await? {
                deleted += batch.num_rows() as u64;
            }
        }
        self.0.reads.record(read);
        self.stage(|staged| {
            staged.remove_rows_of(&files);
            operation.add_to(&mut staged.operations);
            staged.counts.deleted += deleted;
        });
        Ok(Some(deleted))
    }

    /// Copies the live rows of each bin, which lies in one partition, to new files. Stages nothing.
    pub(in crate::delta) async fn compact(
        &self,
        bins: Vec<Vec<Arc<DataFile>>>,
        context: Arc<TaskContext>,
    ) -> Result<Vec<Arc<DataFile>>> {
        let view = self.snapshot().await?;
        let destination = self
            .destination(&view, &context, Content::Rows, Source::Table, None)
            .await?;
        let rows = |files| CopiedRows {
            files,
            change_type: None,
        };
        let bins = Vec::from_iter(bins.into_iter().map(|files| vec![rows(files)]));
        self.undoing_on_failure(Box::pin(copy(&destination, bins)))
            .await
    }

    /// The same for one bin, whose rows the one partition of `input` gives in a new order.
    pub(in crate::delta) async fn reorder(
        &self,
        files: Vec<Arc<DataFile>>,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        target_file_size: u64,
    ) -> Result<Vec<Arc<DataFile>>> {
        let (view, size) = (self.snapshot().await?, Some(target_file_size));
        let destination = self
            .destination(&view, &context, Content::Rows, Source::Table, size)
            .await?;
        let work = copy_in_order(destination.files, files, input.execute(0, context)?);
        self.undoing_on_failure(Box::pin(work)).await
    }

    /// Without `changes_rows`, the added files hold the very rows of the removed ones.
    pub(in crate::delta) fn swap_files(
        &self,
        operation: Operation,
        removed: Vec<Arc<DataFile>>,
        added: Vec<Arc<DataFile>>,
        changes_rows: bool,
    ) -> Result<()> {
        if let (true, Some(base)) = (changes_rows, &self.0.base) {
            self.ensure_may_remove(base, !removed.is_empty())?;
        }
        self.stage(|staged| {
            staged.changes_rows |= changes_rows;
            staged.remove(&removed);
            staged.add(added, Origin::Arranged);
            operation.add_to(&mut staged.operations);
        });
        Ok(())
    }

    pub(super) fn ensure_may_remove(&self, table: &Snapshot, removes_rows: bool) -> Result<()> {
        if removes_rows && is_on(table.configuration(), APPEND_ONLY) {
            bail!(
                NotSupported,
                "Cannot modify rows from a table with '{APPEND_ONLY}' set to true"
            );
        }
        Ok(())
    }

    /// An operator that writes `rows`, here or on workers, for [`NewRows::Written`].
    pub async fn file_writer(
        &self,
        rows: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let blueprint = self.blueprint(&*self.snapshot().await?, None).await?;
        let writer = FileWriterExec::new(rows, Arc::new(blueprint), self.0.staging.id);
        Ok(Arc::new(writer))
    }

    /// A function that fails for the new rows that [`Self::insert`] would refuse.
    pub async fn row_check(
        &self,
        context: &Arc<TaskContext>,
    ) -> Result<impl Fn(&[ArrayRef]) -> Result<()> + Send + Sync + use<>> {
        let view = self.snapshot().await?;
        let destination = self.row_destination(&view, context, Source::New).await?;
        Ok(move |columns: &[ArrayRef]| destination.check(columns))
    }

    /// Fails before anything is written if the store could not take the commit.
    async fn blueprint(&self, view: &Snapshot, file_size: Option<u64>) -> Result<Blueprint> {
        let mut settings = self.0.author.settings.clone();
        self.0.access.storage.commit_mode(&settings).await?;
        settings.target_file_size = file_size.map_or(settings.target_file_size, DataSize);
        Blueprint::of(view, &settings).await
    }

    pub(super) async fn destination(
        &self,
        view: &Arc<Snapshot>,
        context: &Arc<TaskContext>,
        content: Content,
        source: Source,
        file_size: Option<u64>,
    ) -> Result<CopyDestination> {
        let blueprint = self.blueprint(view, file_size).await?;
        Ok(CopyDestination {
            snapshot: Arc::clone(view),
            files: Destination::new(&blueprint, &self.0.staging, context, content, source)?,
        })
    }

    /// Where a statement's rows go.
    async fn row_destination(
        &self,
        view: &Snapshot,
        context: &Arc<TaskContext>,
        source: Source,
    ) -> Result<Arc<Destination>> {
        let blueprint = self.blueprint(view, None).await?;
        Destination::new(&blueprint, &self.0.staging, context, Content::Rows, source)
    }

    async fn new_files(
        &self,
        view: &Snapshot,
        rows: NewRows,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<Arc<DataFile>>> {
        let work = async {
            match &rows {
                NewRows::Unwritten(plan) => {
                    let destination = self.row_destination(view, context, Source::New).await?;
                    write_rows(plan, &destination).await
                }
                NewRows::Written(plan) => {
                    receive_files(plan, &self.0.access, &self.0.staging, context).await
                }
            }
        };
        self.undoing_on_failure(Box::pin(work)).await
    }

    fn stage_rows(
        &self,
        operation: Operation,
        replaced: &[Arc<DataFile>],
        new: Vec<Arc<DataFile>>,
    ) -> u64 {
        let inserted = Totals::of(&new).rows;
        self.stage(|staged| {
            staged.remove_rows_of(replaced);
            staged.add(new, Origin::Inserted);
            operation.add_to(&mut staged.operations);
            staged.counts.inserted += inserted;
            staged.writes += 1;
        });
        inserted
    }

    /// Adds a statement's changed rows to what each of `files` had lost before.
    async fn thinned_by(&self, sunk: &Sunk, files: &[Arc<DataFile>]) -> Result<Vec<Thinned>> {
        let in_file = |rows: &RoaringBitmap| RoaringTreemap::from_bitmaps([(0, rows.clone())]);
        let mut updated: HashMap<u32, RoaringTreemap> = HashMap::new();
        for (position, rows) in sunk.updated.bitmaps() {
            updated.insert(position, in_file(rows));
        }
        let (staged, mut tasks) = (self.staged(), Tasks::new(VECTORS_READ_AT_ONCE));
        for (position, changed) in sunk.changed.bitmaps() {
            let file = files.get(position as usize);
            let file = file.ok_or_else(|| error!(Internal, "A row id is not of this table"))?;
            let (changed, updated) = (in_file(changed), updated.remove(&position));
            let updated = updated.unwrap_or_default();
            let mut thinned = Thinned {
                file: Arc::clone(file),
                deleted: &changed - &updated,
                updated,
                gone: changed,
            };
            let earlier = staged.thinned.get(&file.path).cloned();
            let access = Arc::clone(&self.0.access);
            let combine = async move {
                if let Some(earlier) = earlier {
                    thinned.file = Arc::clone(&earlier.file);
                    thinned.deleted |= &earlier.deleted;
                    thinned.updated |= &earlier.updated;
                    thinned.gone |= &earlier.gone;
                } else if let Some(vector) = &thinned.file.deleted {
                    let earlier = deletion_vector::read(&access, vector).await?;
                    thinned.gone |= earlier;
                }
                Ok(thinned)
            };
            tasks.start(combine).await?;
        }
        tasks.finish().await
    }
}
