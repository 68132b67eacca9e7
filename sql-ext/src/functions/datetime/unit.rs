//! Units of time, and truncating, adding and counting in them.

use sandbar_common::{Result, error};

use super::civil::{add_months, add_months_to_date, date, day_of_week, months_between, timestamp};
use super::clock::Clock;
use crate::types::Type;
use crate::types::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days, days_from_civil};

/// Only a unit shorter than a day is a length of elapsed time. The others follow the calendar, so
/// a day in which the clocks change is not 24 hours.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Micros(i64),
    Days(i64),
    Months(i64),
}

const UNITS: [(&str, Unit); 9] = [
    ("millisecond", Unit::Micros(1000)),
    ("second", Unit::Micros(MICROS_PER_SECOND)),
    ("minute", Unit::Micros(60 * MICROS_PER_SECOND)),
    ("hour", Unit::Micros(3600 * MICROS_PER_SECOND)),
    ("day", Unit::Days(1)),
    ("week", Unit::Days(7)),
    ("month", Unit::Months(1)),
    ("quarter", Unit::Months(3)),
    ("year", Unit::Months(12)),
];

impl Unit {
    /// Reads a unit that values of `ty` have.
    pub fn parse(name: &str, ty: &Type) -> Result<Self> {
        let (kind, units) = match ty {
            Type::Date => ("DATE", &UNITS[4..]),
            Type::Time(_) | Type::TimeTz(_) => ("TIME", &UNITS[..4]),
            _ => ("TIMESTAMP", &UNITS[..]),
        };
        let found = units
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, unit)| *unit).ok_or_else(|| {
            let names: Vec<&str> = units.iter().map(|(known, _)| *known).collect();
            error!(
                InvalidFunctionArgument,
                "'{name}' is not a valid {kind} field; use one of {}",
                names.join(", ")
            )
        })
    }

    #[inline]
    pub fn truncate_date(self, days: i64) -> i64 {
        match self {
            Self::Days(7) => days - day_of_week(days) + 1,
            Self::Months(1) => days - i64::from(civil_from_days(days).2) + 1,
            Self::Months(months) => {
                let (year, month, _) = civil_from_days(days);
                days_from_civil(year, month - (month - 1) % months as u32, 1)
            }
            _ => days,
        }
    }

    #[inline]
    pub fn truncate(self, instant: i64, clock: &Clock) -> Result<i64> {
        match self {
            Self::Micros(length) => {
                timestamp(instant.checked_sub(clock.local(instant).rem_euclid(length)))
            }
            _ => clock.adjust(instant, |local| {
                timestamp(
                    self.truncate_date(local.div_euclid(MICROS_PER_DAY))
                        .checked_mul(MICROS_PER_DAY),
                )
            }),
        }
    }

    #[inline]
    pub fn add_to_date(self, days: i32, amount: i64) -> Result<i32> {
        date(match self {
            Self::Micros(_) => None,
            Self::Days(length) => amount
                .checked_mul(length)
                .and_then(|added| added.checked_add(days.into())),
            Self::Months(length) => Some(add_months_to_date(
                days.into(),
                amount.saturating_mul(length),
            )?),
        })
    }

    #[inline]
    pub fn add(self, instant: i64, amount: i64, clock: &Clock) -> Result<i64> {
        let shift = |time: i64, length| {
            timestamp(
                amount
                    .checked_mul(length)
                    .and_then(|added| time.checked_add(added)),
            )
        };
        match self {
            Self::Micros(length) => shift(instant, length),
            Self::Days(length) => {
                clock.adjust(instant, |local| shift(local, length * MICROS_PER_DAY))
            }
            Self::Months(length) => clock.adjust(instant, |local| {
                add_months(local, amount.saturating_mul(length))
            }),
        }
    }

    /// Counts whole units between two days, each with its time of day.
    #[inline]
    pub fn between_days(self, from: (i64, i64), to: (i64, i64)) -> i64 {
        let days = to.0 - from.0;
        let whole_days =
            days - i64::from(days > 0 && to.1 < from.1) + i64::from(days < 0 && to.1 > from.1);
        match self {
            Self::Days(7) => whole_days / 7,
            Self::Months(length) => months_between(from, to) / length,
            _ => whole_days,
        }
    }

    /// Counts whole units. Trino drops what is finer than a millisecond first.
    #[inline]
    pub fn between(self, from: i64, to: i64, clock: &Clock) -> i64 {
        let split = |instant| {
            let local = clock.local(instant);
            (
                local.div_euclid(MICROS_PER_DAY),
                local.rem_euclid(MICROS_PER_DAY) / 1000,
            )
        };
        match self {
            Self::Micros(length) => (to.div_euclid(1000) - from.div_euclid(1000)) / (length / 1000),
            _ => self.between_days(split(from), split(to)),
        }
    }
}
