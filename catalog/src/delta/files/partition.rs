//! Partition values, from the text in the log to the column's type.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, StringArray, UInt32Array};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::compute::take;
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;
use sandbar_common::cast::cast_exactly;
use sandbar_common::{Result, error};

use super::DataFile;
use crate::delta::schema::Column;

/// By the protocol an empty string is NULL. A timestamp without a zone is taken as UTC.
pub(super) fn parse(files: &[Arc<DataFile>], column: &Column) -> Result<ArrayRef> {
    let runs = files.chunk_by(|a, b| Arc::ptr_eq(&a.partition_values, &b.partition_values));
    let texts = runs.clone().map(|run| {
        let values = &run[0].partition_values;
        let names = values.iter().map(|(name, _)| name.as_str());
        let (_, text) = &values[column.position_by_name(names)?];
        Some(text).filter(|text| !text.is_empty())
    });
    let values = convert(texts.collect(), column.data_type()).map_err(|cause| {
        let name = column.field.name();
        error!(
            InvalidTable,
            "A value of partition column {name} is invalid: {cause}"
        )
    })?;
    let run_of_each = (0..)
        .zip(runs)
        .flat_map(|(at, run)| repeat_n(at, run.len()));
    Ok(take(
        &values,
        &UInt32Array::from_iter_values(run_of_each),
        None,
    )?)
}

fn convert(texts: StringArray, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    // Java writes small decimals with an exponent, which a cast does not take.
    if let DataType::Decimal128(precision, scale) = *data_type {
        let parse = |text| parse_decimal::<Decimal128Type>(text, precision, scale);
        let values = texts.iter().map(|text| text.map(parse).transpose());
        let values = values.collect::<Result<Decimal128Array, _>>()?;
        return Ok(Arc::new(values.with_data_type(data_type.clone())));
    }
    cast_exactly(&(Arc::new(texts) as ArrayRef), data_type)
}
