//! A data file opened for one scan, and its row groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use datafusion::physical_expr::PhysicalExprRef;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use roaring::RoaringTreemap;
use sandbar_columnar::{BLOCK_ROWS, Block, Predicate, RowMask, RuntimeFilters};
use sandbar_common::Result;

use super::metrics::ScanMetrics;
use super::plan::{ScanPlan, Source};
use crate::delta::cache::{Key, Part};
use crate::delta::deletion_vector;
use crate::delta::files::{Cut, DataFile};
use crate::delta::parquet::{BloomFilter, BloomSource, FileBytes, Footer, WantedColumn};

/// Among more values than this, one is likely to pass a Bloom filter by chance.
const MAX_BLOOM_LOOKUPS: usize = 100;

pub(super) struct OpenFile {
    pub(super) plan: Arc<ScanPlan>,
    pub(super) metrics: Arc<ScanMetrics>,
    file: Arc<DataFile>,
    /// Set if other workers read some of the blocks.
    cut: Option<Cut>,
    /// Set if it is cut at values: the scan's filters, and one that picks our rows in all blocks.
    pub(super) own_filters: Option<RuntimeFilters>,
    pub(super) bytes: Arc<FileBytes>,
    pub(super) footer: Arc<Footer>,
    deleted: Option<Arc<RoaringTreemap>>,
    only: Option<Arc<RoaringTreemap>>,
    /// One for each column of the scan.
    pub(super) columns: Vec<FileColumn>,
}

#[derive(Debug)]
pub(super) enum FileColumn {
    Stored(WantedColumn),
    /// A partition value, or the NULL of a column that is newer than the file.
    Constant(ArrayRef),
    /// Of the file at this position.
    RowIds(u32),
}

impl OpenFile {
    /// Finishes without waiting if the footer and the deletion vectors are cached.
    pub(super) async fn open(
        plan: Arc<ScanPlan>,
        metrics: Arc<ScanMetrics>,
        hints: Arc<[PhysicalExprRef]>,
        position: u32,
    ) -> Result<Arc<Self>> {
        let (table, file) = (&plan.table, Arc::clone(plan.file(position)));
        let bytes_read = metrics.bytes_read.clone();
        let bytes = Arc::new(FileBytes::new(
            Arc::clone(table),
            Arc::clone(&file),
            bytes_read,
        ));
        let footer = async {
            let key = Key::new(table, &file, Part::Footer);
            if let Some(footer) = table.cache.get(&key) {
                return Ok(footer);
            }
            let footer = Footer::read(&bytes).await?;
            let size = footer.size();
            Ok(table.cache.offer(key, footer, size))
        };
        let deleted = read_vector(&plan, &file, file.deleted.as_deref());
        let only = read_vector(&plan, &file, file.only.as_deref());
        let (footer, deleted, only) = futures::try_join!(footer, deleted, only)?;
        let columns = plan.sources.iter().map(|source| match source {
            Source::PerFile(all) => FileColumn::Constant(all.values.slice(position as usize, 1)),
            Source::RowIds => FileColumn::RowIds(plan.number_of(position)),
            Source::Stored(column) => match column.position_in(&footer.fields) {
                Some(field) => FileColumn::Stored(WantedColumn {
                    column: Arc::clone(column),
                    field,
                }),
                None => FileColumn::Constant(new_null_array(column.data_type(), 1)),
            },
        });
        let cut = plan.cut_of(position).cloned();
        if cut.as_ref().is_none_or(Cut::is_first) {
            metrics.files_scanned.add(1);
        }
        let mut own_filters = None;
        if let (Some(cut), Some(by)) = (&cut, plan.value_cut_of(position)) {
            let filters = [&[plan.filter_of(cut, by)?], &plan.filters[..]].concat();
            own_filters = Some(RuntimeFilters::new(&filters, &hints, &plan.schema));
        }
        Ok(Arc::new(Self {
            own_filters,
            columns: columns.collect(),
            plan,
            metrics,
            file,
            cut,
            bytes,
            footer,
            deleted,
            only,
        }))
    }

