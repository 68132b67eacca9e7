//! Rows that set only some of a table's columns, and their way into Arrow.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, StringViewArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use sandbar_common::Result;

use super::definition::Column;

pub(super) type Row = Vec<(&'static str, Value)>;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Boolean(bool),
    Number(i64),
    Text(String),
}

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), $crate::pg_catalog::rows::Value::from($value))),*]
    };
}
pub(super) use row;

macro_rules! values {
    ($($variant:ident: $($source:ty),+;)*) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)*};
}

values! {
    Boolean: bool;
    Number: i16, i32, i64, u32;
    Text: &str, &String, String;
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One column of the rows. No row sets one that is not a boolean, a number, text or a timestamp,
/// which is a number of microseconds.
pub(super) fn column(rows: &[Row], column: &Column) -> Result<ArrayRef> {
    let (name, data_type) = (column.field.name(), column.field.data_type());
    let values = |zero: &'static Value| {
        let default = (!column.defaults_to_null).then_some(zero);
        rows.iter().map(move |row| {
            let set = row.iter().find(|(own, _)| own == name);
            set.map(|(_, value)| value).or(default)
        })
    };
    let array: ArrayRef = match data_type {
        DataType::Boolean => {
            static FALSE: Value = Value::Boolean(false);
            let values = values(&FALSE).map(|value| match value {
                Some(Value::Boolean(value)) => Some(*value),
                _ => None,
            });
            Arc::new(BooleanArray::from_iter(values))
        }
        DataType::Utf8 | DataType::Utf8View => {
            static EMPTY: Value = Value::Text(String::new());
            let values = values(&EMPTY).map(|value| match value {
                Some(Value::Text(value)) => Some(value),
                _ => None,
            });
            Arc::new(StringViewArray::from_iter(values))
        }
        _ if data_type.is_numeric() || matches!(data_type, DataType::Timestamp(..)) => {
            static ZERO: Value = Value::Number(0);
            let values = values(&ZERO).map(|value| match value {
                Some(Value::Number(value)) => Some(*value),
                _ => None,
            });
            Arc::new(Int64Array::from_iter(values))
        }
        _ => new_null_array(data_type, rows.len()),
    };
    Ok(cast(&array, data_type)?)
}
