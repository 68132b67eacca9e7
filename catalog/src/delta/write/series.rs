//! The files of one partition: decides where a row group ends, and where a file does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use sandbar_common::Result;

use super::destination::Destination;
use super::file::{ParquetFile, compact, size_of_rows};
use super::partition::Partition;
use crate::delta::files::DataFile;

const ROW_GROUP_ROWS: usize = 1 << 20;
/// Rows are encoded this many bytes at a time.
const CHUNK_BYTES: usize = 4 << 20;

pub(super) struct Series {
    destination: Arc<Destination>,
    partition: Partition,
    chunk: Vec<RecordBatch>,
    chunk_bytes: usize,
    /// Those of the chunk count.
    row_group_rows: usize,
    open: Option<ParquetFile>,
    file_memory: usize,
    finished: Vec<Arc<DataFile>>,
}

impl Series {
    pub(super) fn new(destination: &Arc<Destination>, partition: Partition) -> Self {
        Self {
            destination: Arc::clone(destination),
            partition,
            chunk: Vec::new(),
            chunk_bytes: 0,
            row_group_rows: 0,
            open: None,
            file_memory: 0,
            finished: Vec::new(),
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.chunk_bytes + self.file_memory
    }

    pub(super) async fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        let destination = Arc::clone(&self.destination);
        let full = CHUNK_BYTES.min(destination.file_size.min(destination.row_group_size) / 2);
        while batch.num_rows() > 0 {
            let rows = batch.num_rows().min(ROW_GROUP_ROWS - self.row_group_rows);
            let first = compact(&batch.slice(0, rows))?;
            batch = batch.slice(rows, batch.num_rows() - rows);
            self.chunk_bytes += size_of_rows(first.columns());
            self.chunk.push(first);
            self.row_group_rows += rows;
            destination
                .staging
                .rows_written
                .fetch_add(rows as u64, Relaxed);
            if self.chunk_bytes >= full || self.row_group_rows == ROW_GROUP_ROWS {
                Box::pin(self.encode()).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Vec<Arc<DataFile>>> {
        Box::pin(self.encode()).await?;
        if let Some(file) = self.open.take() {
            let file = Box::pin(file.finish()).await?;
            self.finished.push(file);
        }
        Ok(self.finished)
    }

    async fn encode(&mut self) -> Result<()> {
        let mut file = match self.open.take() {
            Some(file) => file,
            None if self.chunk.is_empty() => return Ok(()),
            None => ParquetFile::new(&self.destination, &self.partition)?,
        };
        if !self.chunk.is_empty() {
            let bytes = std::mem::take(&mut self.chunk_bytes);
            file.encode(std::mem::take(&mut self.chunk), bytes).await?;
        }
        let (file_size, row_group_size) =
            (self.destination.file_size, self.destination.row_group_size);
        let pending = file.row_group_size();
        let is_full = file.written() + pending >= file_size;
        if is_full || pending >= row_group_size || self.row_group_rows == ROW_GROUP_ROWS {
            file.end_row_group().await?;
            self.row_group_rows = 0;
        }
        if is_full {
            let file = Box::pin(file.finish()).await?;
            self.finished.push(file);
        } else {
            self.open = Some(file);
        }
        self.file_memory = self.open.as_ref().map_or(0, ParquetFile::memory);
        Ok(())
    }
}
