//! Spark's numbers: their literals, their common types and their arithmetic.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use sandbar_columnar::Operation;
use sandbar_common::{Result, bail};

use crate::functions::{Bound, Call};
use crate::semantics::{Builder, Recipe, decimal_literal};
use crate::stored::unreadable;
use crate::types::{MAX_DECIMAL_PRECISION, Type, Typed};

/// Digits after the point give way to those before it, down to this many.
const MIN_ADJUSTED_SCALE: u8 = 6;

pub(super) fn literal(builder: &Builder, written: &str) -> Result<Typed> {
    let digits = written.trim_end_matches(char::is_alphabetic);
    let ty = match &written[digits.len()..] {
        "y" => Some(Type::TinyInt),
        "s" => Some(Type::SmallInt),
        "l" => Some(Type::BigInt),
        "f" => Some(Type::Real),
        "d" => Some(Type::Double),
        "" if digits.contains('e') => Some(Type::Double),
        "" if digits.parse::<i32>().is_ok() => Some(Type::Integer),
        "" if digits.parse::<i64>().is_ok() => Some(Type::BigInt),
        "" | "bd" => None,
        _ => return Err(unreadable(format_args!("The number {written}"))),
    };
    let value = match ty {
        Some(ty) => Some(builder.cast(Typed::text(digits), &ty)?),
        None => decimal_literal(digits),
    };
    let value = value.filter(|value| value.constant().is_some());
    value.ok_or_else(|| unreadable(format_args!("The number {written}")))
}

/// Where a float meets another type, all are doubles.
pub(super) fn widened(builder: &Builder, values: Vec<Typed>) -> Result<Vec<Typed>> {
    let has = |test: fn(&Type) -> bool| values.iter().any(|value| test(&value.ty));
    if !has(Type::is_float) || !has(|ty| !matches!(ty, Type::Real | Type::Unknown)) {
        return Ok(values);
    }
    let widen = |value: Typed| match value.ty.is_numeric() || value.constant().is_some() {
        true => super::cast(builder, value, &Type::Double),
        false => Ok(value),
    };
    values.into_iter().map(widen).collect()
}

pub(super) fn arithmetic(
    builder: &Builder,
    operation: Operation,
    left: Typed,
    right: Typed,
) -> Result<Typed> {
    use Operation::*;
    let is_number = |value: &Typed| value.ty.is_numeric() || value.ty == Type::Unknown;
    if matches!(operation, Add | Subtract) && left.ty == Type::Date && right.ty.is_integer() {
        return builder.arithmetic(operation, left, right);
    } else if !is_number(&left) || !is_number(&right) {
        let (left, right) = (left.ty, right.ty);
        return Err(unreadable(format_args!("Arithmetic on {left} and {right}")));
    }
    let mut operands = widened(builder, vec![left, right])?;
    let (right, left) = (operands.remove(1), operands.remove(0));
    let has = |test: fn(&Type) -> bool| test(&left.ty) || test(&right.ty);
    match operation {
        _ if has(|ty| matches!(ty, Type::Decimal(..))) => {
            of_decimals(builder, operation, left, right)
        }
        Divide => {
            let operands = [left, right].map(|operand| builder.cast(operand, &Type::Double));
            let operands = operands.into_iter().collect::<Result<_>>()?;
            Ok(Bound::new(
                "spark_divide",
                Type::Double,
                builder.session,
                Recipe::SparkDivide,
            )
            .call(operands))
        }
        Modulus if has(Type::is_float) => Err(unreadable("The remainder of a double")),
        _ => builder.arithmetic(operation, left, right),
    }
}

pub fn spark_divide(call: &Call) -> Result<ArrayRef> {
    call.map(|(dividend, divisor): (f64, f64)| {
        if divisor == 0.0 {
            bail!(DivisionByZero, "Division by zero");
        }
        Ok(dividend / divisor)
    })
}

fn of_decimals(builder: &Builder, operation: Operation, a: Typed, b: Typed) -> Result<Typed> {
    let ((p1, s1), (p2, s2)) = (as_decimal(&a), as_decimal(&b));
    let a = builder.cast(a, &Type::Decimal(p1, s1))?;
    let b = builder.cast(b, &Type::Decimal(p2, s2))?;
    // These are the two that we type as Spark does.
    let (whole, scale) = match operation {
        Operation::Divide | Operation::Modulus => return builder.arithmetic(operation, a, b),
        Operation::Add | Operation::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Operation::Multiply if s1 + s2 > MAX_DECIMAL_PRECISION => {
            return Err(unreadable("A product with over 38 digits after the point"));
        }
        Operation::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
    };
    let room = MAX_DECIMAL_PRECISION.saturating_sub(whole);
    let scale = scale.min(room.max(MIN_ADJUSTED_SCALE));
    let ty = Type::Decimal((whole + scale).min(MAX_DECIMAL_PRECISION), scale);
    builder.cast(builder.arithmetic(operation, a, b)?, &ty)
}

/// An integer literal has just its own digits.
fn as_decimal(value: &Typed) -> (u8, u8) {
    let literal = match value.constant() {
        Some(ScalarValue::Int16(value)) => value.map(i64::from),
        Some(ScalarValue::Int32(value)) => value.map(i64::from),
        Some(ScalarValue::Int64(value)) => *value,
        _ => None,
    };
    match (literal, &value.ty) {
        (Some(literal), _) => (literal.unsigned_abs().to_string().len() as u8, 0),
        (None, Type::BigInt) => (20, 0),
        (None, ty) => ty.as_decimal().unwrap_or((1, 0)),
    }
}
