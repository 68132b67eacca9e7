//! Aggregates over a whole partition, over a few neighbours, and running totals and extremes.

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array,
    PrimitiveArray, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, take, take_arrays};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::WindowExpr;

use super::frame::{Edge, Frame};
use super::layout::Layout;

/// Up to this many rows, adding up each frame anew is faster than sliding it a row at a time.
const MAX_NEIGHBOURS: isize = 32;

#[derive(Debug)]
pub(super) struct Aggregate {
    function: Box<AggregateFunctionExpr>,
    method: Method,
}

#[derive(Debug)]
enum Method {
    Whole,
    Neighbours(RangeInclusive<isize>),
    RunningCount(Frame),
    RunningSum(Frame),
    /// With how a better value compares to a worse.
    RunningExtreme(Frame, Ordering),
}

impl Aggregate {
    pub fn new(expr: &dyn WindowExpr, input: &Schema) -> Option<Self> {
        let function = match expr.as_any().downcast_ref::<PlainAggregateWindowExpr>() {
            Some(plain) => plain.get_aggregate_expr(),
            None => {
                let sliding = expr.as_any().downcast_ref::<SlidingAggregateWindowExpr>()?;
                sliding.get_aggregate_expr()
            }
        };
        if function.is_distinct() || !function.groups_accumulator_supported() {
            return None;
        }
        let frame = Frame::new(expr.get_window_frame())?;
        let method = match (frame.first, frame.last, &function.expressions()[..]) {
            _ if frame == Frame::WHOLE => Method::Whole,
            (Edge::Rows(first), Edge::Rows(last), _)
                if (0..MAX_NEIGHBOURS).contains(&(last - first)) =>
            {
                Method::Neighbours(first..=last)
            }
            (Edge::Partition, _, [argument]) => {
                let types = (argument.data_type(input).ok()?, function.field());
                match (function.fun().name(), &types.0, types.1.data_type()) {
                    ("count", _, DataType::Int64) => Method::RunningCount(frame),
                    ("sum" | "sum_as_double", DataType::Float64, DataType::Float64)
                    | ("sum", DataType::Int64, DataType::Int64)
                    | ("sum", DataType::Decimal128(..), DataType::Decimal128(..)) => {
                        Method::RunningSum(frame)
                    }
                    ("min", given, returned) if given == returned && is_exact(given) => {
                        Method::RunningExtreme(frame, Ordering::Less)
                    }
                    ("max", given, returned) if given == returned && is_exact(given) => {
                        Method::RunningExtreme(frame, Ordering::Greater)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        let function = Box::new(function.clone());
        Some(Self { function, method })
    }

    /// `None` if a sum overflows, for which the function itself has the error.
    pub fn evaluate(&self, arguments: &[ArrayRef], layout: &Layout) -> Result<Option<ArrayRef>> {
        let field = self.function.field();
        Ok(match &self.method {
            Method::Whole => Some(self.whole(arguments, layout)?),
            Method::Neighbours(offsets) => Some(self.neighbours(offsets, arguments, layout)?),
            Method::RunningCount(frame) => {
                let counts = running_counts(&arguments[0], frame, layout);
                Some(Arc::new(Int64Array::from(counts)))
            }
            Method::RunningExtreme(frame, better) => {
                Some(running_extremes(&arguments[0], *better, frame, layout)?)
            }
            Method::RunningSum(frame) => match field.data_type() {
                DataType::Decimal128(precision, _) => {
                    let sums = running_sums::<Decimal128Type>(&arguments[0], frame, layout);
                    sums.filter(|sums| sums.validate_decimal_precision(*precision).is_ok())
                        .map(|sums| Arc::new(sums.with_data_type(field.data_type().clone())) as _)
                }
                DataType::Int64 => running_sums::<Int64Type>(&arguments[0], frame, layout)
                    .map(|sums| Arc::new(sums) as _),
                _ => running_sums::<Float64Type>(&arguments[0], frame, layout)
                    .map(|sums| Arc::new(sums) as _),
            },
        })
    }

    fn whole(&self, arguments: &[ArrayRef], layout: &Layout) -> Result<ArrayRef> {
        let groups = layout.map(|place| place.group);
        let mut accumulator = self.function.create_groups_accumulator()?;
        accumulator.update_batch(arguments, &groups, None, layout.partitions().len())?;
        let groups = UInt32Array::from_iter_values(groups.iter().map(|group| *group as u32));
        Ok(take(&accumulator.evaluate(EmitTo::All)?, &groups, None)?)
    }

    /// Each row is a group, to which its neighbour at each offset is added in turn.
    fn neighbours(
        &self,
        offsets: &RangeInclusive<isize>,
        arguments: &[ArrayRef],
        layout: &Layout,
    ) -> Result<ArrayRef> {
        let groups = layout.map(|place| place.row);
        let mut accumulator = self.function.create_groups_accumulator()?;
        for frame in offsets.clone().map(Frame::at) {
            let found = layout.map(|place| frame.rows(place).next().map(|row| row as u32));
            let exists = BooleanArray::from(found.iter().map(Option::is_some).collect::<Vec<_>>());
            let rows = UInt32Array::from_iter_values(found.iter().map(|row| row.unwrap_or(0)));
            let neighbours = take_arrays(arguments, &rows, None)?;
            accumulator.update_batch(&neighbours, &groups, Some(&exists), groups.len())?;
        }
        accumulator.evaluate(EmitTo::All)
    }
}

/// Whether Arrow orders the values as SQL does, which it does not for NaN.
fn is_exact(data_type: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Timestamp};
    data_type.is_signed_integer() || matches!(data_type, Date32 | Decimal128(..) | Timestamp(..))
}

/// The frame starts with the partition.
fn running_extremes(
    values: &ArrayRef,
    better: Ordering,
    frame: &Frame,
    layout: &Layout,
) -> Result<ArrayRef> {
    let compare = make_comparator(values, values, SortOptions::default())?;
    let mut through = Vec::with_capacity(values.len());
    for partition in layout.partitions() {
        let mut best: Option<usize> = None;
        for row in partition {
            if values.is_valid(row) && best.is_none_or(|best| compare(row, best) == better) {
                best = Some(row);
            }
            through.push(best.map(|row| row as u32));
        }
    }
    let rows = layout.map(|place| through[frame.rows(place).next_back()?]);
    Ok(take(values, &UInt32Array::from(rows), None)?)
}

fn running_counts(values: &ArrayRef, frame: &Frame, layout: &Layout) -> Vec<i64> {
    let nulls = values.logical_nulls();
    let mut before = vec![0; values.len() + 1];
    for row in 0..values.len() {
        let counts = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        before[row + 1] = before[row] + i64::from(counts);
    }
    layout.map(|place| {
        let rows = frame.rows(place);
        before[rows.end.max(rows.start)] - before[rows.start]
    })
}

/// The frame starts with the partition. `None` on overflow.
fn running_sums<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    frame: &Frame,
    layout: &Layout,
) -> Option<PrimitiveArray<T>> {
    let counts = running_counts(values, frame, layout);
    let values = values.as_primitive::<T>();
    let mut through = Vec::with_capacity(values.len());
    for partition in layout.partitions() {
        let mut sum = T::Native::ZERO;
        for row in partition {
            if values.is_valid(row) {
                sum = sum.add_checked(values.value(row)).ok()?;
            }
            through.push(sum);
        }
    }
    let sums = layout.map(|place| match counts[place.row] {
        0 => T::Native::ZERO,
        _ => through[frame.rows(place).end - 1],
    });
    let nulls = counts.iter().map(|count| *count > 0).collect();
    Some(PrimitiveArray::new(sums.into(), Some(nulls)))
}
