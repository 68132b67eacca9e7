//! The length of a string, its parts, and padding it.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::{length, prefix_bytes};
use crate::functions::kernel::{limit_growth, require};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    let lengths = |call: &Call| call.map(|text: &str| Ok(length(text) as i64));
    registry
        .function("length", "The number of characters, or of bytes.")
        .infallible()
        .scalar("(varchar) -> bigint", lengths)
        .scalar("(char(x)) -> bigint", lengths);
    registry
        .function(
            "substr",
            "The part from a position on, up to a length. A negative position counts from the end.",
        )
        .alias("substring")
        .infallible()
        .scalar("(varchar(x), bigint) -> varchar(x)", suffixes)
        .scalar("(varchar(x), bigint, bigint) -> varchar(x)", parts)
        .scalar("(char(x), bigint) -> varchar(x)", suffixes)
        .scalar("(char(x), bigint, bigint) -> varchar(x)", parts);
    registry
        .function(
            "reverse",
            "Reverses the order of characters, bytes or elements.",
        )
        .scalar("(varchar(x)) -> varchar(x)", |call| {
            call.write(|out, text: &str| {
                out.extend(text.chars().rev());
                Ok(())
            })
        });
    registry
        .function("lpad", "Pads on the left to a length, or cuts to it.")
        .scalar("(varchar, bigint, varchar) -> varchar", |call| {
            call.write(|out, (text, size, padding): (&str, i64, &str)| {
                let (text, missing) = fit(text, size, padding)?;
                out.extend(padding.chars().cycle().take(missing));
                out.push_str(text);
                Ok(())
            })
        });
    registry
        .function("rpad", "Pads on the right to a length, or cuts to it.")
        .scalar("(varchar, bigint, varchar) -> varchar", |call| {
            call.write(|out, (text, size, padding): (&str, i64, &str)| {
                let (text, missing) = fit(text, size, padding)?;
                out.push_str(text);
                out.extend(padding.chars().cycle().take(missing));
                Ok(())
            })
        });
}

fn suffixes(call: &Call) -> Result<ArrayRef> {
    call.map(|(text, start): (&str, i64)| Ok(substring(text, start, i64::MAX)))
}

fn parts(call: &Call) -> Result<ArrayRef> {
    call.map(|(text, start, count): (&str, i64, i64)| Ok(substring(text, start, count)))
}

/// The characters or bytes that `substr` takes, counted from 0. They may lie past the end. A
/// position of 0, or before the start, gives none.
#[inline]
pub(in crate::functions) fn substring_range(
    start: i64,
    count: i64,
    length: impl FnOnce() -> usize,
) -> Range<usize> {
    let first = if start < 0 {
        start + length() as i64
    } else {
        start - 1
    };
    match (usize::try_from(first), usize::try_from(count)) {
        (Ok(first), Ok(count)) => first..first.saturating_add(count),
        _ => 0..0,
    }
}

#[inline]
fn substring(text: &str, start: i64, count: i64) -> &str {
    let range = substring_range(start, count, || length(text));
    let rest = &text[prefix_bytes(text, range.start)..];
    &rest[..prefix_bytes(rest, range.len())]
}

/// Checks the arguments of `lpad` and `rpad`, and returns the size.
pub(in crate::functions) fn ensure_padding(size: i64, padding: &[u8]) -> Result<usize> {
    require(size >= 0, "The length to pad to cannot be negative")?;
    require(!padding.is_empty(), "The padding cannot be empty")?;
    limit_growth(size as usize)?;
    Ok(size as usize)
}

/// As much of the text as fits, and the number of characters that it leaves missing.
fn fit<'a>(text: &'a str, size: i64, padding: &str) -> Result<(&'a str, usize)> {
    let size = ensure_padding(size, padding.as_bytes())?;
    let text = &text[..prefix_bytes(text, size)];
    Ok((text, size - length(text)))
}
