//! Time zones, and the text of timestamps.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use sandbar_common::names::type_name;
use sandbar_common::{Result, bail, error};

use crate::types::{MAX_TIME_PRECISION, Zone, parse};

/// The zone of Delta's timestamps, and of a new session.
pub const UTC: &str = "UTC";

/// Our timestamp type, with a time zone or without.
pub fn timestamp_type(zone: Option<&str>) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into))
}

/// The proper name of a region or an offset. All spellings of UTC become one.
pub fn zone(name: &str) -> Result<String> {
    let zone = Zone::parse(name).map(|zone| zone.to_string());
    zone.ok_or_else(|| error!(NotSupported, "Time zone not supported: {name}"))
}

/// A point in time, in microseconds since the epoch. A value with no zone is in `session_zone`.
pub fn instant(value: &ScalarValue, session_zone: &str) -> Result<i64> {
    let in_zone = |local: &ScalarValue, zone| {
        local
            .cast_to(&timestamp_type(None))?
            .cast_to(&timestamp_type(Some(zone)))
    };
    let zoned = match (value.data_type(), value.try_as_str()) {
        (_, Some(Some(text))) => {
            let clock = parse::timestamp(
                &text.replacen('T', " ", usize::from(text.get(10..11) == Some("T"))),
                MAX_TIME_PRECISION,
            );
            let clock = clock
                .ok_or_else(|| error!(InvalidArguments, "'{text}' is not a valid timestamp"))?;
            let zone = clock
                .zone
                .or(Zone::parse(session_zone))
                .unwrap_or(Zone::UTC);
            return Ok(zone.to_instant(clock.micros));
        }
        (DataType::Timestamp(_, Some(_)), _) => value.cast_to(&timestamp_type(Some(UTC)))?,
        (DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64, _) => {
            in_zone(value, session_zone)?
        }
        (other, _) => bail!(
            TypeMismatch,
            "A point in time must be a timestamp or a date, not {}",
            type_name(&other)
        ),
    };
    match zoned {
        ScalarValue::TimestampMicrosecond(Some(micros), _) => Ok(micros),
        _ => bail!(InvalidArguments, "A point in time cannot be NULL"),
    }
}
