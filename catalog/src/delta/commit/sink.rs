//! Runs a plan of row changes: new rows go to files, and the ids of changed rows to bitmaps.

use std::ops::AddAssign;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int8Type, Int64Type};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use sandbar_common::{Error, Result, bail, error};

use crate::delta::files::{DataFile, FileSet};
use crate::delta::scan::reading_once;
use crate::delta::write::{Destination, Tasks, Writer, read_ahead, stable_row_ids};

/// What a row of [`Transaction::change_rows`](super::Transaction::change_rows) asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum RowChange {
    Insert = 1,
    Delete = 2,
    Update = 3,
}

const INSERT: i8 = RowChange::Insert as i8;
const DELETE: i8 = RowChange::Delete as i8;
const UPDATE: i8 = RowChange::Update as i8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}

#[derive(Clone)]
pub(super) struct Input {
    /// The change feed needs the updated rows in other files than the inserted ones.
    pub(super) keeps_updates_apart: bool,
    /// The files that the rows come from, if the table tracks rows.
    pub(super) tracked: Option<Arc<FileSet>>,
}

#[derive(Default)]
pub(super) struct Sunk {
    pub(super) inserted: u64,
    pub(super) files: Vec<Arc<DataFile>>,
    /// Empty unless updates are kept apart.
    pub(super) updated_files: Vec<Arc<DataFile>>,
    /// The ids of the rows that were deleted or updated.
    pub(super) changed: RoaringTreemap,
    pub(super) updated: RoaringTreemap,
}

pub(super) async fn run(
    plan: &Arc<dyn ExecutionPlan>,
    input: Input,
    destination: &Arc<Destination>,
    context: &Arc<TaskContext>,
) -> Result<Sunk> {
    let (mut tasks, context) = (Tasks::new(usize::MAX), &reading_once(context));
    for partition in 0..plan.output_partitioning().partition_count() {
        let mut batches = read_ahead(plan.execute(partition, Arc::clone(context))?);
        let mut sink = Sink {
            input: input.clone(),
            rows: Writer::new(destination),
            updates: Writer::new(destination),
            sunk: Sunk::default(),
        };
        let drain = async move {
            while let Some(batch) = batches.try_next().await? {
                sink.take(batch).await?;
            }
            Ok(sink)
        };
        tasks.start(drain).await?;
    }
    let (mut all, mut rows, mut updates) = (Sunk::default(), Vec::new(), Vec::new());
    for sink in tasks.finish().await? {
        if !all.changed.is_disjoint(&sink.sunk.changed) {
            return Err(changed_twice());
        }
        all.inserted += sink.sunk.inserted;
        all.changed |= sink.sunk.changed;
        all.updated |= sink.sunk.updated;
        rows.push(sink.rows);
        updates.push(sink.updates);
    }
    all.files = Writer::finish_all(rows).await?;
    all.updated_files = Writer::finish_all(updates).await?;
    Ok(all)
}

/// Takes one partition of the plan.
struct Sink {
    input: Input,
    rows: Writer,
    updates: Writer,
    sunk: Sunk,
}

impl Sink {
    async fn take(&mut self, batch: RecordBatch) -> Result<()> {
        let Input {
            keeps_updates_apart,
            tracked,
        } = self.input.clone();
        self.note_changes(&batch)?;
        let new_rows = |kinds: &[i8]| rows_of(&batch, kinds, tracked.as_deref());
        let mut kinds: &[i8] = &[INSERT, UPDATE];
        if keeps_updates_apart {
            kinds = &[INSERT];
            if let Some(rows) = new_rows(&[UPDATE])? {
                self.updates.write(&rows).await?;
            }
        }
        match new_rows(kinds)? {
            Some(rows) => self.rows.write(&rows).await,
            None => Ok(()),
        }
    }

    fn note_changes(&mut self, batch: &RecordBatch) -> Result<()> {
        let column = |at: usize| batch.columns().get(at);
        let ids = column(0).and_then(|ids| ids.as_primitive_opt::<Int64Type>());
        let kinds = column(1).and_then(|kinds| kinds.as_primitive_opt::<Int8Type>());
        let Some((ids, kinds)) = ids.zip(kinds) else {
            bail!(Internal, "Row changes must start with an id and a kind");
        };
        for (row, kind) in kinds.iter().enumerate() {
            match kind {
                None => {}
                Some(INSERT) => self.sunk.inserted += 1,
                Some(kind @ (DELETE | UPDATE)) if ids.is_valid(row) => {
                    let id = ids.value(row) as u64;
                    if !self.sunk.changed.insert(id) {
                        return Err(changed_twice());
                    }
                    if kind == UPDATE {
                        self.sunk.updated.insert(id);
                    }
                }
                Some(kind) => bail!(Internal, "A row change of kind {kind} is not valid"),
            }
        }
        Ok(())
    }
}

/// The new values and carried columns of the rows with these kinds of change.
fn rows_of(
    batch: &RecordBatch,
    wanted: &[i8],
    tracked: Option<&FileSet>,
) -> Result<Option<Vec<ArrayRef>>> {
    let kinds = batch.column(1).as_primitive::<Int8Type>();
    let selected = BooleanArray::from_unary(kinds, |kind| wanted.contains(&kind));
    if selected.true_count() == 0 {
        return Ok(None);
    }
    let rows = filter_record_batch(batch, &selected)?;
    let mut columns = rows.columns()[2..].to_vec();
    if let Some((files, ids)) = tracked.zip(columns.last_mut()) {
        *ids = stable_row_ids(files.files(), rows.column(0), ids)?;
    }
    Ok(Some(columns))
}

fn changed_twice() -> Error {
    error!(
        MergeTargetRowMultipleMatches,
        "One MERGE target table row matched more than one source row"
    )
}
