//! Has the `parquet` crate decode a page that is neither plain nor coded.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::Result;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::damaged;

pub(super) struct OtherEncoding(Box<ColumnReader>);

impl OtherEncoding {
    /// `values` are those of a page of `rows` rows, without its levels.
    pub(super) fn new(
        leaf: &ColumnDescPtr,
        values: Bytes,
        encoding: Encoding,
        rows: usize,
    ) -> Self {
        let required = ColumnDescriptor::new(leaf.self_type_ptr(), 0, 0, leaf.path().clone());
        let page = OnePage(Some(Page::DataPage {
            buf: values,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        }));
        Self(Box::new(get_column_reader(
            Arc::new(required),
            Box::new(page),
        )))
    }

    pub(super) fn read_as_plain(&mut self, count: usize) -> Result<Bytes> {
        match &mut *self.0 {
            ColumnReader::Int32ColumnReader(reader) => as_plain(reader, count),
            ColumnReader::Int64ColumnReader(reader) => as_plain(reader, count),
            ColumnReader::ByteArrayColumnReader(reader) => as_plain(reader, count),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => as_plain(reader, count),
            _ => Err(damaged("a page's encoding does not suit its type")),
        }
    }
}

fn as_plain<T: DataType>(reader: &mut ColumnReaderImpl<T>, count: usize) -> Result<Bytes> {
    let mut values = Vec::with_capacity(count);
    reader.read_records(count, None, None, &mut values)?;
    let mut plain = Vec::with_capacity(count * size_of::<i64>());
    for value in &values {
        let bytes = value.as_bytes();
        if T::get_physical_type() == PhysicalType::BYTE_ARRAY {
            plain.extend((bytes.len() as u32).to_le_bytes());
        }
        plain.extend_from_slice(bytes);
    }
    Ok(plain.into())
}

struct OnePage(Option<Page>);

impl Iterator for OnePage {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageReader for OnePage {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.take())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.0.as_ref().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: false,
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0 = None;
        Ok(())
    }
}
