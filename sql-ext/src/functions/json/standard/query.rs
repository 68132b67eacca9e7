//! `json_exists`, `json_value` and `json_query`.
//!
//! The arguments start with the input, the path and the `PASSING` clause. `ON EMPTY` and `ON ERROR`
//! then take two each: whether to fail, and otherwise what to give.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewBuilder};
use datafusion::common::ScalarValue;
use sandbar_common::{Error, ErrorCode, Result, bail, error};

use super::construct::{Passed, passed};
use super::evaluate::evaluate;
use super::path::Path;
use crate::functions::json::cast_from::Scalars;
use crate::functions::json::reader::Reader;
use crate::functions::json::tree::{Json, Number};
use crate::functions::nested::{NO_VALUE, chain, pick};
use crate::functions::{Call, Registry};
use crate::types::Type;
use crate::types::text::write_decimal;

const ON_EMPTY: usize = 3;
const ON_ERROR: usize = 5;
const WRAPPER: usize = 7;
const OMITS_QUOTES: usize = 8;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("$json_input", "The text of a document.")
        .infallible()
        .rewrite("(varchar) -> varchar", |site| Ok(site.args[0].expr.clone()))
        // Bytes that are not UTF-8 give a faulty document, which is for `ON ERROR` to handle.
        .scalar("(varbinary) -> varchar", |call| {
            call.map(|bytes: &[u8]| Ok(str::from_utf8(bytes).unwrap_or("not JSON")))
        });
    registry
        .function("$json_exists", "Whether a path finds anything.")
        .scalar(
            "(varchar, varchar, P, boolean, boolean, boolean, boolean) -> boolean",
            json_exists,
        );
    registry
        .function("$json_value", "The scalar that a path finds.")
        .scalar(
            "(varchar, varchar, P, boolean, T, boolean, T) -> T",
            json_value,
        );
    registry
        .function("$json_query", "The JSON that a path finds.")
        .scalar(
            "(varchar, varchar, P, boolean, varchar, boolean, varchar, varchar, boolean) -> varchar",
            json_query,
        );
}

pub(super) fn is_set(call: &Call, index: usize) -> bool {
    call.constant(index) == Some(&ScalarValue::Boolean(Some(true)))
}

/// Where the result of each row comes from.
#[derive(Clone, Copy)]
enum Outcome {
    Null,
    Found(usize),
    /// The row's value of the clause that starts at this argument.
    Fallback(usize),
}

fn fall_back(call: &Call, clause: usize, error: Error) -> Result<Outcome> {
    match is_set(call, clause) || error.code() == ErrorCode::NotSupported {
        true => Err(error),
        false => Ok(Outcome::Fallback(clause)),
    }
}

