//! Arithmetic on dates, times and intervals. Day-to-second intervals are milliseconds, and
//! year-to-month intervals are months.

use datafusion::arrow::array::ArrayRef;
use datafusion::logical_expr::Expr;
use sandbar_common::{Result, bail, error};

use super::clock::Clock;
use super::unit::Unit;
use super::units::precision;
use crate::functions::{Call, Function, Registry, Site};
use crate::types::Type;
use crate::types::calendar::MICROS_PER_DAY;

const MILLIS_PER_DAY: i64 = MICROS_PER_DAY / 1000;

pub(super) fn define(registry: &mut Registry) {
    let swapped_sum = |site: &Site| swapped(site, "$add");
    shifts::<1>(registry.function("$add", "Adds an interval."))
        .rewrite("(interval day to second, date) -> date", swapped_sum)
        .rewrite("(interval year to month, date) -> date", swapped_sum)
        .rewrite("(bigint, date) -> date", swapped_sum)
        .rewrite("(interval day to second, time(p)) -> time(p)", swapped_sum)
        .returning(|site| Ok(with_milliseconds(&site.args[1].ty)))
        .rewrite(
            "(interval day to second, timestamp(p)) -> timestamp(p)",
            swapped_sum,
        )
        .returning(|site| Ok(with_milliseconds(&site.args[1].ty)))
        .rewrite(
            "(interval year to month, timestamp(p)) -> timestamp(p)",
            swapped_sum,
        )
        .rewrite(
            "(interval day to second, timestamp(p) with time zone) -> timestamp(p) with time zone",
            swapped_sum,
        )
        .returning(|site| Ok(with_milliseconds(&site.args[1].ty)))
        .rewrite(
            "(interval year to month, timestamp(p) with time zone) -> timestamp(p) with time zone",
            swapped_sum,
        );
    shifts::<-1>(registry.function(
        "$subtract",
        "Subtracts an interval, or gives the one between two values.",
    ))
    .scalar("(date, date) -> interval day to second", |call| {
        call.map(|(left, right): (i32, i32)| {
            Ok((i64::from(left) - i64::from(right)) * MILLIS_PER_DAY)
        })
    })
    .scalar("(time(p), time(q)) -> interval day to second", elapsed)
    .scalar(
        "(timestamp(p), timestamp(q)) -> interval day to second",
        elapsed,
    )
    .scalar(
        "(timestamp(p) with time zone, timestamp(q) with time zone) -> interval day to second",
        elapsed_between_instants,
    );
    define_scaling(registry);
}

fn define_scaling(registry: &mut Registry) {
    let swapped_product = |site: &Site| swapped(site, "$multiply");
    registry
        .function("$multiply", "Scales an interval.")
        .scalar(
            "(interval day to second, bigint) -> interval day to second",
            |call| {
                call.map(|(millis, factor): (i64, i64)| interval::<i64>(millis.checked_mul(factor)))
            },
        )
        .scalar(
            "(interval day to second, double) -> interval day to second",
            |call| call.map(|(millis, factor): (i64, f64)| scaled::<i64>(millis as f64 * factor)),
        )
        .scalar(
            "(interval year to month, bigint) -> interval year to month",
            |call| {
                call.map(|(months, factor): (i32, i64)| {
                    interval::<i32>(factor.checked_mul(months.into()))
                })
            },
        )
        .scalar(
            "(interval year to month, double) -> interval year to month",
            |call| {
                call.map(|(months, factor): (i32, f64)| scaled::<i32>(f64::from(months) * factor))
            },
        )
        .rewrite(
            "(bigint, interval day to second) -> interval day to second",
            swapped_product,
        )
        .rewrite(
            "(double, interval day to second) -> interval day to second",
            swapped_product,
        )
        .rewrite(
            "(bigint, interval year to month) -> interval year to month",
            swapped_product,
        )
        .rewrite(
            "(double, interval year to month) -> interval year to month",
            swapped_product,
        );
    registry
        .function("$divide", "Divides an interval.")
        .scalar(
            "(interval day to second, double) -> interval day to second",
            |call| call.map(|(millis, divisor): (i64, f64)| divided::<i64>(millis as f64, divisor)),
        )
        .scalar(
            "(interval year to month, double) -> interval year to month",
            |call| call.map(|(months, divisor): (i32, f64)| divided::<i32>(months.into(), divisor)),
        );
    registry
        .function("$negate", "Negates an interval.")
        .scalar(
            "(interval day to second) -> interval day to second",
            |call| call.map(|millis: i64| interval::<i64>(millis.checked_neg())),
        )
        .scalar(
            "(interval year to month) -> interval year to month",
            |call| call.map(|months: i32| interval::<i32>(Some(-i64::from(months)))),
        );
}

