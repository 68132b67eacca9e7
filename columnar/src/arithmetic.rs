//! Arithmetic that reports overflow and division by zero.
//!
//! Each kernel first computes all rows with no branch, and notes whether any may be wrong. Only
//! then does it look at NULLs and go row by row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    i256,
};

use crate::vectorized;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Overflow,
    DivisionByZero,
    NotNumbers,
}

/// Each side has a value for each row, or one for all. Decimals may differ in precision and scale;
/// other numbers have the type of the result.
pub struct Arithmetic<'a> {
    pub left: &'a dyn Array,
    pub right: &'a dyn Array,
    pub result: &'a DataType,
    /// Whether a row with a fault is NULL.
    pub is_lenient: bool,
}

macro_rules! integers {
    ($operands:ident, $operation:ident, $type:ty) => {
        match $operation {
            Operation::Add => $operands.checked::<$type>(
                |a, b| {
                    (
                        a.wrapping_add(b),
                        (a ^ a.wrapping_add(b)) & (b ^ a.wrapping_add(b)) < 0,
                    )
                },
                |a, b| a.checked_add(b).ok_or(Fault::Overflow),
            ),
            Operation::Subtract => $operands.checked::<$type>(
                |a, b| (a.wrapping_sub(b), (a ^ b) & (a ^ a.wrapping_sub(b)) < 0),
                |a, b| a.checked_sub(b).ok_or(Fault::Overflow),
            ),
            Operation::Multiply => $operands.checked::<$type>(
                |a, b| a.overflowing_mul(b),
                |a, b| a.checked_mul(b).ok_or(Fault::Overflow),
            ),
            Operation::Divide => $operands.checked::<$type>(
                |a, b| {
                    a.checked_div(b)
                        .map_or((0, true), |quotient| (quotient, false))
                },
                |a, b| {
                    a.checked_div(b).ok_or(if b == 0 {
                        Fault::DivisionByZero
                    } else {
                        Fault::Overflow
                    })
                },
            ),
            Operation::Modulus => $operands.checked::<$type>(
                |a, b| {
                    a.checked_rem(b)
                        .map_or((0, true), |remainder| (remainder, false))
                },
                |a, b| {
                    if b == 0 {
                        Err(Fault::DivisionByZero)
                    } else {
                        Ok(a.wrapping_rem(b))
                    }
                },
            ),
        }
    };
}

macro_rules! floats {
    ($operands:ident, $operation:ident, $type:ty) => {
        match $operation {
            Operation::Add => $operands.total::<$type>(|a, b| a + b),
            Operation::Subtract => $operands.total::<$type>(|a, b| a - b),
            Operation::Multiply => $operands.total::<$type>(|a, b| a * b),
            Operation::Divide => $operands.total::<$type>(|a, b| a / b),
            Operation::Modulus => $operands.total::<$type>(|a, b| a % b),
        }
    };
}

