//! `sequence`, of integers, dates and timestamps.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Result, bail};

use crate::functions::aggregate::native;
use crate::functions::datetime::add_months;
use crate::functions::nested::{Picked, is_null, null_arguments};
use crate::functions::{Call, Registry};
use crate::types::Type;
use crate::types::calendar::MICROS_PER_DAY;

const MAX_LENGTH: usize = 10_000;
const MILLIS_PER_DAY: i64 = MICROS_PER_DAY / 1000;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "sequence",
            "The values from a start to a stop by a step, up to 10,000 of them.",
        )
        .scalar("(bigint, bigint) -> array(bigint)", |call| {
            sequence(call, add)
        })
        .scalar("(bigint, bigint, bigint) -> array(bigint)", |call| {
            sequence(call, add)
        })
        .scalar("(date, date) -> array(date)", |call| sequence(call, add))
        .scalar(
            "(date, date, interval day to second) -> array(date)",
            |call| {
                sequence(call, |day, millis| {
                    if millis % i128::from(MILLIS_PER_DAY) != 0 {
                        bail!(
                            InvalidFunctionArgument,
                            "The step between dates must be whole days"
                        );
                    }
                    add(day, millis / i128::from(MILLIS_PER_DAY))
                })
            },
        )
        .scalar(
            "(date, date, interval year to month) -> array(date)",
            |call| {
                sequence(call, |day, months| {
                    let moved = add_months(day.saturating_mul(MICROS_PER_DAY), months as i64);
                    Ok(moved.ok().map(|micros| micros / MICROS_PER_DAY))
                })
            },
        )
        .scalar(
            "(timestamp(p), timestamp(p), interval day to second) -> array(timestamp(p))",
            |call| sequence(call, |micros, millis| add(micros, millis * 1000)),
        )
        .scalar(
            "(timestamp(p), timestamp(p), interval year to month) -> array(timestamp(p))",
            |call| {
                sequence(call, |micros, months| {
                    Ok(add_months(micros, months as i64).ok())
                })
            },
        );
}

fn add(start: i64, amount: i128) -> Result<Option<i64>> {
    Ok(i64::try_from(i128::from(start) + amount).ok())
}

/// `advance` moves the start by a multiple of the step, and gives `None` past the type's range.
fn sequence(call: &Call, advance: impl Fn(i64, i128) -> Result<Option<i64>>) -> Result<ArrayRef> {
    let integers =
        call.arrays()?
            .into_iter()
            .map(|array| match array.data_type().primitive_width() {
                Some(4) => native::<i32>(&array)
                    .iter()
                    .map(|it| i64::from(*it))
                    .collect(),
                _ => native::<i64>(&array),
            });
    let (arguments, nulls) = (integers.collect::<Vec<_>>(), null_arguments(call)?);
    let (mut values, mut offsets) = (Vec::new(), vec![0]);
    for row in 0..call.rows {
        if !is_null(&nulls, row) {
            let (start, stop) = (arguments[0][row], arguments[1][row]);
            let toward_stop = if stop < start { -1 } else { 1 };
            let step = arguments.get(2).map_or(toward_stop, |steps| steps[row]);
            if step == 0 || (start != stop && step.signum() != toward_stop) {
                bail!(
                    InvalidFunctionArgument,
                    "The step must lead from the start to the stop"
                );
            }
            let inside = start.min(stop)..=start.max(stop);
            for index in 0.. {
                let value = advance(start, i128::from(step) * index as i128)?;
                let Some(value) = value.filter(|value| inside.contains(value)) else {
                    break;
                };
                if index == MAX_LENGTH {
                    bail!(
                        InvalidFunctionArgument,
                        "result of sequence function must not have more than {MAX_LENGTH} entries"
                    );
                }
                values.push(value);
            }
        }
        offsets.push(Picked::offset(values.len())?);
    }
    let values: ArrayRef = Arc::new(Int64Array::from(values));
    let values = match &call.types[0] {
        Type::Date => cast(&cast(&values, &DataType::Int32)?, &DataType::Date32)?,
        other => cast(&values, &other.arrow())?,
    };
    Picked::assemble(
        call.returns,
        OffsetBuffer::new(offsets.into()),
        values,
        nulls,
    )
}
