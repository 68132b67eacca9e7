//! Reads a row group that is not wholly cached: the filters' columns first, and the others only
//! for the blocks in which rows are left.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use sandbar_columnar::{BLOCK_ROWS, Block, Predicate, Retention, RowFilter, RowMask};
use sandbar_common::take_turns;

use super::file::{ColumnBlocks, FileColumn, RowGroup};
use super::selection::{ColumnStream, Selection};
use crate::delta::cache::Need;
use crate::delta::parquet::{BlockDecoder, WantedColumn};

/// A column of the scan that is not at hand.
type Missing = (usize, WantedColumn);

/// Whether a statement is likely to be followed by others that read the same columns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Repeated,
    /// A write's. Its columns are cached only when they are asked for again.
    Once,
}

impl Reading {
    pub(super) fn of(context: &TaskContext) -> Self {
        let marked = context.session_config().get_extension::<Self>();
        marked.map_or(Self::Repeated, |reading| *reading)
    }
}

/// The context in which to run a write's plan.
pub(in crate::delta) fn reading_once(context: &TaskContext) -> Arc<TaskContext> {
    let config = context.session_config().clone();
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        config.with_extension(Arc::new(Reading::Once)),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

pub(super) async fn load(
    row_group: RowGroup,
    columns: Vec<ColumnBlocks>,
    predicate: &Predicate,
    memory: MemoryReservation,
    reading: Reading,
) -> Result<Selection> {
    // Runtime filters may have tightened since the row group was queued.
    let is_ruled_out = !predicate.hints().is_empty()
        && !row_group.file.may_match(predicate).value(row_group.index);
    if is_ruled_out || row_group.lacks_values(predicate, &columns).await? {
        row_group.count_as_skipped();
        return Ok(Selection::new(row_group, columns, 0..0));
    }
    let blocks = 0..row_group.blocks();
    let mut selection = Selection::new(row_group, columns, blocks.clone());
    let plan = Arc::clone(&selection.row_group.file.plan);
    let filtered = predicate.columns();
    let missing = selection.missing(filtered.iter().copied());
    if !missing.is_empty() {
        selection.skip_pages(predicate);
    }
    if let (Some(limit), true) = (plan.limit, predicate.is_empty()) {
        selection.stop_after(limit);
    }
    selection.acquire(missing, reading, &memory).await?;
    let mut filter = RowFilter::default();
    for position in blocks {
        selection.filter(position, predicate, &mut filter)?;
        take_turns().await;
    }
    selection.stream = None;
    memory.resize(selection.decoded_size());

    let outputs = (0..plan.output.fields().len()).filter(|at| !filtered.contains(at));
    selection
        .acquire(selection.missing(outputs), reading, &memory)
        .await?;
    selection.memory = Some(memory);
    Ok(selection)
}

impl Selection {
    fn missing(&self, columns: impl Iterator<Item = usize>) -> Vec<Missing> {
        let missing =
            columns.filter_map(
                |at| match (&self.columns[at], &self.row_group.file.columns[at]) {
                    (ColumnBlocks::Decoded(_), FileColumn::Stored(wanted)) => {
                        Some((at, wanted.clone()))
                    }
                    _ => None,
                },
            );
        missing.collect()
    }

    fn decoded_size(&self) -> usize {
        let sizes = self.columns.iter().map(|column| match column {
            ColumnBlocks::Decoded(blocks) => Block::size_of(blocks),
            _ => 0,
        });
        sizes.sum()
    }

    /// Empties the blocks that lie wholly in pages that the page index rules out.
    fn skip_pages(&mut self, predicate: &Predicate) {
        let file = &self.row_group.file;
        let options = file.plan.table.options;
        if !options.use_column_index || options.ignore_parquet_statistics || self.masks.len() == 1 {
            return;
        }
        // Each column has its own page boundaries, so each is judged alone.
        for path in predicate.prunable_paths() {
            let leaf = file.plan.leaf_path(path);
            let zones = leaf.and_then(|leaf| file.footer.page_zones(self.row_group.index, &leaf));
            let Some((zones, pages)) = zones else {
                continue;
            };
            let only_this = |wanted: &_| (wanted == path).then(|| zones.clone());
            let mut needed = vec![false; self.masks.len()];
            for page in predicate.may_match(pages.len(), &only_this).set_indices() {
                let (start, end) = (pages[page].start as usize, pages[page].end as usize);
                needed[start / BLOCK_ROWS..end.div_ceil(BLOCK_ROWS)].fill(true);
            }
            for (mask, _) in self
                .masks
                .iter_mut()
                .zip(needed)
                .filter(|(_, needed)| !needed)
            {
                file.metrics.page_rows_skipped.add(mask.count());
                mask.clear();
            }
        }
    }

    fn stop_after(&mut self, rows: usize) {
        let mut taken = 0;
        for mask in &mut self.masks {
            if taken >= rows {
                mask.clear();
            }
            taken += mask.count();
        }
    }

    /// Loads the columns that the cache admits, and opens a stream of the others.
    async fn acquire(
        &mut self,
        missing: Vec<Missing>,
        reading: Reading,
        memory: &MemoryReservation,
    ) -> Result<()> {
        let wanted: Vec<bool> = self.masks.iter().map(|mask| !mask.is_empty()).collect();
        let own = self.row_group.own_blocks();
        let need = match wanted.iter().filter(|wanted| **wanted).count() {
            0 => return Ok(()),
            count if count * 2 < own || reading == Reading::Once => Need::Little,
            _ => Need::Most,
        };
        let RowGroup { file, index } = self.row_group.clone();
        let (admitted, streamed): (Vec<_>, Vec<_>) =
            missing.into_iter().partition(|(_, column)| {
                let size = file.footer.decoded_bytes(index, column.field);
                file.plan
                    .table
                    .cache
                    .admits(&self.row_group.key(column), size, need)
            });
        if !admitted.is_empty() {
            self.load_into_cache(admitted, &memory.new_empty()).await?;
        }
        if !streamed.is_empty() {
            let stream = open(
                &self.row_group,
                streamed,
                &wanted,
                Retention::Transient,
                memory,
            );
            self.stream = Some(stream.await?);
        }
        Ok(())
    }

    async fn load_into_cache(
        &mut self,
        mut missing: Vec<Missing>,
        memory: &MemoryReservation,
    ) -> Result<()> {
        let row_group = &self.row_group;
        let _loading = row_group.file.footer.loading[row_group.index].lock().await;
        missing.retain(|(at, column)| {
            let loaded_meanwhile = row_group.cached(column);
            loaded_meanwhile
                .map(|blocks| self.columns[*at] = blocks)
                .is_none()
        });
        if missing.is_empty() {
            return Ok(());
        }
        let all = vec![true; row_group.blocks()];
        let mut stream = open(row_group, missing.clone(), &all, Retention::Cached, memory).await?;
        let mut columns: Vec<_> = missing
            .iter()
            .map(|_| Vec::with_capacity(all.len()))
            .collect();
        for block in 0..all.len() {
            let rows = RowMask::all(row_group.block_len(block));
            let decoded = stream.decoder.next_blocks(block, &rows)?;
            for (blocks, decoded) in columns.iter_mut().zip(decoded) {
                blocks.push(decoded);
            }
            take_turns().await;
        }
        let cache = &row_group.file.plan.table.cache;
        for ((at, column), blocks) in missing.iter().zip(columns) {
            let size = Block::size_of(&blocks);
            row_group.file.metrics.bytes_cached.add(size);
            let blocks = cache.insert(row_group.key(column), blocks, size);
            self.columns[*at] = ColumnBlocks::Cached(blocks);
        }
        Ok(())
    }
}

async fn open(
    RowGroup { file, index }: &RowGroup,
    missing: Vec<Missing>,
    blocks: &[bool],
    retention: Retention,
    memory: &MemoryReservation,
) -> Result<ColumnStream> {
    let (columns, wanted): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
    file.metrics.cache_misses.add(wanted.len());
    file.plan.table.cache.count_misses(wanted.len());
    // A scan cannot spill or make do with less, so it takes what it needs and others give way.
    memory.grow(
        wanted
            .iter()
            .map(|c| file.footer.stored_bytes(*index, c.field))
            .sum(),
    );
    let decoder = BlockDecoder::open(
        &file.bytes,
        &file.footer,
        *index,
        &wanted,
        blocks,
        retention,
    );
    let decoder = decoder.await?;
    Ok(ColumnStream { decoder, columns })
}
