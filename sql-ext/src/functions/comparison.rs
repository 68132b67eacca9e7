//! `greatest` and `least`.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, make_comparator};
use datafusion::arrow::compute::{SortOptions, binary, interleave};
use datafusion::arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use sandbar_common::{Result, bail};

use crate::functions::{Call, Registry, Site};
use crate::semantics::compare::canonical;
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Comparison");
    registry
        .function("greatest", "The largest argument, or NULL if any is NULL.")
        .scalar("(T...) -> T", |call| extreme(call, Ordering::Greater))
        .returning(ordered_type);
    registry
        .function("least", "The smallest argument, or NULL if any is NULL.")
        .scalar("(T...) -> T", |call| extreme(call, Ordering::Less))
        .returning(ordered_type);
}

fn ordered_type(site: &Site) -> Result<Type> {
    let ty = &site.args[0].ty;
    if !ty.is_orderable() {
        bail!(
            FunctionNotFound,
            "Values of type {ty} have no order, so none is greatest or least"
        );
    }
    Ok(ty.clone())
}

fn extreme(call: &Call, wanted: Ordering) -> Result<ArrayRef> {
    let choose = match call.returns {
        Type::Integer => choose_numbers::<Int32Type>,
        Type::BigInt => choose_numbers::<Int64Type>,
        Type::Real => choose_numbers::<Float32Type>,
        Type::Double => choose_numbers::<Float64Type>,
        Type::Decimal(..) => choose_numbers::<Decimal128Type>,
        Type::Date => choose_numbers::<Date32Type>,
        Type::Timestamp(_) | Type::TimestampTz(_, Some(_)) => {
            choose_numbers::<TimestampMicrosecondType>
        }
        Type::TimestampTz(_, None) => choose_instants,
        _ => choose_values,
    };
    (1..call.args.len()).try_fold(call.array(0)?, |best, next| {
        choose(&best, &call.array(next)?, wanted)
    })
}

/// NaN is chosen only if there is nothing else.
fn choose_numbers<T: ArrowPrimitiveType>(
    best: &ArrayRef,
    next: &ArrayRef,
    wanted: Ordering,
) -> Result<ArrayRef> {
    let choose = |best: T::Native, next: T::Native| {
        let is_better = if wanted.is_gt() {
            next > best
        } else {
            next < best
        };
        if is_better || best.partial_cmp(&best).is_none() {
            next
        } else {
            best
        }
    };
    let chosen = binary::<T, T, _, T>(best.as_primitive(), next.as_primitive(), choose)?;
    Ok(Arc::new(chosen.with_data_type(best.data_type().clone())))
}

fn choose_instants(best: &ArrayRef, next: &ArrayRef, wanted: Ordering) -> Result<ArrayRef> {
    choose_by(
        [best, next],
        [best, next].map(|values| values.as_struct().column(0)),
        wanted,
    )
}

fn choose_values(best: &ArrayRef, next: &ArrayRef, wanted: Ordering) -> Result<ArrayRef> {
    choose_by([best, next], [&canonical(best)?, &canonical(next)?], wanted)
}

fn choose_by(
    [best, next]: [&ArrayRef; 2],
    keys: [&ArrayRef; 2],
    wanted: Ordering,
) -> Result<ArrayRef> {
    let compare = make_comparator(keys[1], keys[0], SortOptions::default().nulls_last())?;
    let takes_next = |row| best.is_valid(row) && (next.is_null(row) || compare(row, row) == wanted);
    let choices: Vec<_> = (0..best.len())
        .map(|row| (usize::from(takes_next(row)), row))
        .collect();
    Ok(interleave(&[best, next], &choices)?)
}
