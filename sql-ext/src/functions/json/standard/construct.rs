//! `json_object` and `json_array`, and the SQL values that they and `PASSING` take.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use foldhash::HashSet;
use sandbar_common::{Result, bail};

use super::query::is_set;
use crate::functions::aggregate::native;
use crate::functions::json::cast_to::{cast_to_json, is_scalar};
use crate::functions::json::reader::Text;
use crate::functions::json::tree::{Json, Number};
use crate::functions::json::writer::{write_comma, write_key};
use crate::functions::{Call, Registry, Row};
use crate::semantics::cast_array;
use crate::types::Type;

const KEEPS_NULLS: usize = 0;
const HAS_UNIQUE_KEYS: usize = 2;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("$json_array", "A JSON array of values.")
        .scalar("(boolean, P) -> varchar", json_array);
    registry
        .function("$json_object", "A JSON object of keys and values.")
        .scalar("(boolean, P, boolean) -> varchar", json_object);
}

/// A column of values, with their keys if they have any.
pub(super) struct Passed {
    keys: ArrayRef,
    values: ArrayRef,
    /// The values as JSON text.
    texts: ArrayRef,
    /// Whether the values came as JSON text: `FORMAT JSON`.
    is_formatted: bool,
    ty: Type,
}

/// Reads an argument that is NULL, or a row with three fields for each value: a key, whether it
/// has `FORMAT JSON`, and the value. Other scalars than JSON's become strings, but not for a path,
/// which would compare them wrongly.
pub(super) fn passed(call: &Call, index: usize, is_for_path: bool) -> Result<Vec<Passed>> {
    let (Type::Row(fields), row) = (&call.types[index], call.array(index)?) else {
        return Ok(Vec::new());
    };
    let triples = row
        .as_struct()
        .columns()
        .as_chunks()
        .0
        .iter()
        .zip(fields.as_chunks().0);
    let as_text = |values, ty| cast_array(values, ty, &Type::VARCHAR, call.session);
    let passed = triples.map(|([keys, format, values], [key, _, value])| {
        let (is_formatted, ty) = (format.as_boolean().value(0), &value.ty);
        if !matches!(key.ty, Type::Varchar(_) | Type::Char(_) | Type::Unknown) {
            bail!(
                InvalidFunctionArgument,
                "The key of a JSON object cannot be {}",
                key.ty
            );
        }
        let texts = match ty {
            Type::Varchar(_) | Type::Char(_) | Type::Unknown if is_formatted => {
                as_text(values, ty)?
            }
            _ if is_formatted => bail!(TypeMismatch, "Cannot read {ty} with FORMAT JSON"),
            _ if is_scalar(ty) || *ty == Type::Unknown => cast_to_json(values, ty)?,
            _ if is_for_path || ty.is_nested() || *ty == Type::Varbinary => {
                bail!(
                    NotSupported,
                    "A value of type {ty} cannot be passed to this JSON function"
                )
            }
            _ => cast_to_json(&as_text(values, ty)?, &Type::VARCHAR)?,
        };
        Ok(Passed {
            keys: as_text(keys, &key.ty)?,
            values: values.clone(),
            texts,
            is_formatted,
            ty: ty.clone(),
        })
    });
    passed.collect()
}

impl Passed {
    pub fn key(&self, row: usize) -> Option<&str> {
        let keys = self.keys.as_string_view();
        keys.is_valid(row).then(|| keys.value(row))
    }

    fn text(&self, row: usize) -> &str {
        let texts = self.texts.as_string_view();
        if texts.is_valid(row) {
            texts.value(row)
        } else {
            "null"
        }
    }

    pub fn value(&self, row: usize) -> Result<Json<'_>> {
        let json = Json::from_input(self.text(row))?;
        Ok(match (&self.ty, json) {
            (Type::BigInt, Json::Number(Number::Integer(it))) => {
                Json::Number(Number::BigInt(it.into()))
            }
            (Type::Decimal(_, scale), Json::Number(_) | Json::Opaque(_)) => {
                Json::Number(Number::Decimal(native::<i128>(&self.values)[row], *scale))
            }
            (_, json) => json,
        })
    }

    fn write(&self, out: &mut String, row: usize) -> Result<()> {
        match self.is_formatted {
            true => self.value(row)?.write(out),
            false => out.push_str(self.text(row)),
        }
        Ok(())
    }
}

fn json_array(call: &Call) -> Result<ArrayRef> {
    let (elements, keeps_nulls) = (passed(call, 1, false)?, is_set(call, KEEPS_NULLS));
    call.write(|out, Row(row): Row| {
        out.push('[');
        for element in elements
            .iter()
            .filter(|it| keeps_nulls || it.texts.is_valid(row))
        {
            write_comma(out);
            element.write(out, row)?;
        }
        out.push(']');
        Ok(())
    })
}

fn json_object(call: &Call) -> Result<ArrayRef> {
    let (all, keeps_nulls) = (passed(call, 1, false)?, is_set(call, KEEPS_NULLS));
    let (mut members, mut keys) = (Vec::new(), HashSet::default());
    call.write(|out, Row(row): Row| {
        keys.clear();
        members.clear();
        for member in &all {
            let Some(key) = member.key(row) else {
                bail!(
                    InvalidFunctionArgument,
                    "The key of a JSON object cannot be NULL"
                );
            };
            if !keeps_nulls && member.texts.is_null(row) {
                continue;
            }
            match (keys.insert(key), is_set(call, HAS_UNIQUE_KEYS)) {
                (true, _) => members.push((key, member)),
                (false, true) => bail!(
                    InvalidFunctionArgument,
                    "Duplicate key '{key}' in json_object"
                ),
                (false, false) => bail!(NotSupported, "Duplicate key '{key}' in json_object"),
            }
        }
        let count = members.len();
        members.sort_by_key(|(key, _)| java_bucket(key, count));
        out.push('{');
        for (key, member) in &members {
            write_key(out, Text::plain(key));
            member.write(out, row)?;
        }
        out.push('}');
        Ok(())
    })
}

/// Trino writes members in the order of a Java `HashMap`'s buckets, and the result is text.
fn java_bucket(key: &str, count: usize) -> usize {
    let hash = key.encode_utf16().fold(0u32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    let buckets = (count * 4).div_ceil(3).next_power_of_two().max(16);
    (hash ^ hash >> 16) as usize % buckets
}
