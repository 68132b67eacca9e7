//! Which values a column takes, and how they are converted.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use sandbar_common::{Result, bail, error};

use crate::functions::Bound;
use crate::semantics::{Builder, Recipe};
use crate::types::layout::rebuild;
use crate::types::{RowField, Type, Typed};

/// Trino's rule: the two have a common type, even if that is wider than the column.
pub(crate) fn is_assignable(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        (Unknown, _) => true,
        (_, Unknown) => false,
        (Array(_), Array(_)) | (Map(..), Map(..)) | (Row(_), Row(_)) => {
            let (ours, theirs) = (from.children(), to.children());
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| is_assignable(a, b))
        }
        _ => (from.is_text() && to.is_text()) || from.common(to).is_some(),
    }
}

/// Whether the value is made of nothing but literals and parameters.
pub(super) fn is_given(value: &Typed) -> bool {
    let is_other = |part: &Expr| {
        Ok(match part {
            Expr::Literal(..) | Expr::Placeholder(_) => false,
            Expr::ScalarFunction(_) => part.is_volatile_node(),
            _ => true,
        })
    };
    matches!(value.expr.exists(is_other), Ok(false))
}

/// Converts `value` for the column `name` of type `to`.
pub(super) fn convert(builder: &Builder, value: Typed, name: &str, to: &Type) -> Result<Typed> {
    // A parameter that is bound to a NULL of no type.
    if let (Expr::Placeholder(parameter), Type::Unknown) = (&value.expr, &value.ty)
        && parameter.field.is_some()
    {
        return Typed::null(to.clone());
    }
    // The first cast puts a value that has no zone in the session's.
    let cast = |value| builder.cast(builder.explicit_cast(value, to, false)?, to);
    if is_assignable(&value.ty, to) {
        return cast(value);
    }
    let mismatch = error!(
        TypeMismatch,
        "Column '{name}' is of type {to}, and cannot take a value of type {}", value.ty
    );
    // As in Postgres, a string literal or parameter is read as the column's type.
    if !matches!(value.ty, Type::Varchar(_))
        || !is_given(&value)
        || to.is_nested()
        || matches!(to, Type::Varbinary | Type::Unknown)
    {
        return Err(mismatch);
    }
    if *to == Type::Json {
        // The writer parses it, and unlike `json_parse` keeps every digit.
        let as_json = Bound::new("as_json", Type::Json, builder.session, Recipe::Same);
        return Ok(as_json.infallible().call(vec![value]));
    }
    let is_literal = value.constant().is_some();
    let read = cast(value).ok();
    read.filter(|read| !is_literal || read.constant().is_some())
        .ok_or(mismatch)
}

/// The fields of the rows in `from` and in `to` that the other has none of that name for.
#[derive(Default)]
pub(super) struct Unmatched {
    pub extra: Vec<String>,
    pub missing: Vec<String>,
}

/// `from`, with the fields of each of its rows in the order of those of `to`. Rows whose fields have
/// no names stay as they are.
pub(super) fn arranged(from: &Type, to: &Type, unmatched: &mut Unmatched) -> Type {
    let is_named = |field: &RowField, name: &Option<String>| {
        field.name.as_ref().map(|own| own.to_lowercase())
            == name.as_ref().map(|name| name.to_lowercase())
    };
    match (from, to) {
        (Type::Row(own), Type::Row(wanted)) if own.iter().all(|field| field.name.is_some()) => {
            let extra = own
                .iter()
                .filter(|field| !wanted.iter().any(|other| is_named(field, &other.name)));
            unmatched
                .extra
                .extend(extra.filter_map(|field| field.name.clone()));
            let fields = wanted.iter().map(|wanted| {
                match own.iter().find(|field| is_named(field, &wanted.name)) {
                    Some(field) => RowField {
                        name: field.name.clone(),
                        ty: arranged(&field.ty, &wanted.ty, unmatched),
                    },
                    None => {
                        unmatched.missing.extend(wanted.name.clone());
                        wanted.clone()
                    }
                }
            });
            Type::Row(fields.collect())
        }
        (Type::Array(_), Type::Array(_)) | (Type::Map(..), Type::Map(..)) => {
            let wanted = to.children();
            from.map_children(|position, child| arranged(child, wanted[position], unmatched))
        }
        _ => from.clone(),
    }
}

/// Gives `value` the type that [`arranged`] found for it.
pub(super) fn arrange(builder: &Builder, value: Typed, arranged: Type) -> Typed {
    if value.ty == arranged {
        return value;
    }
    Bound::new(
        format!("by_name[{arranged}]"),
        arranged,
        builder.session,
        Recipe::ByName,
    )
    .infallible()
    .call(vec![value])
}

pub fn by_name(values: &ArrayRef, layout: &DataType) -> Result<ArrayRef> {
    match (values.data_type(), layout) {
        (held, _) if held == layout => Ok(Arc::clone(values)),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let rows = values.as_struct();
            let children = fields
                .iter()
                .map(|field| match rows.column_by_name(field.name()) {
                    Some(child) => by_name(child, field.data_type()),
                    None => Ok(new_null_array(field.data_type(), rows.len())),
                });
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children.collect::<Result<_>>()?,
                rows.nulls().cloned(),
                rows.len(),
            )?))
        }
        _ => rebuild(values, layout, |_, child, layout| by_name(child, layout)),
    }
}

/// The row with `value` in the field that `path` leads to. As in Spark, a row that is NULL becomes
/// one whose other fields are.
pub(super) fn with_field(
    builder: &Builder,
    row: Typed,
    path: &[String],
    value: Typed,
    name: &str,
) -> Result<Typed> {
    let Some((first, rest)) = path.split_first() else {
        return convert(builder, value, name, &row.ty);
    };
    let Type::Row(fields) = &row.ty else {
        bail!(
            TypeMismatch,
            "Cannot set field '{first}' of type {}, which is not a row",
            row.ty
        );
    };
    let old = builder.field_named(row.clone(), first)?;
    let new = with_field(builder, old, rest, value, name)?;
    let values = fields.iter().enumerate().map(|(position, field)| {
        match field.name.as_ref() == Some(first) {
            true => Ok(new.clone()),
            false => builder.field(row.clone(), position),
        }
    });
    builder.cast(builder.row(values.collect::<Result<_>>()?), &row.ty)
}
