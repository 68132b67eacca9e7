//! Splitting a string into an array, a map or one part.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, AsArray, MapArray, StringViewBuilder, StructArray,
};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use memchr::memmem::Finder;
use sandbar_common::{Result, bail};

use super::prefix_bytes;
use super::search::finder;
use crate::functions::kernel::{any_null, offsets, require, text_list_array, text_lists};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "split",
            "Splits at a delimiter, into at most a given number of parts.",
        )
        .scalar("(varchar(x), varchar) -> array(varchar(x))", split)
        .scalar("(varchar(x), varchar, bigint) -> array(varchar(x))", split);
    registry
        .function(
            "split_part",
            "The nth part between delimiters, or NULL if there are fewer.",
        )
        .scalar("(varchar(x), varchar, bigint) -> varchar(x)", split_part);
    registry
        .function(
            "split_to_map",
            "Splits into entries at one delimiter, and each into a key and a value at another.",
        )
        .scalar(
            "(varchar, varchar, varchar) -> map(varchar,varchar)",
            |call| split_to_map(call, false),
        );
    registry
        .function(
            "split_to_multimap",
            "Splits as `split_to_map` does, with all the values of each key.",
        )
        .scalar(
            "(varchar, varchar, varchar) -> map(varchar,array(varchar))",
            |call| split_to_map(call, true),
        );
}

/// The last of `limit` parts holds the rest of the text.
#[inline]
fn parts<'a>(text: &'a str, delimiter: &Finder, mut limit: usize) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        limit -= 1;
        let end = (limit > 0)
            .then(|| delimiter.find(text.as_bytes()))
            .flatten();
        rest = end.map(|end| &text[end + delimiter.needle().len()..]);
        Some(end.map_or(text, |end| &text[..end]))
    })
}

fn split(call: &Call) -> Result<ArrayRef> {
    let arrays = call.arrays()?;
    let (texts, delimiters) = (arrays[0].as_string_view(), arrays[1].as_string_view());
    let limits = arrays
        .get(2)
        .map(|limits| limits.as_primitive::<Int64Type>());
    let mut finders = call.cache(finder);
    text_lists(call, &arrays, |row, elements| {
        let limit = limits.map_or(i32::MAX.into(), |limits| limits.value(row));
        require(
            (1..=i32::MAX.into()).contains(&limit),
            "The limit of split must be a positive integer",
        )?;
        require(
            !delimiters.value(row).is_empty(),
            "The delimiter cannot be empty",
        )?;
        let delimiter = finders.get(delimiters.value(row))?;
        parts(texts.value(row), delimiter, limit as usize)
            .for_each(|part| elements.append_value(part));
        Ok(())
    })
}

/// An empty delimiter makes each character a part.
fn split_part(call: &Call) -> Result<ArrayRef> {
    if let Some(&[delimiter]) = call.text(1).map(str::as_bytes)
        && let Some(&ScalarValue::Int64(Some(n @ 1..))) = call.constant(2)
    {
        return call.map(|text: &str| Ok(nth_part(text, delimiter, n as usize)));
    }
    let mut finders = call.cache(finder);
    call.map(|(text, delimiter, n): (&str, &str, i64)| {
        require(n > 0, "The index of split_part must be greater than zero")?;
        let skipped = n as usize - 1;
        if delimiter.is_empty() {
            let rest = &text[prefix_bytes(text, skipped)..];
            return Ok((!rest.is_empty()).then(|| &rest[..prefix_bytes(rest, 1)]));
        }
        Ok(parts(text, finders.get(delimiter)?, usize::MAX).nth(skipped))
    })
}

/// Looks at eight bytes at a time: parts are too short to pay for a call of `memchr` each.
#[inline]
fn nth_part(text: &str, delimiter: u8, mut n: usize) -> Option<&str> {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7F; 8]);
    let (words, rest) = text.as_bytes().as_chunks::<8>();
    let last = || {
        let bytes = rest.iter().rev();
        bytes.fold(u64::MAX, |word, byte| word << 8 | u64::from(*byte))
    };
    let mut start = 0;
    for at in 0..=words.len() {
        let word = words
            .get(at)
            .map_or_else(last, |word| u64::from_le_bytes(*word));
        let differences = word ^ u64::from_le_bytes([delimiter; 8]);
        // The top bit of each byte that is zero.
        let mut found = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while found != 0 {
            let end = 8 * at + found.trailing_zeros() as usize / 8;
            if n == 1 {
                return text.get(start..end);
            }
            (start, n, found) = (end + 1, n - 1, found & (found - 1));
        }
    }
    text.get(start..).filter(|_| n == 1)
}

/// The keys in order of appearance, each with its values. A last entry may be empty.
fn entries<'a>(
    text: &'a str,
    between_entries: &str,
    after_key: &str,
) -> Result<Vec<(&'a str, Vec<&'a str>)>> {
    require(
        !between_entries.is_empty() && !after_key.is_empty(),
        "The delimiters cannot be empty",
    )?;
    require(
        between_entries != after_key,
        "The delimiters cannot be the same",
    )?;
    let mut entries: Vec<(&str, Vec<&str>)> = Vec::new();
    let mut positions = HashMap::new();
    for entry in text.split_terminator(between_entries) {
        let Some((key, value)) = entry
            .split_once(after_key)
            .filter(|(_, value)| !value.contains(after_key))
        else {
            bail!(
                InvalidFunctionArgument,
                "The entry '{entry}' must have the delimiter '{after_key}' exactly once"
            );
        };
        let position = *positions.entry(key).or_insert_with(|| {
            entries.push((key, Vec::new()));
            entries.len() - 1
        });
        entries[position].1.push(value);
    }
    Ok(entries)
}

fn split_to_map(call: &Call, keeps_all_values: bool) -> Result<ArrayRef> {
    let arrays = call.arrays()?;
    let nulls = any_null(&arrays);
    let (mut keys, mut values) = (StringViewBuilder::new(), StringViewBuilder::new());
    let (mut map_ends, mut list_ends) = (Vec::with_capacity(call.rows), Vec::new());
    for row in 0..call.rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let argument = |index: usize| arrays[index].as_string_view().value(row);
            for (key, its_values) in entries(argument(0), argument(1), argument(2))? {
                if its_values.len() > 1 && !keeps_all_values {
                    bail!(
                        InvalidFunctionArgument,
                        "Duplicate keys ({key}) are not allowed"
                    );
                }
                keys.append_value(key);
                its_values
                    .into_iter()
                    .for_each(|value| values.append_value(value));
                list_ends.push(values.len());
            }
        }
        map_ends.push(keys.len());
    }
    let values: ArrayRef = match keeps_all_values {
        true => text_list_array(&list_ends, values, None)?,
        false => Arc::new(values.finish()),
    };
    if let DataType::Map(field, is_sorted) = call.returns.arrow()
        && let DataType::Struct(fields) = field.data_type()
    {
        let entries =
            StructArray::try_new(fields.clone(), vec![Arc::new(keys.finish()), values], None)?;
        return Ok(Arc::new(MapArray::try_new(
            field,
            offsets(&map_ends)?,
            entries,
            nulls,
            is_sorted,
        )?));
    }
    bail!(Internal, "A map is not an Arrow map")
}
