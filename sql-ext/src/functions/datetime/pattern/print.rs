//! Prints a point in time by a pattern.

use std::fmt::Write;

use sandbar_common::Result;

use super::zone_names::zone_name;
use super::{Field, Item, Pattern, abbreviation};
use crate::functions::datetime::civil::{day_of_week, day_of_year, iso_week};
use crate::types::Zone;
use crate::types::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days};

struct Local {
    days: i64,
    year: i64,
    month: u32,
    day: u32,
    millis_of_day: u32,
}

impl Local {
    fn new(micros: i64) -> Self {
        let days = micros.div_euclid(MICROS_PER_DAY);
        let (year, month, day) = civil_from_days(days);
        let millis_of_day = (micros.rem_euclid(MICROS_PER_DAY) / 1000) as u32;
        Self {
            days,
            year,
            month,
            day,
            millis_of_day,
        }
    }

    fn get(&self, field: Field) -> i64 {
        let hour = i64::from(self.millis_of_day / 3_600_000);
        match field {
            Field::Era => (self.year > 0).into(),
            Field::Century => self.year.abs() / 100,
            Field::YearOfEra if self.year <= 0 => 1 - self.year,
            Field::YearOfEra | Field::Year => self.year,
            Field::WeekYear => iso_week(self.days).0,
            Field::Month => self.month.into(),
            Field::Week => iso_week(self.days).1,
            Field::DayOfYear => day_of_year(self.days),
            Field::DayOfMonth => self.day.into(),
            Field::DayOfWeek => day_of_week(self.days),
            Field::HalfDay => hour / 12,
            Field::Hour => hour,
            Field::ClockHour => (hour + 23) % 24 + 1,
            Field::HourOfHalfDay => hour % 12,
            Field::ClockHourOfHalfDay => (hour + 11) % 12 + 1,
            Field::Minute => (self.millis_of_day / 60_000 % 60).into(),
            Field::Second => (self.millis_of_day / 1000 % 60).into(),
            Field::Millisecond => (self.millis_of_day % 1000).into(),
        }
    }
}

impl Pattern {
    pub fn print(&self, out: &mut String, instant: i64, zone: Zone) -> Result<()> {
        let offset = i64::from(zone.offset_seconds(instant));
        let local = Local::new(instant.saturating_add(offset * MICROS_PER_SECOND));
        for item in &self.0 {
            match *item {
                Item::Literal(character) => out.push(character),
                Item::Number { field, width, .. } => write_padded(out, local.get(field), width),
                Item::TwoDigitYear { field, .. } => {
                    write_padded(out, local.get(field).abs() % 100, 2)
                }
                Item::Name { field, is_full } => {
                    let (names, first) = field.names();
                    let name = names[(local.get(field) - first) as usize];
                    out.push_str(if is_full { name } else { abbreviation(name) });
                }
                Item::Fraction { width, .. } => {
                    let end = out.len() + width;
                    write_padded(out, local.get(Field::Millisecond), 3);
                    out.extend(std::iter::repeat_n('0', width.saturating_sub(3)));
                    out.truncate(end);
                }
                Item::Offset { has_colon } => write_offset(out, offset, has_colon),
                Item::ZoneId => _ = write!(out, "{zone}"),
                Item::ZoneName { is_full } => out.push_str(&zone_name(zone, instant, is_full)?),
            }
        }
        Ok(())
    }
}

/// A sign does not count towards the width.
fn write_padded(out: &mut String, value: i64, width: usize) {
    let digit = |place: i64| char::from(b'0' + (value / place % 10) as u8);
    match (width, value) {
        (2, 0..100) => out.extend([digit(10), digit(1)]),
        (4, 0..10_000) => out.extend([digit(1000), digit(100), digit(10), digit(1)]),
        _ => {
            let digits = value.abs().checked_ilog10().unwrap_or(0) as usize + 1;
            out.extend((value < 0).then_some('-'));
            out.extend(std::iter::repeat_n('0', width.saturating_sub(digits)));
            let _ = write!(out, "{}", value.abs());
        }
    }
}

/// Writes `+05:30` or `+0530`.
pub(in crate::functions) fn write_offset(out: &mut String, seconds: i64, has_colon: bool) {
    out.push(if seconds < 0 { '-' } else { '+' });
    write_padded(out, seconds.abs() / 3600, 2);
    out.extend(has_colon.then_some(':'));
    write_padded(out, seconds.abs() / 60 % 60, 2);
}
