//! The numeric conversions of `format`.

use std::fmt::{LowerExp, Write};

use super::digits::Digits;
use super::specifier::Specifier;

pub(super) fn write_integer(out: &mut String, specifier: &Specifier, integer: i64) {
    let (prefix, digits) = match specifier.conversion {
        'o' => ("0", format!("{integer:o}")),
        'x' => ("0x", format!("{integer:x}")),
        _ => {
            return write_signed(out, specifier, integer < 0, true, |out| {
                Digits::of_decimal(integer.into(), 0).write_fixed(out, 0, specifier.has(','));
            });
        }
    };
    out.push_str(if specifier.has('#') { prefix } else { "" });
    let start = out.len();
    out.push_str(&digits);
    pad_with_zeros(out, specifier, start);
}

pub(super) fn write_float(out: &mut String, specifier: &Specifier, x: f64) {
    if x.is_nan() {
        return out.push_str("NaN");
    }
    write_signed(
        out,
        specifier,
        x.is_sign_negative(),
        x.is_finite(),
        |out| match x.is_finite() {
            true => write_magnitude(out, specifier, Digits::of_float(x.abs())),
            false => out.push_str("Infinity"),
        },
    );
}

pub(super) fn write_decimal(out: &mut String, specifier: &Specifier, unscaled: i128, scale: u8) {
    write_signed(out, specifier, unscaled < 0, true, |out| {
        write_magnitude(out, specifier, Digits::of_decimal(unscaled, scale));
    });
}

fn write_signed(
    out: &mut String,
    specifier: &Specifier,
    is_negative: bool,
    is_finite: bool,
    magnitude: impl FnOnce(&mut String),
) {
    let in_parentheses = is_negative && specifier.has('(');
    out.extend(match is_negative {
        true => Some(if in_parentheses { '(' } else { '-' }),
        false => ['+', ' '].into_iter().find(|flag| specifier.has(*flag)),
    });
    let start = out.len();
    magnitude(out);
    out.extend(in_parentheses.then_some(')'));
    if is_finite {
        pad_with_zeros(out, specifier, start);
    }
}

/// `out` holds just this field.
fn pad_with_zeros(out: &mut String, specifier: &Specifier, at: usize) {
    if specifier.has('0') {
        out.insert_str(at, &"0".repeat(specifier.width.saturating_sub(out.len())));
    }
}

fn write_magnitude(out: &mut String, specifier: &Specifier, mut digits: Digits) {
    let precision = specifier.precision.unwrap_or(6) as i64;
    let significant = match specifier.conversion {
        'f' => digits.exponent + 1 + precision,
        'e' => precision + 1,
        _ => precision.max(1),
    };
    digits.round(significant);
    let fixed_places = match specifier.conversion {
        'f' => Some(precision),
        'g' if digits.is_zero_with_places() => None,
        'g' if (-4..significant).contains(&digits.exponent) => {
            Some(significant - 1 - digits.exponent)
        }
        _ => None,
    };
    let places = fixed_places.unwrap_or(significant - 1) as usize;
    match fixed_places {
        Some(_) => digits.write_fixed(out, places, specifier.has(',')),
        None => digits.write_mantissa(out, places),
    }
    out.extend((places == 0 && specifier.has('#')).then_some('.'));
    if fixed_places.is_none() {
        let _ = write!(out, "e{:+03}", digits.exponent);
    }
}

/// As `Double.toString` does: `1.0`, `0.001` and `1.0E7`.
pub(super) fn write_float_text<T: LowerExp + Into<f64> + Copy>(out: &mut String, x: T) {
    let wide: f64 = x.into();
    if wide.is_nan() {
        return out.push_str("NaN");
    }
    out.extend(wide.is_sign_negative().then_some('-'));
    if wide.is_infinite() {
        return out.push_str("Infinity");
    }
    let digits = Digits::of_float(x);
    if (-3..7).contains(&digits.exponent) {
        let places = digits.further_digits() as i64 - digits.exponent;
        digits.write_fixed(out, places.max(1) as usize, false);
    } else {
        digits.write_mantissa(out, digits.further_digits().max(1));
        let _ = write!(out, "E{}", digits.exponent);
    }
}

/// As `BigDecimal.toString` does: `1.50` and `1E-8`.
pub(super) fn write_decimal_text(out: &mut String, unscaled: i128, scale: u8) {
    let digits = Digits::of_decimal(unscaled, scale);
    out.extend((unscaled < 0).then_some('-'));
    if digits.exponent >= -6 {
        digits.write_fixed(out, scale.into(), false);
    } else {
        digits.write_mantissa(out, digits.further_digits());
        let _ = write!(out, "E{}", digits.exponent);
    }
}
