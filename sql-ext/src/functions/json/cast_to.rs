//! `CAST(x AS json)`.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use sandbar_common::{Result, bail};

use super::reader::Text;
use super::writer::{
    write_comma, write_float, write_java_decimal, write_java_float, write_key, write_string,
};
use crate::functions::aggregate::native;
use crate::functions::nested::{Lists, is_null};
use crate::types::Type;
use crate::types::text::{write_date, write_decimal, write_timestamp};

pub fn can_cast_to_json(ty: &Type) -> bool {
    match ty {
        Type::Unknown | Type::Json | Type::Date | Type::Timestamp(_) => true,
        Type::Array(element) => can_cast_to_json(element),
        Type::Map(key, value) => {
            (**key == Type::Unknown || is_scalar(key)) && can_cast_to_json(value)
        }
        Type::Row(fields) => fields.iter().all(|field| can_cast_to_json(&field.ty)),
        other => is_scalar(other),
    }
}

/// Whether the type is that of a JSON boolean, number or string.
pub(super) fn is_scalar(ty: &Type) -> bool {
    ty.is_numeric() || matches!(ty, Type::Boolean | Type::Varchar(_))
}

pub fn cast_to_json(values: &ArrayRef, from: &Type) -> Result<ArrayRef> {
    let (write, nulls) = (writer(values, from)?, values.logical_nulls());
    let mut results = StringViewBuilder::with_capacity(values.len());
    let mut text = String::new();
    for row in 0..values.len() {
        text.clear();
        write(&mut text, row);
        results.append_option((!is_null(&nulls, row)).then_some(&text));
    }
    Ok(Arc::new(results.finish()))
}

/// Writes the value at a position.
pub(super) type Writer = Box<dyn Fn(&mut String, usize)>;

pub(super) fn writer(values: &ArrayRef, ty: &Type) -> Result<Writer> {
    let write = value_writer(values, ty)?;
    Ok(match values.logical_nulls() {
        None => write,
        Some(nulls) => Box::new(move |out, at| match nulls.is_null(at) {
            true => out.push_str("null"),
            false => write(out, at),
        }),
    })
}

fn each<T: ArrowNativeType>(values: &ArrayRef, write: impl Fn(&mut String, T) + 'static) -> Writer {
    let values = native::<T>(values);
    Box::new(move |out, at| write(out, values[at]))
}

fn quoted(out: &mut String, write: impl FnOnce(&mut String)) {
    out.push('"');
    write(out);
    out.push('"');
}

fn value_writer(values: &ArrayRef, ty: &Type) -> Result<Writer> {
    Ok(match *ty {
        Type::Unknown => Box::new(|_, _| {}),
        Type::Boolean => {
            let values = values.as_boolean().clone();
            Box::new(move |out, at| _ = write!(out, "{}", values.value(at)))
        }
        Type::TinyInt | Type::SmallInt | Type::Integer | Type::BigInt => {
            each(&cast(values, &DataType::Int64)?, |out, it: i64| {
                _ = write!(out, "{it}")
            })
        }
        Type::Real => each(values, |out, it: f32| write_float(out, it)),
        Type::Double => each(values, |out, it: f64| write_float(out, it)),
        Type::Decimal(_, scale) => each(values, move |out, it| write_java_decimal(out, it, scale)),
        Type::Date => each(values, |out, days| quoted(out, |out| write_date(out, days))),
        Type::Timestamp(precision) => each(values, move |out, micros| {
            quoted(out, |out| write_timestamp(out, micros, precision))
        }),
        Type::Varchar(_) => {
            let values = values.as_string_view().clone();
            Box::new(move |out, at| write_string(out, Text::plain(values.value(at))))
        }
        Type::Json => verbatim(values),
        Type::Array(ref element) => {
            let arrays = Lists::new(values)?;
            let write = writer(&arrays.values, element)?;
            Box::new(move |out, at| {
                out.push('[');
                for element in arrays.range(at) {
                    write_comma(out);
                    write(out, element);
                }
                out.push(']');
            })
        }
        Type::Map(ref key, ref value) => map_writer(Lists::new(values)?, key, value)?,
        Type::Row(ref fields) => {
            let columns = fields.iter().zip(values.as_struct().columns());
            let members = columns.map(|(field, column)| {
                Ok((
                    field.name.clone().unwrap_or_default(),
                    writer(column, &field.ty)?,
                ))
            });
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |out, at| {
                out.push('{');
                for (name, write) in &members {
                    write_key(out, Text::plain(name));
                    write(out, at);
                }
                out.push('}');
            })
        }
        _ => bail!(TypeMismatch, "Cannot cast {ty} to json"),
    })
}

fn verbatim(texts: &ArrayRef) -> Writer {
    let texts = texts.as_string_view().clone();
    Box::new(move |out, at| out.push_str(texts.value(at)))
}

/// Members are sorted by the text of their keys.
fn map_writer(maps: Lists, key: &Type, value: &Type) -> Result<Writer> {
    let keys = maps.entry_keys();
    let spell_key = match *key {
        Type::Varchar(_) => verbatim(keys),
        Type::Real => each(keys, |out, it: f32| write_java_float(out, it)),
        Type::Double => each(keys, |out, it: f64| write_java_float(out, it)),
        Type::Decimal(_, scale) => each(keys, move |out, it| write_decimal(out, it, scale)),
        _ => value_writer(keys, key)?,
    };
    let (mut spelled, mut ends) = (String::new(), vec![0]);
    for at in 0..keys.len() {
        spell_key(&mut spelled, at);
        ends.push(spelled.len());
    }
    let write_value = writer(maps.entry_values(), value)?;
    Ok(Box::new(move |out, at| {
        let key = |entry: usize| Text::plain(&spelled[ends[entry]..ends[entry + 1]]);
        let mut entries: Vec<_> = maps.range(at).collect();
        entries.sort_by(|left, right| key(*left).compare(key(*right)));
        out.push('{');
        for entry in entries {
            write_key(out, key(entry));
            write_value(out, entry);
        }
        out.push('}');
    }))
}
