//! Casts among numbers and booleans. A half is rounded away from zero.

use std::fmt::{LowerExp, Write};

use datafusion::arrow::array::ArrayRef;
use sandbar_common::{Error, ErrorCode, Result};

use super::Method;
use crate::functions::{Arguments, Call};
use crate::types::text::{write_decimal, write_double};
use crate::types::{Type, parse};

/// Trino converts decimals of up to this precision to floats by a division.
const SHORT_DECIMAL: u8 = 18;

pub(super) fn method(from: &Type, to: &Type) -> Method {
    use Type::*;
    match (from, to) {
        (Boolean, Decimal(..)) => Method::Partial(|call| exact(call, |value: bool| value.into())),
        (Boolean, _) => Method::Total(|call| Method::Arrow.kernel()(call)),
        (Decimal(..), Boolean) => Method::Total(|call| call.map(|value: i128| Ok(value != 0))),
        (_, Boolean) => Method::Total(|call| Method::Arrow.kernel()(call)),
        (Decimal(..=SHORT_DECIMAL, _), Double) => Method::Arrow,
        (Decimal(..), Real | Double) => Method::Total(decimal_to_float),
        (_, Real | Double) => Method::Arrow,
        (Real, _) => Method::Partial(from_float::<f32>),
        (Double, _) => Method::Partial(from_float::<f64>),
        _ if holds_all_of(to, from) => Method::Arrow,
        (TinyInt, _) => Method::Partial(|call| exact(call, |value: i8| value.into())),
        (SmallInt, _) => Method::Partial(|call| exact(call, |value: i16| value.into())),
        (Integer, _) => Method::Partial(|call| exact(call, |value: i32| value.into())),
        (BigInt, _) => Method::Partial(|call| exact(call, |value: i64| value.into())),
        _ => Method::Partial(|call| exact(call, |value: i128| value)),
    }
}

fn holds_all_of(wide: &Type, narrow: &Type) -> bool {
    let ((p1, s1), (p2, s2)) = (
        wide.as_decimal().unwrap_or_default(),
        narrow.as_decimal().unwrap_or_default(),
    );
    (narrow.is_integer() || !wide.is_integer()) && s1 >= s2 && p1 - s1 >= p2 - s2
}

fn scale_of(ty: &Type) -> u8 {
    ty.as_decimal().map_or(0, |(_, scale)| scale)
}

/// Gives each row the exact number that `convert` finds for it, as an unscaled value.
fn to_exact<'a, A: Arguments<'a> + Copy>(
    call: &'a Call,
    mut convert: impl FnMut(A) -> Option<i128>,
    fail: impl Fn(A) -> Error,
) -> Result<ArrayRef> {
    macro_rules! to {
        ($integer:ty) => {
            call.map(|value| {
                convert(value)
                    .and_then(|it| <$integer>::try_from(it).ok())
                    .ok_or_else(|| fail(value))
            })
        };
    }
    match call.returns {
        Type::TinyInt => to!(i8),
        Type::SmallInt => to!(i16),
        Type::Integer => to!(i32),
        Type::Decimal(precision, _) => {
            let limit = 10_u128.pow((*precision).into());
            call.map(|value| {
                convert(value)
                    .filter(|it| it.unsigned_abs() < limit)
                    .ok_or_else(|| fail(value))
            })
        }
        _ => to!(i64),
    }
}

fn does_not_fit(call: &Call, code: ErrorCode, value: &str) -> Error {
    Error::new(
        code,
        format!(
            "Cannot cast {} '{value}' to {}",
            call.types[0], call.returns
        ),
    )
}

