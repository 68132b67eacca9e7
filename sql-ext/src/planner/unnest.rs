//! `UNNEST`. Each column of the result starts as a list, and the lists are expanded side by side.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Column, DFSchema, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sandbar_common::{Result, bail};

use crate::Session;
use crate::functions::{Bound, Call};
use crate::semantics::{Builder, Recipe};
use crate::types::{Type, Typed};

pub(super) fn plan(
    session: &Arc<Session>,
    arguments: Vec<Expr>,
    with_ordinality: bool,
) -> Result<LogicalPlan> {
    // Each argument is evaluated once, however many columns it gives.
    let no_columns = DFSchema::empty();
    let builder = Builder::new(session, &no_columns);
    let mut evaluated = Vec::new();
    for (position, argument) in arguments.into_iter().enumerate() {
        evaluated.push(
            builder
                .output(builder.typed(argument)?)
                .alias(format!("$argument{position}")),
        );
    }
    let input = LogicalPlanBuilder::empty(true).project(evaluated)?;

    let builder = Builder::new(session, input.schema());
    let mut lists = Vec::new();
    for column in input.schema().columns() {
        lists.extend(columns_of(&builder, builder.typed(Expr::Column(column))?)?);
    }
    if with_ordinality {
        let numbers = Bound::new(
            "ordinality",
            Type::array(Type::BigInt),
            session,
            Recipe::Ordinality,
        )
        .infallible();
        lists.push((
            None,
            numbers.call(lists.iter().map(|(_, list)| list.clone()).collect()),
        ));
    }

    let held = |position: usize| Column::from_name(format!("$list{position}"));
    let named = lists
        .iter()
        .enumerate()
        .map(|(position, (_, list))| list.expr.clone().alias(held(position).name));
    let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
    let expanded = input
        .project(named)?
        .unnest_columns_with_options((0..lists.len()).map(held).collect(), options)?;

    let builder = Builder::new(session, expanded.schema());
    let (mut columns, mut names) = (Vec::new(), Vec::new());
    for (position, (name, list)) in lists.into_iter().enumerate() {
        let name = name
            .filter(|name| !names.contains(name))
            .unwrap_or_else(|| format!("_col{position}"));
        let element = Typed::new(Expr::Column(held(position)), list.ty.children()[0].clone());
        columns.push(builder.output(element).alias(&name));
        names.push(name);
    }
    Ok(expanded.project(columns)?.build()?)
}

/// A list for each column that the argument gives, with the column's name if it has one.
fn columns_of(builder: &Builder, argument: Typed) -> Result<Vec<(Option<String>, Typed)>> {
    match &argument.ty {
        Type::Map(..) => ["map_keys", "map_values"]
            .iter()
            .map(|part| Ok((None, builder.call(part, vec![argument.clone()])?)))
            .collect(),
        Type::Array(element) if let Type::Row(fields) = element.as_ref() => {
            let lists = fields.iter().enumerate().map(|(position, field)| {
                let (name, ty) = (
                    format!("fields_{}", position + 1),
                    Type::array(field.ty.clone()),
                );
                let bound = Bound::new(name, ty, builder.session, Recipe::FieldOfEach(position));
                (
                    field.name.as_deref().map(str::to_lowercase),
                    bound.infallible().call(vec![argument.clone()]),
                )
            });
            Ok(lists.collect())
        }
        Type::Array(_) => Ok(vec![(None, argument)]),
        other => bail!(InvalidFunctionArgument, "Cannot unnest type: {other}"),
    }
}

pub fn field_of_each(call: &Call, position: usize) -> Result<ArrayRef> {
    let (_, offsets, rows, nulls) = call.array(0)?.as_list::<i32>().clone().into_parts();
    let mut values = Arc::clone(rows.as_struct().column(position));
    if rows.null_count() > 0 && !values.data_type().is_null() {
        values = nullif(&values, &is_null(&rows)?)?;
    }
    let item = Field::new_list_field(values.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(
        Arc::new(item),
        offsets,
        values,
        nulls,
    )?))
}

/// The numbers from 1 to the length of the longest list.
pub fn ordinality(call: &Call) -> Result<ArrayRef> {
    let mut lengths = vec![0; call.rows];
    for index in 0..call.args.len() {
        let lists = call.array(index)?;
        for (row, length) in lists.as_list::<i32>().offsets().lengths().enumerate() {
            if lists.is_valid(row) {
                lengths[row] = lengths[row].max(length);
            }
        }
    }
    if lengths.iter().sum::<usize>() > i32::MAX as usize {
        bail!(
            ExceededFunctionMemoryLimit,
            "The arrays of UNNEST are too long to number"
        );
    }
    let numbers =
        Int64Array::from_iter_values(lengths.iter().flat_map(|length| 1..=*length as i64));
    let item = Field::new_list_field(numbers.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(
        Arc::new(item),
        OffsetBuffer::from_lengths(lengths),
        Arc::new(numbers),
        None,
    )?))
}
