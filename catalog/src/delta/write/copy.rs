//! Copies rows from a table's files into new ones, to rewrite them or to record them as changes.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use sandbar_common::Result;

use super::destination::Destination;
use super::layout::stored_positions;
use super::partition::partition_of;
use super::row_tracking::{stable_commit_versions, stable_row_ids};
use super::series::Series;
use super::tasks::{Tasks, read_ahead};
use crate::delta::Pace;
use crate::delta::files::DataFile;
use crate::delta::scan::{ScanColumn, read_columns};
use crate::delta::snapshot::Snapshot;

/// The rows that the files' deletion vectors leave.
pub(in crate::delta) struct CopiedRows {
    pub(in crate::delta) files: Vec<Arc<DataFile>>,
    /// For a change file.
    pub(in crate::delta) change_type: Option<&'static str>,
}

/// A destination for rows that are in the table's files already.
#[derive(Clone)]
pub(in crate::delta) struct CopyDestination {
    pub(in crate::delta) snapshot: Arc<Snapshot>,
    pub(in crate::delta) files: Arc<Destination>,
}

/// What a copy reads: the columns that files hold, and then, if it `keeps_ids` and the table
/// tracks rows, what tells their ids and commit versions.
pub(in crate::delta) fn copied_columns(snapshot: &Snapshot, keeps_ids: bool) -> Vec<ScanColumn> {
    let schema = snapshot.table_schema();
    let mut all = ScanColumn::all_of(schema);
    for (position, column) in &schema.verbatim {
        all[*position] = ScanColumn::Stored(Arc::clone(column));
    }
    let stored = stored_positions(snapshot).into_iter();
    let mut columns = Vec::from_iter(stored.map(|at| all[at].clone()));
    if let Some(tracking) = schema.tracking.clone().filter(|_| keeps_ids) {
        columns.extend(tracking.map(ScanColumn::Stored));
        columns.push(ScanColumn::RowId);
    }
    columns
}

/// Each of `bins` lies in one partition, and gets files of its own, in which rows keep their order.
pub(in crate::delta) async fn copy(
    destination: &CopyDestination,
    bins: Vec<Vec<CopiedRows>>,
) -> Result<Vec<Arc<DataFile>>> {
    let mut tasks = Tasks::new(destination.files.parallelism());
    for bin in bins {
        tasks.start(copy_bin(destination.clone(), bin)).await?;
    }
    Ok(tasks.finish().await?.concat())
}

async fn copy_bin(target: CopyDestination, bin: Vec<CopiedRows>) -> Result<Vec<Arc<DataFile>>> {
    let Some(first) = bin.iter().find_map(|rows| rows.files.first()) else {
        return Ok(Vec::new());
    };
    // Nobody will read these files again, so they must push nothing out of the cache.
    let (snapshot, destination) = (target.snapshot.without_cache(), target.files);
    let mut series = Series::new(&destination, partition_of(first, snapshot.table_schema()));
    let memory = destination.reserve_memory();
    for source in &bin {
        let columns = copied_columns(&snapshot, destination.keeps_ids);
        let rows = read_columns(
            &snapshot,
            source.files.clone(),
            columns,
            &destination.context,
        )?;
        source
            .write(rows, &destination, &mut series, &memory)
            .await?;
    }
    series.finish().await
}

/// `rows` are the [`copied_columns`] of `files`, which lie in one partition.
pub(in crate::delta) async fn copy_in_order(
    destination: Arc<Destination>,
    files: Vec<Arc<DataFile>>,
    rows: SendableRecordBatchStream,
) -> Result<Vec<Arc<DataFile>>> {
    let Some(first) = files.first() else {
        return Ok(Vec::new());
    };
    let partition = partition_of(first, &destination.schema);
    let (mut series, memory) = (
        Series::new(&destination, partition),
        destination.reserve_memory(),
    );
    let source = CopiedRows {
        files,
        change_type: None,
    };
    source
        .write(rows, &destination, &mut series, &memory)
        .await?;
    series.finish().await
}

impl CopiedRows {
    async fn write(
        &self,
        rows: SendableRecordBatchStream,
        destination: &Destination,
        series: &mut Series,
        memory: &MemoryReservation,
    ) -> Result<()> {
        let mut rows = read_ahead(rows);
        while let Some(batch) = rows.try_next().await? {
            let (own, tracking) = batch.columns().split_at(destination.stored.len());
            let mut further: Vec<ArrayRef> = Vec::new();
            if let [ids, versions, places] = tracking {
                further.push(stable_row_ids(&self.files, places, ids)?);
                further.push(stable_commit_versions(&self.files, places, versions)?);
            }
            if let Some(text) = self.change_type {
                let texts = repeat_n(text, batch.num_rows());
                further.push(Arc::new(StringViewArray::from_iter_values(texts)));
            }
            let batch = destination.file_batch(own.iter().chain(&further))?;
            series.write(batch).await?;
            // A row group is no larger than the writer's share, so others can give way.
            memory.resize(series.memory());
            Pace::rest_in(&destination.context).await;
        }
        Ok(())
    }
}
