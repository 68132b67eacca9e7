//! Columns that are built straight from the JSON of their values, with no cast between.

use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::array::{ArrayRef, BooleanBuilder, PrimitiveBuilder, StringViewBuilder};
use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};

use super::column::text;

/// The years 1 to 9999. A count of nanoseconds, taken for microseconds, falls outside them.
const DAYS: std::ops::Range<i64> = -719_162..2_932_897;
const MICROS_PER_DAY: i64 = 86_400_000_000;
const DATE_LENGTH: usize = "2024-01-31".len();

/// `None` unless every value has the usual spelling for the type, and so needs no respelling.
pub(super) fn plain(field: &Field, is_guessed: bool, values: &[&str]) -> Option<ArrayRef> {
    let data_type = field.data_type();
    match data_type {
        // The metadata names a narrower type.
        _ if !field.metadata().is_empty() => None,
        DataType::Utf8View => strings(values),
        DataType::Boolean => booleans(values),
        DataType::Int8 => parsed::<Int8Type>(data_type, values, |it| it.parse().ok()).ok(),
        DataType::Int16 => parsed::<Int16Type>(data_type, values, |it| it.parse().ok()).ok(),
        DataType::Int32 => parsed::<Int32Type>(data_type, values, |it| it.parse().ok()).ok(),
        DataType::Int64 => parsed::<Int64Type>(data_type, values, |it| it.parse().ok()).ok(),
        DataType::Float64 if !is_guessed => {
            let finite = |json: &str| json.parse().ok().filter(|it: &f64| it.is_finite());
            parsed::<Float64Type>(data_type, values, finite).ok()
        }
        _ => None,
    }
}

/// Dates or timestamps, from ISO 8601 or from the days or microseconds since 1970. A time without
/// a zone is in UTC. The error is the position of a value that is neither.
pub(super) fn moments(data_type: &DataType, values: &[&str]) -> Result<ArrayRef, usize> {
    if *data_type == DataType::Date32 {
        let parse = |json: &str| {
            let text = text(0, json).ok()??;
            let days = match json.starts_with('"') {
                // The parser would drop a time.
                true => Date32Type::parse(&text).filter(|_| text.len() == DATE_LENGTH),
                false => text.parse().ok(),
            };
            days.filter(|days| DAYS.contains(&i64::from(*days)))
        };
        // Neighbours mostly have the same day.
        let mut last = ("", None);
        return parsed::<Date32Type>(data_type, values, |json| {
            if last.0 != json {
                last = (json, parse(json));
            }
            last.1
        });
    }
    parsed::<TimestampMicrosecondType>(data_type, values, |json| {
        let text = text(0, json).ok()??;
        let micros = match json.starts_with('"') {
            true => string_to_datetime(&Utc, &text).ok()?.timestamp_micros(),
            false => text.parse().ok()?,
        };
        Some(micros).filter(|micros| DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)))
    })
}

fn parsed<'a, T: ArrowPrimitiveType>(
    data_type: &DataType,
    values: &[&'a str],
    mut parse: impl FnMut(&'a str) -> Option<T::Native>,
) -> Result<ArrayRef, usize> {
    let builder = PrimitiveBuilder::<T>::with_capacity(values.len());
    let mut builder = builder.with_data_type(data_type.clone());
    for (row, json) in values.iter().enumerate() {
        match *json {
            "null" => builder.append_null(),
            json => builder.append_value(parse(json).ok_or(row)?),
        }
    }
    Ok(Arc::new(builder.finish()))
}

fn strings(values: &[&str]) -> Option<ArrayRef> {
    let mut builder = StringViewBuilder::with_capacity(values.len());
    for json in values {
        builder.append_option(text(0, json).ok()?);
    }
    Some(Arc::new(builder.finish()))
}

fn booleans(values: &[&str]) -> Option<ArrayRef> {
    let mut builder = BooleanBuilder::with_capacity(values.len());
    for json in values {
        match *json {
            "null" => builder.append_null(),
            json => builder.append_value(json.parse().ok()?),
        }
    }
    Some(Arc::new(builder.finish()))
}
