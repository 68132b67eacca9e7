//! What the functions on arrays and maps, and the aggregates that build them, compute with.
//!
//! A kernel picks positions in the child array of a whole batch, and one `take` makes the result.

mod keys;
mod lists;

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::util::display::array_value_to_string;
use sandbar_common::{Result, bail};

use crate::functions::{Call, Site};
use crate::semantics::cast_array;
use crate::types::Type;
use crate::types::layout::rebuild;

pub(super) use keys::{Extreme, Key, KeyMap, Keys, Seen};
pub(super) use lists::{Lists, Picked, entries, zipped};

/// Stands for NULL among the positions given to [`pick`].
pub(super) const NO_VALUE: u32 = u32::MAX;

/// The values at some positions.
pub(super) fn pick(values: &ArrayRef, positions: &[u32]) -> Result<ArrayRef> {
    let present = BooleanBuffer::collect_bool(positions.len(), |at| positions[at] != NO_VALUE);
    let nulls = Some(NullBuffer::new(present)).filter(|nulls| nulls.null_count() > 0);
    let positions = positions
        .iter()
        .map(|at| if *at == NO_VALUE { 0 } else { *at });
    let positions = UInt32Array::new(positions.collect(), nulls);
    Ok(take(values, &positions, None)?)
}

/// The arrays, one after another.
pub(super) fn chain<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<ArrayRef> {
    let arrays: Vec<&dyn Array> = arrays.into_iter().map(AsRef::as_ref).collect();
    Ok(concat(&arrays)?)
}

/// The rows in which any argument of the call is NULL.
pub(super) fn null_arguments(call: &Call) -> Result<Option<NullBuffer>> {
    null_among(call, 0..call.args.len())
}

pub(super) fn null_among(call: &Call, arguments: Range<usize>) -> Result<Option<NullBuffer>> {
    let mut nulls = None;
    for index in arguments {
        let of_argument = match call.constant(index) {
            Some(constant) if constant.is_null() => Some(NullBuffer::new_null(call.rows)),
            Some(_) => None,
            None => call.array(index)?.logical_nulls(),
        };
        nulls = NullBuffer::union(nulls.as_ref(), of_argument.as_ref());
    }
    Ok(nulls)
}

pub(super) fn is_null(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
}

/// Replaces the innermost arrays of a nested one by others of the same type and length.
pub(super) fn map_leaves(
    array: &ArrayRef,
    change: &impl Fn(&ArrayRef) -> ArrayRef,
) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return Ok(change(array));
    }
    rebuild(array, array.data_type(), |_, child, _| {
        map_leaves(child, change)
    })
}

/// A value as an error message shows it.
pub(super) fn shown(call: &Call, values: &ArrayRef, ty: &Type, position: usize) -> String {
    let value = values.slice(position, 1);
    let text = cast_array(&value, ty, &Type::VARCHAR, call.session).unwrap_or(value);
    array_value_to_string(&text, 0).unwrap_or_default()
}

/// The type of a call's result, if values of type `compared` have an order.
pub(super) fn if_orderable(site: &Site, compared: &Type) -> Result<Type> {
    if !compared.is_orderable() {
        bail!(
            FunctionNotFound,
            "Unexpected parameter: {compared} has no order"
        );
    }
    Ok(site.returns.clone())
}
