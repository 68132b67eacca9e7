//! Fetches columns of a row group and decodes them, a block at a time.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use datafusion::physical_plan::metrics::Count;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowSelection,
    RowSelectionPolicy, RowSelector,
};
use parquet::arrow::async_reader::MetadataFetch;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use sandbar_columnar::{BLOCK_ROWS, Block, Encoder, Retention};
use sandbar_common::{Error, Result, error};

use super::conform::conform;
use super::footer::Footer;
use crate::delta::files::{DataFile, StoredFile};
use crate::delta::schema::{Column, Nesting};
use crate::delta::table::TableAccess;

/// One scan's access to a data file's bytes.
#[derive(Debug)]
pub(in crate::delta) struct FileBytes {
    table: Arc<TableAccess>,
    file: Arc<DataFile>,
    /// The end of the file, which for a small file is all of it, so that it costs one request.
    tail: OnceLock<Bytes>,
    bytes_read: Count,
}

impl FileBytes {
    /// How much is read in the hope that it holds the footer and the page index.
    pub(super) const TAIL: u64 = 128 * 1024;

    pub(in crate::delta) fn new(
        table: Arc<TableAccess>,
        file: Arc<DataFile>,
        bytes_read: Count,
    ) -> Self {
        Self {
            table,
            file,
            tail: OnceLock::new(),
            bytes_read,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.file.size
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges
            .iter()
            .any(|r| r.start > r.end || r.end > self.size())
        {
            return Err(self.damaged(&ParquetError::EOF("it points past its end".into())));
        }
        if let Some(tail) = self.tail.get() {
            let start = self.size() - tail.len() as u64;
            if ranges.iter().all(|range| range.start >= start) {
                let slice = |r: &Range<u64>| (r.start - start) as usize..(r.end - start) as usize;
                return Ok(ranges
                    .iter()
                    .map(|range| tail.slice(slice(range)))
                    .collect());
            }
        }
        let parts = StoredFile::data(&self.table, &self.file)?;
        let parts = parts.read_ranges(ranges).await?;
        self.bytes_read.add(parts.iter().map(Bytes::len).sum());
        if let ([range], [part]) = (ranges, &parts[..])
            && range.end == self.size()
        {
            self.tail.get_or_init(|| part.clone());
        }
        Ok(parts)
    }

    pub(super) fn damaged(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::find_in(cause)
            .cloned()
            .unwrap_or_else(|| self.explain(error!(BadData, "it is not valid Parquet ({cause})")))
    }

    fn explain(&self, error: Error) -> Error {
        let url = self.table.storage.resolve(&self.file.path);
        let name = url.as_ref().map_or(&*self.file.path, |url| url.as_str());
        error.context(format!("Cannot read data file {name}"))
    }
}

impl MetadataFetch for &FileBytes {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async move {
            let parts = self.read(std::slice::from_ref(&range)).await;
            let parts = parts.map_err(|error| ParquetError::External(Box::new(error)))?;
            Ok(parts.into_iter().next().unwrap_or_default())
        }
        .boxed()
    }
}

/// A column of the table, and its position among the file's fields.
#[derive(Clone, Debug)]
pub(in crate::delta) struct WantedColumn {
    pub(in crate::delta) column: Arc<Column>,
    pub(in crate::delta) field: usize,
}

pub(in crate::delta) struct BlockDecoder {
    file: Arc<FileBytes>,
    footer: Arc<Footer>,
    reader: ParquetRecordBatchReader,
    /// Each with its position in the reader's batches.
    columns: Vec<(usize, Arc<Column>, Encoder)>,
}

impl BlockDecoder {
    /// Fetches the pages of the blocks that are `wanted`, of which there must be some.
    pub(in crate::delta) async fn open(
        file: &Arc<FileBytes>,
        footer: &Arc<Footer>,
        row_group: usize,
        columns: &[WantedColumn],
        wanted: &[bool],
        retention: Retention,
    ) -> Result<Self> {
        let mut fields: Vec<_> = columns.iter().map(|column| column.field).collect();
        fields.sort_unstable();
        fields.dedup();
        let decoder = push_decoder(footer, row_group, columns, &fields, wanted);
        let mut decoder = decoder.map_err(|error| file.damaged(&error))?;
        let reader = loop {
            match decoder.try_next_reader().map_err(|e| file.damaged(&e))? {
                DecodeResult::NeedsData(ranges) => {
                    let parts = file.read(&ranges).await?;
                    let pushed = decoder.push_ranges(ranges, parts);
                    pushed.map_err(|error| file.damaged(&error))?;
                }
                DecodeResult::Data(reader) => break reader,
                DecodeResult::Finished => return Err(cut_short(file)),
            }
        };
        let columns = columns.iter().map(|WantedColumn { column, field }| {
            let encoder = Encoder::new(column.data_type().clone(), retention);
            let position = fields.partition_point(|other| other < field);
            (position, Arc::clone(column), encoder)
        });
        Ok(Self {
            file: Arc::clone(file),
            footer: Arc::clone(footer),
            reader,
            columns: columns.collect(),
        })
    }

