//! `abs` and `sign`.

use sandbar_common::{Result, error};

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("abs", "The absolute value.")
        .scalar("(tinyint) -> tinyint", |call| {
            call.map(|x: i8| fitting(x.checked_abs(), "tinyint"))
        })
        .scalar("(smallint) -> smallint", |call| {
            call.map(|x: i16| fitting(x.checked_abs(), "smallint"))
        })
        .scalar("(integer) -> integer", |call| {
            call.map(|x: i32| fitting(x.checked_abs(), "integer"))
        })
        .scalar("(bigint) -> bigint", |call| {
            call.map(|x: i64| fitting(x.checked_abs(), "bigint"))
        })
        .scalar("(decimal(p,s)) -> decimal(p,s)", |call| {
            call.map(|x: i128| Ok(x.wrapping_abs()))
        })
        .scalar("(real) -> real", |call| call.map(|x: f32| Ok(x.abs())))
        .scalar("(double) -> double", |call| call.map_numbers(f64::abs));
    registry
        .function(
            "sign",
            "-1, 0 or 1, as a number is negative, zero or positive.",
        )
        .infallible()
        .scalar("(tinyint) -> tinyint", |call| {
            call.map(|x: i8| Ok(x.signum()))
        })
        .scalar("(smallint) -> smallint", |call| {
            call.map(|x: i16| Ok(x.signum()))
        })
        .scalar("(integer) -> integer", |call| {
            call.map(|x: i32| Ok(x.signum()))
        })
        .scalar("(bigint) -> bigint", |call| {
            call.map(|x: i64| Ok(x.signum()))
        })
        .scalar("(decimal(p,s)) -> decimal(1,0)", |call| {
            call.map(|x: i128| Ok(x.signum()))
        })
        .scalar("(real) -> real", |call| {
            call.map(|x: f32| Ok(if x == 0.0 { x } else { x.signum() }))
        })
        .scalar("(double) -> double", |call| {
            call.map(|x: f64| Ok(if x == 0.0 { x } else { x.signum() }))
        });
}

fn fitting<T>(absolute: Option<T>, type_name: &str) -> Result<T> {
    absolute.ok_or_else(|| {
        error!(
            NumericValueOutOfRange,
            "The smallest {type_name} has no absolute value"
        )
    })
}
