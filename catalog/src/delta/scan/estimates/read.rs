//! Reads a table's sample: all of a small table, and of any other a few blocks that lie far apart.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::future::join_all;
use itertools::Itertools;
use sandbar_columnar::{BLOCK_ROWS, Picked, Retention, RowMask};

use super::memo;
use super::sample::{BlockSample, SampledColumn};
use crate::delta::files::{DataFile, FileSet, Totals};
use crate::delta::parquet::BlockDecoder;
use crate::delta::scan::file::{FileColumn, OpenFile};
use crate::delta::scan::metrics::ScanMetrics;
use crate::delta::scan::plan::ScanPlan;

const SAMPLED_BLOCKS: usize = 8;
/// A table of at most this many blocks and files is read whole, so that a rare value is found.
const SMALL_TABLE: usize = 16;
/// The blocks are dealt out among this many files, by their sizes.
const CANDIDATE_FILES: usize = 32;

/// A file's position, and how many of its blocks to read.
type Pick = (u32, usize);

/// Has the scan's columns, but for nested ones.
pub(super) async fn read(plan: &Arc<ScanPlan>) -> Option<BlockSample> {
    let picks = pick(&plan.files);
    if plan.totals.rows == 0 || picks.is_empty() {
        return None;
    }
    let files = picks
        .iter()
        .map(|(at, blocks)| (&plan.file(*at).path, plan.file(*at).size, blocks));
    let id = memo::key((plan.table.epoch, files.collect_vec()));
    let keys = plan.schema.fields().iter().map(|field| {
        let is_wanted = !field.data_type().is_nested();
        is_wanted.then(|| memo::key((id, field.name(), field.data_type())))
    });
    let keys = keys.collect_vec();
    let mut columns = keys.iter().map(|key| memo::get((*key)?)).collect_vec();
    let missing = (0..keys.len()).filter(|at| keys[*at].is_some() && columns[*at].is_none());
    let missing = missing.collect_vec();
    if !missing.is_empty() {
        let metrics = Arc::new(ScanMetrics::new(plan));
        let mut tasks = Vec::new();
        for pick in picks {
            let task = read_file(
                Arc::clone(plan),
                Arc::clone(&metrics),
                pick,
                missing.clone(),
            );
            tasks.push(SpawnedTask::spawn(task).join_unwind());
        }
        let mut runs = Vec::new();
        for file in join_all(tasks).await {
            runs.extend(file.ok()?.ok()?);
        }
        for (position, at) in missing.into_iter().enumerate() {
            let parts = runs.iter().map(|run| run[position].as_ref()).collect_vec();
            let column = SampledColumn::new(keys[at]?, &parts).ok()?;
            let size = column.size();
            columns[at] = Some(memo::insert(keys[at]?, column, size));
        }
    }
    BlockSample::new(columns, plan.files.totals().rows)
}

/// Takes no longer for many files than for few, and gives the same until the table has grown by an
/// eighth or so: new files come first in the list, and positions count from its end.
fn pick(set: &FileSet) -> Vec<Pick> {
    let (files, totals) = (set.files(), set.totals());
    if totals.files <= SMALL_TABLE && totals.rows <= (SMALL_TABLE * BLOCK_ROWS) as u64 {
        return (0..files.len() as u32)
            .map(|at| (at, SMALL_TABLE))
            .collect();
    }
    let spare_bits = files.len().ilog2().saturating_sub(3);
    let settled = files.len() >> spare_bits << spare_bits;
    let count = settled.min(CANDIDATE_FILES);
    let candidates = (0..count).map(|nth| files.len() - 1 - (2 * nth + 1) * settled / (2 * count));
    let rows = |file: &Arc<DataFile>| Totals::of([file]).rows as f64;
    let all: f64 = candidates.clone().map(|at| rows(&files[at])).sum();
    let (mut seen, mut dealt) = (0.0, 0);
    let picks = candidates.filter_map(|at| {
        seen += rows(&files[at]);
        let due = (seen / all * SAMPLED_BLOCKS as f64).round() as usize;
        let blocks = due - std::mem::replace(&mut dealt, due);
        (blocks > 0).then_some((at as u32, blocks))
    });
    picks.collect()
}

/// For each block, an array for each of `wanted`. Deleted rows are read like any other.
async fn read_file(
    plan: Arc<ScanPlan>,
    metrics: Arc<ScanMetrics>,
    (position, count): Pick,
    wanted: Vec<usize>,
) -> Result<Vec<Vec<ArrayRef>>> {
    let file = OpenFile::open(Arc::clone(&plan), metrics, Arc::default(), position).await?;
    let stored = wanted.iter().filter_map(|at| match &file.columns[*at] {
        FileColumn::Stored(column) => Some(column.clone()),
        _ => None,
    });
    let stored = stored.collect_vec();
    let rows_in = |row_group| file.footer.rows(row_group).count();
    let blocks_in = |row_group| rows_in(row_group).div_ceil(BLOCK_ROWS);
    let all: usize = (0..file.footer.row_groups()).map(blocks_in).sum();
    let count = count.min(all);
    let picked = (0..count)
        .map(|nth| (2 * nth + 1) * all / (2 * count))
        .collect_vec();

    let (mut runs, mut first) = (Vec::new(), 0);
    for row_group in 0..file.footer.row_groups() {
        let blocks = first..first + blocks_in(row_group);
        first = blocks.end;
        let mask = blocks.map(|block| picked.contains(&block)).collect_vec();
        let mut decoder = None;
        if !stored.is_empty() && mask.contains(&true) {
            let (bytes, footer) = (&file.bytes, &file.footer);
            let open = BlockDecoder::open(
                bytes,
                footer,
                row_group,
                &stored,
                &mask,
                Retention::Transient,
            );
            decoder = Some(open.await?);
        }
        for block in (0..mask.len()).filter(|block| mask[*block]) {
            let rows = BLOCK_ROWS.min(rows_in(row_group) - block * BLOCK_ROWS);
            let decoded = decoder
                .as_mut()
                .map(|decoder| decoder.next_blocks(block, &RowMask::all(rows)))
                .transpose()?;
            let mut decoded = decoded.into_iter().flatten();
            let arrays = wanted.iter().map(|at| -> Result<ArrayRef> {
                let data_type = plan.schema.field(*at).data_type();
                if let FileColumn::Constant(value) = &file.columns[*at] {
                    return Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?);
                }
                let is_stored = matches!(file.columns[*at], FileColumn::Stored(_));
                match is_stored.then(|| decoded.next()).flatten() {
                    Some(block) => block.gather(&Picked::All, data_type),
                    None => Ok(new_null_array(data_type, rows)),
                }
            });
            runs.push(arrays.collect::<Result<_>>()?);
        }
    }
    Ok(runs)
}
