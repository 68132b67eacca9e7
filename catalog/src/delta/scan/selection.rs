//! Rows that have passed the filters, and their way out as Arrow batches.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use sandbar_columnar::{Block, Predicate, RowFilter, RowMask};

use super::file::{ColumnBlocks, RowGroup};
use crate::delta::parquet::BlockDecoder;

/// Some consecutive blocks of a row group.
pub(super) struct Selection {
    pub(super) row_group: RowGroup,
    pub(super) columns: Vec<ColumnBlocks>,
    /// The first block that has not been given out.
    next_block: usize,
    /// One for each block from `next_block` on.
    pub(super) masks: std::collections::VecDeque<RowMask>,
    /// Yields, for each block that has rows left, the columns that are not yet decoded.
    pub(super) stream: Option<ColumnStream>,
    /// Stands for the fetched pages and the decoded blocks.
    pub(super) memory: Option<MemoryReservation>,
}

pub(super) struct ColumnStream {
    pub(super) decoder: BlockDecoder,
    /// The scan's columns that the decoder reads.
    pub(super) columns: Vec<usize>,
}

impl ColumnStream {
    fn decode(&mut self, block: usize, rows: &RowMask, columns: &mut [ColumnBlocks]) -> Result<()> {
        let decoded = self.decoder.next_blocks(block, rows)?;
        for (column, decoded) in self.columns.iter().zip(decoded) {
            if let ColumnBlocks::Decoded(blocks) = &mut columns[*column] {
                blocks.resize_with(block, Block::default);
                blocks.push(decoded);
            }
        }
        Ok(())
    }
}

impl Selection {
    pub(super) fn new(
        row_group: RowGroup,
        columns: Vec<ColumnBlocks>,
        blocks: Range<usize>,
    ) -> Self {
        Self {
            next_block: blocks.start,
            masks: row_group.live_rows(blocks).into(),
            row_group,
            columns,
            stream: None,
            memory: None,
        }
    }

    /// Filters the block whose mask is at `position`.
    pub(super) fn filter(
        &mut self,
        position: usize,
        predicate: &Predicate,
        filter: &mut RowFilter,
    ) -> Result<()> {
        if self.masks[position].is_empty() {
            return Ok(());
        }
        let block = self.next_block + position;
        if let Some(stream) = &mut self.stream {
            stream.decode(block, &self.masks[position], &mut self.columns)?;
        }
        let (row_group, columns) = (&self.row_group, &self.columns);
        let mask = &mut self.masks[position];
        row_group.file.metrics.rows_scanned.add(mask.block_len());
        filter.apply(predicate, &|at| row_group.block(&columns[at], block), mask)?;
        let outputs = row_group.file.plan.output.fields().len();
        let still_needed = if mask.is_empty() { 0 } else { outputs };
        self.release(block, still_needed);
        Ok(())
    }

    /// The rows left in the next block that has any.
    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(mask) = self.masks.pop_front() {
            let block = self.next_block;
            self.next_block += 1;
            let rows = mask.count();
            if rows == 0 {
                continue;
            }
            if let Some(stream) = &mut self.stream {
                stream.decode(block, &mask, &mut self.columns)?;
            }
            let (schema, picked) = (Arc::clone(&self.row_group.file.plan.output), mask.picked());
            let arrays = schema
                .fields()
                .iter()
                .zip(&self.columns)
                .map(|(field, column)| {
                    self.row_group
                        .block(column, block)
                        .gather(&picked, field.data_type())
                });
            let arrays = arrays.collect::<Result<_>>()?;
            self.release(block, 0);
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            return Ok(Some(RecordBatch::try_new_with_options(
                schema, arrays, &options,
            )?));
        }
        Ok(None)
    }

    /// Frees this block of the decoded columns from `first_column` on.
    fn release(&mut self, block: usize, first_column: usize) {
        for column in &mut self.columns[first_column..] {
            if let ColumnBlocks::Decoded(blocks) = column
                && let Some(decoded) = blocks.get_mut(block)
            {
                *decoded = Block::default();
            }
        }
    }
}
