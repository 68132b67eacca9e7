//! Integers, dates, timestamps and decimals within 64 bits.

use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::data_type::Int96;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;
use sandbar_columnar::{Block, Picked, RowMask, bounds};

use super::pages::take;
use super::{Values, external, spread};

/// If fewer than one row in this many is wanted, only those are looked up in the dictionary.
const SPARSE: usize = 4;

/// How a value is written in the `PLAIN` encoding.
#[derive(Clone, Copy, Debug)]
pub(in crate::delta::parquet) enum Layout {
    /// Four bytes, of which the type may use fewer.
    Int32 {
        unused_bits: u32,
    },
    Int64,
    /// A timestamp as nanoseconds and a day.
    Int96,
    BigEndian {
        bytes: usize,
    },
}

impl Layout {
    pub(super) fn of(
        leaf: &ColumnDescriptor,
        stored: &DataType,
        wanted: &DataType,
    ) -> Option<Self> {
        use DataType::{Date32, Decimal128, Int8, Int16, Timestamp};
        let keeps_values = match (stored, wanted) {
            (Date32, Date32) => true,
            (Timestamp(unit, _), Timestamp(TimeUnit::Microsecond, _)) => {
                *unit == TimeUnit::Microsecond
            }
            (Decimal128(digits, scale), Decimal128(room, wanted_scale)) => {
                digits <= room && scale == wanted_scale
            }
            _ => {
                stored.is_signed_integer()
                    && wanted.is_signed_integer()
                    && stored.primitive_width() <= wanted.primitive_width()
            }
        };
        let layout = match (leaf.physical_type(), stored) {
            (PhysicalType::INT32, Int8) => Self::Int32 { unused_bits: 24 },
            (PhysicalType::INT32, Int16) => Self::Int32 { unused_bits: 16 },
            (PhysicalType::INT32, _) => Self::Int32 { unused_bits: 0 },
            (PhysicalType::INT64, _) => Self::Int64,
            (PhysicalType::INT96, _) => Self::Int96,
            (PhysicalType::FIXED_LEN_BYTE_ARRAY, _) if (1..=8).contains(&leaf.type_length()) => {
                Self::BigEndian {
                    bytes: leaf.type_length() as usize,
                }
            }
            _ => return None,
        };
        keeps_values.then_some(layout)
    }

    fn read(self, page: &mut Bytes, count: usize, values: &mut Vec<i64>) -> Result<()> {
        match self {
            Self::Int32 { unused_bits } => append(page, count, values, |bytes| {
                (i32::from_le_bytes(bytes) << unused_bits >> unused_bits).into()
            }),
            Self::Int64 => append(page, count, values, i64::from_le_bytes),
            Self::Int96 => append(page, count, values, |bytes: [u8; 12]| {
                let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at]);
                let mut value = Int96::new();
                value.set_data(word(0), word(1), word(2));
                value.to_micros()
            }),
            Self::BigEndian { bytes } => {
                let unused_bits = 64 - 8 * bytes;
                values.extend(take(page, count * bytes)?.chunks_exact(bytes).map(|value| {
                    let value = value
                        .iter()
                        .fold(0, |sum, byte| sum << 8 | i64::from(*byte));
                    value << unused_bits >> unused_bits
                }));
                Ok(())
            }
        }
    }
}

fn append<const SIZE: usize>(
    page: &mut Bytes,
    count: usize,
    values: &mut Vec<i64>,
    convert: impl Fn([u8; SIZE]) -> i64,
) -> Result<()> {
    let bytes = take(page, count * SIZE)?;
    values.extend(bytes.as_chunks().0.iter().map(|value| convert(*value)));
    Ok(())
}

enum Dictionary {
    /// Offsets from the least entry. Half the size, they are quicker to look up and to narrow.
    Narrow {
        base: i64,
        offsets: Vec<u32>,
    },
    Wide(Vec<i64>),
}

pub(super) struct Integers {
    layout: Layout,
    dictionary: Dictionary,
    values: Vec<i64>,
    offsets: Vec<u32>,
}

impl Integers {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            dictionary: Dictionary::Wide(Vec::new()),
            values: Vec::new(),
            offsets: Vec::new(),
        }
    }
}

impl Values for Integers {
    fn set_dictionary(&mut self, mut page: Bytes, count: usize) -> Result<()> {
        let mut entries = Vec::new();
        self.layout.read(&mut page, count, &mut entries)?;
        self.dictionary = match bounds(&entries) {
            Some((base, max)) if max.abs_diff(base) <= u32::MAX.into() => {
                let offsets = entries.iter().map(|entry| entry.wrapping_sub(base) as u32);
                Dictionary::Narrow {
                    base,
                    offsets: offsets.collect(),
                }
            }
            _ => Dictionary::Wide(entries),
        };
        Ok(())
    }

    fn push_plain(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        self.layout.read(page, count, &mut self.values)
    }

    fn push_codes(&mut self, codes: &[u32]) {
        let codes = codes.iter().map(|code| *code as usize);
        match &self.dictionary {
            Dictionary::Narrow { base, offsets } => {
                self.values
                    .extend(codes.map(|code| base + i64::from(offsets[code])));
            }
            Dictionary::Wide(entries) => self.values.extend(codes.map(|code| entries[code])),
        }
    }

    fn clear(&mut self) {
        self.values.clear();
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<Block> {
        if let Some(nulls) = &nulls {
            self.values = spread(&self.values, nulls, self.values[0]);
        }
        Block::of_integers(0, &self.values, nulls).map_err(external)
    }

    fn coded(
        &mut self,
        codes: &[u32],
        nulls: Option<NullBuffer>,
        wanted: &RowMask,
    ) -> Result<Block> {
        let Dictionary::Narrow {
            base,
            offsets: entries,
        } = &self.dictionary
        else {
            self.push_codes(codes);
            return self.finish(nulls);
        };
        let spread_codes = nulls.as_ref().map(|nulls| spread(codes, nulls, codes[0]));
        let codes = spread_codes.as_deref().unwrap_or(codes);
        let offsets = &mut self.offsets;
        offsets.resize(codes.len(), 0);
        if wanted.count() * SPARSE < codes.len()
            && let Picked::Rows(rows) = wanted.picked()
        {
            offsets.fill(entries[codes[0] as usize]);
            for row in rows.values().iter().map(|row| usize::from(*row)) {
                offsets[row] = entries[codes[row] as usize];
            }
        } else {
            let entries = &entries[..];
            for (offset, code) in offsets.iter_mut().zip(codes) {
                *offset = entries[*code as usize];
            }
        }
        Block::of_integers(*base, offsets, nulls).map_err(external)
    }
}
