//! `count`, `sum` and `avg`. An average is a sum and a count, which a query's other aggregates
//! may then share.

use std::marker::PhantomData;
use std::ops::Deref;

use datafusion::arrow::array::{Array, ArrayRef, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, i256};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::{Expr, cast, lit};
use sandbar_columnar::subtotals;
use sandbar_common::{Error, Result, error};
use serde::{Deserialize, Serialize};

use super::{Fold, Partial, call_of, native};
use crate::functions::{Call, Registry, Site};
use crate::types::{Type, Typed};

const MAX_DECIMAL: u128 = 10u128.pow(38) - 1;

/// Up to this precision, it takes over 10^12 rows for a sum to leave 38 digits.
const MAX_NARROW_PRECISION: u8 = 26;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "count",
            "The number of rows, or of values that are not NULL.",
        )
        .aggregate("() -> bigint", |site| count_of(site, lit(1i64)))
        .aggregate("(T) -> bigint", count);
    registry
        .function("sum", "The sum. Overflow is an error.")
        .aggregate("(bigint) -> bigint", sum)
        .aggregate("(decimal(p,s)) -> decimal(38,s)", sum)
        .aggregate("(double) -> double", sum)
        .aggregate("(real) -> real", |site| {
            Ok(cast(sum_as_double(site)?, DataType::Float32))
        })
        .aggregate("(interval day to second) -> interval day to second", sum)
        .aggregate("(interval year to month) -> interval year to month", sum);
    registry
        .function(
            "avg",
            "The mean. That of decimals has their scale, rounded half up.",
        )
        .aggregate("(bigint) -> double", average_as_double)
        .aggregate("(decimal(p,s)) -> decimal(p,s)", average)
        .aggregate("(double) -> double", average_as_double)
        .aggregate("(real) -> real", |site| {
            Ok(cast(average_as_double(site)?, DataType::Float32))
        })
        .aggregate(
            "(interval day to second) -> interval day to second",
            average,
        )
        .aggregate(
            "(interval year to month) -> interval year to month",
            average,
        );
    // The last argument only carries the result's type.
    registry
        .function("$average", "A sum divided by a count.")
        .scalar("(T, bigint, U) -> U", divide)
        .infallible();
}

fn count(site: &Site) -> Result<Expr> {
    count_of(site, site.args[0].expr.clone())
}

pub(super) fn count_of(site: &Site, values: Expr) -> Result<Expr> {
    let mut count = site.aggregate(count_udaf(), vec![values])?;
    // DataFusion would take the keys for more values to count.
    if let Expr::AggregateFunction(call) = &mut count {
        call.params.order_by.clear();
    }
    Ok(count)
}

fn sum(site: &Site) -> Result<Expr> {
    let values = site.exprs();
    let ty = total_type(&site.args[0].ty);
    match ty {
        Type::Decimal(..) => call_of(site, "sum", Sum::<i128>::new(&ty), values, &ty),
        Type::Double => call_of(site, "sum", Sum::<f64>::new(&ty), values, &ty),
        Type::IntervalYearMonth => call_of(site, "sum", Sum::<i32>::new(&ty), values, &ty),
        _ => call_of(site, "sum", Sum::<i64>::new(&ty), values, &ty),
    }
}

fn total_type(ty: &Type) -> Type {
    match ty {
        Type::Decimal(_, scale) => Type::Decimal(38, *scale),
        other => other.clone(),
    }
}

pub(super) fn sum_of_doubles(site: &Site, name: &str, values: Expr) -> Result<Expr> {
    let sum = Sum::<f64>::new(&Type::Double);
    call_of(site, name, sum, vec![values], &Type::Double)
}

fn sum_as_double(site: &Site) -> Result<Expr> {
    let values = site.cast(site.args[0].clone(), &Type::Double)?;
    // DataFusion's name for a call leaves casts out, and this is not the sum of the integers.
    let name = match site.args[0].ty {
        Type::Double => "sum",
        _ => "sum_as_double",
    };
    sum_of_doubles(site, name, values.expr)
}

fn average_as_double(site: &Site) -> Result<Expr> {
    Ok(sum_as_double(site)? / cast(count(site)?, DataType::Float64))
}

fn average(site: &Site) -> Result<Expr> {
    let ty = &site.returns;
    if let Type::Decimal(precision, _) = ty
        && *precision > MAX_NARROW_PRECISION
    {
        return call_of(site, "avg", WideAverage(ty.clone()), site.exprs(), ty);
    }
    let arguments = vec![
        Typed::new(sum(site)?, total_type(ty)),
        Typed::new(count(site)?, Type::BigInt),
        Typed::null(ty.clone())?,
    ];
    Ok(site.call("$average", arguments)?.expr)
}

