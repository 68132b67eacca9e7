//! Timestamps as numbers since 1970.

use sandbar_common::{Result, error};

use super::civil::timestamp;
use super::zones::offset_zone;
use crate::functions::Registry;
use crate::functions::math::{precision_and_scale, round_off_digits};
use crate::types::calendar::MICROS_PER_SECOND;
use crate::types::{Type, Zone, Zoned};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "from_unixtime",
            "The instant a number of seconds after 1970, in the session's zone or a given one.",
        )
        .scalar("(double) -> timestamp(3) with time zone", |call| {
            call.map(from_seconds)
        })
        .scalar("(double, varchar) -> timestamp(3) with time zone", |call| {
            let mut zones = call.cache(|name| {
                Zone::parse(name)
                    .ok_or_else(|| error!(NotSupported, "Time zone not supported: {name}"))
            });
            call.map(|(seconds, name): (f64, &str)| {
                Ok(Zoned {
                    micros: from_seconds(seconds)?,
                    zone: *zones.get(name)?,
                })
            })
        })
        .returning(|site| Ok(Type::TimestampTz(3, site.text(1).and_then(Zone::parse))))
        .scalar(
            "(double, bigint, bigint) -> timestamp(3) with time zone",
            |call| {
                call.map(|(seconds, hours, minutes): (f64, i64, i64)| {
                    let zone = offset_zone(hours.saturating_mul(60).saturating_add(minutes))?;
                    Ok(Zoned {
                        micros: from_seconds(seconds)?,
                        zone,
                    })
                })
            },
        )
        .returning(|_| Ok(Type::TimestampTz(3, None)));
    registry
        .function(
            "from_unixtime_nanos",
            "The instant a number of nanoseconds after 1970, rounded to microseconds.",
        )
        .scalar("(bigint) -> timestamp(6) with time zone", |call| {
            call.map(|nanos: i64| from_nanos(nanos.into()))
        })
        .scalar("(decimal(p,s)) -> timestamp(6) with time zone", |call| {
            let scale = precision_and_scale(&call.types[0]).1;
            call.map(|unscaled: i128| from_nanos(round_off_digits(unscaled, scale.into())))
        });
    registry
        .function("to_unixtime", "The seconds since 1970.")
        .infallible()
        .scalar("(timestamp(p) with time zone) -> double", |call| {
            call.map(|micros: i64| Ok(micros as f64 / MICROS_PER_SECOND as f64))
        });
}

/// Rounds to milliseconds, a tie upwards.
fn from_seconds(seconds: f64) -> Result<i64> {
    timestamp((((seconds * 1000.0 + 0.5).floor()) as i64).checked_mul(1000))
}

fn from_nanos(nanos: i128) -> Result<i64> {
    timestamp((nanos + 500).div_euclid(1000).try_into().ok())
}
