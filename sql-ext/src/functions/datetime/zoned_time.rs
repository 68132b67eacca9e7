//! `time with time zone`. Its fields are those of its offset; it is compared and subtracted in UTC.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::clock::Clock;
use super::operators::{swapped, with_milliseconds};
use super::units::{precision, units};
use super::zones::{interval_zone, named_zone};
use crate::functions::{Call, Registry};
use crate::types::calendar::{MICROS_PER_DAY, round_micros};
use crate::types::{Zone, Zoned};

const MILLIS_PER_DAY: i64 = MICROS_PER_DAY / 1000;
const ZONED: &str = "time(p) with time zone";

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "current_time",
            "The time of day at which the statement started, with the session's offset.",
        )
        .scalar("() -> time(3) with time zone", start);
    registry
        .function("$current_time", "For `current_time(p)`.")
        .scalar("() -> time(6) with time zone", start);
    define_fields(registry);
    define_operators(registry);
    registry
        .more_of("date_trunc")
        .scalar(&format!("(varchar, {ZONED}) -> {ZONED}"), truncate);
    registry
        .more_of("date_add")
        .scalar(&format!("(varchar, bigint, {ZONED}) -> {ZONED}"), add);
    registry.more_of("date_diff").scalar(
        &format!("(varchar, {ZONED}, time(q) with time zone) -> bigint"),
        between,
    );
    registry
        .more_of("at_timezone")
        .scalar(&format!("({ZONED}, varchar) -> {ZONED}"), |call| {
            let mut zones = call.cache(named_zone);
            call.map(|(time, name): (Zoned, &str)| {
                let zone = zones.get(name)?.fixed_at(call.session.start_micros);
                Ok(Zoned { zone, ..time })
            })
        })
        .scalar(
            &format!("({ZONED}, interval day to second) -> {ZONED}"),
            |call| {
                call.map(|(time, millis): (Zoned, i64)| {
                    let zone = interval_zone(millis)?;
                    Ok(Zoned { zone, ..time })
                })
            },
        );
}

fn define_fields(registry: &mut Registry) {
    let mut define = |name: &'static str, field: fn(Zoned) -> i64| {
        registry
            .more_of(name)
            .scalar(&format!("({ZONED}) -> bigint"), move |call| {
                call.map(|time: Zoned| Ok(field(time)))
            });
    };
    define("hour", |time| time.time_of_day() / 3_600_000_000);
    define("minute", |time| time.time_of_day() / 60_000_000 % 60);
    define("second", |time| time.time_of_day() / 1_000_000 % 60);
    define("millisecond", |time| time.time_of_day() / 1000 % 1000);
    define("timezone_hour", |time| {
        (time.zone.offset_seconds(0) / 3600).into()
    });
    define("timezone_minute", |time| {
        (time.zone.offset_seconds(0) / 60 % 60).into()
    });
    registry
        .more_of("timezone")
        .scalar(&format!("({ZONED}) -> varchar"), |call| {
            call.map(|time: Zoned| Ok(time.zone.to_string()))
        });
}

fn define_operators(registry: &mut Registry) {
    for (operator, sign) in [("$add", 1), ("$subtract", -1)] {
        registry
            .more_of(operator)
            .scalar(
                &format!("({ZONED}, interval day to second) -> {ZONED}"),
                move |call| {
                    call.map(|(time, millis): (Zoned, i64)| {
                        let moved = time.time_of_day() + millis % MILLIS_PER_DAY * 1000 * sign;
                        Ok(Zoned::of_time(moved, time.zone))
                    })
                },
            )
            .returning(|site| Ok(with_milliseconds(&site.args[0].ty)));
    }
    registry
        .more_of("$add")
        .rewrite(
            &format!("(interval day to second, {ZONED}) -> {ZONED}"),
            |site| swapped(site, "$add"),
        )
        .returning(|site| Ok(with_milliseconds(&site.args[1].ty)));
    registry.more_of("$subtract").scalar(
        &format!("({ZONED}, time(q) with time zone) -> interval day to second"),
        |call| {
            call.map(|(left, right): (Zoned, Zoned)| {
                Ok(round_micros(left.micros - right.micros, 3) / 1000)
            })
        },
    );
}

fn start(call: &Call) -> Result<ArrayRef> {
    let instant = round_micros(call.session.start_micros, precision(call.returns));
    let zone = call.session.zone.fixed_at(instant);
    call.map(|(): ()| Ok(Zoned::of_time(zone.to_local(instant), zone)))
}

fn truncate(call: &Call) -> Result<ArrayRef> {
    let (unit, clock) = (units(call, 1), Clock::new(Zone::UTC));
    call.map(|(name, time): (&str, Zoned)| {
        let local = unit(name)?.truncate(time.time_of_day(), &clock)?;
        Ok(Zoned::of_time(local, time.zone))
    })
}

fn add(call: &Call) -> Result<ArrayRef> {
    let (unit, clock) = (units(call, 2), Clock::new(Zone::UTC));
    call.map(|(name, amount, time): (&str, i64, Zoned)| {
        // Of any unit, this many are a whole number of days.
        let sum = unit(name)?.add(time.time_of_day(), amount % MILLIS_PER_DAY, &clock)?;
        Ok(Zoned::of_time(
            round_micros(sum, precision(call.returns)),
            time.zone,
        ))
    })
}

fn between(call: &Call) -> Result<ArrayRef> {
    let (unit, clock) = (units(call, 1), Clock::new(Zone::UTC));
    call.map(|(name, from, to): (&str, Zoned, Zoned)| {
        let elapsed = to.micros - from.micros;
        Ok(elapsed.signum() * unit(name)?.between(0, elapsed.abs(), &clock))
    })
}
