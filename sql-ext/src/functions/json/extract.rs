//! Trino's own JSON functions. Most take `json` or `varchar`, and give NULL for malformed text.

use std::borrow::Cow;

use datafusion::arrow::array::ArrayRef;
use sandbar_common::{Result, error};

use super::excerpt;
use super::path::Path;
use super::reader::{Malformed, Read, Reader, Token};
use super::tree::{Json, Members};
use super::writer::copy_value;
use crate::functions::{Call, Registry};
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "json_parse",
            "The JSON value that a text spells, with its keys sorted.",
        )
        .scalar("(varchar) -> json", json_parse);
    registry
        .function("json_format", "The text of a JSON value.")
        .scalar("(json) -> varchar", |call| call.array(0))
        .infallible();
    registry
        .function("json_extract", "The value at a path such as `$.a[0]`.")
        .scalar("(json, varchar) -> json", json_extract)
        .scalar("(varchar, varchar) -> json", json_extract);
    registry
        .function(
            "json_extract_scalar",
            "The string, number or boolean at a path, as text.",
        )
        .scalar("(json, varchar) -> varchar", json_extract_scalar)
        .scalar("(varchar(x), varchar) -> varchar(x)", json_extract_scalar);
    registry
        .function(
            "json_size",
            "The number of elements or members at a path; 0 for a scalar.",
        )
        .scalar("(json, varchar) -> bigint", json_size)
        .scalar("(varchar, varchar) -> bigint", json_size);
    registry
        .function(
            "json_array_length",
            "The number of elements of a JSON array.",
        )
        .scalar("(json) -> bigint", json_array_length)
        .scalar("(varchar) -> bigint", json_array_length)
        .infallible();
    registry
        .function("json_array_contains", "Whether a JSON array has a value.")
        .scalar("(json, bigint) -> boolean", json_array_contains)
        .scalar("(json, boolean) -> boolean", json_array_contains)
        .scalar("(json, double) -> boolean", json_array_contains)
        .scalar("(json, varchar) -> boolean", json_array_contains)
        .scalar("(varchar, bigint) -> boolean", json_array_contains)
        .scalar("(varchar, boolean) -> boolean", json_array_contains)
        .scalar("(varchar, double) -> boolean", json_array_contains)
        .scalar("(varchar, varchar) -> boolean", json_array_contains)
        .infallible();
    registry
        .function(
            "json_array_get",
            "An element, from 0 or from the end. As in Trino, a string loses its quotes.",
        )
        .scalar("(json, bigint) -> json", json_array_get)
        .scalar("(varchar, bigint) -> json", json_array_get)
        .infallible();
    registry
        .function(
            "is_json_scalar",
            "Whether a JSON value is neither an array nor an object.",
        )
        .scalar("(json) -> boolean", is_json_scalar)
        .scalar("(varchar) -> boolean", is_json_scalar);
}

fn json_parse(call: &Call) -> Result<ArrayRef> {
    call.write(|out, text: &str| {
        let mut reader = Reader::new(text);
        let json = Json::read(&mut reader, Members::ByKey);
        let written = json.and_then(|json| reader.end().map(|()| json.write(out)));
        written.map_err(|_| {
            error!(
                InvalidFunctionArgument,
                "Cannot convert value to JSON: '{}'",
                excerpt(text)
            )
        })
    })
}

fn json_extract(call: &Call) -> Result<ArrayRef> {
    call.once_per_text(|call| {
        let mut paths = call.cache(Path::parse);
        call.map(|(json, path): (&str, &str)| {
            Ok(paths.get(path)?.find(json).and_then(|mut reader| {
                let mut value = String::new();
                copy_value(&mut reader, &mut value).ok().map(|()| value)
            }))
        })
    })
}