/// The overloads that add an interval, or subtract it if `SIGN` is -1.
fn shifts<const SIGN: i64>(function: &mut Function) -> &mut Function {
    let returns = |site: &Site| Ok(with_milliseconds(&site.args[0].ty));
    function
        .scalar("(date, interval day to second) -> date", |call| {
            call.map(|(days, millis): (i32, i64)| {
                if millis % MILLIS_PER_DAY != 0 {
                    bail!(
                        InvalidFunctionArgument,
                        "Cannot add hours, minutes or seconds to a date; cast it to a timestamp"
                    );
                }
                Unit::Days(SIGN).add_to_date(days, millis / MILLIS_PER_DAY)
            })
        })
        .scalar("(date, interval year to month) -> date", |call| {
            call.map(|(days, months): (i32, i32)| {
                Unit::Months(SIGN).add_to_date(days, months.into())
            })
        })
        // A Postgres habit.
        .scalar("(date, bigint) -> date", |call| {
            call.map(|(days, added): (i32, i64)| Unit::Days(SIGN).add_to_date(days, added))
        })
        .scalar("(time(p), interval day to second) -> time(p)", |call| {
            call.map(|(time, millis): (i64, i64)| {
                Ok((time + millis % MILLIS_PER_DAY * 1000 * SIGN).rem_euclid(MICROS_PER_DAY))
            })
        })
        .returning(returns)
        .scalar(
            "(timestamp(p), interval day to second) -> timestamp(p)",
            add_millis::<SIGN>,
        )
        .returning(returns)
        .scalar(
            "(timestamp(p), interval year to month) -> timestamp(p)",
            add_months::<SIGN>,
        )
        .scalar(
            "(timestamp(p) with time zone, interval day to second) -> timestamp(p) with time zone",
            add_millis::<SIGN>,
        )
        .returning(returns)
        .scalar(
            "(timestamp(p) with time zone, interval year to month) -> timestamp(p) with time zone",
            add_months::<SIGN>,
        )
        .scalar(
            "(interval day to second, interval day to second) -> interval day to second",
            |call| {
                call.map(|(left, right): (i64, i64)| {
                    interval::<i64>(
                        right
                            .checked_mul(SIGN)
                            .and_then(|right| left.checked_add(right)),
                    )
                })
            },
        )
        .scalar(
            "(interval year to month, interval year to month) -> interval year to month",
            |call| {
                call.map(|(left, right): (i32, i32)| {
                    interval::<i32>(Some(i64::from(left) + i64::from(right) * SIGN))
                })
            },
        )
}

pub(super) fn swapped(site: &Site, operator: &str) -> Result<Expr> {
    Ok(site
        .call(operator, site.args.iter().rev().cloned().collect())?
        .expr)
}

pub(super) fn with_milliseconds(ty: &Type) -> Type {
    let precision = precision(ty).max(3);
    match ty {
        Type::Time(_) => Type::Time(precision),
        Type::TimeTz(_) => Type::TimeTz(precision),
        Type::TimestampTz(_, zone) => Type::TimestampTz(precision, *zone),
        _ => Type::Timestamp(precision),
    }
}

/// A day of an interval is always 24 hours.
fn add_millis<const SIGN: i64>(call: &Call) -> Result<ArrayRef> {
    let clock = Clock::of(call, 0);
    call.map(|(time, millis): (i64, i64)| Unit::Micros(1000 * SIGN).add(time, millis, &clock))
}

fn add_months<const SIGN: i64>(call: &Call) -> Result<ArrayRef> {
    let clock = Clock::of(call, 0);
    call.map(|(time, months): (i64, i32)| Unit::Months(SIGN).add(time, months.into(), &clock))
}

/// Rounds to milliseconds.
fn elapsed(call: &Call) -> Result<ArrayRef> {
    call.map(|(left, right): (i64, i64)| {
        interval::<i64>(
            left.checked_sub(right)
                .map(|micros| micros.saturating_add(500).div_euclid(1000)),
        )
    })
}

/// Trino subtracts the milliseconds and the rest apart, which rounds a tie differently.
fn elapsed_between_instants(call: &Call) -> Result<ArrayRef> {
    call.map(|(left, right): (i64, i64)| {
        let rest = left.rem_euclid(1000) - right.rem_euclid(1000);
        Ok(left.div_euclid(1000) - right.div_euclid(1000) + rest / 500)
    })
}

fn interval<T: TryFrom<i64>>(length: Option<i64>) -> Result<T> {
    let length = length.and_then(|length| length.try_into().ok());
    length.ok_or_else(|| error!(NumericValueOutOfRange, "The interval is out of range"))
}

/// Drops the fraction.
fn scaled<T: TryFrom<i64>>(length: f64) -> Result<T> {
    if length.is_nan() {
        bail!(InvalidFunctionArgument, "Cannot scale an interval by NaN");
    }
    interval((length.abs() < i64::MAX as f64).then_some(length as i64))
}

fn divided<T: TryFrom<i64>>(length: f64, divisor: f64) -> Result<T> {
    if divisor == 0.0 {
        bail!(InvalidFunctionArgument, "Cannot divide an interval by zero");
    }
    scaled(length / divisor)
}
