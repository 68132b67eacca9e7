//! `lower` and `upper`. They change one code point at a time, so `ß` has no upper case.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    let lower = |call: &Call| convert(call, str::make_ascii_lowercase, to_lower);
    let upper = |call: &Call| convert(call, str::make_ascii_uppercase, to_upper);
    registry
        .function("lower", "Converts to lower case.")
        .infallible()
        .scalar("(varchar(x)) -> varchar(x)", lower)
        .scalar("(char(x)) -> char(x)", lower);
    registry
        .function("upper", "Converts to upper case.")
        .infallible()
        .scalar("(varchar(x)) -> varchar(x)", upper)
        .scalar("(char(x)) -> char(x)", upper);
}

fn convert(
    call: &Call,
    convert_ascii: impl Fn(&mut str),
    convert_character: fn(char) -> char,
) -> Result<ArrayRef> {
    call.write(|out, text: &str| {
        if text.is_ascii() {
            out.push_str(text);
            convert_ascii(out);
        } else {
            out.extend(text.chars().map(convert_character));
        }
        Ok(())
    })
}

fn to_lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

fn to_upper(character: char) -> char {
    let mut upper = character.to_uppercase();
    let code = u32::from(character);
    let single = match code {
        _ if upper.len() == 1 => upper.next(),
        // Of the letters whose full upper case is longer, only Greek with an iota below has one.
        0x1F80..=0x1FAF => char::from_u32(code | 8),
        0x1FB3 | 0x1FC3 | 0x1FF3 => char::from_u32(code + 9),
        _ => None,
    };
    single.unwrap_or(character)
}