impl Arithmetic<'_> {
    pub fn apply(&self, operation: Operation) -> Result<ArrayRef, Fault> {
        use DataType::*;
        match (self.left.data_type(), self.right.data_type(), self.result) {
            (Int8, Int8, Int8) => integers!(self, operation, Int8Type),
            (Int16, Int16, Int16) => integers!(self, operation, Int16Type),
            (Int32, Int32, Int32) => integers!(self, operation, Int32Type),
            (Int64, Int64, Int64) => integers!(self, operation, Int64Type),
            (Float32, Float32, Float32) => floats!(self, operation, Float32Type),
            (Float64, Float64, Float64) => floats!(self, operation, Float64Type),
            (Decimal128(_, left), Decimal128(_, right), Decimal128(precision, scale)) => self
                .decimals(
                    operation,
                    [*left, *right, *scale].map(i32::from),
                    *precision,
                ),
            _ => Err(Fault::NotNumbers),
        }
    }

    /// Nearly all decimals fit in 64 bits. Then a sum or a product takes one widening multiplication
    /// a side and is under 10^38, so it needs no check.
    fn decimals(
        &self,
        operation: Operation,
        [left, right, scale]: [i32; 3],
        precision: u8,
    ) -> Result<ArrayRef, Fault> {
        let exact = |a, b| wide(operation, (a, left), (b, right), scale, precision);
        let is_wide = |a: i128, b: i128| (i128::from(a as i64) != a) | (i128::from(b as i64) != b);
        let times = |a: i128, b: i64| i128::from(a as i64) * i128::from(b);
        let factor = |digits: i32| 10_i64.checked_pow(digits.try_into().ok()?);
        match (operation, factor(scale - left), factor(scale - right)) {
            (Operation::Add, Some(1), Some(1)) => self
                .checked::<Decimal128Type>(move |a, b| (a.wrapping_add(b), is_wide(a, b)), exact),
            (Operation::Subtract, Some(1), Some(1)) => self
                .checked::<Decimal128Type>(move |a, b| (a.wrapping_sub(b), is_wide(a, b)), exact),
            (Operation::Add | Operation::Subtract, Some(x), Some(y)) => {
                let y = if operation == Operation::Add { y } else { -y };
                self.checked::<Decimal128Type>(
                    move |a, b| (times(a, x) + times(b, y), is_wide(a, b)),
                    exact,
                )
            }
            (Operation::Multiply, ..) if scale == left + right => {
                self.checked::<Decimal128Type>(|a, b| (times(a, b as i64), is_wide(a, b)), exact)
            }
            (Operation::Divide, ..) if let Some(x) = factor(scale - left + right) => {
                let quotient = move |a, b| match b == 0 || is_wide(a, b) {
                    true => (0, true),
                    false => ((times(a, x) + a.signum() * (b.abs() / 2)) / b, false),
                };
                self.checked::<Decimal128Type>(quotient, exact)
            }
            _ => self.row_by_row::<Decimal128Type>(exact),
        }
    }

    fn total<T: ArrowPrimitiveType>(
        &self,
        compute: impl Fn(T::Native, T::Native) -> T::Native,
    ) -> Result<ArrayRef, Fault> {
        let (values, _) = self.sweep::<T>(|a, b| (compute(a, b), false));
        Ok(self.finish::<T>(values, self.nulls()))
    }

    /// `quick` also says whether its result may be wrong.
    fn checked<T: ArrowPrimitiveType>(
        &self,
        quick: impl Fn(T::Native, T::Native) -> (T::Native, bool),
        exact: impl Fn(T::Native, T::Native) -> Result<T::Native, Fault>,
    ) -> Result<ArrayRef, Fault> {
        match self.sweep::<T>(quick) {
            (values, false) => Ok(self.finish::<T>(values, self.nulls())),
            (_, true) => self.row_by_row::<T>(exact),
        }
    }

    fn sweep<T: ArrowPrimitiveType>(
        &self,
        quick: impl Fn(T::Native, T::Native) -> (T::Native, bool),
    ) -> (Vec<T::Native>, bool) {
        let (left, right) = (
            self.left.as_primitive::<T>().values(),
            self.right.as_primitive::<T>().values(),
        );
        let (left, right): (&[T::Native], &[T::Native]) = (left, right);
        vectorized(
            #[inline(always)]
            move || match (left, right) {
                (&[a], right) => fill(right.iter().map(move |b| quick(a, *b))),
                (left, &[b]) => fill(left.iter().map(move |a| quick(*a, b))),
                (left, right) => fill(left.iter().zip(right).map(move |(a, b)| quick(*a, *b))),
            },
        )
    }

    fn row_by_row<T: ArrowPrimitiveType>(
        &self,
        exact: impl Fn(T::Native, T::Native) -> Result<T::Native, Fault>,
    ) -> Result<ArrayRef, Fault> {
        let (left, right) = (
            self.left.as_primitive::<T>(),
            self.right.as_primitive::<T>(),
        );
        let at = |side: &PrimitiveArray<T>, row: usize| {
            let row = row.min(side.len() - 1);
            side.is_valid(row).then(|| side.value(row))
        };
        let results = (0..self.rows()).map(|row| match at(left, row).zip(at(right, row)) {
            Some((a, b)) if self.is_lenient => Ok(exact(a, b).ok()),
            Some((a, b)) => exact(a, b).map(Some),
            None => Ok(None),
        });
        let results: PrimitiveArray<T> = results.collect::<Result<_, _>>()?;
        Ok(Arc::new(results.with_data_type(self.result.clone())))
    }

    fn rows(&self) -> usize {
        if self.left.len() == 1 {
            self.right.len()
        } else {
            self.left.len()
        }
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let [left, right] = [self.left, self.right].map(|side| match side.len() == self.rows() {
            true => side.nulls().cloned(),
            false => side.is_null(0).then(|| NullBuffer::new_null(self.rows())),
        });
        NullBuffer::union(left.as_ref(), right.as_ref())
    }

    fn finish<T: ArrowPrimitiveType>(
        &self,
        values: Vec<T::Native>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.result.clone()))
    }
}

