//! Decides whether a file's page index can be followed.

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::offset_index::PageLocation;

/// Drops an index that contradicts the footer. It only saves reads, and the `parquet` crate
/// follows it unchecked.
pub(in crate::delta) fn without_unsound_index(metadata: ParquetMetaData) -> ParquetMetaData {
    let indexes = metadata.offset_index().into_iter().flatten();
    let is_sound = indexes.zip(metadata.row_groups()).all(|(indexes, group)| {
        let mut chunks = indexes.iter().zip(group.columns());
        chunks.all(|(index, chunk)| fit(index.page_locations(), chunk, group.num_rows()))
    });
    if is_sound {
        return metadata;
    }
    let metadata = metadata.into_builder();
    metadata
        .set_offset_index(None)
        .set_column_index(None)
        .build()
}

/// As the footer claims it. The crate's `byte_range` panics on a negative number.
pub(super) fn chunk_start(chunk: &ColumnChunkMetaData) -> i64 {
    chunk
        .dictionary_page_offset()
        .unwrap_or(chunk.data_page_offset())
}

/// Whether the `pages` hold all the `rows`, and lie one after another within their `chunk`.
fn fit(pages: &[PageLocation], chunk: &ColumnChunkMetaData, rows: i64) -> bool {
    let first_rows = pages.iter().map(|page| page.first_row_index).chain([rows]);
    let start = chunk_start(chunk);
    let end = start.saturating_add(chunk.compressed_size());
    let edges = pages.iter().flat_map(|page| {
        let size = page.compressed_page_size.into();
        [page.offset, page.offset.saturating_add(size)]
    });
    first_rows.clone().next() == Some(0)
        && first_rows.is_sorted()
        && [0, start].into_iter().chain(edges).chain([end]).is_sorted()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use bytes::Bytes;
    use parquet::arrow::ArrowWriter;
    use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
    use parquet::file::properties::WriterProperties;

    use super::*;

    /// Whether the index of a chunk of three pages and 300 rows outlives the `damage`.
    fn is_kept(damage: fn(&mut Vec<PageLocation>)) -> bool {
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..300));
        let batch = RecordBatch::try_from_iter([("n", values)]).unwrap();
        let properties = WriterProperties::builder()
            .set_write_batch_size(100)
            .set_data_page_row_count_limit(100)
            .build();
        let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        let metadata = ParquetMetaDataReader::new()
            .with_page_index_policy(PageIndexPolicy::Required)
            .parse_and_finish(&Bytes::from(writer.into_inner().unwrap()))
            .unwrap();
        let mut index = metadata.offset_index().unwrap().clone();
        assert_eq!(index[0][0].page_locations.len(), 3);
        damage(&mut index[0][0].page_locations);
        let metadata = metadata.into_builder().set_offset_index(Some(index));
        let metadata = without_unsound_index(metadata.build());
        assert_eq!(
            metadata.column_index().is_some(),
            metadata.offset_index().is_some()
        );
        metadata.offset_index().is_some()
    }

    #[test]
    fn only_an_index_that_fits_its_chunk_is_kept() {
        assert!(is_kept(|_| ()));
        let damages: [fn(&mut Vec<PageLocation>); 9] = [
            |pages| pages.clear(),
            |pages| pages[0].first_row_index = 1,
            |pages| pages[1].first_row_index = 201,
            |pages| pages[2].first_row_index = 301,
            |pages| pages[0].offset = 3,
            |pages| pages[2].offset = i64::MAX,
            |pages| pages[0].compressed_page_size += 1,
            |pages| pages[1].compressed_page_size = -1,
            |pages| pages[2].compressed_page_size += 1,
        ];
        assert_eq!(damages.map(is_kept), [false; 9]);
    }
}
