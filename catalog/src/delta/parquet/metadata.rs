//! Reads the footer and the page index of a Parquet file that may be damaged.
//!
//! The `parquet` crate reserves memory by three counts before it has seen what they count: those
//! of row groups, of a group's fields and of a chunk's pages. A reservation that fails ends the
//! process, so the counts are checked first.

use bytes::Buf;
use parquet::DecodeResult;
use parquet::arrow::async_reader::MetadataFetch;
use parquet::errors::{ParquetError, Result};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, ParquetMetaDataReader,
};

use super::flat::take_varint;
use super::page_index::without_unsound_index;

/// How much of a file's end is read in the hope that it holds the footer and the page index.
const TAIL: u64 = 128 << 10;
/// The crate recurses once for each level of the schema.
const MAX_SCHEMA_DEPTH: usize = 1_000;
/// Parquet's own Thrift structures nest less than half as deep.
const MAX_THRIFT_DEPTH: usize = 32;

/// Types in Thrift's compact protocol.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// The ids of `FileMetaData.schema` and `SchemaElement.num_children`.
const SCHEMA: u64 = 2;
const CHILDREN: u64 = 5;

/// The footer of a file of `size` bytes, without the page index.
pub async fn read_metadata(mut file: impl MetadataFetch, size: u64) -> Result<ParquetMetaData> {
    let too_short = || ParquetError::EOF("the file is shorter than its footer".into());
    let end = size.checked_sub(FOOTER_SIZE as u64).ok_or_else(too_short)?;
    let tail = file.fetch(size.saturating_sub(TAIL)..size).await?;
    let (before, last) = tail.split_last_chunk().ok_or_else(too_short)?;
    let last = FooterTail::try_new(last)?;
    if last.is_encrypted_footer() {
        return Err(ParquetError::NYI("its footer is encrypted".into()));
    }
    let length = last.metadata_length();
    let start = end.checked_sub(length as u64).ok_or_else(too_short)?;
    let footer = match before.len().checked_sub(length) {
        Some(at) => tail.slice(at..before.len()),
        None => file.fetch(start..end).await?,
    };
    Thrift(&footer).footer().ok_or_else(|| damaged("footer"))?;
    ParquetMetaDataReader::decode_metadata(&footer)
}

/// Adds the page index, if the file has a sound one.
pub(super) async fn with_page_index(
    metadata: ParquetMetaData,
    mut file: impl MetadataFetch,
    size: u64,
) -> Result<ParquetMetaData> {
    let chunks = metadata.row_groups().iter().flat_map(|it| it.columns());
    let indexes = Vec::from_iter(chunks.filter_map(|it| it.offset_index_offset()));
    let mut decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(size, metadata)?
        .with_page_index_policy(PageIndexPolicy::Optional);
    loop {
        let ranges = match decoder.try_decode()? {
            DecodeResult::NeedsData(ranges) => ranges,
            DecodeResult::Data(metadata) => return Ok(without_unsound_index(metadata)),
            DecodeResult::Finished => return Err(damaged("page index")),
        };
        for range in ranges {
            let bytes = file.fetch(range.clone()).await?;
            let pages = |index: &i64| {
                let at = u64::try_from(*index).ok()?.checked_sub(range.start)?;
                let mut index = Thrift(bytes.get(at as usize..)?);
                index.byte().filter(|header| header & 15 == LIST)?;
                Some(index.list()?.0)
            };
            if indexes.iter().filter_map(pages).max() > Some(bytes.len() as u64) {
                return Err(damaged("page index"));
            }
            decoder.push_range(range, bytes)?;
        }
    }
}

fn damaged(part: &str) -> ParquetError {
    ParquetError::General(format!("its {part} is damaged"))
}

/// What is left to read. Each method gives `None` if that is not what it claims to be.
struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn footer(&mut self) -> Option<()> {
        self.fields(|thrift, id, kind| match id {
            SCHEMA => thrift.schema(),
            _ => thrift.skip(kind, MAX_THRIFT_DEPTH),
        })
    }

    /// A list of the nodes of a tree, each before its children.
    fn schema(&mut self) -> Option<()> {
        // How many children each open group still awaits.
        let mut open: Vec<u64> = Vec::new();
        for _ in 0..self.list()?.0 {
            let mut children = 0;
            self.fields(|thrift, id, kind| match id {
                CHILDREN => thrift.count().map(|count| children = count),
                _ => thrift.skip(kind, MAX_THRIFT_DEPTH),
            })?;
            if let Some(awaited) = open.last_mut() {
                *awaited -= 1;
            }
            open.push(children);
            while open.pop_if(|awaited| *awaited == 0).is_some() {}
            (open.len() <= MAX_SCHEMA_DEPTH).then_some(())?;
        }
        open.is_empty().then_some(())
    }

    /// Has `value` read each field of a structure, given its id and type.
    fn fields(&mut self, mut value: impl FnMut(&mut Self, u64, u8) -> Option<()>) -> Option<()> {
        let mut id: u64 = 0;
        loop {
            let header = self.byte()?;
            id = match (header >> 4, header & 15) {
                (_, 0) => return Some(()),
                (0, _) => self.count()?,
                (step, _) => id.checked_add(step.into())?,
            };
            value(self, id, header & 15)?;
        }
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        let length = match kind {
            TRUE | FALSE => 0,
            BYTE => 1,
            DOUBLE => 8,
            BINARY => take_varint(&mut self.0)?,
            I16..=I64 => return take_varint(&mut self.0).map(drop),
            STRUCT => return self.fields(|thrift, _, kind| thrift.skip(kind, depth)),
            LIST => match self.list()? {
                (length, TRUE | FALSE) => length,
                (length, kind) => return (0..length).try_for_each(|_| self.skip(kind, depth)),
            },
            _ => return None,
        };
        self.0.split_off(..length as usize).map(drop)
    }

    /// The number and the type of a list's elements.
    fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        let length = match header >> 4 {
            15 => take_varint(&mut self.0)?,
            short => short.into(),
        };
        Some((length, header & 15))
    }

    /// An integer that must not be negative. Its lowest bit is its sign.
    fn count(&mut self) -> Option<u64> {
        let zigzag = take_varint(&mut self.0)?;
        zigzag.is_multiple_of(2).then_some(zigzag / 2)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }
}
