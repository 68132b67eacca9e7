//! Giving a timestamp a zone, and reading it back.

use datafusion::common::ScalarValue;
use sandbar_common::{Result, bail, error};

use super::clock::Clock;
use super::units::precision;
use crate::functions::{Registry, Site};
use crate::types::{Type, Zone, Zoned};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "at_timezone",
            "The same instant in another zone, as `AT TIME ZONE` gives it.",
        )
        .scalar(
            "(timestamp(p) with time zone, varchar) -> timestamp(p) with time zone",
            |call| {
                let mut zones = call.cache(named_zone);
                call.map(|(micros, name): (i64, &str)| {
                    Ok(Zoned {
                        micros,
                        zone: *zones.get(name)?,
                    })
                })
            },
        )
        .returning(in_given_zone)
        .scalar(
            "(timestamp(p) with time zone, interval day to second) -> timestamp(p) with time zone",
            |call| {
                call.map(|(micros, millis): (i64, i64)| {
                    Ok(Zoned {
                        micros,
                        zone: interval_zone(millis)?,
                    })
                })
            },
        )
        .returning(in_given_zone);
    registry
        .function(
            "with_timezone",
            "The instant at which the clocks of a zone show a timestamp.",
        )
        .scalar(
            "(timestamp(p), varchar) -> timestamp(p) with time zone",
            |call| {
                let mut clocks = call.cache(|name| named_zone(name).map(Clock::new));
                call.map(|(local, name): (i64, &str)| {
                    let clock = clocks.get(name)?;
                    Ok(Zoned {
                        micros: clock.instant(local),
                        zone: clock.zone,
                    })
                })
            },
        )
        .returning(in_given_zone);
    registry
        .function("timezone", "The id of a timestamp's zone.")
        .infallible()
        .scalar("(timestamp(p) with time zone) -> varchar", |call| {
            let id = call.zone(0).to_string();
            call.map(|_: i64| Ok(id.as_str()))
        });
    registry
        .function(
            "timezone_hour",
            "The hours of a timestamp's offset from UTC.",
        )
        .infallible()
        .scalar("(timestamp(p) with time zone) -> bigint", |call| {
            let zone = call.zone(0);
            call.map(|instant: i64| Ok(i64::from(zone.offset_seconds(instant) / 3600)))
        });
    registry
        .function(
            "timezone_minute",
            "The minutes of a timestamp's offset from UTC, past the hours.",
        )
        .infallible()
        .scalar("(timestamp(p) with time zone) -> bigint", |call| {
            let zone = call.zone(0);
            call.map(|instant: i64| Ok(i64::from(zone.offset_seconds(instant) / 60 % 60)))
        });
}

/// A constant zone goes into the type. A wrong one is left to fail when it runs, where `TRY` and
/// `CASE` can guard it.
fn in_given_zone(site: &Site) -> Result<Type> {
    let zone = match site.constant(1) {
        Some(ScalarValue::DurationMillisecond(Some(millis))) => interval_zone(*millis).ok(),
        _ => site.text(1).and_then(Zone::parse),
    };
    Ok(Type::TimestampTz(precision(&site.args[0].ty), zone))
}

pub(super) fn named_zone(name: &str) -> Result<Zone> {
    Zone::parse(name)
        .ok_or_else(|| error!(InvalidFunctionArgument, "'{name}' is not a valid time zone"))
}

pub(super) fn interval_zone(millis: i64) -> Result<Zone> {
    if millis % 60_000 != 0 {
        bail!(
            InvalidFunctionArgument,
            "The offset of a time zone cannot have seconds"
        );
    }
    offset_zone(millis / 60_000)
}

pub(super) fn offset_zone(minutes: i64) -> Result<Zone> {
    let zone = i32::try_from(minutes).ok().and_then(Zone::from_offset);
    zone.ok_or_else(|| {
        error!(
            InvalidFunctionArgument,
            "An offset of {minutes} minutes is more than 14 hours"
        )
    })
}
