//! Arrays and rows: making them, and reading the field of a row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{interleave, is_null, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, ExprSchemable};
use sandbar_common::{Result, bail};

use super::{Builder, Recipe};
use crate::functions::Call;
use crate::types::{Type, Typed, zoned};

impl Builder<'_> {
    pub fn array(&self, elements: Vec<Typed>) -> Result<Typed> {
        let (elements, ty) = self.unify(elements, "The elements of an ARRAY")?;
        Ok(self
            .kernel("array", Type::array(ty), Recipe::Array)
            .infallible()
            .call(elements))
    }

    pub fn row(&self, fields: Vec<Typed>) -> Typed {
        let ty = Type::row(fields.iter().map(|field| field.ty.clone()));
        self.kernel("row", ty, Recipe::Row)
            .infallible()
            .call(fields)
    }

    pub fn field_named(&self, row: Typed, name: &str) -> Result<Typed> {
        let Type::Row(fields) = &row.ty else {
            bail!(
                TypeMismatch,
                "Cannot read field '{name}' of type {}, which is not a row",
                row.ty
            );
        };
        let is_it =
            |own: &Option<String>| own.as_ref().is_some_and(|own| own.to_lowercase() == name);
        let mut positions = (0..fields.len()).filter(|position| is_it(&fields[*position].name));
        match (positions.next(), positions.next()) {
            (Some(position), None) => self.field(row, position),
            (Some(_), Some(_)) => bail!(AmbiguousName, "Ambiguous row field reference: {name}"),
            (None, _) => bail!(
                ColumnNotFound,
                "Field '{name}' cannot be resolved in {}",
                row.ty
            ),
        }
    }

    pub fn field(&self, row: Typed, position: usize) -> Result<Typed> {
        let Some(ty) = row.ty.children().get(position).map(|ty| (*ty).clone()) else {
            bail!(
                InvalidFunctionArgument,
                "Subscript index out of bounds: {} has no field {}",
                row.ty,
                position + 1
            );
        };
        let held = Self::as_held(row.expr);
        let DataType::Struct(fields) = held.get_type(self.schema)? else {
            bail!(Internal, "A row is not held as a struct");
        };
        let field = &fields[position];
        // The scan prunes by DataFusion's function, and reads only the fields that it names.
        let expr = if is_path(&held)
            && fields
                .iter()
                .filter(|other| other.name() == field.name())
                .count()
                == 1
        {
            get_field(held, field.name().as_str())
        } else {
            let bound = self
                .kernel(
                    format!("field_{}", position + 1),
                    ty,
                    Recipe::Field(position),
                )
                .infallible();
            return Ok(bound.call(vec![Typed::new(held, row.ty)]));
        };
        Ok(self.in_layout(expr, field.data_type(), ty))
    }
}

fn is_path(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => call.name() == "get_field",
        other => matches!(other, Expr::Column(_)),
    }
}

pub(super) fn read_field(call: &Call, position: usize) -> Result<ArrayRef> {
    let rows = call.array(0)?;
    let values = rows.as_struct().column(position);
    if rows.null_count() == 0 || values.data_type().is_null() {
        return Ok(Arc::clone(values));
    }
    Ok(nullif(values, &is_null(&rows)?)?)
}

pub(super) fn make_array(call: &Call) -> Result<ArrayRef> {
    let DataType::List(item) = call.returns.arrow() else {
        bail!(Internal, "An array is not held as a list");
    };
    let columns = (0..call.args.len()).map(|index| call.values(index).map(AsRef::as_ref));
    let columns: Vec<&dyn Array> = columns.collect::<Result<_>>()?;
    let of_row = |row: usize| {
        columns
            .iter()
            .enumerate()
            .map(move |(i, column)| (i, row.min(column.len() - 1)))
    };
    let values = match columns.is_empty() {
        true => new_empty_array(item.data_type()),
        false => interleave(
            &columns,
            &(0..call.rows).flat_map(of_row).collect::<Vec<_>>(),
        )?,
    };
    let offsets = OffsetBuffer::from_repeated_length(columns.len(), call.rows);
    Ok(Arc::new(ListArray::try_new(item, offsets, values, None)?))
}

pub(super) fn make_row(call: &Call) -> Result<ArrayRef> {
    let DataType::Struct(fields) = call.returns.arrow() else {
        bail!(Internal, "A row is not held as a struct");
    };
    Ok(Arc::new(StructArray::try_new(
        fields,
        call.arrays()?,
        None,
    )?))
}

/// Moves the zone of a constant into its type, where it keeps columns in their fast layout.
pub(super) fn with_known_zone(value: Typed) -> Typed {
    let (Type::TimestampTz(_, None), Some(ScalarValue::Struct(held))) =
        (&value.ty, value.constant())
    else {
        return value;
    };
    let held: ArrayRef = held.clone();
    let zone = zoned::zones(&held).next();
    let known = zone.and_then(|zone| {
        let instant = ScalarValue::try_from_array(&zoned::instants(&held, zone), 0).ok()?;
        Some(Typed::literal(instant, value.ty.in_zone(zone)))
    });
    known.unwrap_or(value)
}
