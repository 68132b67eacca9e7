//! Turns parsed fields into a point in time.

use std::ops::RangeInclusive;

use sandbar_common::{Error, Result, bail, error};

use super::Field;
use crate::functions::datetime::civil::{day_of_week, day_of_year, iso_week, start_of_week_year};
use crate::types::calendar::{
    MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days, days_from_civil, days_in_month,
};
use crate::types::{Zone, Zoned};

/// The years whose microseconds fit 64 bits.
const YEARS: RangeInclusive<i64> = -290_000..=290_000;

const DATE_FIELDS: [Field; 7] = [
    Field::Year,
    Field::WeekYear,
    Field::Month,
    Field::Week,
    Field::DayOfYear,
    Field::DayOfMonth,
    Field::DayOfWeek,
];

#[derive(Clone, Default)]
pub(super) struct Fields {
    values: [i64; Field::COUNT],
    /// A bit for each field that is set.
    present: u32,
    pub zone: Option<Zone>,
    pub offset_seconds: Option<i64>,
}

impl Fields {
    #[inline]
    pub fn set(&mut self, field: Field, value: i64) {
        self.values[field as usize] = value;
        self.present |= 1 << field as u32;
    }

    fn get(&self, field: Field) -> Option<i64> {
        (self.present & (1 << field as u32) != 0).then(|| self.values[field as usize])
    }

    #[inline(always)]
    fn checked(&self, field: Field, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>> {
        self.get(field)
            .map(|value| within(value, name, range))
            .transpose()
    }

    #[inline(always)]
    fn has_any(&self, fields: &[Field]) -> bool {
        fields.iter().any(|field| self.get(*field).is_some())
    }

    pub fn resolve(&self, default_zone: Zone) -> Result<Zoned> {
        let local = self.days()? * MICROS_PER_DAY + self.micros_of_day()?;
        let zone = match self.offset_seconds {
            Some(seconds) => Zone::from_offset((seconds / 60) as i32)
                .filter(|_| seconds % 60 == 0)
                .ok_or_else(|| {
                    error!(
                        NotSupported,
                        "An offset must be whole minutes, up to 14 hours"
                    )
                })?,
            None => self.zone.unwrap_or(default_zone),
        };
        if zone.is_gap(local) {
            bail!(
                InvalidFunctionArgument,
                "The clocks of {zone} skip that time"
            );
        }
        Ok(Zoned {
            micros: zone.to_instant(local),
            zone,
        })
    }

    fn micros_of_day(&self) -> Result<i64> {
        let of_day = match self.checked(Field::ClockHour, "hour", 1..=24)? {
            Some(hour) => Some(hour % 24),
            None => self.checked(Field::Hour, "hour", 0..=23)?,
        };
        let of_half_day = match self.checked(Field::ClockHourOfHalfDay, "hour", 1..=12)? {
            Some(hour) => Some(hour % 12),
            None => self.checked(Field::HourOfHalfDay, "hour", 0..=11)?,
        };
        let hour = of_day.unwrap_or(12 * self.get(Field::HalfDay).unwrap_or(0));
        let hour = of_half_day.map_or(hour, |of_half_day| hour / 12 * 12 + of_half_day);
        let minute = self.checked(Field::Minute, "minute", 0..=59)?.unwrap_or(0);
        let second = self.checked(Field::Second, "second", 0..=59)?.unwrap_or(0);
        let millis = self.get(Field::Millisecond).unwrap_or(0);
        Ok((hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND + millis * 1000)
    }

    /// A day or month with no year is in 2000, so that February 29 exists.
    fn year(&self) -> Result<Option<i64>> {
        if let Some(year) = self.checked(Field::YearOfEra, "year", 1..=*YEARS.end())? {
            return Ok(Some(if self.get(Field::Era) == Some(0) {
                1 - year
            } else {
                year
            }));
        }
        let default =
            || (self.has_any(&DATE_FIELDS) && self.get(Field::WeekYear).is_none()).then_some(2000);
        Ok(self.checked(Field::Year, "year", YEARS)?.or_else(default))
    }

    fn days(&self) -> Result<i64> {
        let year = self.year()?;
        if !self.has_any(&[
            Field::WeekYear,
            Field::Week,
            Field::DayOfYear,
            Field::DayOfWeek,
        ]) {
            let year = year.unwrap_or(1970);
            let month = self.checked(Field::Month, "month", 1..=12)?.unwrap_or(1) as u32;
            let day = self.checked(
                Field::DayOfMonth,
                "day",
                1..=days_in_month(year, month).into(),
            )?;
            return Ok(days_from_civil(year, month, day.unwrap_or(1) as u32));
        }
        // Fields may contradict each other. Joda-Time sets them from the largest to the smallest,
        // moving to the start of each, and then sets them all again.
        let value = |field| {
            if field == Field::Year {
                year
            } else {
                self.get(field)
            }
        };
        let fields = DATE_FIELDS
            .into_iter()
            .filter_map(|field| Some((field, value(field)?)));
        let mut days = 0;
        for (field, value) in fields.clone() {
            days = start_of(field, with_field(days, field, value)?);
        }
        let mut smallest = Field::Year;
        for (field, value) in fields {
            days = with_field(days, field, value)?;
            smallest = field;
        }
        let has_time = self.present >> Field::HalfDay as u32 != 0;
        Ok(if has_time {
            days
        } else {
            start_of(smallest, days)
        })
    }
}

#[inline(always)]
fn within(value: i64, name: &str, range: RangeInclusive<i64>) -> Result<i64> {
    #[cold]
    fn outside(value: i64, name: &str, range: RangeInclusive<i64>) -> Error {
        let (first, last) = range.into_inner();
        error!(
            InvalidFunctionArgument,
            "The {name} must be from {first} to {last}, not {value}"
        )
    }
    if !range.contains(&value) {
        return Err(outside(value, name, range));
    }
    Ok(value)
}

/// Changes one field of a date, and keeps the others as far as they stay valid.
fn with_field(days: i64, field: Field, value: i64) -> Result<i64> {
    let (year, month, day) = civil_from_days(days);
    let (week_year, week) = iso_week(days);
    let clamped = |year, month| days_from_civil(year, month, day.min(days_in_month(year, month)));
    let weeks_in = |year| (start_of_week_year(year + 1) - start_of_week_year(year)) / 7;
    Ok(match field {
        Field::Year => clamped(value, month),
        Field::WeekYear => {
            let year = within(value, "year", YEARS)?;
            start_of_week_year(year) + (week.min(weeks_in(year)) - 1) * 7 + day_of_week(days) - 1
        }
        Field::Month => clamped(year, within(value, "month", 1..=12)? as u32),
        Field::Week => days + 7 * (within(value, "week", 1..=weeks_in(week_year))? - week),
        Field::DayOfYear => {
            let last = day_of_year(days_from_civil(year, 12, 31));
            days + within(value, "day of the year", 1..=last)? - day_of_year(days)
        }
        Field::DayOfMonth => {
            days + within(value, "day", 1..=days_in_month(year, month).into())? - i64::from(day)
        }
        _ => days + within(value, "day of the week", 1..=7)? - day_of_week(days),
    })
}

fn start_of(field: Field, days: i64) -> i64 {
    match field {
        Field::Year => days - day_of_year(days) + 1,
        Field::WeekYear => start_of_week_year(iso_week(days).0),
        Field::Month => days - i64::from(civil_from_days(days).2) + 1,
        Field::Week => days - day_of_week(days) + 1,
        _ => days,
    }
}
