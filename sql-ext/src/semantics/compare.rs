//! Kernels that compare floats and nested values as Trino does.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, MapArray, UInt32Array, make_comparator,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::logical_expr::Operator;
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::types::layout::rebuild;
use crate::types::{Zone, zoned};

/// Where a NaN is in Arrow's order of floats, which goes by its sign.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Nan {
    Highest,
    Lowest,
}

impl Nan {
    /// The places for a left and a right NaN from which only `<>` holds.
    pub fn defeating(operator: Operator) -> (Self, Self) {
        match operator {
            Operator::Gt | Operator::GtEq => (Self::Lowest, Self::Highest),
            _ => (Self::Highest, Self::Lowest),
        }
    }
}

/// Floats with only one NaN, and only one zero.
pub fn with_nan(values: &ArrayRef, nan: Nan) -> ArrayRef {
    let sign = if nan == Nan::Highest { 1.0 } else { -1.0 };
    match values.data_type() {
        DataType::Float32 => {
            let nan = f32::NAN.copysign(sign as f32);
            Arc::new(
                values
                    .as_primitive::<Float32Type>()
                    .unary::<_, Float32Type>(|x| if x.is_nan() { nan } else { x + 0.0 }),
            )
        }
        DataType::Float64 => {
            let nan = f64::NAN.copysign(sign);
            Arc::new(
                values
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|x| if x.is_nan() { nan } else { x + 0.0 }),
            )
        }
        _ => Arc::clone(values),
    }
}

/// The values in a form in which those that are not distinct have the same bytes: one NaN, which
/// sorts last, one zero, one zone, and the entries of maps in order.
pub fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    let layout = values.data_type();
    if !layout.is_nested() {
        return Ok(with_nan(values, Nan::Highest));
    }
    if zoned::is_layout(layout) {
        return zoned::join(values, vec![Zone::UTC.id(); values.len()]);
    }
    let values = rebuild(values, layout, |_, child, _| canonical(child))?;
    let (Some(map), DataType::Map(field, _)) = (values.as_map_opt(), layout) else {
        return Ok(values);
    };
    let compare = make_comparator(map.keys(), map.keys(), SortOptions::default())?;
    let mut order: Vec<u32> = (0..map.keys().len() as u32).collect();
    for row in 0..map.len() {
        order[span(map.offsets(), row)].sort_unstable_by(|a, b| compare(*a as usize, *b as usize));
    }
    let entries = take(map.entries(), &UInt32Array::from(order), None)?
        .as_struct()
        .clone();
    Ok(Arc::new(MapArray::try_new(
        Arc::clone(field),
        map.offsets().clone(),
        entries,
        map.nulls().cloned(),
        false,
    )?))
}

