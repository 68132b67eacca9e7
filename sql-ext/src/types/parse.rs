//! Values as literals and casts from `varchar` read them. `None` means that the text is not one.

use std::str::FromStr;

use super::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, days_from_civil, days_in_month};
use super::{MAX_TIME_PRECISION, Zone};

/// What is left of a text.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn take(&mut self, symbol: char) -> bool {
        self.0
            .strip_prefix(symbol)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn expect(&mut self, symbol: char) -> Option<&mut Self> {
        self.take(symbol).then_some(self)
    }

    fn is_negative(&mut self) -> bool {
        !self.take('+') && self.take('-')
    }

    fn digits(&mut self) -> &'a str {
        let digits;
        (digits, self.0) = self
            .0
            .split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        digits
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<i64> {
        let digits = self.digits();
        let fits = (fewest..=most).contains(&digits.len());
        fits.then(|| {
            digits
                .bytes()
                .fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
        })
    }

    fn date(&mut self, fewest_year_digits: usize) -> Option<i64> {
        let sign = if self.is_negative() { -1 } else { 1 };
        let year = sign * self.number(fewest_year_digits, 9)?;
        let month = self.expect('-')?.number(1, 2)? as u32;
        let day = self.expect('-')?.number(1, 2)? as u32;
        let is_valid = (1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day);
        is_valid.then(|| days_from_civil(year, month, day))
    }

    fn time(&mut self, precision: u8) -> Option<Clock> {
        let hour = self.number(1, 2)?;
        let minute = self.expect(':')?.number(1, 2)?;
        let (mut second, mut fraction) = (0, "");
        if self.take(':') {
            second = self.number(1, 2)?;
            if self.take('.') {
                fraction = Some(self.digits()).filter(|digits| !digits.is_empty())?;
            }
        }
        let mut digits = fraction.bytes().map(|digit| i64::from(digit - b'0'));
        let kept = (0..precision).fold(0, |sum, _| sum * 10 + digits.next().unwrap_or(0));
        let rounded = kept + i64::from(digits.next() >= Some(5));
        let micros = ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND
            + rounded * 10_i64.pow((MAX_TIME_PRECISION - precision).into());
        let digits = fraction.len().min(MAX_TIME_PRECISION.into()) as u8;
        (hour < 24 && minute < 60 && second < 60).then_some(Clock {
            micros,
            digits,
            zone: None,
        })
    }
}

/// A time or a timestamp as it is written.
#[derive(Default)]
pub struct Clock {
    /// Local time.
    pub micros: i64,
    /// How many digits of a second were written, up to the most that we keep.
    pub digits: u8,
    pub zone: Option<Zone>,
}

pub fn date(text: &str) -> Option<i32> {
    let mut scanner = Scanner(text.trim_ascii());
    scanner
        .date(1)
        .filter(|_| scanner.0.is_empty())?
        .try_into()
        .ok()
}

/// Rounded to `precision` digits.
pub fn time(text: &str, precision: u8) -> Option<Clock> {
    let mut scanner = Scanner(text);
    let clock = scanner.time(precision).filter(|_| scanner.0.is_empty())?;
    Some(Clock {
        micros: clock.micros % MICROS_PER_DAY,
        ..clock
    })
}

/// `time [+hh:mm]`, rounded to `precision` digits.
pub fn zoned_time(text: &str, precision: u8) -> Option<Clock> {
    let mut scanner = Scanner(text.trim_ascii());
    let mut clock = scanner.time(precision)?;
    match scanner.0.trim_ascii_start() {
        "" => {}
        offset if matches!(offset.as_bytes(), [b'+' | b'-', _, _, b':', _, _]) => {
            clock.zone = Some(Zone::parse(offset)?)
        }
        _ => return None,
    }
    Some(clock)
}

/// `date [time] [zone]`, rounded to `precision` digits.
pub fn timestamp(text: &str, precision: u8) -> Option<Clock> {
    let mut scanner = Scanner(text.trim_ascii());
    let days = scanner.date(4)?;
    let has_time = scanner.take(' ') && scanner.0.starts_with(|c: char| c.is_ascii_digit());
    let mut clock = if has_time {
        scanner.time(precision)?
    } else {
        Clock::default()
    };
    clock.micros = days
        .checked_mul(MICROS_PER_DAY)?
        .checked_add(clock.micros)?;
    if !scanner.0.is_empty() {
        clock.zone = Some(Zone::parse(scanner.0.trim_ascii_start())?);
    }
    Some(clock)
}

