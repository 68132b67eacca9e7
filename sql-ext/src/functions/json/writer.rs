//! Writes JSON text as Trino does, to the letter: values are compared by their text.

use std::fmt::{Debug, LowerExp, Write};

use super::reader::{Malformed, Read, Reader, Text, Token};
use crate::types::text::write_decimal;

/// Characters beyond the basic plane are escaped, as surrogate pairs.
pub(super) fn write_string(out: &mut String, text: Text) {
    let needs_escape = |byte: u8| matches!(byte, b'"' | b'\\' | ..0x20 | 0xF0..);
    out.push('"');
    match text
        .as_plain()
        .filter(|plain| !plain.bytes().any(needs_escape))
    {
        Some(plain) => out.push_str(plain),
        None => text
            .utf16()
            .for_each(|unit| match char::from_u32(unit.into()) {
                Some('"') => out.push_str("\\\""),
                Some('\\') => out.push_str("\\\\"),
                Some('\u{8}') => out.push_str("\\b"),
                Some('\u{C}') => out.push_str("\\f"),
                Some('\n') => out.push_str("\\n"),
                Some('\r') => out.push_str("\\r"),
                Some('\t') => out.push_str("\\t"),
                Some(plain @ ' '..) => out.push(plain),
                _ => _ = write!(out, "\\u{unit:04X}"),
            }),
    }
    out.push('"');
}

/// Java's spelling: `0.001`, `100.0`, `1.0E7`, `NaN`.
pub(super) fn write_java_float(out: &mut String, value: impl Into<f64> + Debug + LowerExp + Copy) {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else if wide.is_nan() || wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        _ = write!(out, "{value:?}");
    } else {
        let mut scientific = format!("{value:e}");
        if !scientific.contains('.') {
            scientific = format!("{value:.1e}");
        }
        out.push_str(&scientific.replace('e', "E"));
    }
}

/// JSON has no NaN or infinity, so they are strings.
pub(super) fn write_float(out: &mut String, value: impl Into<f64> + Debug + LowerExp + Copy) {
    let quote = if value.into().is_finite() { "" } else { "\"" };
    out.push_str(quote);
    write_java_float(out, value);
    out.push_str(quote);
}

/// Java's spelling, which has an exponent below 10^-6: `1.50`, `1E-8`.
pub(super) fn write_java_decimal(out: &mut String, unscaled: i128, scale: u8) {
    let after_first_digit = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8;
    let exponent = i32::from(after_first_digit) - i32::from(scale);
    if exponent >= -6 {
        return write_decimal(out, unscaled, scale);
    }
    write_decimal(out, unscaled, after_first_digit);
    _ = write!(out, "E{exponent}");
}

pub(super) fn write_integer(out: &mut String, digits: &str) {
    out.push_str(if digits == "-0" { "0" } else { digits });
}

/// Separates an element or a member from the one before it, if any.
pub(super) fn write_comma(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

/// Starts a member of an object.
pub(super) fn write_key(out: &mut String, key: Text) {
    write_comma(out);
    write_string(out, key);
    out.push(':');
}

/// Writes the reader's next value, with its members as they come.
pub(super) fn copy_value(reader: &mut Reader, out: &mut String) -> Read<()> {
    match reader.token()? {
        Token::Null => out.push_str("null"),
        Token::Boolean(value) => out.push_str(if value { "true" } else { "false" }),
        Token::Integer(digits) => write_integer(out, digits),
        Token::Float(number) => write_float(out, number.parse::<f64>().or(Err(Malformed))?),
        Token::String(text) => write_string(out, text),
        Token::Array => {
            out.push('[');
            while reader.has_element()? {
                write_comma(out);
                copy_value(reader, out)?;
            }
            out.push(']');
        }
        Token::Object => {
            out.push('{');
            while let Some(key) = reader.key()? {
                write_key(out, key);
                copy_value(reader, out)?;
            }
            out.push('}');
        }
    }
    Ok(())
}
