//! Arithmetic in a JSON path, by the rules of the numbers' SQL types.

use std::cmp::Ordering;

use sandbar_common::{Error, Result, bail, error};

use super::path::Method;
use crate::functions::json::tree::Number;

const MAX_SCALE: u8 = 38;

fn out_of_range() -> Error {
    error!(PathEvaluation, "A JSON path overflowed or divided by zero")
}

impl Number {
    pub(super) fn decimal(whole: &str, fraction: &str) -> Option<Self> {
        let scale = u8::try_from(fraction.len())
            .ok()
            .filter(|it| *it <= MAX_SCALE)?;
        Some(Self::Decimal(
            [whole, fraction].concat().parse().ok()?,
            scale,
        ))
    }

    /// The unscaled value and the scale.
    fn exact(self) -> Option<(i128, u8)> {
        match self {
            Self::Integer(value) => Some((value.into(), 0)),
            Self::BigInt(value) => Some((value.into(), 0)),
            Self::Decimal(unscaled, scale) => Some((unscaled, scale)),
            Self::Double(_) => None,
        }
    }

    pub(super) fn to_double(self) -> f64 {
        match self {
            Self::Integer(value) => value.into(),
            Self::BigInt(value) => value as f64,
            Self::Decimal(unscaled, scale) => unscaled as f64 / 10f64.powi(scale.into()),
            Self::Double(value) => value,
        }
    }

    /// An exact result, in the wider type of two operands.
    fn result(operands: [Self; 2], unscaled: Option<i128>, scale: u8) -> Result<Self> {
        let result = unscaled.and_then(|unscaled| match operands {
            [Self::Integer(_), Self::Integer(_)] => unscaled.try_into().ok().map(Self::Integer),
            [Self::Decimal(..), _] | [_, Self::Decimal(..)] => {
                (scale <= MAX_SCALE).then_some(Self::Decimal(unscaled, scale))
            }
            _ => unscaled.try_into().ok().map(Self::BigInt),
        });
        result.ok_or_else(out_of_range)
    }

    /// Two exact numbers at one scale.
    fn aligned(self, other: Self) -> Option<(i128, i128, u8)> {
        let ((left, left_scale), (right, right_scale)) = (self.exact()?, other.exact()?);
        let scale = left_scale.max(right_scale);
        let raise = |value: i128, from: u8| value.checked_mul(10i128.pow((scale - from).into()));
        Some((raise(left, left_scale)?, raise(right, right_scale)?, scale))
    }

    pub(super) fn compare(self, other: Self) -> Option<Ordering> {
        match self.aligned(other) {
            Some((left, right, _)) => Some(left.cmp(&right)),
            None => self.to_double().partial_cmp(&other.to_double()),
        }
    }

    pub(super) fn calculate(self, operator: char, other: Self) -> Result<Self> {
        let (Some(left), Some(right)) = (self.exact(), other.exact()) else {
            let (left, right) = (self.to_double(), other.to_double());
            return Ok(Self::Double(match operator {
                '+' => left + right,
                '-' => left - right,
                '*' => left * right,
                '/' => left / right,
                _ => left % right,
            }));
        };
        if operator == '*' {
            return Self::result([self, other], left.0.checked_mul(right.0), left.1 + right.1);
        }
        let (left, right, scale) = self.aligned(other).ok_or_else(out_of_range)?;
        let has_decimal = [self, other]
            .iter()
            .any(|it| matches!(it, Self::Decimal(..)));
        let unscaled = match operator {
            '+' => left.checked_add(right),
            '-' => left.checked_sub(right),
            '/' if has_decimal => bail!(
                NotSupported,
                "Dividing decimals in a JSON path is not supported. Use a double such as 2e0"
            ),
            '/' => left.checked_div(right),
            _ => left.checked_rem(right),
        };
        Self::result([self, other], unscaled, scale)
    }

    pub(super) fn apply(self, method: Method) -> Result<Self> {
        let Some((unscaled, scale)) = self.exact().filter(|_| !matches!(method, Method::Double))
        else {
            let value = self.to_double();
            return Ok(Self::Double(match method {
                Method::Plus | Method::Double => value,
                Method::Minus => -value,
                Method::Abs => value.abs(),
                Method::Ceiling => value.ceil(),
                Method::Floor => value.floor(),
            }));
        };
        let one = 10i128.pow(scale.into());
        let (unscaled, scale) = match method {
            Method::Plus | Method::Double => (unscaled, scale),
            Method::Minus => (-unscaled, scale),
            Method::Abs => (unscaled.abs(), scale),
            Method::Ceiling => (-(-unscaled).div_euclid(one), 0),
            Method::Floor => (unscaled.div_euclid(one), 0),
        };
        Self::result([self, self], Some(unscaled), scale)
    }
}
