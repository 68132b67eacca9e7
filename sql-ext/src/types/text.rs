//! Values as a cast to `varchar` writes them.

use std::fmt::Write;

use super::Zoned;
use super::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days};

/// Writes at least `width` digits.
fn write_padded(out: &mut String, number: impl itoa::Integer, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

fn write_two(out: &mut String, separator: char, number: i64) {
    out.push(separator);
    out.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit as u8)));
}

pub fn write_date(out: &mut String, days: i32) {
    let (year, month, day) = civil_from_days(days.into());
    if year < 0 {
        out.push('-');
    }
    write_padded(out, year.abs(), 4);
    write_two(out, '-', month.into());
    write_two(out, '-', day.into());
}

pub fn write_time(out: &mut String, micros: i64, precision: u8) {
    let seconds = micros / MICROS_PER_SECOND;
    write_padded(out, seconds / 3600, 2);
    write_two(out, ':', seconds / 60 % 60);
    write_two(out, ':', seconds % 60);
    if precision > 0 {
        out.push('.');
        write_padded(out, micros % MICROS_PER_SECOND, 6);
        out.truncate(out.len() - 6_usize.saturating_sub(precision.into()));
    }
}

pub fn write_zoned_time(out: &mut String, time: Zoned, precision: u8) {
    write_time(out, time.time_of_day(), precision);
    let minutes = i64::from(time.zone.offset_seconds(0) / 60);
    write_two(out, if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60);
    write_two(out, ':', minutes.abs() % 60);
}

pub fn write_timestamp(out: &mut String, local: i64, precision: u8) {
    const FIRST_DAY_OF_YEAR_10000: i64 = 2_932_897;
    let days = local.div_euclid(MICROS_PER_DAY);
    if days >= FIRST_DAY_OF_YEAR_10000 {
        out.push('+');
    }
    write_date(out, days as i32);
    out.push(' ');
    write_time(out, local.rem_euclid(MICROS_PER_DAY), precision);
}

pub fn write_year_month(out: &mut String, months: i32) {
    let (sign, months) = (if months < 0 { "-" } else { "" }, months.unsigned_abs());
    let _ = write!(out, "{sign}{}-{}", months / 12, months % 12);
}

pub fn write_day_second(out: &mut String, millis: i64) {
    const MILLIS_PER_DAY: i64 = MICROS_PER_DAY / 1000;
    let sign = if millis < 0 { "-" } else { "" };
    let _ = write!(out, "{sign}{} ", (millis / MILLIS_PER_DAY).abs());
    write_time(out, (millis % MILLIS_PER_DAY).abs() * 1000, 3);
}

/// As `1.5E0`: a `double` with the fewest digits that give it back, a `real` with at most seven.
pub fn write_double<F: Into<f64>>(out: &mut String, value: F) {
    let wide: f64 = value.into();
    if wide.is_nan() {
        return out.push_str("NaN");
    }
    if wide.is_infinite() {
        return out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    }
    if wide == 0.0 {
        return out.push_str(if wide.is_sign_negative() {
            "-0E0"
        } else {
            "0E0"
        });
    }
    let start = out.len();
    let _ = match size_of::<F>() == size_of::<f32>() {
        true => write!(
            out,
            "{:.6e}",
            (wide as f32).to_string().parse().unwrap_or(wide)
        ),
        false => write!(out, "{wide:e}"),
    };
    if !out[start..].contains('.') {
        out.truncate(start);
        let _ = write!(out, "{wide:.1e}");
    }
    let exponent = out.rfind('e').unwrap_or(start);
    let digits = out[..exponent].trim_end_matches('0');
    out.replace_range(
        digits.len()..=exponent,
        if digits.ends_with('.') { "0E" } else { "E" },
    );
}

pub fn write_decimal(out: &mut String, unscaled: i128, scale: u8) {
    if unscaled < 0 {
        out.push('-');
    }
    let scale = usize::from(scale);
    match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => write_padded(out, small, scale + 1),
        Err(_) => write_padded(out, unscaled.unsigned_abs(), scale + 1),
    }
    if scale > 0 {
        out.insert(out.len() - scale, '.');
    }
}