#[inline(always)]
fn fill<T>(results: impl ExactSizeIterator<Item = (T, bool)>) -> (Vec<T>, bool) {
    let (mut values, mut is_doubtful) = (Vec::with_capacity(results.len()), false);
    let mut filled = 0;
    for (slot, (result, doubt)) in values.spare_capacity_mut().iter_mut().zip(results) {
        slot.write(result);
        is_doubtful |= doubt;
        filled += 1;
    }
    // SAFETY: the loop wrote that many slots.
    unsafe { values.set_len(filled) };
    (values, is_doubtful)
}

/// Decimal arithmetic in 256 bits. Each side is an unscaled value and its scale. A half is rounded
/// away from zero.
fn wide(
    operation: Operation,
    (a, left): (i128, i32),
    (b, right): (i128, i32),
    scale: i32,
    precision: u8,
) -> Result<i128, Fault> {
    let [a, b, two, ten] = [a, b, 2, 10].map(i256::from_i128);
    let up = |value: i256, digits: i32| match digits {
        ..=0 => Ok(value),
        _ => ten
            .checked_pow(digits as u32)
            .and_then(|factor| value.checked_mul(factor))
            .ok_or(Fault::Overflow),
    };
    let divide = |a: i256, b: i256| {
        let half = b.wrapping_abs() / two;
        (if a.is_negative() {
            a.checked_sub(half)
        } else {
            a.checked_add(half)
        })
        .map(|a| a / b)
        .ok_or(Fault::Overflow)
    };
    let result = match operation {
        Operation::Divide | Operation::Modulus if b == i256::ZERO => {
            return Err(Fault::DivisionByZero);
        }
        Operation::Add => up(a, scale - left)? + up(b, scale - right)?,
        Operation::Subtract => up(a, scale - left)? - up(b, scale - right)?,
        Operation::Modulus => up(a, scale - left)? % up(b, scale - right)?,
        Operation::Multiply if scale == left + right => a * b,
        Operation::Multiply => divide(a * b, up(i256::ONE, left + right - scale)?)?,
        Operation::Divide => divide(up(a, scale - left + right)?, up(b, left - right - scale)?)?,
    };
    let fits = |value: &i128| value.unsigned_abs() < 10_u128.pow(precision.into());
    result.to_i128().filter(fits).ok_or(Fault::Overflow)
}

#[cfg(test)]
mod tests {
    use arrow::array::Decimal128Array;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn narrow_decimals_give_what_wide_ones_do() {
        let mut random = StdRng::seed_from_u64(4);
        for _ in 0..2000 {
            let [a, b] = [(); 2].map(|()| random.random::<i128>() >> random.random_range(60..128));
            let [left, right] = [(); 2].map(|()| random.random_range(0..12));
            let array = |value, scale| {
                Decimal128Array::from(vec![value])
                    .with_precision_and_scale(38, scale)
                    .unwrap()
            };
            for (operation, scale) in [
                (Operation::Add, left.max(right)),
                (Operation::Subtract, left.max(right)),
                (Operation::Multiply, left + right),
                (Operation::Divide, left.max(6)),
            ] {
                let result = &DataType::Decimal128(38, scale);
                let operands = Arithmetic {
                    left: &array(a, left),
                    right: &array(b, right),
                    result,
                    is_lenient: false,
                };
                let found = operands
                    .apply(operation)
                    .map(|it| it.as_primitive::<Decimal128Type>().value(0));
                assert_eq!(
                    found,
                    wide(
                        operation,
                        (a, left.into()),
                        (b, right.into()),
                        scale.into(),
                        38
                    )
                );
            }
        }
    }
}
