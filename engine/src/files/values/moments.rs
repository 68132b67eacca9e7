//! Dates and timestamps as files spell them.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};
use sandbar_common::{Result, bail};
use sandbar_sql_ext::Zone;

/// The spellings of a date that are recognised beside ISO's. `%B` also takes `Jan`.
pub(super) const FORMATS: [&str; 15] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%d %B %Y",
    "%d. %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d-%B-%y",
];

/// A date, and the time and zone that may follow it.
pub(super) struct Moment<'a> {
    date: NaiveDate,
    time: Option<Time<'a>>,
    zone: &'a str,
}

struct Time<'a> {
    hour: u32,
    minute: u32,
    second: u32,
    /// Without trailing zeros.
    fraction: &'a str,
}

impl<'a> Moment<'a> {
    /// The date is ISO's, or else has this format.
    pub fn parse(text: &'a str, format: Option<&str>) -> Option<Self> {
        let written = |format| {
            let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
            // chrono would take the 24 of 1/2/24 for the year 24, and the 3 of 1/2/3 for 2003.
            let before = &text[..text.len() - rest.len()];
            let year_digits = before.bytes().rev().take_while(u8::is_ascii_digit).count();
            let has_year = (1000..=9999).contains(&date.year());
            (has_year && (!str::ends_with(format, "%y") || year_digits >= 2))
                .then_some((date, rest))
        };
        let (date, rest) = format.and_then(written).or_else(|| iso_date(text))?;
        if rest.is_empty() {
            let (time, zone) = (None, "");
            return Some(Self { date, time, zone });
        }
        let rest = rest.strip_prefix(", ").or(rest.strip_prefix(['T', ' ']))?;
        let (time, zone) = Time::parse(rest)?;
        let is_valid = zone.is_empty() || Zone::parse(zone).is_some();
        let time = Some(time);
        is_valid.then_some(Self { date, time, zone })
    }

    pub fn has_time(&self) -> bool {
        self.time.is_some()
    }

    pub fn has_zone(&self) -> bool {
        !self.zone.is_empty()
    }

    pub fn is_just_a_date(&self) -> bool {
        let is_midnight =
            |it: &Time| it.hour + it.minute + it.second == 0 && it.fraction.is_empty();
        !self.has_zone() && self.time.as_ref().is_none_or(is_midnight)
    }

    pub fn is_finer_than_micros(&self) -> bool {
        self.time.as_ref().is_some_and(|it| it.fraction.len() > 6)
    }

    /// As a cast reads it.
    pub fn write(&self, out: &mut String) {
        let two = |out: &mut String, separator: Option<char>, number: u32| {
            out.extend(separator);
            out.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit as u8)));
        };
        let year = self.date.year().unsigned_abs();
        two(out, None, year / 100);
        two(out, None, year % 100);
        two(out, Some('-'), self.date.month());
        two(out, Some('-'), self.date.day());
        if let Some(time) = self.time.as_ref().filter(|_| !self.is_just_a_date()) {
            two(out, Some(' '), time.hour);
            two(out, Some(':'), time.minute);
            two(out, Some(':'), time.second);
            let _ = write!(out, ".{}0 {}", time.fraction, self.zone);
        }
    }
}

impl<'a> Time<'a> {
    /// `9:30`, `09:30:15.25` or `9:30 PM`, and what follows it.
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let (hour, rest) = digits(text);
        let (minute, mut rest) = digits(rest.strip_prefix(':')?);
        let (mut second, mut fraction) = ("00", "");
        if let Some(after) = rest.strip_prefix(':') {
            (second, rest) = digits(after);
            if let Some(after) = rest.strip_prefix(['.', ',']) {
                (fraction, rest) = digits(after);
            }
        }
        (hour.len() <= 2 && minute.len() == 2 && second.len() == 2).then_some(())?;
        let mut hour: u32 = hour.parse().ok()?;
        rest = rest.trim_start();
        let (half, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
        if let Some(is_pm) = ["am", "pm"]
            .iter()
            .position(|it| it.eq_ignore_ascii_case(half))
        {
            (1..=12).contains(&hour).then_some(())?;
            (hour, rest) = (hour % 12 + 12 * is_pm as u32, after.trim_start());
        }
        let time = Self {
            hour,
            minute: minute.parse().ok()?,
            second: second.parse().ok()?,
            fraction: fraction.trim_end_matches('0'),
        };
        (time.hour < 24 && time.minute < 60 && time.second < 60).then_some((time, rest))
    }
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Nearly every date is one of these, and chrono's formats are slow.
fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (year, rest) = digits(text);
    let (month, rest) = digits(rest.strip_prefix('-')?);
    let (day, rest) = digits(rest.strip_prefix('-')?);
    ((year.len(), month.len(), day.len()) == (4, 2, 2)).then_some(())?;
    let date = NaiveDate::from_ymd_opt(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?);
    Some((date?, rest))
}

/// chrono would read the time of a format too, and then drop it.
pub(in crate::files) fn check_date_format(format: &str) -> Result<()> {
    let mut fields = format.split('%').skip(1);
    if !format.contains('%') || !fields.all(|it| it.starts_with(|c| "YymdebBaAj".contains(c))) {
        bail!(
            InvalidFunctionArgument,
            "Argument 'date_format' describes a date alone, with %Y, %y, %m, %b, %B, %d, %j and \
             %a, as in '%d/%m/%Y'. A time that follows the date is read without it"
        );
    }
    Ok(())
}
