//! Functions that take a lambda. It runs on the elements of all rows of a batch at once.

mod arrays;
mod maps;
mod reduce;
mod sort;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array,
};
use sandbar_common::Result;

use crate::functions::nested::Picked;
use crate::functions::{Call, Registry};

pub(super) use reduce::fold_runs;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Lambda");
    arrays::define(registry);
    reduce::define(registry);
    sort::define(registry);
    maps::define(registry);
}

/// Runs the lambda that is argument `index`. `rows` gives the row of each element.
fn apply(call: &Call, index: usize, parameters: &[ArrayRef], rows: Vec<u32>) -> Result<ArrayRef> {
    if rows.is_empty() {
        return Ok(new_empty_array(&call.types[index].arrow()));
    }
    call.lambda(index)?
        .apply(parameters, Some(&UInt32Array::from(rows)))
}

/// Runs the last argument on every element of `shape`.
fn apply_to_all(call: &Call, shape: &Picked, parameters: &[ArrayRef]) -> Result<ArrayRef> {
    apply(call, call.args.len() - 1, parameters, shape.row_numbers())
}

/// The elements of `shape` for which the last argument is true.
fn kept(call: &Call, shape: &Picked, parameters: &[ArrayRef]) -> Result<Picked> {
    let verdicts = apply_to_all(call, shape, parameters)?;
    let verdicts = verdicts.as_boolean();
    Picked::new(call.rows, shape.nulls.clone(), |row, out| {
        let passed = shape
            .range(row)
            .filter(|at| verdict(verdicts, *at) == Some(true));
        out.extend(passed.map(|at| shape.positions[at]));
        Ok(())
    })
}

#[inline]
fn verdict(verdicts: &BooleanArray, position: usize) -> Option<bool> {
    verdicts
        .is_valid(position)
        .then(|| verdicts.value(position))
}
