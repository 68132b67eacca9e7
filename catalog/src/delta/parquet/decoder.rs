//! Fetches columns of a row group and decodes them, a block at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowSelection,
    RowSelectionPolicy, RowSelector,
};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use sandbar_columnar::{BLOCK_ROWS, Block, Retention, RowMask};
use sandbar_common::{Error, Result, error};

use super::conform::conform;
use super::file_bytes::FileBytes;
use super::flat::{FlatDecoder, Form, extents};
use super::footer::Footer;
use crate::delta::schema::{Column, Nesting};

/// A column of the table, and its position among the file's fields.
#[derive(Clone, Debug)]
pub(in crate::delta) struct WantedColumn {
    pub(in crate::delta) column: Arc<Column>,
    pub(in crate::delta) field: usize,
}

impl WantedColumn {
    pub(super) fn flat_form<'a>(
        &self,
        footer: &'a Footer,
        row_group: usize,
    ) -> Option<(Form, &'a ColumnChunkMetaData)> {
        let stored = footer.fields[self.field].data_type();
        let [chunk] = footer.chunks(row_group, self.field) else {
            return None;
        };
        if self.column.nesting != Nesting::Leaf || footer.calendars.is_julian(stored) {
            return None;
        }
        Some((Form::of(chunk, stored, self.column.data_type())?, chunk))
    }
}

pub(in crate::delta) struct BlockDecoder {
    file: Arc<FileBytes>,
    footer: Arc<Footer>,
    retention: Retention,
    /// Each with a decoder of its own if it is flat.
    columns: Vec<(WantedColumn, Option<FlatDecoder>)>,
    /// Reads the rest of the columns: `fields`, in the order of the file.
    reader: Option<ParquetRecordBatchReader>,
    fields: Vec<usize>,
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
        let is_flat = |column: &&WantedColumn| column.flat_form(footer, row_group).is_some();
        let rest: Vec<_> = columns.iter().filter(|column| !is_flat(column)).collect();
        let mut fields: Vec<_> = rest.iter().map(|column| column.field).collect();
        fields.sort_unstable();
        fields.dedup();
        let reader = async {
            if rest.is_empty() {
                return Ok(None);
            }
            let decoder = push_decoder(footer, row_group, &rest, &fields, wanted);
            let decoder = decoder.map_err(|error| file.damaged(&error))?;
            fetch_reader(file, decoder).await.map(Some)
        };
        let flat = fetch_flat(file, footer, row_group, columns, wanted, retention);
        let (reader, flat) = futures::try_join!(reader, flat)?;
        Ok(Self {
            file: Arc::clone(file),
            footer: Arc::clone(footer),
            retention,
            columns: columns.iter().cloned().zip(flat).collect(),
            reader,
            fields,
        })
    }

    /// The next wanted block of each column, which is the row group's `block`. Only the `rows` are
    /// sure to have their own values.
    pub(in crate::delta) fn next_blocks(
        &mut self,
        block: usize,
        rows: &RowMask,
    ) -> Result<Vec<Block>> {
        // The `parquet` crate panics at some kinds of damage.
        catch_unwind(AssertUnwindSafe(|| self.decode(block, rows))).unwrap_or_else(|_| {
            let cause = ParquetError::General("a page cannot be decoded".to_owned());
            Err(self.file.damaged(&cause))
        })
    }

    fn decode(&mut self, block: usize, rows: &RowMask) -> Result<Vec<Block>> {
        let file = &self.file;
        let batch = self.reader.as_mut().and_then(Iterator::next).transpose();
        let batch = batch.map_err(|error| file.damaged(&error))?;
        // With any other number of rows, positions would shift.
        let batch = batch.filter(|batch| batch.num_rows() == rows.block_len());
        let blocks = self.columns.iter_mut().map(|(wanted, flat)| {
            if let Some(flat) = flat {
                return flat
                    .block(block, rows)
                    .map_err(|error| file.damaged(&error));
            }
            let WantedColumn { column, field } = wanted;
            let batch = batch.as_ref().ok_or_else(|| cut_short(file))?;
            let array = batch.column(self.fields.partition_point(|other| other < field));
            let array = conform(array, column, &self.footer.calendars).map_err(|error| {
                file.explain(error.context(format!("column {}", column.field.name())))
            })?;
            Ok(Block::encode(array, self.retention)?)
        });
        blocks.collect()
    }
}

/// A decoder for each of the `columns` that is flat. Their pages are fetched in one request.
async fn fetch_flat(
    file: &FileBytes,
    footer: &Footer,
    row_group: usize,
    columns: &[WantedColumn],
    wanted: &[bool],
    retention: Retention,
) -> Result<Vec<Option<FlatDecoder>>> {
    let mut ranges = Vec::new();
    let plans = columns.iter().map(|column| {
        let (form, chunk) = column.flat_form(footer, row_group)?;
        let pages = footer.page_locations(row_group, footer.first_leaf(column.field));
        let extents = extents(chunk, pages.unwrap_or_default(), wanted);
        let (first_rows, bytes): (Vec<_>, Vec<_>) = extents.into_iter().unzip();
        ranges.extend(bytes);
        Some((form, chunk, first_rows))
    });
    let plans: Vec<_> = plans.collect();
    let mut parts = file.read(&ranges).await?.into_iter();
    let decoders = plans.into_iter().zip(columns).map(|(plan, wanted)| {
        let (form, chunk, first_rows) = plan?;
        let parts = first_rows.into_iter().zip(&mut parts).collect();
        Some(FlatDecoder::new(
            form,
            chunk,
            parts,
            wanted.column.data_type(),
            retention,
        ))
    });
    Ok(decoders.collect())
}

async fn fetch_reader(
    file: &FileBytes,
    mut decoder: ParquetPushDecoder,
) -> Result<ParquetRecordBatchReader> {
    loop {
        match decoder.try_next_reader().map_err(|e| file.damaged(&e))? {
            DecodeResult::NeedsData(ranges) => {
                let parts = file.read(&ranges).await?;
                let pushed = decoder.push_ranges(ranges, parts);
                pushed.map_err(|error| file.damaged(&error))?;
            }
            DecodeResult::Data(reader) => return Ok(reader),
            DecodeResult::Finished => return Err(cut_short(file)),
        }
    }
}

fn cut_short(file: &FileBytes) -> Error {
    file.explain(error!(BadData, "it has fewer rows than its footer says"))
}

fn push_decoder(
    footer: &Footer,
    row_group: usize,
    columns: &[&WantedColumn],
    fields: &[usize],
    wanted: &[bool],
) -> Result<ParquetPushDecoder, ParquetError> {
    let mut schema = footer.fields.to_vec();
    for WantedColumn { column, field } in columns {
        let stored = &footer.fields[*field];
        if (stored.data_type(), column.data_type()) == (&DataType::Utf8, &DataType::Utf8View) {
            schema[*field] = Arc::new(Field::clone(stored).with_data_type(DataType::Utf8View));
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
