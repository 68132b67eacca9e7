//! `+`, `-`, `*`, `/`, `%` and `||`: the types of their results.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::kernels::numeric::neg;
use datafusion::common::ScalarValue;
use sandbar_columnar::{Arithmetic, Fault, Operation};
use sandbar_common::{ErrorCode, Result, bail, error};

use super::{Builder, Recipe};
use crate::functions::Call;
use crate::types::{MAX_DECIMAL_PRECISION, Type, Typed};

/// A quotient keeps at least this many digits after the point.
const MIN_QUOTIENT_SCALE: u8 = 6;

/// The operator's function, its symbol, and its name in messages.
fn names(operation: Operation) -> (&'static str, &'static str, &'static str) {
    match operation {
        Operation::Add => ("$add", "+", "addition"),
        Operation::Subtract => ("$subtract", "-", "subtraction"),
        Operation::Multiply => ("$multiply", "*", "multiplication"),
        Operation::Divide => ("$divide", "/", "division"),
        Operation::Modulus => ("$modulus", "%", "modulus"),
    }
}

impl Builder<'_> {
    pub fn arithmetic(&self, operation: Operation, left: Typed, right: Typed) -> Result<Typed> {
        use Type::{Date, Unknown};
        let is_number = |ty: &Type| ty.is_numeric() || *ty == Unknown;
        match (operation, &left.ty, &right.ty) {
            (_, a, b) if is_number(a) && is_number(b) => self.numeric(operation, left, right),
            // As in Postgres, a number added to a date is a number of days.
            (Operation::Add, Date, days) if days.is_integer() => self.add_days(left, right),
            (Operation::Add, days, Date) if days.is_integer() => self.add_days(right, left),
            (Operation::Subtract, Date, days) if days.is_integer() => {
                self.add_days(left, self.negate(right)?)
            }
            _ => {
                let (function, symbol, _) = names(operation);
                let described = format!("{} {symbol} {}", left.ty, right.ty);
                self.operator(function, vec![left, right], &described)
            }
        }
    }

    pub fn negate(&self, value: Typed) -> Result<Typed> {
        let ty = value.ty.clone();
        if ty == Type::Unknown {
            return self.negate(self.cast(value, &Type::Integer)?);
        }
        if !ty.is_numeric() {
            return self.operator("$negate", vec![value], &format!("-{ty}"));
        }
        let mut bound = self.kernel("negate", ty.clone(), Recipe::Negate);
        bound.can_fail = ty.is_integer();
        Ok(bound.strict().call(vec![value]))
    }

    pub fn concatenate(&self, left: Typed, right: Typed) -> Result<Typed> {
        // As in Postgres, a plain value that is joined to text becomes text.
        let as_text = |value: Typed, other: &Type| match &value.ty {
            Type::Unknown | Type::Varbinary | Type::Json => Ok(value),
            ty if other.is_text() && !ty.is_text() && !ty.is_nested() => {
                self.cast(value, &Type::VARCHAR)
            }
            _ => Ok(value),
        };
        let (left_type, right_type) = (left.ty.clone(), right.ty.clone());
        self.call(
            "concat",
            vec![as_text(left, &right_type)?, as_text(right, &left_type)?],
        )
    }

    /// An operator that is defined as a function.
    pub(super) fn operator(
        &self,
        function: &str,
        operands: Vec<Typed>,
        described: &str,
    ) -> Result<Typed> {
        self.call(function, operands)
            .map_err(|cause| match cause.code() {
                ErrorCode::FunctionNotFound => {
                    error!(TypeMismatch, "Cannot apply operator: {described}")
                }
                _ => cause,
            })
    }

    fn add_days(&self, date: Typed, days: Typed) -> Result<Typed> {
        self.call("date_add", vec![Typed::text("day"), days, date])
    }

    fn numeric(&self, operation: Operation, left: Typed, right: Typed) -> Result<Typed> {
        let common = match self.common_type([&left.ty, &right.ty], "Operands")? {
            Type::Unknown => Type::Integer,
            common => common,
        };
        let (types, result) = match common {
            Type::Decimal(..) => {
                let [a, b] = [&left, &right].map(|side| side.ty.as_decimal().unwrap_or((1, 0)));
                (
                    [a, b].map(|(precision, scale)| Type::Decimal(precision, scale)),
                    decimal_result(operation, a, b),
                )
            }
            _ => ([common.clone(), common.clone()], common),
        };
        let operands = vec![self.cast(left, &types[0])?, self.cast(right, &types[1])?];
        let divides = matches!(operation, Operation::Divide | Operation::Modulus);
        let is_zero = |value: &ScalarValue| {
            ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
        };
        let can_fail = match result {
            Type::Real | Type::Double => false,
            Type::Decimal(precision, _) if precision < MAX_DECIMAL_PRECISION => {
                divides && operands[1].constant().is_none_or(is_zero)
            }
            _ => true,
        };
        let (function, ..) = names(operation);
        let mut bound = self
            .kernel(&function[1..], result, Recipe::Arithmetic(operation))
            .strict();
        bound.can_fail = can_fail;
        Ok(bound.call(operands))
    }
}

pub(super) fn negate(call: &Call) -> Result<ArrayRef> {
    neg(call.values(0)?)
        .map_err(|_| error!(NumericValueOutOfRange, "{} negation overflow", call.returns))
}

pub(super) fn compute(call: &Call, operation: Operation) -> Result<ArrayRef> {
    let (.., name) = names(operation);
    let operands = Arithmetic {
        left: call.values(0)?.as_ref(),
        right: call.values(1)?.as_ref(),
        result: &call.returns.arrow(),
        is_lenient: call.is_lenient,
    };
    match operands.apply(operation) {
        Ok(result) => Ok(result),
        Err(Fault::DivisionByZero) => bail!(DivisionByZero, "Division by zero"),
        Err(Fault::Overflow) => bail!(NumericValueOutOfRange, "{} {name} overflow", call.returns),
        Err(Fault::NotNumbers) => bail!(Internal, "The operands of {name} are not of its type"),
    }
}

fn decimal_result(operation: Operation, (p1, s1): (u8, u8), (p2, s2): (u8, u8)) -> Type {
    const MOST: u8 = MAX_DECIMAL_PRECISION;
    // Digits after the point give way to those before it, down to a minimum.
    let giving_way = |whole: u8, scale: u8| {
        (
            whole,
            scale.min(MOST.saturating_sub(whole).max(MIN_QUOTIENT_SCALE)),
        )
    };
    let (whole, scale) = match operation {
        Operation::Add | Operation::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Operation::Multiply if s1 + s2 <= MOST => (p1 - s1 + p2 - s2, s1 + s2),
        Operation::Multiply => giving_way(p1 - s1 + p2 - s2, s1 + s2),
        Operation::Divide => giving_way(p1 - s1 + s2, (s1 + p2 + 1).max(MIN_QUOTIENT_SCALE)),
        Operation::Modulus => ((p1 - s1).min(p2 - s2), s1.max(s2)),
    };
    Type::Decimal((whole + scale).clamp(1, MOST), scale)
}
