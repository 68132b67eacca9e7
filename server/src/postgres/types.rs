//! Which Postgres type stands for which Arrow type.

use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use pgwire::api::Type;
use pgwire::messages::data::{FieldDescription, RowDescription};
use sandbar_common::{Result, bail};

use super::failure::{self, Failure, LIMIT_EXCEEDED, without_nul};
use super::request::Formats;
use crate::text::{canonical_type, is_json};

/// Postgres counts dates and timestamps from 2000-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// The scalar types that results use, each with its array type and its size if that is fixed.
static SCALARS: [(Type, Type, i16); 14] = [
    (Type::BOOL, Type::BOOL_ARRAY, 1),
    (Type::INT2, Type::INT2_ARRAY, 2),
    (Type::INT4, Type::INT4_ARRAY, 4),
    (Type::INT8, Type::INT8_ARRAY, 8),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, 4),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, 8),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, -1),
    (Type::TEXT, Type::TEXT_ARRAY, -1),
    (Type::BYTEA, Type::BYTEA_ARRAY, -1),
    (Type::DATE, Type::DATE_ARRAY, 4),
    (Type::TIME, Type::TIME_ARRAY, 8),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, 8),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, 8),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, 16),
];

/// Postgres' arrays are rectangular, so only an array of scalars is one. Other nesting is JSON.
pub fn of_values(data_type: &DataType) -> Type {
    match canonical_type(data_type) {
        DataType::Boolean => Type::BOOL,
        DataType::Int16 => Type::INT2,
        DataType::Int32 => Type::INT4,
        DataType::Int64 => Type::INT8,
        DataType::Float32 => Type::FLOAT4,
        DataType::Float64 => Type::FLOAT8,
        DataType::Decimal128(..) | DataType::Decimal256(..) => Type::NUMERIC,
        DataType::BinaryView => Type::BYTEA,
        DataType::Date32 => Type::DATE,
        DataType::Time64(_) => Type::TIME,
        DataType::Timestamp(_, None) => Type::TIMESTAMP,
        DataType::Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        DataType::Interval(_) => Type::INTERVAL,
        DataType::List(item) => {
            let item = of_field(&item);
            let scalar = SCALARS.iter().find(|(scalar, ..)| *scalar == item);
            scalar.map_or(Type::JSON, |(_, array, _)| array.clone())
        }
        DataType::Map(..) | DataType::Struct(_) => Type::JSON,
        _ => Type::TEXT,
    }
}

pub fn of_field(field: &Field) -> Type {
    if is_json(field) {
        Type::JSON
    } else {
        of_values(field.data_type())
    }
}

pub fn of_columns(schema: &Schema) -> Vec<Type> {
    schema
        .fields()
        .iter()
        .map(|field| of_field(field))
        .collect()
}

/// The type of an array's items.
pub fn item_of(kind: &Type) -> Option<Type> {
    if [Type::VARCHAR_ARRAY, Type::BPCHAR_ARRAY, Type::NAME_ARRAY].contains(kind) {
        return Some(Type::TEXT);
    }
    let scalar = SCALARS.iter().find(|(_, array, _)| array == kind);
    scalar.map(|(scalar, ..)| scalar.clone())
}

/// A parameter's type as a client declared it; `None` leaves it to be inferred.
pub fn declared(oid: u32) -> Result<Option<Type>> {
    match Type::from_oid(oid) {
        None if oid == 0 => Ok(None),
        None => bail!(
            NotSupported,
            "Parameters of the type with OID {oid} are not supported"
        ),
        Some(Type::UNKNOWN) => Ok(None),
        Some(kind) => to_arrow(&kind).map(|_| Some(kind)),
    }
}

/// The type that a parameter is planned with before its value is known.
pub fn to_arrow(kind: &Type) -> Result<DataType> {
    Ok(match *kind {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        // A stand-in: each value brings its own precision and scale.
        Type::NUMERIC => DataType::Decimal128(18, 6),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => DataType::Utf8,
        Type::JSON | Type::JSONB | Type::UUID => DataType::Utf8,
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Nanosecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => match item_of(kind) {
            Some(item) => DataType::new_list(to_arrow(&item)?, true),
            None => bail!(NotSupported, "Parameters of type {kind} are not supported"),
        },
    })
}

pub fn row_description(schema: &Schema, formats: &Formats) -> failure::Result<RowDescription> {
    let count = schema.fields().len();
    if i16::try_from(count).is_err() {
        let message = format!(
            "The protocol carries {} columns at most, not {count}",
            i16::MAX
        );
        return Err(Failure::new(LIMIT_EXCEEDED, message));
    }
    let fields = schema
        .fields()
        .iter()
        .zip(formats.for_values(count)?)
        .map(|(field, format)| {
            let kind = of_field(field);
            let size = SCALARS
                .iter()
                .find(|(scalar, ..)| *scalar == kind)
                .map_or(-1, |entry| entry.2);
            let modifier = match canonical_type(field.data_type()) {
                DataType::Decimal128(precision, scale @ 0..) => {
                    ((i32::from(precision) << 16) | i32::from(scale)) + 4
                }
                _ => -1,
            };
            let name = without_nul(field.name());
            FieldDescription::new(name, 0, 0, kind.oid(), size, modifier, format as i16)
        });
    Ok(RowDescription::new(fields.collect()))
}
