//! Partition values, from the text in the log to the column's type.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, StringArray};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;
use sandbar_common::{Result, error};

use super::DataFile;
use crate::delta::schema::Column;

/// By the protocol an empty string is NULL. A timestamp without a zone is taken as UTC.
pub(super) fn parse(files: &[Arc<DataFile>], column: &Column) -> Result<ArrayRef> {
    let texts = files.iter().map(|file| {
        let names = file.partition_values.iter().map(|(name, _)| name.as_str());
        let (_, text) = &file.partition_values[column.position_by_name(names)?];
        Some(text).filter(|text| !text.is_empty())
    });
    convert(&texts.collect(), column.data_type()).map_err(|cause| {
        let name = column.field.name();
        error!(
            InvalidTable,
            "A value of partition column {name} is invalid: {cause}"
        )
    })
}

fn convert(texts: &StringArray, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    // Java writes small decimals with an exponent, which a cast does not take.
    if let DataType::Decimal128(precision, scale) = *data_type {
        let parse = |text| parse_decimal::<Decimal128Type>(text, precision, scale);
        let values = texts.iter().map(|text| text.map(parse).transpose());
        let values = values.collect::<Result<Decimal128Array, _>>()?;
        return Ok(Arc::new(values.with_data_type(data_type.clone())));
    }
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(texts, data_type, &strict)
}
