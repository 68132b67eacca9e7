//! Numbers as big-endian bytes.

use sandbar_common::{Result, error};

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("to_big_endian_32", "The 4 bytes of an integer.")
        .scalar("(integer) -> varbinary", |call| {
            call.map(|x: i32| Ok(x.to_be_bytes().to_vec()))
        });
    registry
        .function("to_big_endian_64", "The 8 bytes of a bigint.")
        .scalar("(bigint) -> varbinary", |call| {
            call.map(|x: i64| Ok(x.to_be_bytes().to_vec()))
        });
    // The sign of a computed NaN depends on the processor. Java's is always positive.
    registry
        .function("to_ieee754_32", "The 4 bytes of a real.")
        .scalar("(real) -> varbinary", |call| {
            call.map(|x: f32| Ok(if x.is_nan() { x.abs() } else { x }.to_be_bytes().to_vec()))
        });
    registry
        .function("to_ieee754_64", "The 8 bytes of a double.")
        .scalar("(double) -> varbinary", |call| {
            call.map(|x: f64| Ok(if x.is_nan() { x.abs() } else { x }.to_be_bytes().to_vec()))
        });
    registry
        .function("from_big_endian_32", "The integer in 4 bytes.")
        .scalar("(varbinary) -> integer", |call| {
            call.map(|bytes: &[u8]| exactly(bytes).map(i32::from_be_bytes))
        });
    registry
        .function("from_big_endian_64", "The bigint in 8 bytes.")
        .scalar("(varbinary) -> bigint", |call| {
            call.map(|bytes: &[u8]| exactly(bytes).map(i64::from_be_bytes))
        });
    registry
        .function("from_ieee754_32", "The real in 4 bytes.")
        .scalar("(varbinary) -> real", |call| {
            call.map(|bytes: &[u8]| exactly(bytes).map(f32::from_be_bytes))
        });
    registry
        .function("from_ieee754_64", "The double in 8 bytes.")
        .scalar("(varbinary) -> double", |call| {
            call.map(|bytes: &[u8]| exactly(bytes).map(f64::from_be_bytes))
        });
}

fn exactly<const LENGTH: usize>(bytes: &[u8]) -> Result<[u8; LENGTH]> {
    bytes.try_into().map_err(|_| {
        error!(
            InvalidFunctionArgument,
            "Expected {LENGTH} bytes, but got {}",
            bytes.len()
        )
    })
}
