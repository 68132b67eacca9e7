//! `date_trunc` and `date_diff` for the common units, on a clock that is always at UTC. A length
//! that is known when compiling makes each division a multiplication.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::civil::timestamp;
use super::unit::Unit;
use crate::functions::{Call, Row};
use crate::types::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::types::{Type, Zone};

const MINUTE: i64 = 60 * MICROS_PER_SECOND;
const HOUR: i64 = 60 * MINUTE;

/// Runs the kernel for the call's unit, if there is one.
macro_rules! by_length {
    ($kernel:ident, $call:ident) => {
        Some(match constant_unit($call)? {
            Unit::Micros(MICROS_PER_SECOND) => $kernel::<MICROS_PER_SECOND>($call),
            Unit::Micros(MINUTE) => $kernel::<MINUTE>($call),
            Unit::Micros(HOUR) => $kernel::<HOUR>($call),
            Unit::Days(1) => $kernel::<MICROS_PER_DAY>($call),
            _ => return None,
        })
    };
}

pub(super) fn truncate(call: &Call) -> Option<Result<ArrayRef>> {
    by_length!(truncate_to, call)
}

pub(super) fn between(call: &Call) -> Option<Result<ArrayRef>> {
    by_length!(count_between, call)
}

fn constant_unit(call: &Call) -> Option<Unit> {
    let ty = &call.types[1];
    let is_utc = match ty {
        Type::Timestamp(_) => true,
        Type::TimestampTz(..) => call.zone(1) == Zone::UTC,
        _ => false,
    };
    Unit::parse(call.text(0).filter(|_| is_utc)?, ty).ok()
}

fn truncate_to<const LENGTH: i64>(call: &Call) -> Result<ArrayRef> {
    call.map(|(_, time): (Row, i64)| timestamp(time.checked_sub(time.rem_euclid(LENGTH))))
}

/// Trino drops what is finer than a millisecond first.
fn count_between<const LENGTH: i64>(call: &Call) -> Result<ArrayRef> {
    call.map_numbers(|(_, from, to): (Row, i64, i64)| {
        (to.div_euclid(1000) - from.div_euclid(1000)) / (LENGTH / 1000)
    })
}