fn scalar_text(token: Token<'_>) -> Option<Cow<'_, str>> {
    match token {
        Token::Boolean(value) => Some(if value { "true" } else { "false" }.into()),
        Token::Integer(number) | Token::Float(number) => Some(number.into()),
        Token::String(text) => Some(text.decoded()),
        Token::Null | Token::Array | Token::Object => None,
    }
}

fn json_extract_scalar(call: &Call) -> Result<ArrayRef> {
    call.once_per_text(|call| {
        let mut paths = call.cache(Path::parse);
        call.map(|(json, path): (&str, &str)| {
            let found = paths.get(path)?.find(json);
            Ok(found.and_then(|mut reader| scalar_text(reader.token().ok()?)))
        })
    })
}

fn json_size(call: &Call) -> Result<ArrayRef> {
    let mut paths = call.cache(Path::parse);
    call.map(|(json, path): (&str, &str)| {
        Ok(paths.get(path)?.find(json).and_then(|mut reader| {
            let token = reader.token().ok()?;
            Some(reader.skip(token).ok()? as i64)
        }))
    })
}

/// A reader that has opened the array.
fn array(json: &str) -> Read<Reader<'_>> {
    let mut reader = Reader::new(json);
    match reader.token()? {
        Token::Array => Ok(reader),
        _ => Err(Malformed),
    }
}

fn length(json: &str) -> Option<i64> {
    Some(array(json).ok()?.skip(Token::Array).ok()? as i64)
}

fn json_array_length(call: &Call) -> Result<ArrayRef> {
    call.map(|json: &str| Ok(length(json)))
}

fn any_element(json: &str, is_wanted: impl Fn(Token) -> bool) -> Option<bool> {
    let mut reader = array(json).ok()?;
    while reader.has_element().ok()? {
        let token = reader.token().ok()?;
        if is_wanted(token) {
            return Some(true);
        }
        reader.skip(token).ok()?;
    }
    Some(false)
}

/// An integer never matches a number with a fraction or an exponent, nor the other way.
fn json_array_contains(call: &Call) -> Result<ArrayRef> {
    match call.types[1] {
        Type::Boolean => call.map(|(json, wanted): (&str, bool)| {
            Ok(any_element(
                json,
                |it| matches!(it, Token::Boolean(it) if it == wanted),
            ))
        }),
        Type::BigInt => call.map(|(json, wanted): (&str, i64)| {
            Ok(any_element(
                json,
                |it| matches!(it, Token::Integer(it) if it.parse() == Ok(wanted)),
            ))
        }),
        Type::Double => call.map(|(json, wanted): (&str, f64)| {
            Ok(match wanted.is_finite() {
                true => any_element(
                    json,
                    |it| matches!(it, Token::Float(it) if it.parse() == Ok(wanted)),
                ),
                false => Some(false),
            })
        }),
        _ => call.map(|(json, wanted): (&str, &str)| {
            Ok(any_element(
                json,
                |it| matches!(it, Token::String(it) if it.decoded() == wanted),
            ))
        }),
    }
}

fn element(json: &str, index: i64) -> Option<Cow<'_, str>> {
    let index = if index < 0 {
        length(json)? + index
    } else {
        index
    };
    let mut reader = array(json).ok()?;
    let mut elements = std::iter::from_fn(|| {
        reader
            .has_element()
            .ok()?
            .then(|| reader.raw_value().ok())?
    });
    let element = elements.nth(index.try_into().ok()?)?;
    match Reader::new(element).token().ok()? {
        Token::Array | Token::Object => {
            let tree = Json::read(&mut Reader::new(element), Members::AsWritten);
            Some(tree.ok()?.to_text().into())
        }
        scalar => scalar_text(scalar),
    }
}

fn json_array_get(call: &Call) -> Result<ArrayRef> {
    call.map(|(json, index): (&str, i64)| Ok(element(json, index)))
}

fn is_json_scalar(call: &Call) -> Result<ArrayRef> {
    call.map(|json: &str| {
        let mut reader = Reader::new(json);
        match reader
            .raw_value()
            .and_then(|value| reader.end().map(|()| value))
        {
            Ok(value) => Ok(!value.starts_with(['[', '{'])),
            Err(_) => Err(error!(
                InvalidFunctionArgument,
                "Invalid JSON value: {}",
                excerpt(json)
            )),
        }
    })
}
