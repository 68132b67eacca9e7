//! Which bytes of a column chunk to fetch, and the pages in them.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::page::{Page as StoredPage, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;
use sandbar_columnar::BLOCK_ROWS;

use super::hybrid::Hybrid;
use super::other_encodings::OtherEncoding;
use super::{cut_short, damaged, snappy};
use crate::delta::parquet::page_index::chunk_start;

/// The runs of pages that the `wanted` blocks need, each as its first row and its place in the file.
/// Without an index of the `pages`, that is the whole chunk.
pub(in crate::delta::parquet) fn extents(
    chunk: &ColumnChunkMetaData,
    pages: &[PageLocation],
    wanted: &[bool],
) -> Vec<(usize, Range<u64>)> {
    // A negative number turns into one past the end of the file, which reading refuses.
    let start = chunk_start(chunk) as u64;
    let end = start.saturating_add(chunk.compressed_size() as u64);
    if pages.is_empty() {
        return vec![(0, start..end)];
    }
    let starts = pages
        .iter()
        .map(|page| (page.first_row_index as usize, page.offset as u64));
    let edges = Vec::from_iter(starts.chain([(wanted.len() * BLOCK_ROWS, end)]));
    // The dictionary lies before the first page.
    let mut extents = vec![(0, start..edges[0].1)];
    for [(first_row, start), (end_row, end)] in edges.array_windows().copied() {
        if wanted[first_row / BLOCK_ROWS..end_row.div_ceil(BLOCK_ROWS)].contains(&true) {
            match extents.last_mut() {
                Some((_, last)) if last.end == start => last.end = end,
                _ => extents.push((first_row, start..end)),
            }
        }
    }
    extents.retain(|(_, bytes)| !bytes.is_empty());
    extents
}

pub(super) enum Page {
    /// The entries in the `PLAIN` encoding, and their number.
    Dictionary(Bytes, usize),
    Data(DataPage),
}

#[derive(Default)]
pub(super) struct DataPage {
    /// Counted from the start of the row group.
    pub(super) rows: Range<usize>,
    /// A bit for each row, clear for a NULL, if the column allows those.
    pub(super) levels: Option<Hybrid>,
    pub(super) values: PageValues,
}

pub(super) enum PageValues {
    Plain(Bytes),
    Coded(Hybrid),
    Other(OtherEncoding),
}

impl Default for PageValues {
    fn default() -> Self {
        Self::Plain(Bytes::new())
    }
}

pub(super) struct Pages {
    leaf: ColumnDescPtr,
    compression: Compression,
    parts: std::vec::IntoIter<(usize, Bytes)>,
    reader: Option<SerializedPageReader<Bytes>>,
    /// The first row of the reader's next page.
    next_row: usize,
    /// Where we last decompressed to. It is used again once nothing else points into it.
    buffer: Bytes,
}

impl Pages {
    pub(super) fn new(chunk: &ColumnChunkMetaData, parts: Vec<(usize, Bytes)>) -> Self {
        Self {
            leaf: chunk.column_descr_ptr(),
            compression: chunk.compression(),
            parts: parts.into_iter(),
            reader: None,
            next_row: 0,
            buffer: Bytes::new(),
        }
    }

    /// The dictionary if that comes next, or else the page that holds `row`.
    pub(super) fn next(&mut self, row: usize) -> Result<Page> {
        loop {
            let Some(reader) = &mut self.reader else {
                self.open_next_part(row)?;
                continue;
            };
            if self.next_row < row
                && let Some(rows) = reader.peek_next_page()?.and_then(|page| page.num_levels)
                && rows <= row - self.next_row
            {
                reader.skip_next_page()?;
                self.next_row += rows;
                continue;
            }
            match reader.get_next_page()? {
                Some(page) => return self.unpack(page),
                None => self.reader = None,
            }
        }
    }

