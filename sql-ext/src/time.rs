//! Time zones, and the text of timestamps.

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use sandbar_common::names::type_name;
use sandbar_common::{Result, bail, error};

/// The zone of Delta's timestamps, and of a new session.
pub const UTC: &str = "UTC";

/// Our timestamp type, with a time zone or without.
pub fn timestamp_type(zone: Option<&str>) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into))
}

/// Checks a region or an offset. All spellings of UTC become one, so that comparing a literal
/// with a column needs no cast.
pub fn zone(name: &str) -> Result<&str> {
    const SPELLINGS: [&str; 8] = [
        UTC, "Z", "GMT", "Etc/UTC", "+00", "+0000", "+00:00", "-00:00",
    ];
    if SPELLINGS.iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
        return Ok(UTC);
    }
    match name.parse::<Tz>() {
        Ok(_) => Ok(name),
        Err(_) => bail!(NotSupported, "Time zone not supported: {name}"),
    }
}

/// Splits `date [time] [zone]` into a local time that Arrow can parse, and the zone.
pub(crate) fn split_timestamp(text: &str) -> Result<(String, Option<&str>)> {
    let text = text.trim();
    let (date, rest) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let rest = rest.trim_start();
    let is_time = |c: char| c.is_ascii_digit() || c == ':' || c == '.';
    let (time, name) = rest.split_at(rest.find(|c| !is_time(c)).unwrap_or(rest.len()));
    let local = match time.matches(':').count() {
        0 if time.is_empty() => date.to_owned(),
        1 => format!("{date} {time}:00"),
        _ => format!("{date} {time}"),
    };
    let name = Some(name.trim_start()).filter(|name| !name.is_empty());
    Ok((local, name.map(zone).transpose()?))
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
            let (local, zone) = split_timestamp(text)?;
            in_zone(&local.into(), zone.unwrap_or(session_zone))
                .map_err(|_| error!(InvalidArguments, "'{text}' is not a valid timestamp"))?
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