    pub(super) fn is_cached(plan: &ScanPlan, position: u32) -> bool {
        let (table, file) = (&plan.table, plan.file(position));
        let vectors = [&file.deleted, &file.only].into_iter().flatten();
        let parts = vectors.map(|vector| Part::DeletionVector(vector.unique_id()));
        let mut parts = parts.chain([Part::Footer]);
        parts.all(|part| table.cache.contains(&Key::new(table, file, part)))
    }

    /// The row groups whose statistics admit a row that passes.
    pub(super) fn row_groups(self: &Arc<Self>, predicate: &Predicate) -> Vec<RowGroup> {
        let may_match = self.may_match(predicate);
        let all = (0..self.footer.row_groups()).map(|index| RowGroup {
            file: Arc::clone(self),
            index,
        });
        let all = all.filter(|group| {
            self.own_filters.is_some() || group.is_ours(0) || group.own_blocks() > 0
        });
        let (kept, skipped): (Vec<_>, Vec<_>) = all.partition(|group| may_match.value(group.index));
        skipped.iter().for_each(RowGroup::count_as_skipped);
        kept.into_iter()
            .filter(|group| group.blocks() > 0)
            .collect()
    }

    /// A verdict for each row group.
    pub(super) fn may_match(&self, predicate: &Predicate) -> BooleanBuffer {
        let trusted = !self.plan.table.options.ignore_parquet_statistics;
        predicate.may_match(self.footer.row_groups(), &|path| {
            let leaf = self.plan.leaf_path(path).filter(|_| trusted)?;
            self.footer.row_group_zones(&leaf)
        })
    }
}

async fn read_vector(
    plan: &ScanPlan,
    file: &DataFile,
    vector: Option<&DeletionVectorDescriptor>,
) -> Result<Option<Arc<RoaringTreemap>>> {
    let Some(vector) = vector else {
        return Ok(None);
    };
    let table = &plan.table;
    let key = Key::new(table, file, Part::DeletionVector(vector.unique_id()));
    if let Some(rows) = table.cache.get(&key) {
        return Ok(Some(rows));
    }
    let rows = deletion_vector::read(table, vector).await?;
    let size = rows.serialized_size();
    Ok(Some(table.cache.offer(key, rows, size)))
}

/// One column of a row group.
#[derive(Clone, Debug)]
pub(super) enum ColumnBlocks {
    Cached(Arc<Vec<Block>>),
    /// A full block, and the row group's last.
    Constant(Box<[Block; 2]>),
    /// Filled in as this scan decodes blocks, and emptied as it is done with them.
    Decoded(Vec<Block>),
}

#[derive(Clone)]
pub(super) struct RowGroup {
    pub(super) file: Arc<OpenFile>,
    pub(super) index: usize,
}

impl RowGroup {
    pub(super) fn blocks(&self) -> usize {
        self.len().div_ceil(BLOCK_ROWS)
    }

    pub(super) fn block_len(&self, block: usize) -> usize {
        BLOCK_ROWS.min(self.len() - block * BLOCK_ROWS)
    }

    fn len(&self) -> usize {
        let rows = self.file.footer.rows(self.index);
        (rows.end - rows.start) as usize
    }

    /// The positions in the file of these blocks' rows.
    fn rows_of(&self, blocks: Range<usize>) -> Range<u64> {
        let all = self.file.footer.rows(self.index);
        let position = |block: usize| all.end.min(all.start + (block * BLOCK_ROWS) as u64);
        position(blocks.start)..position(blocks.end)
    }

    /// False if another worker reads the block, or is likely to in a file that is cut at values.
    pub(super) fn is_ours(&self, block: usize) -> bool {
        let footer = &self.file.footer;
        self.file.cut.as_ref().is_none_or(|cut| {
            let all = footer.rows(footer.row_groups() - 1).end;
            cut.holds(self.rows_of(block..block + 1), all)
        })
    }

    pub(super) fn own_blocks(&self) -> usize {
        (0..self.blocks()).filter(|it| self.is_ours(*it)).count()
    }

    pub(super) fn count_as_skipped(&self) {
        if !self.is_ours(0) {
            return;
        }
        let bytes = self.file.footer.row_group_bytes(self.index);
        self.file.metrics.row_groups_skipped.add(1);
        self.file.metrics.bytes_skipped.add(bytes as usize);
    }

