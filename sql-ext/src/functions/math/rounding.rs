//! Rounding, for each kind of number. A tie goes away from zero.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::{Result, error};

use crate::functions::{Call, Function, Registry, Site};
use crate::types::{MAX_DECIMAL_PRECISION, Type};

const POWERS_OF_TEN: [i128; MAX_DECIMAL_PRECISION as usize + 1] = {
    let mut powers = [1; MAX_DECIMAL_PRECISION as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub(super) fn define(registry: &mut Registry) {
    keeping_integers(registry.function("ceiling", "Rounds up to a whole number."))
        .alias("ceil")
        .infallible()
        .scalar("(decimal(p,s)) -> decimal(p,0)", |call| {
            to_whole(call, |x, digits| {
                let (whole, fraction) = split_digits(x, digits);
                whole + i128::from(fraction > 0)
            })
        })
        .returning(whole_with_carry)
        .scalar("(real) -> real", |call| call.map(|x: f32| Ok(x.ceil())))
        .scalar("(double) -> double", |call| call.map_numbers(f64::ceil));
    keeping_integers(registry.function("floor", "Rounds down to a whole number."))
        .infallible()
        .scalar("(decimal(p,s)) -> decimal(p,0)", |call| {
            to_whole(call, |x, digits| {
                let (whole, fraction) = split_digits(x, digits);
                whole - i128::from(fraction < 0)
            })
        })
        .returning(whole_with_carry)
        .scalar("(real) -> real", |call| call.map(|x: f32| Ok(x.floor())))
        .scalar("(double) -> double", |call| call.map_numbers(f64::floor));
    keeping_integers(registry.function(
        "round",
        "Rounds to a whole number, or to a number of places, which may be negative.",
    ))
    .scalar("(decimal(p,s)) -> decimal(p,0)", |call| {
        to_whole(call, round_off_digits)
    })
    .returning(whole_with_carry)
    .scalar("(real) -> real", |call| {
        call.map(|x: f32| Ok(round_double(x.into(), 0) as f32))
    })
    .scalar("(double) -> double", |call| {
        call.map(|x: f64| Ok(round_double(x, 0)))
    })
    .scalar("(tinyint, integer) -> tinyint", |call| {
        call.map(round_integer::<i8>)
    })
    .scalar("(smallint, integer) -> smallint", |call| {
        call.map(round_integer::<i16>)
    })
    .scalar("(integer, integer) -> integer", |call| {
        call.map(round_integer::<i32>)
    })
    .scalar("(bigint, integer) -> bigint", |call| {
        call.map(round_integer::<i64>)
    })
    .scalar("(decimal(p,s), integer) -> decimal(p,s)", |call| {
        to_places(call, round_off_digits)
    })
    .returning(|site| {
        let (precision, scale) = precision_and_scale(&site.args[0].ty);
        Ok(Type::Decimal(
            MAX_DECIMAL_PRECISION.min(precision + 1),
            scale,
        ))
    })
    .scalar("(real, integer) -> real", |call| {
        call.map(|(x, places): (f32, i32)| Ok(round_double(x.into(), places) as f32))
    })
    .scalar("(double, integer) -> double", |call| {
        call.map(|(x, places): (f64, i32)| Ok(round_double(x, places)))
    });
    let drop_digits = |x, digits| split_digits(x, digits).0;
    registry
        .function(
            "truncate",
            "Rounds towards zero, to a whole number or to a number of places.",
        )
        .infallible()
        .scalar("(decimal(p,s)) -> decimal(p,0)", move |call| {
            to_whole(call, drop_digits)
        })
        .returning(|site| {
            let (precision, scale) = precision_and_scale(&site.args[0].ty);
            Ok(Type::Decimal((precision - scale).max(1), 0))
        })
        .scalar("(real) -> real", |call| call.map(|x: f32| Ok(x.trunc())))
        .scalar("(double) -> double", |call| {
            call.map(|x: f64| Ok(x.trunc()))
        })
        .scalar("(decimal(p,s), integer) -> decimal(p,s)", move |call| {
            to_places(call, drop_digits)
        });
}

fn keeping_integers(function: &mut Function) -> &mut Function {
    [
        "(tinyint) -> tinyint",
        "(smallint) -> smallint",
        "(integer) -> integer",
        "(bigint) -> bigint",
    ]
    .into_iter()
    .fold(function, |function, signature| {
        function.scalar(signature, |call| call.array(0))
    })
}

pub(in crate::functions) fn precision_and_scale(ty: &Type) -> (u8, u8) {
    ty.as_decimal().unwrap_or((MAX_DECIMAL_PRECISION, 0))
}

/// Rounding 9.9 takes one more digit.
fn whole_with_carry(site: &Site) -> Result<Type> {
    let (precision, scale) = precision_and_scale(&site.args[0].ty);
    Ok(Type::Decimal(precision - scale + scale.min(1), 0))
}

/// What stands before a number's last `digits` digits, at most 38, and those digits.
#[inline]
fn split_digits(x: i128, digits: usize) -> (i128, i128) {
    let divisor = POWERS_OF_TEN[digits];
    // Dividing 64 bits is several times faster.
    match (i64::try_from(x), i64::try_from(divisor)) {
        (Ok(x), Ok(divisor)) => ((x / divisor).into(), (x % divisor).into()),
        _ => (x / divisor, x % divisor),
    }
}

/// Divides by a power of ten.
#[inline]
pub(in crate::functions) fn round_off_digits(x: i128, digits: usize) -> i128 {
    let (whole, fraction) = split_digits(x, digits);
    let is_half = fraction.abs() >= POWERS_OF_TEN[digits] - fraction.abs();
    whole + if is_half { x.signum() } else { 0 }
}

fn to_whole(call: &Call, remove_digits: impl Fn(i128, usize) -> i128) -> Result<ArrayRef> {
    let scale = precision_and_scale(&call.types[0]).1.into();
    call.map(|x: i128| Ok(remove_digits(x, scale)))
}

/// Makes the last digits zeros. No digits, or fewer than none, change nothing.
#[inline]
fn zero_digits(x: i128, digits: i64, remove_digits: impl Fn(i128, usize) -> i128) -> i128 {
    let digits = digits.max(0) as usize;
    POWERS_OF_TEN
        .get(digits)
        .map_or(0, |factor| remove_digits(x, digits) * factor)
}

fn to_places(call: &Call, remove_digits: impl Fn(i128, usize) -> i128) -> Result<ArrayRef> {
    let (precision, scale) = precision_and_scale(call.returns);
    let limit = POWERS_OF_TEN[usize::from(precision)];
    call.map(|(x, places): (i128, i32)| {
        let rounded = zero_digits(x, i64::from(scale) - i64::from(places), &remove_digits);
        match rounded.abs() < limit {
            true => Ok(rounded),
            false => Err(error!(
                NumericValueOutOfRange,
                "The rounded number does not fit {}", call.returns
            )),
        }
    })
}

fn round_integer<T: Into<i128> + TryFrom<i128>>((x, places): (T, i32)) -> Result<T> {
    let rounded = zero_digits(x.into(), -i64::from(places), round_off_digits);
    rounded.try_into().map_err(|_| {
        error!(
            NumericValueOutOfRange,
            "The rounded number {rounded} is out of range"
        )
    })
}

/// Scales in binary, as Trino does, so a decimal tie that is not exact can go either way.
#[inline]
fn round_double(x: f64, places: i32) -> f64 {
    let factor = match places {
        0..=18 => POWERS_OF_TEN[places as usize] as i64 as f64,
        _ => 10f64.powf(places.into()),
    };
    let scaled = x.abs() * factor;
    if !scaled.is_finite() {
        return x;
    }
    let rounded = scaled.round() / factor;
    if x < 0.0 { -rounded } else { rounded }
}
