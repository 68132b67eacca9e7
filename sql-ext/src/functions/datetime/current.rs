//! The time at which the statement started, in the session's zone.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::civil::date;
use super::units::precision;
use crate::functions::{Call, Registry};
use crate::types::Type;
use crate::types::calendar::{MICROS_PER_DAY, round_micros};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("now", "The time at which the statement started.")
        .alias("current_timestamp")
        .scalar("() -> timestamp(3) with time zone", start);
    registry
        .function(
            "localtimestamp",
            "The time at which the statement started, on the session's clock.",
        )
        .scalar("() -> timestamp(3)", start);
    registry
        .function(
            "localtime",
            "The time of day at which the statement started, on the session's clock.",
        )
        .scalar("() -> time(3)", start);
    registry
        .function("$now", "For `current_timestamp(p)`.")
        .scalar("() -> timestamp(6) with time zone", start);
    registry
        .function("$localtimestamp", "For `localtimestamp(p)`.")
        .scalar("() -> timestamp(6)", start);
    registry
        .function("$localtime", "For `localtime(p)`.")
        .scalar("() -> time(6)", start);
    registry
        .function(
            "current_date",
            "The day on which the statement started, in the session's zone.",
        )
        .scalar("() -> date", |call| {
            let local = call.session.zone.to_local(call.session.start_micros);
            call.map(|(): ()| date(Some(local.div_euclid(MICROS_PER_DAY))))
        });
    registry
        .function("current_timezone", "The session's time zone.")
        .scalar("() -> varchar", |call| {
            call.map(|(): ()| Ok(call.session.zone.to_string()))
        });
}

fn start(call: &Call) -> Result<ArrayRef> {
    let instant = round_micros(call.session.start_micros, precision(call.returns));
    let value = match call.returns {
        Type::TimestampTz(..) => instant,
        Type::Time(_) => call
            .session
            .zone
            .to_local(instant)
            .rem_euclid(MICROS_PER_DAY),
        _ => call.session.zone.to_local(instant),
    };
    call.map(|(): ()| Ok(value))
}
