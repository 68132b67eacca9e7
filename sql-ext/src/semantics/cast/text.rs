//! Casts from and to text.

use std::fmt::Write;

use datafusion::arrow::array::ArrayRef;
use sandbar_common::{Error, Result, bail, error};
use uuid::Uuid;

use super::{Method, number, time};
use crate::functions::{Arguments, Call, Row};
use crate::types::text::{
    write_date, write_day_second, write_decimal, write_double, write_time, write_timestamp,
    write_year_month, write_zoned_time,
};
use crate::types::{Type, parse};

const UUID_LENGTH: u32 = 36;

pub(super) fn method(from: &Type, to: &Type) -> Option<Method> {
    use Type::*;
    Some(match (from, to) {
        (Varchar(_) | Char(_) | Uuid, Varchar(None)) => Method::Keep,
        (Varchar(Some(own)) | Char(own), Varchar(Some(length))) if own <= length => Method::Keep,
        (Uuid, Varchar(Some(UUID_LENGTH..))) => Method::Keep,
        (Varchar(_) | Char(_), Varchar(_) | Char(_)) => Method::Total(resize),
        (Varchar(_) | Char(_), Varbinary) => {
            Method::Total(|call| call.map(|text: &str| Ok(text.as_bytes())))
        }
        (Varchar(_), Uuid) => Method::Partial(|call| {
            call.map(|text: &str| {
                parse::is_uuid(text)
                    .then(|| text.to_ascii_lowercase())
                    .ok_or_else(|| unreadable(text, &Uuid))
            })
        }),
        (Uuid, Varbinary) => Method::Total(|call| {
            call.map(|text: &str| {
                Ok(uuid::Uuid::try_parse(text)
                    .ok()
                    .map(|uuid| uuid.as_bytes().to_vec()))
            })
        }),
        (Varbinary, Uuid) => Method::Partial(uuid_of_bytes),
        (Varchar(_) | Char(_), Date | Time(_) | Timestamp(_) | TimestampTz(..)) => {
            Method::Partial(time::from_text)
        }
        (Varchar(_) | Char(_), _) if to.is_numeric() || *to == Boolean => {
            Method::Partial(number::from_text)
        }
        (Varbinary | Array(_) | Map(..) | Row(_), _) => return None,
        (_, Varchar(None)) => Method::Total(to_text),
        (_, Varchar(_)) => Method::Partial(to_text),
        _ => return None,
    })
}

#[cold]
pub(super) fn unreadable(text: &str, ty: &Type) -> Error {
    const MAX_SHOWN: usize = 200;
    error!(
        InvalidCastArgument,
        "Cannot cast '{}' to {ty}",
        &text[..text.floor_char_boundary(MAX_SHOWN)]
    )
}

fn prefix(text: &str, length: usize) -> &str {
    match text.len() <= length {
        true => text,
        false => text
            .char_indices()
            .nth(length)
            .map_or(text, |(end, _)| &text[..end]),
    }
}

fn resize(call: &Call) -> Result<ArrayRef> {
    match *call.returns {
        Type::Char(length) => call.write(|out, text: &str| {
            out.push_str(prefix(text, length as usize));
            out.extend(std::iter::repeat_n(
                ' ',
                length as usize - out.chars().count(),
            ));
            Ok(())
        }),
        Type::Varchar(Some(length)) => call.map(|text: &str| Ok(prefix(text, length as usize))),
        _ => call.array(0),
    }
}

fn uuid_of_bytes(call: &Call) -> Result<ArrayRef> {
    call.map(|bytes: &[u8]| match Uuid::from_slice(bytes) {
        Ok(uuid) => Ok(uuid.to_string()),
        Err(_) => bail!(
            InvalidCastArgument,
            "A UUID has 16 bytes, not {}",
            bytes.len()
        ),
    })
}

/// Text that is too long for the type is an error, not cut short.
fn write<'a, A: Arguments<'a>>(call: &'a Call, write: impl Fn(&mut String, A)) -> Result<ArrayRef> {
    call.write(|out, value| {
        write(out, value);
        match call.returns {
            Type::Varchar(Some(length)) if out.len() > *length as usize => {
                bail!(
                    InvalidCastArgument,
                    "Value {out} cannot be represented as {}",
                    call.returns
                )
            }
            _ => Ok(()),
        }
    })
}

fn write_integer(out: &mut String, value: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(value));
}

fn to_text(call: &Call) -> Result<ArrayRef> {
    match call.types[0] {
        Type::Boolean => write(call, |out, value: bool| {
            out.push_str(if value { "true" } else { "false" })
        }),
        Type::TinyInt => write::<i8>(call, write_integer),
        Type::SmallInt => write::<i16>(call, write_integer),
        Type::Integer => write::<i32>(call, write_integer),
        Type::BigInt => write::<i64>(call, write_integer),
        Type::Real => write::<f32>(call, write_double),
        Type::Double => write::<f64>(call, write_double),
        Type::Decimal(_, scale) => write(call, |out, value| write_decimal(out, value, scale)),
        Type::Date => write(call, write_date),
        Type::Time(digits) => write(call, |out, micros| write_time(out, micros, digits)),
        Type::TimeTz(digits) => write(call, |out, time| write_zoned_time(out, time, digits)),
        Type::Timestamp(digits) => write(call, |out, micros| write_timestamp(out, micros, digits)),
        Type::TimestampTz(digits, _) => {
            let values = time::read_zoned(call)?;
            write(call, |out, Row(row)| {
                let value = values(row);
                write_timestamp(out, value.zone.to_local(value.micros), digits);
                let _ = write!(out, " {}", value.zone);
            })
        }
        Type::IntervalYearMonth => write(call, write_year_month),
        Type::IntervalDaySecond => write(call, write_day_second),
        _ => write(call, |out, text: &str| out.push_str(text)),
    }
}
