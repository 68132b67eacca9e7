//! Casts among dates, times and timestamps. A value with no zone is in the session's.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use sandbar_common::{Result, error};

use super::Method;
use super::text::unreadable;
use crate::Session;
use crate::functions::{Arguments, Call, Clock, Preimage, Row};
use crate::types::calendar::{MICROS_PER_DAY, round_micros};
use crate::types::{Type, Zone, Zoned, parse, zoned};

pub(super) fn method(from: &Type, to: &Type, session_zone: Zone) -> Option<Method> {
    use Type::{Date, Time, Timestamp, TimestampTz};
    let keeps_digits = digits(from) <= digits(to);
    let is_all_utc = session_zone == Zone::UTC && matches!(to, TimestampTz(_, Some(Zone::UTC)));
    Some(match (from, to) {
        (Time(_), Time(_)) | (Timestamp(_), Timestamp(_)) if keeps_digits => Method::Keep,
        (TimestampTz(_, own), TimestampTz(_, zone))
            if keeps_digits && (own == zone || zone.is_none()) =>
        {
            Method::Keep
        }
        (TimestampTz(_, Some(_)), TimestampTz(_, Some(_))) if keeps_digits => Method::Arrow,
        (TimestampTz(_, Some(Zone::UTC)) | Date, Timestamp(_)) if keeps_digits => Method::Arrow,
        (Date | Timestamp(_), TimestampTz(..)) if keeps_digits && is_all_utc => Method::Arrow,
        (Date, TimestampTz(..)) => Method::Partial(|call| {
            let midnight = |days: i32| i64::from(days).checked_mul(MICROS_PER_DAY);
            let too_far = || {
                error!(
                    InvalidCastArgument,
                    "The date is beyond the range of a timestamp"
                )
            };
            call.map(|days| {
                Ok(in_zone(
                    call.session.zone,
                    midnight(days).ok_or_else(too_far)?,
                ))
            })
        }),
        (Time(_), Time(_) | Timestamp(_) | TimestampTz(..)) => Method::Total(|call| {
            let today = today(call.session);
            from_local(call, |micros: i64| today + micros)
        }),
        (Timestamp(_), Date | Time(_) | Timestamp(_) | TimestampTz(..)) => {
            Method::Total(|call| from_local(call, |micros: i64| micros))
        }
        (TimestampTz(..), TimestampTz(..)) => Method::Total(|call| {
            let (values, digits) = (read_zoned(call)?, digits(call.returns));
            call.map(|Row(row)| {
                Ok(Zoned {
                    micros: round_micros(values(row).micros, digits),
                    ..values(row)
                })
            })
        }),
        (TimestampTz(_, Some(_)), Date | Time(_) | Timestamp(_)) => Method::Total(|call| {
            let zone = call.zone(0);
            from_local(call, |instant| zone.to_local(instant))
        }),
        (TimestampTz(_, None), Date | Time(_) | Timestamp(_)) => Method::Total(|call| {
            let values = read_zoned(call)?;
            from_local(call, |Row(row)| {
                values(row).zone.to_local(values(row).micros)
            })
        }),
        _ => return None,
    })
}

/// The midnight at which the session's day began, on its clock.
pub(super) fn today(session: &Session) -> i64 {
    let now = session.zone.to_local(session.start_micros);
    now - now.rem_euclid(MICROS_PER_DAY)
}

pub(super) fn digits(ty: &Type) -> u8 {
    match ty {
        Type::Time(digits)
        | Type::TimeTz(digits)
        | Type::Timestamp(digits)
        | Type::TimestampTz(digits, _) => *digits,
        _ => 0,
    }
}

fn in_zone(zone: Zone, local: i64) -> Zoned {
    Zoned {
        micros: Clock::new(zone).instant(local),
        zone,
    }
}

/// Reads the rows of a zoned timestamp in either layout.
pub(super) fn read_zoned(call: &Call) -> Result<impl Fn(usize) -> Zoned + use<>> {
    let values = call.array(0)?;
    let instants = zoned::instants(&values, Zone::UTC)
        .as_primitive::<TimestampMicrosecondType>()
        .values()
        .clone();
    let zones: Vec<_> = match call.types[0] {
        Type::TimestampTz(_, None) => zoned::zones(&values).collect(),
        _ => vec![call.zone(0); call.rows],
    };
    Ok(move |row| Zoned {
        micros: instants[row],
        zone: zones[row],
    })
}

/// Converts the time on a clock that `local` gives for each row.
pub(super) fn from_local<'a, A: Arguments<'a>>(
    call: &'a Call,
    local: impl Fn(A) -> i64,
) -> Result<ArrayRef> {
    match *call.returns {
        Type::Date => call.map(|value| Ok(local(value).div_euclid(MICROS_PER_DAY) as i32)),
        Type::Time(digits) => {
            call.map(|value| Ok(round_micros(local(value), digits).rem_euclid(MICROS_PER_DAY)))
        }
        Type::Timestamp(digits) => call.map(|value| Ok(round_micros(local(value), digits))),
        _ => call.map(|value| {
            Ok(in_zone(
                call.session.zone,
                round_micros(local(value), digits(call.returns)),
            ))
        }),
    }
}

pub(super) fn from_text(call: &Call) -> Result<ArrayRef> {
    let digits = digits(call.returns);
    let fail = |text: &str| unreadable(text, call.returns);
    let timestamp = |text: &str| parse::timestamp(text, digits).ok_or_else(|| fail(text));
    match call.returns {
        Type::Date => call.map(|text| parse::date(text).ok_or_else(|| fail(text))),
        Type::Time(_) => {
            call.map(|text| Ok(parse::time(text, digits).ok_or_else(|| fail(text))?.micros))
        }
        Type::Timestamp(_) => call.map(|text| Ok(timestamp(text)?.micros)),
        _ => call.map(|text| {
            let clock = timestamp(text)?;
            let zone = clock.zone.unwrap_or(call.session.zone);
            Ok(Zoned {
                micros: zone.to_instant(clock.micros),
                zone,
            })
        }),
    }
}

/// Turns a test of a timestamp's date into a range of the timestamp, by which a scan prunes.
pub(super) fn preimage(from: &Type, to: &Type) -> Option<Preimage> {
    let zone = match (from, to) {
        (Type::Timestamp(_), Type::Date) => None,
        (Type::TimestampTz(_, Some(zone)), Type::Date) => {
            Some(zone.fixed_offset_seconds().map(|_| *zone)?)
        }
        _ => return None,
    };
    Some(Arc::new(move |date| {
        let ScalarValue::Date32(Some(days)) = date else {
            return None;
        };
        let start_of = |days: i64| {
            let instant = zone
                .unwrap_or(Zone::UTC)
                .to_instant(days.checked_mul(MICROS_PER_DAY)?);
            Some(ScalarValue::TimestampMicrosecond(
                Some(instant),
                zone.map(|zone| zone.to_string().into()),
            ))
        };
        start_of((*days).into()).zip(start_of(i64::from(*days) + 1))
    }))
}
