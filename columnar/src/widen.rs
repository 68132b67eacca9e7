//! Values of up to 64 bits as `i64`, so that hashing and comparing keys is written once.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::Result;

use crate::codes::map;

/// The most digits that always fit in 64 bits.
const NARROW_PRECISION: u8 = 18;

pub fn can_widen(data_type: &DataType) -> bool {
    match data_type {
        DataType::Boolean => true,
        DataType::Decimal128(precision, _) => *precision <= NARROW_PRECISION,
        other => other.primitive_width().is_some_and(|width| width <= 8),
    }
}

/// Two values are equal if their results are. Signed integers, dates, timestamps and decimals keep
/// the integer that they are underneath. Whatever lies under a NULL is converted too.
pub fn widen(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    if !can_widen(array.data_type()) {
        return None;
    }
    if let Some(flags) = array.as_boolean_opt() {
        return Some(flags.values().iter().map(i64::from).collect());
    }
    let data = array.to_data();
    Some(match array.data_type().primitive_width()? {
        1 => map(&values_of::<i8>(&data), i64::from).into(),
        2 => map(&values_of::<i16>(&data), i64::from).into(),
        4 => map(&values_of::<i32>(&data), i64::from).into(),
        8 => values_of(&data),
        _ => map(&values_of::<i128>(&data), |value| value as i64).into(),
    })
}

/// Undoes [`widen`].
pub fn narrow(
    values: Vec<i64>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let len = values.len();
    let buffer = match data_type.primitive_width() {
        None => {
            let flags = BooleanBuffer::collect_bool(len, |row| values[row] != 0);
            return Ok(Arc::new(BooleanArray::new(flags, nulls)));
        }
        Some(1) => Buffer::from_vec(map(&values, |value| value as i8)),
        Some(2) => Buffer::from_vec(map(&values, |value| value as i16)),
        Some(4) => Buffer::from_vec(map(&values, |value| value as i32)),
        Some(8) => Buffer::from_vec(values),
        Some(_) => Buffer::from_vec(map(&values, i128::from)),
    };
    let data = ArrayData::builder(data_type.clone()).len(len).nulls(nulls);
    Ok(make_array(data.add_buffer(buffer).build()?))
}

/// The values of a primitive array whose width is that of `T`.
pub fn values_of<T: ArrowNativeType>(data: &ArrayData) -> ScalarBuffer<T> {
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}
