//! Weeks, days of the year and month arithmetic, on days and microseconds since 1970.

use sandbar_common::{Error, Result, error};

use crate::types::calendar::{MICROS_PER_DAY, civil_from_days, days_from_civil, days_in_month};

fn out_of_range() -> Error {
    error!(InvalidFunctionArgument, "The date or time is out of range")
}

/// Passes the result of checked arithmetic on microseconds, if it leaves room for a zone's offset.
pub(super) fn timestamp(micros: Option<i64>) -> Result<i64> {
    const LIMIT: i64 = i64::MAX - 2 * MICROS_PER_DAY;
    micros
        .filter(|micros| (-LIMIT..=LIMIT).contains(micros))
        .ok_or_else(out_of_range)
}

/// Passes the result of checked arithmetic on days.
pub(super) fn date(days: Option<i64>) -> Result<i32> {
    days.and_then(|days| days.try_into().ok())
        .ok_or_else(out_of_range)
}

/// From 1 for Monday to 7 for Sunday.
pub(super) fn day_of_week(days: i64) -> i64 {
    (days + 3).rem_euclid(7) + 1
}

pub(super) fn day_of_year(days: i64) -> i64 {
    days - days_from_civil(civil_from_days(days).0, 1, 1) + 1
}

/// The year and number of an ISO week. A week belongs to the year of its Thursday.
pub(super) fn iso_week(days: i64) -> (i64, i64) {
    let thursday = days - day_of_week(days) + 4;
    let year = civil_from_days(thursday).0;
    (year, (thursday - days_from_civil(year, 1, 1)) / 7 + 1)
}

/// The Monday of week 1, which is the week of January 4.
pub(super) fn start_of_week_year(year: i64) -> i64 {
    let fourth = days_from_civil(year, 1, 4);
    fourth - day_of_week(fourth) + 1
}

/// A day past the end of the new month becomes its last day.
pub(super) fn add_months_to_date(days: i64, months: i64) -> Result<i64> {
    let months = i32::try_from(months).map_err(|_| out_of_range())?;
    let (year, month, day) = civil_from_days(days);
    let total = year * 12 + i64::from(month) - 1 + i64::from(months);
    let (year, month) = (total.div_euclid(12), total.rem_euclid(12) as u32 + 1);
    Ok(days_from_civil(
        year,
        month,
        day.min(days_in_month(year, month)),
    ))
}

/// Adds months to a timestamp with no zone.
pub(in crate::functions) fn add_months(micros: i64, months: i64) -> Result<i64> {
    let days = add_months_to_date(micros.div_euclid(MICROS_PER_DAY), months)?;
    let midnight = timestamp(days.checked_mul(MICROS_PER_DAY))?;
    Ok(midnight + micros.rem_euclid(MICROS_PER_DAY))
}

/// Whole months between two days, each with its time of day. The last day of a month completes a
/// month that began on any later day of another.
pub(super) fn months_between(from: (i64, i64), to: (i64, i64)) -> i64 {
    if to < from {
        return -months_between(to, from);
    }
    let (from_year, from_month, from_day) = civil_from_days(from.0);
    let (year, month, day) = civil_from_days(to.0);
    let is_incomplete = (day, to.1) < (from_day.min(days_in_month(year, month)), from.1);
    (year - from_year) * 12 + i64::from(month) - i64::from(from_month) - i64::from(is_incomplete)
}
