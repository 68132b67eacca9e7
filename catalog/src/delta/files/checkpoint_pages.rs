//! Two shortcuts through a large checkpoint, which the kernel would decode whole and on one thread.

use std::iter::from_fn;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::Bytes;
use delta_kernel::engine::arrow_utils::{
    fixup_parquet_read, ordering_needs_row_indexes, parquet_read_plan,
};
use delta_kernel::engine::reader_options;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, Engine, EngineData, FileDataReadResultIterator, FileMeta, PredicateRef,
};
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, RowSelectionPolicy};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use crate::delta::parquet::without_unsound_index;

/// Smaller checkpoints take too little time to gain. So much also tends to hold the page index.
const LARGE: u64 = 256 << 10;
const BATCHES_AHEAD: usize = 4;

/// The batches of `files` that the kernel asks `engine` for, less some rows that hold nothing.
pub(in crate::delta) fn read_checkpoint(
    engine: &dyn Engine,
    files: &[FileMeta],
    schema: SchemaRef,
    predicate: Option<PredicateRef>,
) -> DeltaResult<FileDataReadResultIterator> {
    let is_large = files.iter().map(|file| file.size).sum::<u64>() > LARGE;
    let lists_files = schema.contains("add") || schema.contains("remove");
    // The ordinary reader does without the page index, and has the last word on damage.
    if let ([file], true, false) = (files, is_large, lists_files)
        && let Ok(Some(batches)) = read_rare_actions(engine, file, &schema)
    {
        return Ok(Box::new(batches.into_iter().map(Ok)));
    }
    let batches = engine
        .parquet_handler()
        .read_parquet_files(files, schema, predicate)?;
    Ok(if is_large {
        read_ahead(batches)
    } else {
        batches
    })
}

fn read_ahead(mut batches: FileDataReadResultIterator) -> FileDataReadResultIterator {
    let (sender, decoded) = mpsc::sync_channel(BATCHES_AHEAD);
    let decode = move || batches.all(|batch| sender.send(batch).is_ok());
    let mut decoder = Some(thread::spawn(decode));
    Box::new(from_fn(move || {
        let batch = decoded.recv().ok();
        // A panic must not pass for the end of the checkpoint.
        if batch.is_none()
            && let Err(panic) = decoder.take()?.join()
        {
            resume_unwind(panic);
        }
        batch
    }))
}

/// Reads only the pages in which a wanted column has a value: the protocol and the metadata are two
/// rows among all those of files. `None` if there is no index to tell which pages those are.
fn read_rare_actions(
    engine: &dyn Engine,
    file: &FileMeta,
    schema: &SchemaRef,
) -> DeltaResult<Option<Vec<Box<dyn EngineData>>>> {
    let fetch = |ranges: &[Range<u64>]| -> DeltaResult<Vec<Bytes>> {
        let slices = ranges
            .iter()
            .map(|range| (file.location.clone(), Some(range.clone())));
        engine
            .storage_handler()
            .read_files(slices.collect())?
            .collect()
    };
    let mut footer = ParquetMetaDataPushDecoder::try_new(file.size)?
        .with_page_index_policy(PageIndexPolicy::Optional);
    let tail = file.size - LARGE..file.size;
    let mut ranges = vec![tail];
    let metadata = loop {
        let parts = fetch(&ranges)?;
        footer.push_ranges(ranges, parts)?;
        match footer.try_decode()? {
            DecodeResult::NeedsData(more) => ranges = more,
            DecodeResult::Data(metadata) => break without_unsound_index(metadata),
            DecodeResult::Finished => return Ok(None),
        }
    };
    let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), reader_options())?;
    let (order, columns) = parquet_read_plan(schema, &metadata)?;
    let columns = columns.unwrap_or_else(ProjectionMask::all);
    let rows = rows_with_values(metadata.metadata(), &columns);
    let Some(rows) = rows.filter(|_| !ordering_needs_row_indexes(&order)) else {
        return Ok(None);
    };
    let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(metadata)
        .with_projection(columns)
        .with_row_selection(rows)
        .with_row_selection_policy(RowSelectionPolicy::Selectors)
        .build()?;
    let mut batches: Vec<Box<dyn EngineData>> = Vec::new();
    loop {
        match decoder.try_decode()? {
            DecodeResult::NeedsData(ranges) => {
                // The pages are small and lie side by side, so one request fetches them.
                let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
                let span = start..ranges.iter().map(|range| range.end).max().unwrap_or(0);
                let parts = fetch(std::slice::from_ref(&span))?;
                decoder.push_ranges(vec![span], parts)?;
            }
            DecodeResult::Data(batch) => {
                let location = Some(file.location.as_str());
                batches.push(Box::new(fixup_parquet_read(
                    batch,
                    &order,
                    None,
                    location,
                    Some(schema),
                )?));
            }
            DecodeResult::Finished => return Ok(Some(batches)),
        }
    }
}

fn rows_with_values(metadata: &ParquetMetaData, columns: &ProjectionMask) -> Option<RowSelection> {
    let (mut ranges, mut first_row) = (Vec::new(), 0_usize);
    for (index, row_group) in metadata.row_groups().iter().enumerate() {
        let rows = usize::try_from(row_group.num_rows()).ok()?;
        let end_row = first_row.checked_add(rows)?;
        for leaf in (0..row_group.num_columns()).filter(|leaf| columns.leaf_included(*leaf)) {
            let bounds = metadata.column_index()?.get(index)?.get(leaf)?;
            let pages = metadata
                .offset_index()?
                .get(index)?
                .get(leaf)?
                .page_locations();
            let edges = pages
                .iter()
                .map(|page| page.first_row_index as usize)
                .chain([rows]);
            if matches!(bounds, ColumnIndexMetaData::NONE)
                || bounds.num_pages() != pages.len() as u64
            {
                return None;
            }
            let pages = edges
                .map(|row| first_row + row)
                .tuple_windows::<(_, _)>()
                .enumerate();
            let filled = pages.filter(|(page, _)| !bounds.is_null_page(*page));
            ranges.extend(filled.map(|(_, (start, end))| start..end));
        }
        first_row = end_row;
    }
    ranges.sort_unstable_by_key(|range| range.start);
    let ranges = ranges.into_iter().coalesce(|a, b| match b.start <= a.end {
        true => Ok(a.start..a.end.max(b.end)),
        false => Err((a, b)),
    });
    Some(RowSelection::from_consecutive_ranges(ranges, first_row))
}
