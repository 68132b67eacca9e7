//! Values of any type as keys to hash and to sort by.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::{is_null, map_leaves};
use crate::semantics::compare::{Nan, canonical, with_nan};

/// Equal where values are not distinct (NULL, NaN and both zeros), and ordered with NULL last.
/// Keys from different arrays of one type can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key<'a> {
    Number(i64),
    Bytes(&'a [u8]),
    Null,
}

pub type KeyMap<K, V> = foldhash::HashMap<K, V>;

pub struct Keys {
    encoded: Encoded,
    nulls: Option<NullBuffer>,
}

enum Encoded {
    Numbers(ScalarBuffer<i64>),
    Text(StringViewArray),
    Rows(Rows),
}

impl Keys {
    /// NaN sorts after all numbers.
    pub fn new(values: &ArrayRef) -> Result<Self> {
        Self::encode(&canonical(values)?)
    }

    /// NaN sorts before all numbers.
    pub fn with_nan_first(values: &ArrayRef) -> Result<Self> {
        Self::encode(&map_leaves(values, &|leaf| with_nan(leaf, Nan::Lowest))?)
    }

    fn encode(values: &ArrayRef) -> Result<Self> {
        use DataType::*;
        let encoded = match values.data_type() {
            Boolean | Int8 | Int16 | Int32 | Int64 | Date32 | Time64(_) | Timestamp(..)
            | Duration(_) => {
                let numbers = cast(values, &Int64)?;
                Encoded::Numbers(numbers.as_primitive::<Int64Type>().values().clone())
            }
            Decimal128(..=18, _) => {
                let unscaled = values.as_primitive::<Decimal128Type>().values();
                Encoded::Numbers(unscaled.iter().map(|value| *value as i64).collect())
            }
            Float64 => {
                let numbers = values.as_primitive::<Float64Type>().values();
                Encoded::Numbers(numbers.iter().map(|value| ordered_bits(*value)).collect())
            }
            Utf8View => Encoded::Text(values.as_string_view().clone()),
            other => {
                let options = SortOptions::default().nulls_last();
                let field = SortField::new_with_options(other.clone(), options);
                let converter = RowConverter::new(vec![field])?;
                Encoded::Rows(converter.convert_columns(std::slice::from_ref(values))?)
            }
        };
        let nulls = values.logical_nulls();
        Ok(Self { encoded, nulls })
    }

    #[inline]
    pub fn get(&self, position: usize) -> Key<'_> {
        if is_null(&self.nulls, position) {
            return Key::Null;
        }
        match &self.encoded {
            Encoded::Numbers(numbers) => Key::Number(numbers[position]),
            Encoded::Text(text) => Key::Bytes(text.value(position).as_bytes()),
            Encoded::Rows(rows) => Key::Bytes(rows.row(position).data()),
        }
    }
}

/// The keys met in the current row. Each is stamped with its last row, so nothing is ever cleared.
pub struct Seen<'a> {
    keys: &'a Keys,
    last_rows: KeyMap<Key<'a>, usize>,
}

impl<'a> Seen<'a> {
    pub fn new(keys: &'a Keys) -> Self {
        let last_rows = KeyMap::default();
        Self { keys, last_rows }
    }

    /// Whether the key at a position is new to the row.
    #[inline]
    pub fn insert(&mut self, row: usize, position: u32) -> bool {
        self.last_rows.insert(self.keys.get(position as usize), row) != Some(row)
    }

    #[inline]
    pub fn contains(&self, row: usize, position: u32) -> bool {
        self.last_rows.get(&self.keys.get(position as usize)) == Some(&row)
    }
}

/// An integer that sorts as the float does.
fn ordered_bits(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// One end of the order. NaN is the last choice at either end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extreme {
    Min,
    Max,
}

impl Extreme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// The keys to give to [`Extreme::rank`].
    pub fn keys(self, values: &ArrayRef) -> Result<Keys> {
        match self {
            Self::Min => Keys::new(values),
            Self::Max => Keys::with_nan_first(values),
        }
    }

    /// `Less` if `left` is nearer to this end.
    #[inline]
    pub fn rank(self, left: Key, right: Key) -> Ordering {
        match self {
            Self::Min => left.cmp(&right),
            Self::Max => right.cmp(&left),
        }
    }
}