    /// The next wanted block of each column. It must have `rows` rows, or positions would shift.
    pub(in crate::delta) fn next_blocks(&mut self, rows: usize) -> Result<Vec<Block>> {
        let batch = self.reader.next().transpose();
        let batch = batch.map_err(|error| self.file.damaged(&error))?;
        let batch = batch.filter(|batch| batch.num_rows() == rows);
        let batch = batch.ok_or_else(|| cut_short(&self.file))?;
        let blocks = self.columns.iter_mut().map(|(position, column, encoder)| {
            let array = batch.column(*position);
            let array = match array.data_type() {
                DataType::Dictionary(..) | DataType::Decimal64(..) => Arc::clone(array),
                _ => conform(array, column, &self.footer.calendars).map_err(|error| {
                    self.file
                        .explain(error.context(format!("column {}", column.field.name())))
                })?,
            };
            Ok(encoder.encode(array)?)
        });
        blocks.collect()
    }
}

fn cut_short(file: &FileBytes) -> Error {
    file.explain(error!(BadData, "it has fewer rows than its footer says"))
}

fn push_decoder(
    footer: &Footer,
    row_group: usize,
    columns: &[WantedColumn],
    fields: &[usize],
    wanted: &[bool],
) -> Result<ParquetPushDecoder, ParquetError> {
    let mut schema = footer.fields.to_vec();
    for WantedColumn { column, field } in columns {
        let stored = &footer.fields[*field];
        if let [chunk] = footer.chunks(row_group, *field)
            && let Some(data_type) = fastest_type(stored.data_type(), chunk, column)
        {
            schema[*field] = Arc::new(Field::clone(stored).with_data_type(data_type));
        }
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(schema)));
    let metadata = ArrowReaderMetadata::try_new(Arc::clone(&footer.metadata), options)?;
    let projection = ProjectionMask::roots(metadata.parquet_schema(), fields.iter().copied());
    let mut builder = ParquetPushDecoderBuilder::new_with_metadata(metadata)
        .with_row_groups(vec![row_group])
        .with_projection(projection)
        .with_batch_size(BLOCK_ROWS);
    if wanted.contains(&false) {
        let rows = footer.rows(row_group);
        let starts = rows.clone().step_by(BLOCK_ROWS);
        let selectors = starts.zip(wanted).map(|(start, wanted)| RowSelector {
            row_count: BLOCK_ROWS.min((rows.end - start) as usize),
            skip: !wanted,
        });
        builder = builder
            .with_row_selection(selectors.collect::<RowSelection>())
            .with_row_selection_policy(RowSelectionPolicy::Selectors);
    }
    builder.build()
}

/// The type that is quickest to decode to and to make compact, where that is not the stored one.
fn fastest_type(
    stored: &DataType,
    chunk: &ColumnChunkMetaData,
    column: &Column,
) -> Option<DataType> {
    match (stored, column.data_type()) {
        (DataType::Utf8, DataType::Utf8View) if column.nesting == Nesting::Leaf => {
            let all_coded = chunk.page_encoding_stats_mask().is_some_and(|pages| {
                pages.is_only(Encoding::RLE_DICTIONARY) || pages.is_only(Encoding::PLAIN_DICTIONARY)
            });
            Some(match all_coded {
                true => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
                false => DataType::Utf8View,
            })
        }
        (
            &DataType::Decimal128(digits @ ..=18, scale),
            &DataType::Decimal128(room, wanted_scale),
        ) if scale == wanted_scale
            && digits <= room
            && matches!(
                chunk.column_type(),
                PhysicalType::INT32 | PhysicalType::INT64
            ) =>
        {
            Some(DataType::Decimal64(digits, scale))
        }
        _ => None,
    }
}
