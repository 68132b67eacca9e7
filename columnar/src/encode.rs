//! Chooses the compact form of each decoded array.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, DictionaryArray, StringViewArray, new_null_array,
};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::Result;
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

/// Encodes the consecutive arrays of one column.
pub struct Encoder {
    data_type: DataType,
    retention: Retention,
    /// The last dictionary seen and our entries for it, which its blocks share.
    dictionary: Option<(ArrayData, ArrayRef)>,
}

impl Encoder {
    pub fn new(data_type: DataType, retention: Retention) -> Self {
        Self {
            data_type,
            retention,
            dictionary: None,
        }
    }

    /// Takes an array of the column's type, or one of the two forms that Parquet decodes faster:
    /// a dictionary with 32-bit keys, and `Decimal64` of the same scale.
    pub fn encode(&mut self, array: ArrayRef) -> Result<Block> {
        let len = array.len();
        let nulls = array.logical_nulls().filter(|n| n.null_count() > 0);
        if nulls.as_ref().is_some_and(|n| n.null_count() == len) {
            return Ok(Block::constant(&new_null_array(&self.data_type, 1), len));
        }
        let values = if let Some(integers) = Integers::encode(&array) {
            Values::Integers(integers)
        } else if let Some(dictionary) = array.as_dictionary_opt::<Int32Type>() {
            self.adopt_dictionary(dictionary)?
        } else if let Some(text) = array.as_string_view_opt()
            && self.retention == Retention::Cached
        {
            build_dictionary(text).map_or_else(|| pack_text(text), Ok)?
        } else {
            Values::Plain(array)
        };
        Ok(Block { len, nulls, values })
    }

    fn adopt_dictionary(&mut self, array: &DictionaryArray<Int32Type>) -> Result<Values> {
        let source = array.values().to_data();
        let entries = match &self.dictionary {
            Some((last, entries)) if last.ptr_eq(&source) => Arc::clone(entries),
            _ => {
                let values = cast(array.values(), &self.data_type)?;
                let entries = concat(&[&values, &new_null_array(&self.data_type, 1)])?;
                self.dictionary = Some((source, Arc::clone(&entries)));
                entries
            }
        };
        let (keys, null_code) = (array.keys(), array.values().len() as u64);
        let codes = if keys.null_count() == 0 {
            Codes::new(keys.values(), null_code.saturating_sub(1), |key| key as u64)
        } else {
            let codes = keys.iter().map(|key| key.map_or(null_code, |k| k as u64));
            Codes::new(&codes.collect::<Vec<_>>(), null_code, |code| code)
        };
        Ok(Values::Dictionary { entries, codes })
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