    /// Whether a Bloom filter proves that a column that has to be read lacks what is looked up.
    pub(super) async fn lacks_values(
        &self,
        predicate: &Predicate,
        columns: &[ColumnBlocks],
    ) -> Result<bool> {
        let (file, table) = (&self.file, &self.file.plan.table);
        for (at, values) in predicate.lookups() {
            if table.options.use_bloom_filter
                && values.len() <= MAX_BLOOM_LOOKUPS
                && let (ColumnBlocks::Decoded(_), FileColumn::Stored(wanted)) =
                    (&columns[at], &file.columns[at])
                && let Some(source) = BloomSource::of(&file.footer, self.index, wanted)
            {
                let (row_group, field) = (self.index, wanted.field);
                let key = Key::new(table, &file.file, Part::BloomFilter { row_group, field });
                let filter: Arc<BloomFilter> = match table.cache.get(&key) {
                    Some(filter) => filter,
                    None => {
                        let filter = source.read(&file.bytes).await?;
                        let size = filter.size();
                        table.cache.offer(key, filter, size)
                    }
                };
                if !values.iter().any(|value| filter.may_hold(value)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(super) fn key(&self, wanted: &WantedColumn) -> Key {
        let part = Part::Column {
            row_group: self.index,
            column: Arc::clone(&wanted.column),
        };
        Key::new(&self.file.plan.table, &self.file.file, part)
    }

    /// Each column as far as it is at hand: `Decoded` and empty if it has to be read.
    pub(super) fn columns_at_hand(&self) -> Vec<ColumnBlocks> {
        let columns = self.file.columns.iter().map(|column| match column {
            FileColumn::Constant(value) => {
                let lengths = [BLOCK_ROWS, self.block_len(self.blocks() - 1)];
                ColumnBlocks::Constant(Box::new(lengths.map(|len| Block::constant(value, len))))
            }
            FileColumn::RowIds(file) => {
                let rows = self.file.footer.rows(self.index);
                ColumnBlocks::Cached(Arc::new(super::for_writes::row_ids(*file, rows)))
            }
            FileColumn::Stored(wanted) => self
                .cached(wanted)
                .unwrap_or(ColumnBlocks::Decoded(Vec::new())),
        });
        columns.collect()
    }

    pub(super) fn cached(&self, wanted: &WantedColumn) -> Option<ColumnBlocks> {
        let blocks = self.file.plan.table.cache.get(&self.key(wanted))?;
        self.file.metrics.cache_hits.add(1);
        self.file.plan.table.cache.count_hit();
        Some(ColumnBlocks::Cached(blocks))
    }

    pub(super) fn block<'a>(&self, column: &'a ColumnBlocks, block: usize) -> &'a Block {
        match column {
            ColumnBlocks::Cached(blocks) => &blocks[block],
            ColumnBlocks::Decoded(blocks) => &blocks[block],
            ColumnBlocks::Constant(both) => &both[usize::from(self.block_len(block) < BLOCK_ROWS)],
        }
    }

    /// The rows of these blocks that deletion vectors leave. Positions are those in the file, so no
    /// split, skip or filter can shift them.
    pub(super) fn live_rows(&self, blocks: Range<usize>) -> Vec<RowMask> {
        let rows = self.rows_of(blocks.clone());
        let fill = if self.file.only.is_some() {
            RowMask::none
        } else {
            RowMask::all
        };
        let mut masks = Vec::from_iter(blocks.clone().map(|block| fill(self.block_len(block))));
        if let Some(only) = &self.file.only {
            deletion_vector::mark_rows(only, rows.clone(), &mut masks, RowMask::insert);
        }
        if let Some(deleted) = &self.file.deleted {
            deletion_vector::mark_rows(deleted, rows, &mut masks, RowMask::remove);
        }
        let others = masks
            .iter_mut()
            .zip(blocks)
            .filter(|it| self.file.own_filters.is_none() && !self.is_ours(it.1));
        others.for_each(|(mask, _)| mask.clear());
        masks
    }
}