fn divide(call: &Call) -> Result<ArrayRef> {
    let round = |total: f64, count: i64| (total / count as f64 + 0.5).floor();
    match call.returns {
        Type::Decimal(..) => call.map(|(total, count): (i128, i64)| {
            let count = count as u128;
            let magnitude = (total.unsigned_abs() + count / 2).checked_div(count);
            Ok(magnitude.map(|magnitude| magnitude as i128 * total.signum()))
        }),
        Type::IntervalYearMonth => {
            call.map(|(total, count): (i32, i64)| Ok(round(total.into(), count) as i32))
        }
        _ => call.map(|(total, count): (i64, i64)| Ok(round(total as f64, count) as i64)),
    }
}

trait Addend: ArrowNativeType + Partial {
    fn plus(self, other: Self) -> Option<Self>;

    /// Whether a total fits the result's type.
    fn fits(self) -> bool {
        true
    }

    /// As [`Fold::subtotals`].
    fn subtotals(_: &[Self], _: &[usize], _: usize) -> Option<Vec<Self>> {
        None
    }
}

impl Addend for i32 {
    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }
}

impl Addend for i64 {
    fn subtotals(values: &[Self], groups: &[usize], group_count: usize) -> Option<Vec<Self>> {
        subtotals(values, groups, group_count)
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }
}

impl Addend for i128 {
    fn subtotals(values: &[Self], groups: &[usize], group_count: usize) -> Option<Vec<Self>> {
        subtotals(values, groups, group_count)
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn fits(self) -> bool {
        self.unsigned_abs() <= MAX_DECIMAL
    }
}

impl Addend for f64 {
    fn plus(self, other: Self) -> Option<Self> {
        Some(self + other)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sum<T> {
    returns: Type,
    addend: PhantomData<T>,
}

impl<T> Sum<T> {
    fn new(returns: &Type) -> Self {
        Self {
            returns: returns.clone(),
            addend: PhantomData,
        }
    }

    #[cold]
    fn overflow(&self) -> Error {
        error!(
            NumericValueOutOfRange,
            "The sum is out of range for {}", self.returns
        )
    }
}

impl<T: Addend> Fold for Sum<T> {
    type Input = T;
    type State = T;

    fn empty(&self) -> T {
        T::default()
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [T]>> {
        Ok(native::<T>(&arguments[0]))
    }

    #[inline]
    fn add(&self, total: &mut T, value: T) -> Result<()> {
        *total = total.plus(value).ok_or_else(|| self.overflow())?;
        Ok(())
    }

    #[inline]
    fn merge(&self, total: &mut T, other: &T) -> Result<()> {
        self.add(total, *other)
    }

    fn subtotals(&self, values: &[T], groups: &[usize], group_count: usize) -> Option<Vec<T>> {
        T::subtotals(values, groups, group_count)
    }

    fn finish(&self, totals: Vec<T>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        match totals.iter().all(|total| total.fits()) {
            true => tagged(T::save(totals, nulls), self.returns.arrow()),
            false => Err(self.overflow()),
        }
    }
}

fn tagged(values: ArrayRef, data_type: DataType) -> Result<ArrayRef> {
    if values.data_type() == &data_type {
        return Ok(values);
    }
    let data = values.to_data().into_builder().data_type(data_type);
    Ok(make_array(data.build()?))
}

/// The mean of decimals whose sum may not be a decimal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WideAverage(Type);

/// The state is `total * 2^56 + count`: neither part comes near the other's bits.
const COUNT_BITS: u8 = 56;

impl Fold for WideAverage {
    type Input = i128;
    type State = i256;

    fn empty(&self) -> i256 {
        i256::ZERO
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [i128]>> {
        Ok(native::<i128>(&arguments[0]))
    }

    fn add(&self, state: &mut i256, value: i128) -> Result<()> {
        self.merge(state, &((i256::from_i128(value) << COUNT_BITS) | i256::ONE))
    }

    fn merge(&self, state: &mut i256, other: &i256) -> Result<()> {
        *state = state.wrapping_add(*other);
        Ok(())
    }

    fn finish(&self, states: Vec<i256>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let means = states.into_iter().map(|state| {
            let total = state >> COUNT_BITS;
            let count = (state - (total << COUNT_BITS)).max(i256::ONE);
            let half = (count >> 1u8) * total.signum();
            ((total + half) / count).as_i128()
        });
        tagged(i128::save(means.collect(), nulls), self.0.arrow())
    }
}