/// Runs the path on each row. `keep` stores the result, or says that there is none.
fn outcomes(
    call: &Call,
    if_empty: ErrorCode,
    mut keep: impl FnMut(Vec<Json>) -> Result<bool>,
) -> Result<Vec<Outcome>> {
    let mut paths = call.cache(Path::parse);
    let path = paths.get(call.text(1).unwrap_or_default())?;
    let passed = passed(call, 2, true)?;
    let parameters = path.parameters.iter().map(|name| {
        let found = passed
            .iter()
            .find(|it| it.key(0).is_some_and(|key| key.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| error!(InvalidPath, "No value is passed for the parameter {name}"))
    });
    let parameters: Vec<&Passed> = parameters.collect::<Result<_>>()?;
    let mut run = |row: usize, text: &str| -> Result<bool> {
        let input = Json::from_input(text)?;
        let parameters = parameters.iter().map(|it| it.value(row));
        keep(evaluate(
            path,
            input,
            &parameters.collect::<Result<Vec<_>>>()?,
        )?)
    };
    let (inputs, mut found) = (call.array(0)?, 0);
    let outcomes = inputs
        .as_string_view()
        .iter()
        .enumerate()
        .map(|(row, text)| match text.map(|text| run(row, text)) {
            None => Ok(Outcome::Null),
            Some(Ok(true)) => {
                found += 1;
                Ok(Outcome::Found(found - 1))
            }
            Some(Ok(false)) => fall_back(
                call,
                ON_EMPTY,
                Error::new(if_empty, "The JSON path found no items"),
            ),
            Some(Err(error)) => fall_back(call, ON_ERROR, error),
        });
    outcomes.collect()
}

fn results(call: &Call, outcomes: &[Outcome], found: ArrayRef) -> Result<ArrayRef> {
    let positions = outcomes
        .iter()
        .enumerate()
        .map(|(row, outcome)| match outcome {
            Outcome::Null => NO_VALUE,
            Outcome::Fallback(ON_EMPTY) => row as u32,
            Outcome::Fallback(_) => (call.rows + row) as u32,
            Outcome::Found(at) => (2 * call.rows + at) as u32,
        });
    let sources = [call.array(ON_EMPTY + 1)?, call.array(ON_ERROR + 1)?, found];
    pick(&chain(&sources)?, &positions.collect::<Vec<_>>())
}

fn json_exists(call: &Call) -> Result<ArrayRef> {
    let mut found = Vec::new();
    let outcomes = outcomes(call, ErrorCode::PathEvaluation, |items| {
        found.push(!items.is_empty());
        Ok(true)
    })?;
    results(call, &outcomes, Arc::new(BooleanArray::from(found)))
}

fn json_query(call: &Call) -> Result<ArrayRef> {
    let mut found = StringViewBuilder::new();
    let outcomes = outcomes(call, ErrorCode::JsonOutputConversion, |items| {
        let item = match (items.as_slice(), call.text(WRAPPER)) {
            ([], _) => return Ok(false),
            ([only @ (Json::Array(_) | Json::Object(_))], Some("conditional")) | ([only], None) => {
                only.clone()
            }
            (_, None) => bail!(JsonOutputConversion, "The JSON path found multiple items"),
            _ => Json::Array(items.as_slice().into()),
        };
        match item {
            Json::String(text) if is_set(call, OMITS_QUOTES) => found.append_value(text.decoded()),
            other => found.append_value(other.to_text()),
        }
        Ok(true)
    })?;
    results(call, &outcomes, Arc::new(found.finish()))
}

/// JSON text that casts as the item would. Read back as a number, a decimal would lose its scale.
fn scalar_text(item: &Json, to: &Type) -> String {
    let (Json::Number(Number::Decimal(unscaled, scale)), Type::Varchar(_)) = (item, to) else {
        return item.to_text();
    };
    let mut text = String::from('"');
    write_decimal(&mut text, *unscaled, *scale);
    text + "\""
}

fn json_value(call: &Call) -> Result<ArrayRef> {
    let mut found = StringViewBuilder::new();
    let mut outcomes = outcomes(call, ErrorCode::JsonValueResult, |items| {
        match items.as_slice() {
            [] => Ok(false),
            [Json::Array(_) | Json::Object(_) | Json::Opaque(_)] => {
                bail!(
                    JsonValueResult,
                    "The JSON path found an item that is not an SQL value"
                )
            }
            [only] => {
                found.append_value(scalar_text(only, call.returns));
                Ok(true)
            }
            _ => bail!(JsonValueResult, "The JSON path found multiple items"),
        }
    })?;
    let found = found.finish();
    let cast = |places: std::ops::Range<usize>| {
        let mut scalars = Scalars::new(call.returns);
        for at in places {
            scalars.push(Reader::new(found.value(at)).token()?)?;
        }
        scalars.finish(call.session)
    };
    if let Ok(values) = cast(0..found.len()) {
        return results(call, &outcomes, values);
    }
    let mut values = vec![cast(0..0)?];
    for outcome in &mut outcomes {
        if let Outcome::Found(at) = *outcome {
            *outcome = match cast(at..at + 1) {
                Ok(value) => {
                    values.push(value);
                    Outcome::Found(values.len() - 2)
                }
                Err(cause) => fall_back(
                    call,
                    ON_ERROR,
                    error!(JsonValueResult, "{}", cause.message()),
                )?,
            };
        }
    }
    results(call, &outcomes, chain(&values)?)
}
