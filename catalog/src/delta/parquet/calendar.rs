//! Dates that Spark wrote in the Julian calendar.
//!
//! Spark 2, and later versions in their `LEGACY` rebase mode, count days before October 1582 as the
//! Julian calendar does, and say so in the footer. Read as they stand, `0001-01-01` would come back
//! as `0000-12-30`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, min};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use chrono::NaiveDate;
use parquet::file::metadata::FileMetaData;
use sandbar_common::{Result, bail};

/// 1582-10-15 and 1900-01-01, in days from the epoch.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const FIRST_DAY_OF_1900: i64 = -25_567;

#[derive(Debug, Default)]
pub struct Calendars {
    /// Holds for dates and for 64-bit timestamps.
    dates_are_julian: bool,
    int96_is_julian: bool,
    /// The writer's time zone, unless it is UTC.
    zone: Option<String>,
}

impl Calendars {
    pub fn of(file: &FileMetaData) -> Self {
        let entry = |name: &str| {
            let mut entries = file.key_value_metadata()?.iter();
            let entry = entries.find(|e| e.key.strip_prefix("org.apache.spark.") == Some(name))?;
            Some(entry.value.as_deref().unwrap_or_default())
        };
        let older_than = |release| entry("version").is_some_and(|version| version < release);
        let mut leaves = file.schema_descr().columns().iter();
        let has_int96 = leaves.any(|leaf| leaf.physical_type() == parquet::basic::Type::INT96);
        let dates_are_julian = older_than("3.0") || entry("legacyDateTime").is_some();
        let is_utc = |zone: &&str| {
            matches!(
                zone.trim_start_matches("Etc/"),
                "UTC" | "GMT" | "Z" | "+00:00"
            )
        };
        Self {
            dates_are_julian,
            int96_is_julian: has_int96 && (older_than("3.1") || entry("legacyINT96").is_some()),
            zone: entry("timeZone").filter(|z| !is_utc(z)).map(str::to_owned),
        }
    }

    pub(super) fn is_julian(&self, stored: &DataType) -> bool {
        match stored {
            DataType::Date32 | DataType::Timestamp(_, Some(_)) => self.dates_are_julian,
            // Spark never rebases `timestamp_ntz`, nor stores it as INT96.
            DataType::Timestamp(_, None) => self.int96_is_julian,
            _ => false,
        }
    }

    pub fn to_gregorian(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match array.data_type() {
            stored if !self.is_julian(stored) => Ok(Arc::clone(array)),
            DataType::Timestamp(unit, _) => self.rebase(array, *unit),
            _ => {
                let days = array.as_primitive::<Date32Type>();
                let days = days.unary::<_, Date32Type>(|day| gregorian_day(day.into()) as i32);
                Ok(Arc::new(days))
            }
        }
    }

    fn rebase(&self, array: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
        let per_day = 86_400 * 1000_i64.pow(unit as u32);
        let ticks = cast(array, &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>();
        if min(ticks).is_none_or(|tick| tick.div_euclid(per_day) >= FIRST_DAY_OF_1900) {
            return Ok(Arc::clone(array));
        }
        if let Some(zone) = &self.zone {
            bail!(
                NotSupported,
                "it has timestamps before 1900 that Spark wrote in its legacy calendar and time \
                 zone {zone}, whose offsets at that time only Java knows"
            );
        }
        let ticks = ticks.unary::<_, Int64Type>(|tick| {
            let day = tick.div_euclid(per_day);
            tick.wrapping_add((gregorian_day(day) - day).wrapping_mul(per_day))
        });
        Ok(cast(&ticks, array.data_type())?)
    }
}

/// The day that has the same year, month and day in the Gregorian calendar.
fn gregorian_day(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Counted from the Julian 1 March of the year 0, so that leap days end their years.
    let count = day + 719_470;
    let year = (4 * count + 3).div_euclid(1461);
    let day_of_year = count - (1461 * year).div_euclid(4);
    let first_of_march = i32::try_from(year).ok();
    let first_of_march = first_of_march.and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    first_of_march.map_or(day, |date| i64::from(date.to_epoch_days()) + day_of_year)
}

#[cfg(test)]
mod tests {
    use super::gregorian_day;

    #[test]
    fn julian_days_keep_their_written_date() {
        let day =
            |text: &str| i64::from(text.parse::<chrono::NaiveDate>().unwrap().to_epoch_days());
        // The calendars' known distances: Julian 1582-10-04 was followed by Gregorian 1582-10-15.
        for (stored, written) in [
            ("0000-12-30", "0001-01-01"),
            ("0250-06-01", "0250-06-01"),
            ("1000-01-06", "1000-01-01"),
            ("1582-10-14", "1582-10-04"),
            ("1582-10-15", "1582-10-15"),
        ] {
            assert_eq!(gregorian_day(day(stored)), day(written), "{stored}");
        }
    }
}
