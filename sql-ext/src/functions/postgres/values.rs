//! Functions of text and arrays.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::logical_expr::Expr;
use sandbar_common::names::{quote_identifier, quote_string};
use sandbar_common::{Result, bail, error};

use crate::functions::aggregate::listagg;
use crate::functions::kernel::{require, text_lists};
use crate::functions::{Call, Registry, Row, Site};
use crate::types::pg::text::{bytes, name_parts};
use crate::types::pg::{Reg, postgres_type};
use crate::types::{Type, Typed};

pub(super) fn define(registry: &mut Registry) {
    arrays(registry);
    registry
        .function("$bytea", "The bytes that a text spells.")
        .scalar("(varchar) -> varbinary", |call| {
            let invalid = || error!(InvalidCastArgument, "Invalid escape or digit in a bytea");
            call.map(|text: &str| bytes(text).ok_or_else(invalid))
        });
    registry
        .function("quote_ident", "A name as SQL.")
        .infallible()
        .scalar("(varchar) -> varchar", |call| {
            call.map(|name: &str| Ok(quote_identifier(name)))
        });
    registry
        .function("quote_literal", "A string as SQL.")
        .scalar("(varchar) -> varchar", |call| {
            call.map(|text: &str| Ok(quote_string(text)))
        });
    registry
        .function("quote_nullable", "A string, or NULL, as SQL.")
        .scalar("(varchar) -> varchar", |call| {
            call.map(|text: Option<&str>| Ok(text.map_or_else(|| "NULL".into(), quote_string)))
        });
    registry
        .function("parse_ident", "The parts of a qualified name.")
        .scalar("(varchar) -> array(varchar)", |call| {
            let names = call.arrays()?;
            text_lists(call, &names, |row, parts| {
                let name = names[0].as_string_view().value(row);
                let Some(found) = name_parts(name) else {
                    bail!(InvalidFunctionArgument, "'{name}' is not a valid name");
                };
                found.iter().for_each(|part| parts.append_value(part));
                Ok(())
            })
        });
    registry
        .function("pg_size_pretty", "A number of bytes with a unit.")
        .scalar("(bigint) -> varchar", |call| {
            call.map(|bytes: i64| Ok(pretty_size(bytes)))
        });
    registry
        .function(
            "string_agg",
            "The values joined by a separator, up to 1 MB.",
        )
        .aggregate("(varchar, varchar) -> varchar", listagg);
    registry
        .function("json_build_object", "An object of keys and values in turn.")
        .rewrite("(any...) -> json", json_object);
    registry
        .function(
            "pg_typeof",
            "The type in which Postgres's port sends a value.",
        )
        .rewrite("(T) -> regtype", type_of);
}

fn type_of(site: &Site) -> Result<Expr> {
    let value = site.args[0].clone();
    let oid = postgres_type(&value.ty.field("")).oid;
    // The value stays, as in `typeof`.
    let oid = site.call("$first", vec![Typed::text(&oid.to_string()), value])?;
    Ok(site.cast(oid, &Type::Reg(Reg::Type))?.expr)
}

fn arrays(registry: &mut Registry) {
    let join = |site: &Site| Ok(site.call("array_join", site.args.clone())?.expr);
    registry
        .function("array_to_string", "The elements joined by a separator.")
        .rewrite("(array(T), varchar) -> varchar", join)
        .rewrite("(array(T), varchar, varchar) -> varchar", join);
    registry
        .function("string_to_array", "The parts between separators.")
        .scalar("(varchar, varchar) -> array(varchar)", |call| {
            let arrays = call.arrays()?;
            text_lists(call, &arrays[..1], |row, parts| {
                let text = arrays[0].as_string_view().value(row);
                let separator = arrays[1]
                    .is_valid(row)
                    .then(|| arrays[1].as_string_view().value(row));
                match separator {
                    _ if text.is_empty() => {}
                    None => parts.extend(text.chars().map(|c| Some(c.to_string()))),
                    Some("") => parts.append_value(text),
                    Some(separator) => parts.extend(text.split(separator).map(Some)),
                }
                Ok(())
            })
        });
    for name in ["array_length", "array_lower", "array_upper"] {
        registry
            .function(name, "That of the first dimension. NULL if it is empty.")
            .scalar("(array(T), bigint) -> integer", move |call| {
                bound(call, name == "array_lower")
            });
    }
}

fn bound(call: &Call, is_lower: bool) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let is_nested = matches!(call.types[0].children()[..], [Type::Array(_)]);
    call.map(|(Row(row), dimension): (Row, i64)| {
        require(
            dimension <= 1 || !is_nested,
            "Only dimension 1 is supported",
        )?;
        let length = lists.as_list::<i32>().value_length(row);
        Ok((dimension == 1 && length > 0).then_some(if is_lower { 1 } else { length }))
    })
}

fn json_object(site: &Site) -> Result<Expr> {
    let is_even = site.args.len().is_multiple_of(2);
    require(is_even, "json_build_object needs a value for each key")?;
    let every_other = |first: usize, ty: Type| -> Result<Typed> {
        let values = site.args.iter().skip(first).step_by(2);
        let values = values.map(|value| site.cast(value.clone(), &ty));
        site.builder.array(values.collect::<Result<_>>()?)
    };
    let parts = vec![every_other(0, Type::VARCHAR)?, every_other(1, Type::Json)?];
    Ok(site.cast(site.call("map", parts)?, &Type::Json)?.expr)
}

/// In the first unit in which the number, rounded, is below 10,240.
fn pretty_size(bytes: i64) -> String {
    let units = ["bytes", "kB", "MB", "GB", "TB", "PB"].into_iter().zip(0..);
    let size = u128::from(bytes.unsigned_abs());
    let mut sizes = units.map(|(unit, power)| ((size * 2 / (1 << (10 * power))).div_ceil(2), unit));
    let fitting = sizes.find(|(size, unit)| *size < 10_240 || *unit == "PB");
    let ((size, unit), sign) = (
        fitting.unwrap_or_default(),
        if bytes < 0 { "-" } else { "" },
    );
    format!("{sign}{size} {unit}")
}
