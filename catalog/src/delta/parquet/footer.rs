//! A data file's metadata.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::schema::types::ColumnDescPtr;
use sandbar_common::Result;

use super::calendar::Calendars;
use super::file_bytes::FileBytes;
use super::metadata::{read_metadata, with_page_index};

/// Far above any writer's limit, and low enough that a damaged count cannot exhaust memory.
const MAX_ROW_GROUP_ROWS: i64 = 1 << 32;

#[derive(Debug)]
pub(in crate::delta) struct Footer {
    pub(super) metadata: Arc<ParquetMetaData>,
    /// The types that the file's columns decode to.
    pub(in crate::delta) fields: Fields,
    pub(super) calendars: Calendars,
    /// Where each field's leaves start, and where the last one's end.
    first_leaves: Vec<usize>,
    /// Where each row group starts in the file, and where the last one ends.
    first_rows: Vec<u64>,
    /// One for each row group, so that queries that miss the cache together decode once.
    pub(in crate::delta) loading: Vec<tokio::sync::Mutex<()>>,
}

impl Footer {
    pub(in crate::delta) async fn read(file: &FileBytes) -> Result<Self> {
        let read = async {
            let metadata = read_metadata(file, file.size()).await?;
            Self::new(with_page_index(metadata, file, file.size()).await?)
        };
        read.await.map_err(|e| file.damaged(&e))
    }

    fn new(metadata: ParquetMetaData) -> Result<Self, ParquetError> {
        let file = metadata.file_metadata();
        // The writer's own Arrow schema is left aside: the table's schema says what values mean.
        let schema = parquet_to_arrow_schema(file.schema_descr(), None)?;
        let mut leaves = file.schema_descr().columns().iter();
        let mut first_leaves = vec![0];
        let fields = schema.fields().iter().map(|field| {
            let field = with_int96_in_micros(field, &mut leaves);
            first_leaves.push(file.schema_descr().num_columns() - leaves.len());
            field
        });
        let fields = fields.collect();
        let mut first_rows = vec![0];
        for (index, row_group) in metadata.row_groups().iter().enumerate() {
            let rows = row_group.num_rows();
            if !(0..=MAX_ROW_GROUP_ROWS).contains(&rows) {
                return Err(ParquetError::General(format!(
                    "a row group has {rows} rows"
                )));
            }
            first_rows.push(first_rows[index] + rows as u64);
        }
        Ok(Self {
            fields,
            calendars: Calendars::of(file),
            first_leaves,
            first_rows,
            loading: metadata.row_groups().iter().map(|_| ().into()).collect(),
            metadata: Arc::new(metadata),
        })
    }

    pub(in crate::delta) fn size(&self) -> usize {
        self.metadata.memory_size() + self.fields.size()
    }

    pub(in crate::delta) fn row_groups(&self) -> usize {
        self.metadata.num_row_groups()
    }

    /// The positions in the file of a row group's rows.
    pub(in crate::delta) fn rows(&self, row_group: usize) -> Range<u64> {
        self.first_rows[row_group]..self.first_rows[row_group + 1]
    }

    pub(in crate::delta) fn row_group_bytes(&self, row_group: usize) -> u64 {
        let bytes = self.metadata.row_group(row_group).compressed_size();
        bytes.unsigned_abs()
    }

    pub(in crate::delta) fn stored_bytes(&self, row_group: usize, field: usize) -> usize {
        let chunks = self.chunks(row_group, field).iter();
        chunks
            .map(|c| c.compressed_size().unsigned_abs() as usize)
            .sum()
    }

    /// Roughly what a field's compact form will take.
    pub(in crate::delta) fn decoded_bytes(&self, row_group: usize, field: usize) -> usize {
        let chunks = self.chunks(row_group, field).iter();
        let bytes = chunks.map(|chunk| chunk.uncompressed_size().max(chunk.num_values()));
        bytes.map(|bytes| bytes.unsigned_abs() as usize).sum()
    }

    pub(super) fn first_leaf(&self, field: usize) -> usize {
        self.first_leaves[field]
    }

    /// Where the pages of a leaf's chunk lie, if the file tells.
    pub(super) fn page_locations(&self, row_group: usize, leaf: usize) -> Option<&[PageLocation]> {
        let index = self.metadata.offset_index()?.get(row_group)?.get(leaf)?;
        Some(&index.page_locations()[..]).filter(|pages| !pages.is_empty())
    }

    pub(super) fn chunks(&self, row_group: usize, field: usize) -> &[ColumnChunkMetaData] {
        let leaves = self.first_leaves[field]..self.first_leaves[field + 1];
        let chunks = self.metadata.row_group(row_group).columns();
        chunks.get(leaves).unwrap_or_default()
    }
}

/// In nanoseconds, the default, INT96 timestamps overflow outside the years 1677 to 2262.
fn with_int96_in_micros<'a>(
    field: &FieldRef,
    leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>,
) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|f| with_int96_in_micros(f, leaves))
                .collect(),
        ),
        DataType::List(item) => DataType::List(with_int96_in_micros(item, leaves)),
        DataType::Map(entries, sorted) => {
            DataType::Map(with_int96_in_micros(entries, leaves), *sorted)
        }
        _ => match leaves.next().map(|leaf| leaf.physical_type()) {
            Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => return Arc::clone(field),
        },
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}
