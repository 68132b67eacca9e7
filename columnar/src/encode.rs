//! Makes blocks of decoded values, each in its most compact form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use hashbrown::HashMap;

use crate::block::{Block, Values};
use crate::codes::Codes;
use crate::integers::Integers;

/// Strings get a dictionary if each occurs this many times on average.
const MIN_REPEATS: usize = 8;

/// How long blocks will live, and so how much work their encoding is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Cached,
    /// Filtered once and dropped.
    Transient,
}

impl Block {
    /// The compact form of any array.
    pub fn encode(array: ArrayRef, retention: Retention) -> Result<Self> {
        let len = array.len();
        let nulls = array.logical_nulls().filter(|n| n.null_count() > 0);
        if nulls.as_ref().is_some_and(|n| n.null_count() == len) {
            return Ok(Self::constant(&new_null_array(array.data_type(), 1), len));
        }
        let values = if let Some(integers) = Integers::encode(&array) {
            Values::Integers(integers)
        } else if let Some(text) = array.as_string_view_opt()
            && retention == Retention::Cached
        {
            build_dictionary(text).map_or_else(|| pack_text(text), Ok)?
        } else {
            Values::Plain(array)
        };
        Ok(Self { len, nulls, values })
    }

    /// `base` plus each of `values`, for any type that is an integer underneath. What lies under a
    /// NULL counts for the block's bounds.
    pub fn of_integers<T: Copy + Ord + Into<i128>>(
        base: i64,
        values: &[T],
        nulls: Option<NullBuffer>,
    ) -> Result<Self> {
        let Some(integers) = Integers::of(base, values) else {
            return internal_err!("a block has no integers, or some beyond 64 bits");
        };
        Ok(Self {
            len: values.len(),
            nulls,
            values: Values::Integers(integers),
        })
    }

    /// The last of `entries` must be NULL, and the code of the rows in `nulls` and of no others.
    pub fn of_codes(entries: ArrayRef, codes: &[u32], nulls: Option<NullBuffer>) -> Self {
        let usable = entries.len() - usize::from(nulls.is_none());
        let narrowed = Codes::new(codes, usable.saturating_sub(1) as u64, u64::from);
        Self {
            len: codes.len(),
            nulls,
            values: Values::Dictionary {
                entries,
                codes: narrowed,
            },
        }
    }
}

/// For repetitive strings that their writer stored plainly. Gives up as soon as there are too many.
fn build_dictionary(text: &StringViewArray) -> Option<Values> {
    const NULL: u32 = u32::MAX;
    let mut entries: Vec<Option<&str>> = Vec::new();
    let mut known: HashMap<&str, u32> = HashMap::new();
    let mut codes = Vec::with_capacity(text.len());
    for value in text {
        codes.push(value.map_or(NULL, |value| {
            *known.entry(value).or_insert_with(|| {
                entries.push(Some(value));
                entries.len() as u32 - 1
            })
        }));
        if entries.len() > text.len() / MIN_REPEATS {
            return None;
        }
    }
    let null_code = entries.len() as u32;
    entries.extend((text.null_count() > 0).then_some(None));
    let largest = entries.len().checked_sub(1)? as u64;
    Some(Values::Dictionary {
        codes: Codes::new(&codes, largest, |code| code.min(null_code).into()),
        // The builder's buffers have room to spare, which `gc` gives back.
        entries: Arc::new(StringViewArray::from_iter(entries).gc()),
    })
}

fn pack_text(text: &StringViewArray) -> Result<Values> {
    if text.lengths().map(u64::from).sum::<u64>() > i32::MAX as u64 {
        return Ok(Values::Plain(Arc::new(text.clone())));
    }
    let packed = cast(text, &DataType::Utf8)?;
    Ok(Values::Text(packed.as_string().clone()))
}
