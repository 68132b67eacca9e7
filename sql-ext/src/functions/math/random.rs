//! Pseudo-random numbers.

use rand::RngExt;
use rand::distr::uniform::SampleUniform;
use sandbar_common::{Result, bail};

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "random",
            "A pseudo-random number from 0, or from a start, up to but not including 1 or a bound.",
        )
        .alias("rand")
        .volatile()
        .scalar("() -> double", |call| {
            let mut generator = rand::rng();
            call.map(|(): ()| Ok(generator.random::<f64>()))
        })
        .scalar("(tinyint) -> tinyint", |call| {
            call.map(|bound: i8| between((0, bound)))
        })
        .scalar("(smallint) -> smallint", |call| {
            call.map(|bound: i16| between((0, bound)))
        })
        .scalar("(integer) -> integer", |call| {
            call.map(|bound: i32| between((0, bound)))
        })
        .scalar("(bigint) -> bigint", |call| {
            call.map(|bound: i64| between((0, bound)))
        })
        .scalar("(tinyint, tinyint) -> tinyint", |call| {
            call.map(between::<i8>)
        })
        .scalar("(smallint, smallint) -> smallint", |call| {
            call.map(between::<i16>)
        })
        .scalar("(integer, integer) -> integer", |call| {
            call.map(between::<i32>)
        })
        .scalar("(bigint, bigint) -> bigint", |call| {
            call.map(between::<i64>)
        });
}

fn between<T: SampleUniform + PartialOrd + std::fmt::Display>((start, bound): (T, T)) -> Result<T> {
    if start >= bound {
        bail!(
            InvalidFunctionArgument,
            "The bound of random must be greater than {start}"
        );
    }
    Ok(rand::random_range(start..bound))
}