pub fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |names: [&str; 3]| names.iter().any(|name| name.eq_ignore_ascii_case(text));
    match is_one_of(["true", "t", "1"]) {
        true => Some(true),
        false => is_one_of(["false", "f", "0"]).then_some(false),
    }
}

/// A `real` or a `double`, in Java's spellings.
pub fn float<F: FromStr>(text: &str) -> Option<F> {
    let text = text.trim_matches(|c| c <= ' ');
    if matches!(
        text.strip_prefix(['+', '-']).unwrap_or(text),
        "Infinity" | "NaN"
    ) {
        return text.parse().ok();
    }
    let text = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    if !text.ends_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    text.parse().ok().or_else(|| {
        let value = match size_of::<F>() == size_of::<f32>() {
            true => hexadecimal(text, f32::MANTISSA_DIGITS, f32::MIN_EXP),
            false => hexadecimal(text, f64::MANTISSA_DIGITS, f64::MIN_EXP),
        };
        format!("{:e}", value?).parse().ok()
    })
}

/// Such as `0x1.8p3`, rounded to the nearest float with that many bits and that least exponent.
#[cold]
fn hexadecimal(text: &str, bits: u32, min_exponent: i32) -> Option<f64> {
    let mut scanner = Scanner(text);
    let sign = if scanner.is_negative() { -1.0 } else { 1.0 };
    let digits = scanner.expect('0')?.0.strip_prefix(['x', 'X'])?;
    let (digits, exponent) = digits.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let mut mantissa: u128 = 0;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u128::from(digit.to_digit(16)?);
        if mantissa < 1 << 100 {
            mantissa = mantissa << 4 | digit;
        } else {
            // So far down, a digit can only break a tie.
            (mantissa, exponent) = (mantissa | u128::from(digit != 0), exponent + 4);
        }
    }
    let length = i64::from(u128::BITS - mantissa.leading_zeros());
    let dropped = (length.max(i64::from(min_exponent) - exponent) - i64::from(bits)).clamp(0, 120);
    if dropped > 0 {
        let below_half = (1_u128 << (dropped - 1)) - 1;
        mantissa = (mantissa + below_half + (mantissa >> dropped & 1)) >> dropped;
    }
    let exponent = (exponent + dropped).clamp(-5000, 5000) as i32;
    Some(sign * libm::scalbn(mantissa as f64, exponent))
}

/// The unscaled value, with a half rounded away from zero.
pub fn decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let mut scanner = Scanner(text);
    let is_negative = scanner.is_negative();
    let whole = scanner.digits();
    let fraction = if scanner.take('.') {
        scanner.digits()
    } else {
        ""
    };
    let exponent: i32 = match scanner.0.strip_prefix(['e', 'E']) {
        Some(exponent) => exponent.parse().ok()?,
        None => scanner.0.is_empty().then_some(0)?,
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut digits = whole
        .bytes()
        .chain(fraction.bytes())
        .map(|digit| i128::from(digit - b'0'));
    let wanted = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    // Past this many digits, anything but zero has overflowed.
    let most = (whole.len() + fraction.len()) as i64 + 40;
    let mut value: i128 = 0;
    for _ in 0..wanted.min(most) {
        value = value
            .checked_mul(10)?
            .checked_add(digits.next().unwrap_or(0))?;
    }
    value = value.checked_add((wanted >= 0 && digits.next() >= Some(5)).into())?;
    (value < 10_i128.pow(precision.into())).then_some(if is_negative { -value } else { value })
}

/// Java reads the decimal digits of every script. This gives them in ASCII, if the text has others.
#[cold]
pub fn with_ascii_digits(text: &str) -> Option<String> {
    const ZEROS: [u32; 36] = [
        0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66, 0xDE6,
        0xE50, 0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90,
        0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0,
        0xFF10,
    ];
    let digit = |c: char| {
        ZEROS
            .iter()
            .find_map(|zero| char::from_digit(u32::from(c).checked_sub(*zero)?, 10))
    };
    (!text.is_ascii()).then(|| text.chars().map(|c| digit(c).unwrap_or(c)).collect())
}

/// The digits of a UUID with its hyphens in place.
pub fn is_uuid(text: &str) -> bool {
    let is_in_place = |(i, byte): (usize, u8)| match i {
        8 | 13 | 18 | 23 => byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == 36 && text.bytes().enumerate().all(is_in_place)
}
