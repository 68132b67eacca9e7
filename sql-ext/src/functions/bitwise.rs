//! Bitwise functions, in two's complement.

use sandbar_common::{Result, bail};

use crate::functions::kernel::require;
use crate::functions::{Function, Registry};

pub(super) fn define(registry: &mut Registry) {
    const OF_TWO: &str = "(bigint, bigint) -> bigint";
    registry.topic("Bitwise");
    registry
        .function(
            "bit_count",
            "The number of set bits in an integer of a given width.",
        )
        .scalar(OF_TWO, |call| call.map(bit_count));
    registry
        .function("bitwise_not", "Flips every bit.")
        .infallible()
        .scalar("(bigint) -> bigint", |call| call.map(|x: i64| Ok(!x)));
    registry
        .function("bitwise_and", "The bits set in both.")
        .infallible()
        .scalar(OF_TWO, |call| call.map(|(x, y): (i64, i64)| Ok(x & y)));
    registry
        .function("bitwise_or", "The bits set in either.")
        .infallible()
        .scalar(OF_TWO, |call| call.map(|(x, y): (i64, i64)| Ok(x | y)));
    registry
        .function("bitwise_xor", "The bits set in just one.")
        .infallible()
        .scalar(OF_TWO, |call| call.map(|(x, y): (i64, i64)| Ok(x ^ y)));
    shift(
        registry.function("bitwise_left_shift", "Shifts left."),
        |x, places, _| x.unbounded_shl(places),
    );
    shift(
        registry.function("bitwise_right_shift", "Shifts right, filling with zeros."),
        |x, places, width| (x as u64 & u64::MAX >> (64 - width)).unbounded_shr(places) as i64,
    );
    shift(
        registry.function(
            "bitwise_right_shift_arithmetic",
            "Shifts right, keeping the sign.",
        ),
        |x, places, _| x.unbounded_shr(places),
    );
}

/// `by` takes a value, the places to shift it by, and the width of its type in bits.
fn shift(function: &mut Function, by: fn(i64, u32, u32) -> i64) {
    // Java takes the last six bits of a negative count.
    let by = move |x, places: i32, width| {
        by(
            x,
            u32::try_from(places).unwrap_or(places as u32 % 64),
            width,
        )
    };
    function
        .infallible()
        .scalar("(tinyint, integer) -> tinyint", move |call| {
            call.map(|(x, places): (i8, i32)| Ok(by(i64::from(x), places, 8) as i8))
        })
        .scalar("(smallint, integer) -> smallint", move |call| {
            call.map(|(x, places): (i16, i32)| Ok(by(i64::from(x), places, 16) as i16))
        })
        .scalar("(integer, integer) -> integer", move |call| {
            call.map(|(x, places): (i32, i32)| Ok(by(i64::from(x), places, 32) as i32))
        })
        .scalar("(bigint, integer) -> bigint", move |call| {
            call.map(|(x, places): (i64, i32)| Ok(by(x, places, 64)))
        });
}

fn bit_count((x, width): (i64, i64)) -> Result<i64> {
    require(
        (2..=64).contains(&width),
        "The width in bit_count must be from 2 to 64",
    )?;
    let at_top = x << (64 - width);
    if at_top >> (64 - width) != x {
        bail!(
            InvalidFunctionArgument,
            "{x} cannot be represented with {width} bits"
        );
    }
    Ok(at_top.count_ones().into())
}
