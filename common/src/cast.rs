//! Casts between Arrow's layouts that keep every value, or fail.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, DurationMillisecondType, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, SchemaRef,
};
use datafusion::arrow::error::ArrowError;

/// Fails where Arrow's default would give NULL.
pub fn cast_exactly(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    // Arrow would put it all in nanoseconds, which shows as hours and ends at 292 years.
    if let (Some(millis), DataType::Interval(IntervalUnit::MonthDayNano)) = (
        array.as_primitive_opt::<DurationMillisecondType>(),
        data_type,
    ) {
        const MILLIS_PER_DAY: i64 = 86_400_000;
        let intervals = millis.try_unary::<_, IntervalMonthDayNanoType, _>(|millis| {
            let days = i32::try_from(millis / MILLIS_PER_DAY);
            let days = days.map_err(|_| {
                ArrowError::ArithmeticOverflow("The interval has too many days".into())
            });
            days.map(|days| IntervalMonthDayNano::new(0, days, millis % MILLIS_PER_DAY * 1_000_000))
        });
        return Ok(Arc::new(intervals?));
    }
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, data_type, &options)
}

/// Casts the columns by position, and gives them the names of `schema`.
pub fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(array, field)| cast_exactly(array, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
}
