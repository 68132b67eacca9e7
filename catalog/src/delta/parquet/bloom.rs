//! The Bloom filters that some writers add to a row group, for lookups that bounds cannot narrow.

use arrow::datatypes::DataType;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use parquet::bloom_filter::Sbbf;
use sandbar_columnar::integer_of;
use sandbar_common::Result;

use super::decoder::WantedColumn;
use super::file_bytes::FileBytes;
use super::flat::{Form, Layout, take_varint};
use super::footer::Footer;

/// What a filter's header has after the size of its bits: three fields that name one choice each.
const HEADER_END: u64 = 13;

/// Where a column of a row group has its filter, and how its values were hashed.
pub(in crate::delta) struct BloomSource {
    start: u64,
    len: Option<u64>,
    hashed_as: DataType,
}

#[derive(Debug)]
pub(in crate::delta) struct BloomFilter {
    /// `None` if they are not valid. Rows can be read without them.
    bits: Option<Sbbf>,
    hashed_as: DataType,
}

impl BloomSource {
    /// `None` also if values are stored in another form than the table has them.
    pub(in crate::delta) fn of(
        footer: &Footer,
        row_group: usize,
        column: &WantedColumn,
    ) -> Option<Self> {
        let (form, chunk) = column.flat_form(footer, row_group)?;
        Some(Self {
            start: chunk.bloom_filter_offset()?.try_into().ok()?,
            len: chunk
                .bloom_filter_length()
                .and_then(|len| len.try_into().ok()),
            hashed_as: match form {
                Form::Strings => DataType::Utf8,
                Form::Integers(Layout::Int32 { unused_bits: 0 }) => DataType::Int32,
                Form::Integers(Layout::Int64) => DataType::Int64,
                Form::Integers(_) => return None,
            },
        })
    }

    pub(in crate::delta) async fn read(self, file: &FileBytes) -> Result<BloomFilter> {
        // Older writers tell the length only in the header.
        let len = match self.len {
            Some(len) => len,
            None => len_from_header(&self.fetch(file, HEADER_END).await?).unwrap_or(0),
        };
        let bits = Sbbf::from_bytes(&self.fetch(file, len).await?).ok();
        Ok(BloomFilter {
            bits: bits.filter(|bits| bits.num_blocks() > 0),
            hashed_as: self.hashed_as,
        })
    }

    async fn fetch(&self, file: &FileBytes, len: u64) -> Result<Bytes> {
        let range = self.start.min(file.size())..self.start.saturating_add(len).min(file.size());
        let parts = file.read(std::slice::from_ref(&range)).await?;
        Ok(parts.into_iter().next().unwrap_or_default())
    }
}

/// The header starts with a tag and twice the size of the bits.
fn len_from_header(header: &[u8]) -> Option<u64> {
    let mut rest = header.get(1..)?;
    let size = take_varint(&mut rest)? / 2;
    Some((header.len() - rest.len()) as u64 + HEADER_END + size)
}

impl BloomFilter {
    pub(in crate::delta) fn size(&self) -> usize {
        self.bits.as_ref().map_or(0, |bits| bits.num_blocks() * 32)
    }

    /// `value` has the column's type.
    pub(in crate::delta) fn may_hold(&self, value: &ScalarValue) -> bool {
        let Some(bits) = &self.bits else {
            return true;
        };
        match (
            &self.hashed_as,
            value.try_as_str().flatten(),
            integer_of(value),
        ) {
            (DataType::Utf8, Some(text), _) => bits.check(text),
            (DataType::Int32, _, Some(value)) => i32::try_from(value).is_ok_and(|v| bits.check(&v)),
            (DataType::Int64, _, Some(value)) => i64::try_from(value).is_ok_and(|v| bits.check(&v)),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use parquet::bloom_filter::Sbbf;

    #[test]
    fn a_header_tells_the_length_of_its_filter() {
        for size in [32, 64, 1 << 20] {
            let mut stored = Vec::new();
            Sbbf::new_with_num_of_bytes(size)
                .write(&mut stored)
                .unwrap();
            assert_eq!(
                super::len_from_header(&stored[..13]),
                Some(stored.len() as u64)
            );
        }
    }
}
