//! Copies rows from a table's files into new ones, to rewrite them or to record them as changes.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use futures::TryStreamExt;
use sandbar_common::Result;

use super::destination::Destination;
use super::partition::partition_of;
use super::series::Series;
use super::tasks::{Tasks, read_ahead};
use crate::delta::files::DataFile;
use crate::delta::scan::read_files;

/// The rows that the files' deletion vectors leave.
pub(in crate::delta) struct CopiedRows {
    pub(in crate::delta) files: Vec<Arc<DataFile>>,
    /// For a change file.
    pub(in crate::delta) change_type: Option<&'static str>,
}

/// Each of `bins` lies in one partition, and gets files of its own, in which rows keep their order.
pub(in crate::delta) async fn copy(
    destination: &Arc<Destination>,
    bins: Vec<Vec<CopiedRows>>,
) -> Result<Vec<Arc<DataFile>>> {
    let mut tasks = Tasks::new(destination.parallelism());
    for bin in bins {
        tasks.start(copy_bin(Arc::clone(destination), bin)).await?;
    }
    Ok(tasks.finish().await?.concat())
}

async fn copy_bin(
    destination: Arc<Destination>,
    bin: Vec<CopiedRows>,
) -> Result<Vec<Arc<DataFile>>> {
    let Some(first) = bin.iter().find_map(|rows| rows.files.first()) else {
        return Ok(Vec::new());
    };
    // Nobody will read these files again, so they must push nothing out of the cache.
    let snapshot = destination.snapshot.without_cache();
    let mut series = Series::new(&destination, partition_of(first, snapshot.table_schema()));
    let memory = destination.reserve_memory();
    for CopiedRows { files, change_type } in bin {
        let rows = read_files(&snapshot, files, &destination.stored, &destination.context)?;
        let mut rows = read_ahead(rows);
        while let Some(batch) = rows.try_next().await? {
            let change_type = change_type.map(|text| -> ArrayRef {
                let texts = repeat_n(text, batch.num_rows());
                Arc::new(StringViewArray::from_iter_values(texts))
            });
            let batch = destination.file_batch(batch.columns().iter().chain(&change_type))?;
            series.write(batch).await?;
            // A row group is no larger than the writer's share, so others can give way.
            memory.resize(series.memory());
        }
    }
    series.finish().await
}
