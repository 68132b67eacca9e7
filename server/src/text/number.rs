//! Integers, decimals and floats as text.

use std::fmt::{Display, LowerExp};
use std::io::Write;

use arrow::datatypes::i256;

pub fn write_integer(value: impl Into<i64>, out: &mut Vec<u8>) {
    let value = value.into();
    if value < 0 {
        out.push(b'-');
    }
    write_digits(value.unsigned_abs(), 1, out);
}

/// Pads with zeros to `width`, which is at most 20.
pub fn write_digits(mut value: u64, width: usize, out: &mut Vec<u8>) {
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    while value > 0 {
        start -= 1;
        digits[start] = b'0' + (value % 10) as u8;
        value /= 10;
    }
    out.extend_from_slice(&digits[start.min(digits.len() - width)..]);
}

pub fn write_decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let start = out.len();
    match i64::try_from(unscaled) {
        Ok(narrow) => write_integer(narrow, out),
        Err(_) => write_display(unscaled, out),
    }
    place_point(start, scale, out);
}

pub fn write_wide_decimal(unscaled: i256, scale: i8, out: &mut Vec<u8>) {
    let start = out.len();
    write_display(unscaled, out);
    place_point(start, scale, out);
}

/// Divides the integer written at `out[start..]` by ten to the `scale`.
fn place_point(start: usize, scale: i8, out: &mut Vec<u8>) {
    let first_digit = start + usize::from(out[start] == b'-');
    let places = usize::from(scale.unsigned_abs());
    if scale > 0 {
        while out.len() - first_digit <= places {
            out.insert(first_digit, b'0');
        }
        out.insert(out.len() - places, b'.');
    } else if out[first_digit] != b'0' {
        out.resize(out.len() + places, b'0');
    }
}

pub fn write_real(value: f32, out: &mut Vec<u8>) {
    write_float(value, (1e-4..1e6).contains(&value.abs()), out);
}

pub fn write_double(value: f64, out: &mut Vec<u8>) {
    write_float(value, (1e-4..1e15).contains(&value.abs()), out);
}

/// The fewest digits that read back as the same float.
fn write_float<F: Copy + Display + LowerExp + Into<f64>>(
    value: F,
    without_exponent: bool,
    out: &mut Vec<u8>,
) {
    let wide: f64 = value.into();
    if without_exponent || wide == 0.0 || wide.is_nan() {
        write_display(value, out);
    } else if wide.is_infinite() {
        out.extend_from_slice(if wide < 0.0 {
            b"-Infinity"
        } else {
            b"Infinity"
        });
    } else {
        write_display(format_args!("{value:e}"), out);
        // Rust writes 1e7 and 1e-7, and Postgres 1e+07 and 1e-07.
        let digits = out
            .iter()
            .rev()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let exponent = out.len() - digits;
        if digits == 1 {
            out.insert(exponent, b'0');
        }
        if out[exponent - 1] == b'e' {
            out.insert(exponent, b'+');
        }
    }
}

fn write_display(value: impl Display, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = write!(out, "{value}");
}
