//! Casts from and to `time with time zone`. A value with no zone gets the offset that the session's
//! has now, and one with no date gets today's.

use super::Method;
use super::text::unreadable;
use super::time::{digits, from_local, read_zoned, today};
use crate::functions::{Call, Row};
use crate::types::calendar::{MICROS_PER_DAY, round_micros};
use crate::types::{Type, Zone, Zoned, parse};

pub(super) fn method(from: &Type, to: &Type) -> Option<Method> {
    use Type::{Char, Time, TimeTz, Timestamp, TimestampTz, Varchar};
    Some(match (from, to) {
        (TimeTz(own), TimeTz(wanted)) if own <= wanted => Method::Keep,
        (TimeTz(_), TimeTz(_)) => Method::Total(|call| {
            call.map(|time: Zoned| Ok(rounded(call, time.time_of_day(), time.zone)))
        }),
        (TimeTz(_), Time(_) | Timestamp(_)) => Method::Total(|call| {
            let today = today(call.session);
            from_local(call, |time: Zoned| today + time.time_of_day())
        }),
        (TimeTz(_), TimestampTz(..)) => Method::Total(|call| {
            let (today, digits) = (today(call.session), digits(call.returns));
            call.map(|time: Zoned| {
                let micros = today + round_micros(time.micros, digits) % MICROS_PER_DAY;
                Ok(Zoned { micros, ..time })
            })
        }),
        (Time(_) | Timestamp(_), _) => Method::Total(|call| {
            let zone = session_offset(call);
            call.map(|local: i64| Ok(rounded(call, local, zone)))
        }),
        (TimestampTz(..), _) => Method::Total(|call| {
            let values = read_zoned(call)?;
            call.map(|Row(row)| {
                let value = values(row);
                Ok(rounded(
                    call,
                    value.time_of_day(),
                    value.zone.fixed_at(value.micros),
                ))
            })
        }),
        (Varchar(_) | Char(_), _) => Method::Partial(|call| {
            let zone = session_offset(call);
            call.map(|text: &str| {
                let clock = parse::zoned_time(text, digits(call.returns))
                    .ok_or_else(|| unreadable(text, call.returns))?;
                Ok(Zoned::of_time(clock.micros, clock.zone.unwrap_or(zone)))
            })
        }),
        _ => return None,
    })
}

fn session_offset(call: &Call) -> Zone {
    call.session.zone.fixed_at(call.session.start_micros)
}

fn rounded(call: &Call, local: i64, zone: Zone) -> Zoned {
    Zoned::of_time(round_micros(local, digits(call.returns)), zone)
}