fn exact<'a, A: Arguments<'a> + Copy>(
    call: &'a Call,
    widen: impl Fn(A) -> i128,
) -> Result<ArrayRef> {
    let (from, to) = (scale_of(&call.types[0]), scale_of(call.returns));
    let factor = 10_i128.pow(from.abs_diff(to).into());
    let rescale = |value| match widen(value) {
        value if to >= from => value.checked_mul(factor),
        // Dividing 64 bits is several times quicker.
        value => Some(
            match (
                i64::try_from(value + value.signum() * (factor / 2)),
                i64::try_from(factor),
            ) {
                (Ok(value), Ok(factor)) => (value / factor).into(),
                _ => (value + value.signum() * (factor / 2)) / factor,
            },
        ),
    };
    let code = match call.types[0].is_integer() && call.returns.is_integer() {
        true => ErrorCode::NumericValueOutOfRange,
        false => ErrorCode::InvalidCastArgument,
    };
    to_exact(call, rescale, |value| {
        let mut text = String::new();
        write_decimal(&mut text, widen(value), from);
        does_not_fit(call, code, &text)
    })
}

fn from_float<F>(call: &Call) -> Result<ArrayRef>
where
    F: for<'a> Arguments<'a> + Into<f64> + LowerExp + Copy,
{
    let fail = |value: F| {
        let is_malformed =
            value.into().is_nan() || matches!(call.returns, Type::BigInt | Type::Decimal(..));
        let code = if is_malformed {
            ErrorCode::InvalidCastArgument
        } else {
            ErrorCode::NumericValueOutOfRange
        };
        let mut text = String::new();
        write_double(&mut text, value);
        does_not_fit(call, code, &text)
    };
    let Type::Decimal(precision, scale) = *call.returns else {
        let limit = -(i64::MIN as f64);
        // A `real` that is beyond a `bigint` becomes the nearest one.
        let fits = |it: &f64| {
            (-limit..limit).contains(it) || (size_of::<F>() == size_of::<f32>() && !it.is_nan())
        };
        let round = |value: F| {
            Some(value.into().round())
                .filter(fits)
                .map(|it| (it as i64).into())
        };
        return to_exact(call, round, fail);
    };
    let (factor, mut digits) = (10_f64.powi(scale.into()), String::new());
    // What counts is the shortest decimal that gives the float. Far from a half, any near one does.
    let convert = |value: F| {
        let scaled = value.into() * factor;
        if size_of::<F>() == size_of::<f64>()
            && scaled.abs() < 1e12
            && (scaled.fract().abs() - 0.5).abs() > 1e-3
        {
            return Some((scaled.round() as i64).into());
        }
        digits.clear();
        write!(digits, "{value:e}").ok()?;
        parse::decimal(&digits, precision, scale)
    };
    to_exact(call, convert, fail)
}

fn decimal_to_float(call: &Call) -> Result<ArrayRef> {
    let (precision, scale) = call.types[0].as_decimal().unwrap_or_default();
    let divisor = 10_i128.pow(scale.into());
    let digits = |value: i128| format!("{value}e-{scale}");
    match call.returns {
        Type::Real if precision <= SHORT_DECIMAL => {
            call.map(|value: i128| Ok(value as i64 as f32 / divisor as f32))
        }
        Type::Real => call.map(|value: i128| Ok(digits(value).parse::<f32>().ok())),
        // A division is correctly rounded where both of its operands are exact.
        _ => call.map(|value: i128| {
            match value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 22 {
                true => Ok(Some(value as i64 as f64 / divisor as f64)),
                false => Ok(digits(value).parse::<f64>().ok()),
            }
        }),
    }
}

pub(super) fn from_text(call: &Call) -> Result<ArrayRef> {
    let fail = |text: &str| super::text::unreadable(text, call.returns);
    match *call.returns {
        Type::Boolean => call.map(|text| parse::boolean(text).ok_or_else(|| fail(text))),
        Type::Real => call.map(|text| parse::float::<f32>(text).ok_or_else(|| fail(text))),
        Type::Double => call.map(|text| parse::float::<f64>(text).ok_or_else(|| fail(text))),
        _ => {
            let read = |text: &str| match *call.returns {
                Type::Decimal(precision, scale) => parse::decimal(text, precision, scale),
                _ => text.parse::<i64>().ok().map(i128::from),
            };
            to_exact(
                call,
                |text| read(text).or_else(|| read(&parse::with_ascii_digits(text)?)),
                fail,
            )
        }
    }
}