fn span(offsets: &OffsetBuffer<i32>, row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// Row by row. NULL where the answer depends on a NULL, at any depth.
pub fn equal(left: &ArrayRef, right: &ArrayRef) -> Result<BooleanArray> {
    let (left, right) = (canonical(left)?, canonical(right)?);
    let is_equal = equality(&left, &right)?;
    Ok((0..left.len()).map(|row| is_equal(row, row)).collect())
}

type Test<'a, R> = Box<dyn Fn(usize, usize) -> Option<R> + 'a>;

/// Gives `None` where either side is NULL.
fn unless_null<'a, R: 'a>(left: &ArrayRef, right: &ArrayRef, test: Test<'a, R>) -> Test<'a, R> {
    let nulls = [left, right].map(|side| side.logical_nulls());
    Box::new(move |a, b| {
        let is_null =
            |side: usize, row| nulls[side].as_ref().is_some_and(|nulls| nulls.is_null(row));
        if is_null(0, a) || is_null(1, b) {
            None
        } else {
            test(a, b)
        }
    })
}

fn all(mut answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(true);
    let is_refuted = answers.any(|answer| {
        otherwise = otherwise.and(answer);
        answer == Some(false)
    });
    if is_refuted { Some(false) } else { otherwise }
}

fn equality<'a>(left: &'a ArrayRef, right: &'a ArrayRef) -> Result<Test<'a, bool>> {
    let runs = |a: &'a OffsetBuffer<i32>,
                b: &'a OffsetBuffer<i32>,
                parts: Vec<Test<'a, bool>>|
     -> Test<'a, bool> {
        Box::new(move |i, j| match (span(a, i), span(b, j)) {
            (a, b) if a.len() != b.len() => Some(false),
            (a, b) => all(a
                .zip(b)
                .flat_map(|(i, j)| parts.iter().map(move |part| part(i, j)))),
        })
    };
    let test: Test<bool> = match left.data_type() {
        DataType::Null => Box::new(|_, _| None),
        DataType::List(_) => {
            let (a, b) = (left.as_list::<i32>(), right.as_list::<i32>());
            runs(
                a.offsets(),
                b.offsets(),
                vec![equality(a.values(), b.values())?],
            )
        }
        DataType::Map(..) => {
            let (a, b) = (left.as_map(), right.as_map());
            runs(
                a.offsets(),
                b.offsets(),
                vec![
                    equality(a.keys(), b.keys())?,
                    equality(a.values(), b.values())?,
                ],
            )
        }
        DataType::Struct(_) => {
            let parts = fields(left, right)
                .map(|(a, b)| equality(a, b))
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |i, j| all(parts.iter().map(|part| part(i, j))))
        }
        _ => {
            let compare =
                make_comparator(left, &with_nan(right, Nan::Lowest), SortOptions::default())?;
            Box::new(move |i, j| Some(compare(i, j).is_eq()))
        }
    };
    Ok(unless_null(left, right, test))
}

fn fields<'a>(
    left: &'a ArrayRef,
    right: &'a ArrayRef,
) -> impl Iterator<Item = (&'a ArrayRef, &'a ArrayRef)> {
    left.as_struct()
        .columns()
        .iter()
        .zip(right.as_struct().columns())
}

/// `<`, `<=`, `>` or `>=` of arrays or rows.
pub(super) fn order(operator: Operator, left: &ArrayRef, right: &ArrayRef) -> Result<BooleanArray> {
    let (left, right) = (canonical(left)?, canonical(right)?);
    let compare = ordering(&left, &right)?;
    let holds = match operator {
        Operator::Lt => Ordering::is_lt,
        Operator::LtEq => Ordering::is_le,
        Operator::Gt => Ordering::is_gt,
        _ => Ordering::is_ge,
    };
    let answers = (0..left.len()).map(|row| match compare(row, row) {
        None if left.is_valid(row) && right.is_valid(row) => {
            bail!(
                NotSupported,
                "Arrays and rows that hold NULLs have no order"
            )
        }
        answer => Ok(answer.map(holds)),
    });
    answers.collect()
}

fn ordering<'a>(left: &'a ArrayRef, right: &'a ArrayRef) -> Result<Test<'a, Ordering>> {
    let decides = |answer: &Option<Ordering>| *answer != Some(Ordering::Equal);
    let test: Test<Ordering> = match left.data_type() {
        DataType::Null => Box::new(|_, _| None),
        DataType::List(_) => {
            let (a, b) = (left.as_list::<i32>(), right.as_list::<i32>());
            let element = ordering(a.values(), b.values())?;
            Box::new(move |i, j| {
                let (a, b) = (span(a.offsets(), i), span(b.offsets(), j));
                let by_length = Some(a.len().cmp(&b.len()));
                a.zip(b)
                    .map(|(i, j)| element(i, j))
                    .find(decides)
                    .unwrap_or(by_length)
            })
        }
        DataType::Struct(_) => {
            let parts = fields(left, right)
                .map(|(a, b)| ordering(a, b))
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |i, j| {
                parts
                    .iter()
                    .map(|part| part(i, j))
                    .find(decides)
                    .unwrap_or(Some(Ordering::Equal))
            })
        }
        _ => {
            let compare = make_comparator(left, right, SortOptions::default())?;
            Box::new(move |i, j| Some(compare(i, j)))
        }
    };
    Ok(unless_null(left, right, test))
}