    fn open_next_part(&mut self, row: usize) -> Result<()> {
        let part = self
            .parts
            .next()
            .filter(|(first_row, _)| (self.next_row..=row).contains(first_row));
        let (first_row, bytes) =
            part.ok_or_else(|| damaged("it has fewer rows than its footer says"))?;
        // The crate hands us Snappy pages as they are stored.
        let compression = match self.compression {
            Compression::SNAPPY => Compression::UNCOMPRESSED,
            other => other,
        };
        let part = ColumnChunkMetaData::builder(Arc::clone(&self.leaf))
            .set_compression(compression)
            .set_total_compressed_size(bytes.len() as i64)
            .build()?;
        self.reader = Some(SerializedPageReader::new(Arc::new(bytes), &part, 0, None)?);
        self.next_row = first_row;
        Ok(())
    }

    fn unpack(&mut self, page: StoredPage) -> Result<Page> {
        let (count, encoding) = (page.num_values() as usize, page.encoding());
        let is_plain = encoding == Encoding::PLAIN;
        let has_levels = self.leaf.max_def_level() > 0;
        let (levels, mut values) = match page {
            StoredPage::DictionaryPage { buf, .. } => {
                return match encoding {
                    Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                        Ok(Page::Dictionary(self.decompress(buf, true)?, count))
                    }
                    _ => Err(damaged("a dictionary has an invalid encoding")),
                };
            }
            StoredPage::DataPage {
                buf,
                def_level_encoding,
                ..
            } => {
                let mut bytes = self.decompress(buf, is_plain)?;
                let levels = has_levels.then(|| take_levels(&mut bytes, def_level_encoding, count));
                (levels, bytes)
            }
            StoredPage::DataPageV2 {
                mut buf,
                rep_levels_byte_len,
                def_levels_byte_len,
                is_compressed,
                ..
            } => {
                take(&mut buf, rep_levels_byte_len as usize)?;
                let levels = take(&mut buf, def_levels_byte_len as usize)?;
                let values = if is_compressed {
                    self.decompress(buf, is_plain)?
                } else {
                    buf
                };
                (has_levels.then(|| Hybrid::new(levels, 1)), values)
            }
        };
        let values = match encoding {
            // A page of NULLs need not have anything else.
            _ if values.is_empty() => PageValues::default(),
            Encoding::PLAIN => PageValues::Plain(values),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let width = take(&mut values, 1)?[0];
                PageValues::Coded(Hybrid::new(values, width)?)
            }
            _ => PageValues::Other(OtherEncoding::new(&self.leaf, values, encoding, count)),
        };
        let rows = self.next_row..self.next_row + count;
        self.next_row = rows.end;
        Ok(Page::Data(DataPage {
            rows,
            levels: levels.transpose()?,
            values,
        }))
    }

    fn decompress(&mut self, stored: Bytes, is_plain: bool) -> Result<Bytes> {
        if self.compression != Compression::SNAPPY || stored.is_empty() {
            return Ok(stored);
        }
        let last = std::mem::take(&mut self.buffer);
        let mut buffer = last.try_into_mut().unwrap_or_else(|_| BytesMut::new());
        let holds_words = is_plain && self.leaf.physical_type() == PhysicalType::INT64;
        let len = snappy::decompress(&stored, holds_words, &mut buffer);
        let len = len.ok_or_else(|| damaged("a page cannot be decompressed as Snappy"))?;
        self.buffer = buffer.freeze();
        Ok(self.buffer.slice(..len))
    }
}

/// Takes the levels of `count` rows off the front of a page of the first version.
fn take_levels(page: &mut Bytes, encoding: Encoding, count: usize) -> Result<Hybrid> {
    match encoding {
        Encoding::RLE => {
            let len = take(page, 4)?.get_u32_le();
            Hybrid::new(take(page, len as usize)?, 1)
        }
        // Long out of use, and packed from the other end of each byte.
        #[expect(deprecated)]
        Encoding::BIT_PACKED => {
            let bytes = take(page, count.div_ceil(8))?;
            Ok(Hybrid::of_bits(
                bytes.iter().map(|byte| byte.reverse_bits()).collect(),
            ))
        }
        _ => Err(damaged("a page's levels have an invalid encoding")),
    }
}

pub(super) fn take(page: &mut Bytes, len: usize) -> Result<Bytes> {
    if len > page.len() {
        return Err(cut_short());
    }
    Ok(page.split_to(len))
}
