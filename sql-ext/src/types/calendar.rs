//! The proleptic Gregorian calendar, over the whole range of our dates.

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The calendar repeats every 400 years.
pub(super) const DAYS_PER_ERA: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01. Years that start in March end with their leap day.
const DAYS_TO_EPOCH: i64 = 719_468;

/// The year, month and day of a day since 1970-01-01.
#[inline]
pub fn civil_from_days(days: i64) -> (i64, u32, u32) {
    // Neri and Schneider's method has no branches. These eras put every date after year zero.
    const ERAS: i64 = 1 << 20;
    let quarter_days = 4 * (days + DAYS_TO_EPOCH + ERAS * DAYS_PER_ERA) as u64 + 3;
    let century = quarter_days / DAYS_PER_ERA as u64;
    let years = 2_939_745 * ((quarter_days % DAYS_PER_ERA as u64) | 3);
    let day_of_year = years as u32 / 2_939_745 / 4;
    let months = 2141 * day_of_year + 197_913;
    let is_next_year = u32::from(day_of_year >= 306);
    let year = (100 * century + (years >> 32)) as i64 + i64::from(is_next_year) - 400 * ERAS;
    let day = (months & 0xFFFF) / 2141 + 1;
    (year, (months >> 16) - 12 * is_next_year, day)
}

#[inline]
pub fn days_from_civil(year: i64, month: u32, day: u32) -> i64 {
    let year = year - i64::from(month <= 2);
    let year_of_era = year.rem_euclid(400);
    let day_of_year = i64::from((153 * ((month + 9) % 12) + 2) / 5 + day) - 1;
    let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year;
    year.div_euclid(400) * DAYS_PER_ERA + day_of_era - DAYS_TO_EPOCH
}

#[inline]
pub fn days_in_month(year: i64, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Rounds to `precision` digits of a second. A half goes to the later time.
#[inline]
pub fn round_micros(micros: i64, precision: u8) -> i64 {
    let unit = 10_i64.pow(6_u32.saturating_sub(precision.into()));
    let raised = micros.saturating_add(unit / 2);
    raised.saturating_sub(raised.rem_euclid(unit))
}
