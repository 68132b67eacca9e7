//! The functions that take the name of a unit.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::civil::date;
use super::clock::Clock;
use super::unit::Unit;
use super::{fixed_units, preimage};
use crate::functions::{Call, Registry};
use crate::types::Type;
use crate::types::calendar::{MICROS_PER_DAY, round_micros};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("date_trunc", "Truncates to a unit: millisecond, second, minute, hour, day, week, month, quarter or year.")
        .preimage(preimage::of_truncation)
        .scalar("(varchar, date) -> date", truncate_date)
        .scalar("(varchar, time(p)) -> time(p)", truncate)
        .scalar("(varchar, timestamp(p)) -> timestamp(p)", truncate)
        .scalar("(varchar, timestamp(p) with time zone) -> timestamp(p) with time zone", truncate);
    registry
        .function("date_add", "Adds a number of units, which may be negative.")
        .scalar("(varchar, bigint, date) -> date", add_to_date)
        .scalar("(varchar, bigint, time(p)) -> time(p)", add_to_time)
        .scalar("(varchar, bigint, timestamp(p)) -> timestamp(p)", add)
        .scalar(
            "(varchar, bigint, timestamp(p) with time zone) -> timestamp(p) with time zone",
            add,
        );
    registry
        .function(
            "date_diff",
            "The number of whole units from the first value to the second.",
        )
        .scalar("(varchar, date, date) -> bigint", between_dates)
        .scalar("(varchar, time(p), time(q)) -> bigint", between_times)
        .scalar("(varchar, timestamp(p), timestamp(q)) -> bigint", between)
        .scalar(
            "(varchar, timestamp(p) with time zone, timestamp(q) with time zone) -> bigint",
            between,
        );
}

/// Reads the units of the first argument, a constant one only once.
pub(super) fn units<'a>(call: &'a Call, value: usize) -> impl Fn(&str) -> Result<Unit> + 'a {
    let ty = &call.types[value];
    let constant = call.text(0).and_then(|name| Unit::parse(name, ty).ok());
    move |name| constant.map_or_else(|| Unit::parse(name, ty), Ok)
}

pub(super) fn precision(ty: &Type) -> u8 {
    match ty {
        Type::Time(precision)
        | Type::TimeTz(precision)
        | Type::Timestamp(precision)
        | Type::TimestampTz(precision, _) => *precision,
        _ => 0,
    }
}

fn truncate_date(call: &Call) -> Result<ArrayRef> {
    let unit = units(call, 1);
    call.map(|(name, days): (&str, i32)| date(Some(unit(name)?.truncate_date(days.into()))))
}

fn truncate(call: &Call) -> Result<ArrayRef> {
    if let Some(result) = fixed_units::truncate(call) {
        return result;
    }
    let (unit, clock) = (units(call, 1), Clock::of(call, 1));
    call.map(|(name, time): (&str, i64)| unit(name)?.truncate(time, &clock))
}

fn add_to_date(call: &Call) -> Result<ArrayRef> {
    let unit = units(call, 2);
    call.map(|(name, amount, days): (&str, i64, i32)| unit(name)?.add_to_date(days, amount))
}

fn add_to_time(call: &Call) -> Result<ArrayRef> {
    let (unit, clock, precision) = (units(call, 2), Clock::of(call, 2), precision(call.returns));
    call.map(|(name, amount, time): (&str, i64, i64)| {
        // Of any unit, this many are a whole number of days.
        let sum = unit(name)?.add(time, amount % (MICROS_PER_DAY / 1000), &clock)?;
        Ok(round_micros(sum, precision).rem_euclid(MICROS_PER_DAY))
    })
}

fn add(call: &Call) -> Result<ArrayRef> {
    let (unit, clock, precision) = (units(call, 2), Clock::of(call, 2), precision(call.returns));
    call.map(|(name, amount, time): (&str, i64, i64)| {
        let sum = unit(name)?.add(time, amount, &clock)?;
        Ok(if precision < 3 {
            round_micros(sum, precision)
        } else {
            sum
        })
    })
}

fn between_dates(call: &Call) -> Result<ArrayRef> {
    let unit = units(call, 1);
    call.map(|(name, from, to): (&str, i32, i32)| {
        Ok(unit(name)?.between_days((from.into(), 0), (to.into(), 0)))
    })
}

fn between_times(call: &Call) -> Result<ArrayRef> {
    let (unit, clock) = (units(call, 1), Clock::of(call, 1));
    call.map(|(name, from, to): (&str, i64, i64)| {
        Ok((to - from).signum() * unit(name)?.between(0, (to - from).abs(), &clock))
    })
}

/// Days and months are those of the first value's zone.
fn between(call: &Call) -> Result<ArrayRef> {
    if let Some(result) = fixed_units::between(call) {
        return result;
    }
    let (unit, clock) = (units(call, 1), Clock::of(call, 1));
    call.map(|(name, from, to): (&str, i64, i64)| Ok(unit(name)?.between(from, to, &clock)))
}
