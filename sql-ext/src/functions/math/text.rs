//! Numbers as text: other bases, and units such as `K` and `MB`.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, i256};
use sandbar_common::{Result, error};

use crate::functions::Registry;
use crate::functions::kernel::require;
use crate::types::parse::with_ascii_digits;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("to_base", "Writes an integer in a base from 2 to 36.")
        .scalar("(bigint, bigint) -> varchar(64)", |call| {
            call.write(write_in_base)
        });
    registry
        .function("from_base", "Reads an integer in a base from 2 to 36.")
        .scalar("(varchar, bigint) -> bigint", |call| {
            call.map(|(text, base): (&str, i64)| {
                let in_ascii = with_ascii_digits(text);
                i64::from_str_radix(in_ascii.as_deref().unwrap_or(text), radix(base)?).map_err(
                    |_| {
                        error!(
                            InvalidFunctionArgument,
                            "Not a valid base-{base} number: {text}"
                        )
                    },
                )
            })
        });
    registry
        .function(
            "format_number",
            "Abbreviates a number with K, M, B, T or Q.",
        )
        .scalar("(bigint) -> varchar", |call| {
            call.map(|count: i64| Ok(abbreviate(count)))
        })
        .scalar("(double) -> varchar", |call| {
            call.map(|count: f64| Ok(abbreviate(count as i64)))
        });
    registry
        .function(
            "parse_data_size",
            "The bytes in a size such as `2.3MB`. Units run from B and kB to YB, by 1024.",
        )
        .alias("parse_presto_data_size")
        .scalar("(varchar) -> decimal(38,0)", |call| {
            call.map(parse_data_size)
        });
}

fn radix(base: i64) -> Result<u32> {
    require((2..=36).contains(&base), "The base must be from 2 to 36")?;
    Ok(base as u32)
}

fn write_in_base(out: &mut String, (value, base): (i64, i64)) -> Result<()> {
    let radix = radix(base)?;
    let (magnitude, base) = (value.unsigned_abs(), u64::from(radix));
    out.extend((value < 0).then_some('-'));
    for place in (0..=magnitude.checked_ilog(base).unwrap_or(0)).rev() {
        out.extend(char::from_digit(
            (magnitude / base.pow(place) % base) as u32,
            radix,
        ));
    }
    Ok(())
}

/// Keeps three digits of a positive number, and two places of a negative one.
fn abbreviate(count: i64) -> String {
    let (mut value, mut unit) = (count as f64, "");
    for larger in ["K", "M", "B", "T", "Q"] {
        if value.abs() >= 1000.0 {
            (value, unit) = (value / 1000.0, larger);
        }
    }
    let places = usize::from(value < 10.0) + usize::from(value < 100.0);
    // Only eighths can be exact ties, which Rust would round to even.
    if (value * 8.0).fract() == 0.0 {
        value *= 1.0 + f64::EPSILON;
    }
    let digits = format!("{value:.places$}");
    let digits = if places > 0 {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    format!("{digits}{unit}")
}

fn parse_data_size(text: &str) -> Result<i128> {
    const UNITS: [&str; 9] = ["B", "kB", "MB", "GB", "TB", "PB", "EB", "ZB", "YB"];
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - unit.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    let power = UNITS.iter().position(|known| *known == unit);
    let power = power.filter(|_| !digits.is_empty() && !fraction.contains('.'));
    let power =
        power.ok_or_else(|| error!(InvalidFunctionArgument, "Invalid data size: '{text}'"))?;
    let bytes = || {
        let scaled = i256::from_string(&digits)?.checked_mul(i256::from_i128(1 << (10 * power)))?;
        let divisor = i256::from_i128(10).checked_pow(fraction.len().try_into().ok()?)?;
        let bytes = scaled.checked_div(divisor)?.to_i128()?;
        (bytes < 10i128.pow(DECIMAL128_MAX_PRECISION.into())).then_some(bytes)
    };
    bytes().ok_or_else(|| {
        error!(
            NumericValueOutOfRange,
            "The data size '{text}' is out of range"
        )
    })
}
