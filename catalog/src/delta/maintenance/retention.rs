//! How long a table keeps what it no longer uses.
//!
//! The kernel takes a period that it cannot parse, such as `30 days`, for the default, which would
//! delete what the owner meant to keep. So these properties are read here, as Spark reads them.

use std::time::Duration;

use chrono::Utc;
use sandbar_common::{Result, error};

use crate::delta::snapshot::Snapshot;

pub(super) const DELETED_FILES: &str = "delta.deletedFileRetentionDuration";
pub(super) const LOG: &str = "delta.logRetentionDuration";
pub(super) const TRANSACTIONS: &str = "delta.setTransactionRetentionDuration";

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The period that the table's `property` sets, if it has that property.
pub(super) fn period(snapshot: &Snapshot, property: &str) -> Result<Option<Duration>> {
    let text = snapshot.configuration().get(property);
    let period = text.map(|text| {
        parse_interval(text).ok_or_else(|| {
            error!(
                InvalidTable,
                "The table at {} has {property} = '{text}', which is not a period such as \
                 'interval 7 days'",
                snapshot.location()
            )
        })
    });
    period.transpose()
}

impl Snapshot {
    /// In milliseconds: a `txn` action that is no later has expired. Under a period that nobody
    /// can read, none does.
    pub(in crate::delta) fn transaction_expiry(&self) -> Option<i64> {
        Some(start_of(period(self, TRANSACTIONS).ok()??) / 1000)
    }
}

/// When a period that ends now began, in microseconds since the epoch.
pub(super) fn start_of(period: Duration) -> i64 {
    let micros = i64::try_from(period.as_micros()).unwrap_or(i64::MAX);
    Utc::now().timestamp_micros().saturating_sub(micros)
}

/// `[interval] number unit [number unit]..`, in any case. Months have no fixed length.
fn parse_interval(text: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase();
    let words = Vec::from_iter(text.split_whitespace());
    let words = words.strip_prefix(&["interval"]).unwrap_or(&words);
    let parts = words.chunks(2).map(|part| {
        let [number, unit] = part else { return None };
        let seconds = match unit.strip_suffix('s').unwrap_or(unit) {
            "nanosecond" => 1e-9,
            "microsecond" => 1e-6,
            "millisecond" => 1e-3,
            "second" => 1.0,
            "minute" => 60.0,
            "hour" => 3_600.0,
            "day" => 86_400.0,
            "week" => 604_800.0,
            _ => return None,
        };
        let number: f64 = number.trim_matches('\'').parse().ok()?;
        Duration::try_from_secs_f64(number * seconds).ok()
    });
    parts.reduce(|sum, part| sum?.checked_add(part?))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_read_as_spark_reads_them() {
        for (text, seconds) in [
            ("interval 1 week", Some(604_800)),
            ("30 days", Some(2_592_000)),
            (" INTERVAL  1 Day 12 HOURS ", Some(129_600)),
            ("interval '2' minutes", Some(120)),
            ("interval 0 seconds", Some(0)),
            ("interval 1 month", None),
            ("interval -1 day", None),
            ("interval 1 day 2", None),
            ("interval 1e300 days", None),
            ("interval", None),
            ("7d", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(parse_interval(text), expected, "{text}");
        }
    }
}
