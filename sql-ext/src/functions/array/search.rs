//! Looking for a value among the elements, by `=`: NaN is never found.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::cmp::eq;
use foldhash::HashSet;
use sandbar_common::{Result, bail};

use crate::functions::nested::{Key, Keys, Lists, Picked, is_null, null_arguments, pick};
use crate::functions::{Call, Registry};
use crate::semantics::compare::equal;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "contains",
            "Whether an array has a value; NULL if only a NULL could be it.",
        )
        .scalar("(array(E), E) -> boolean", contains);
    registry
        .function("array_position", "Where a value first is, from 1, or 0.")
        .scalar("(array(E), E) -> bigint", array_position);
    registry
        .function(
            "array_remove",
            "An array without the elements that equal a value.",
        )
        .scalar("(array(E), E) -> array(E)", array_remove);
    registry
        .function(
            "contains_sequence",
            "Whether an array has all of another, in one run.",
        )
        .scalar("(array(E), array(E)) -> boolean", contains_sequence);
}

/// Whether `=` has neither NaN nor a NULL inside a value to deal with.
fn compares_as_bytes(values: &ArrayRef) -> bool {
    !values.data_type().is_nested() && !values.data_type().is_floating()
}

/// Each element of the first argument, compared with its row's second argument.
struct Matches {
    all: Picked,
    elements: ArrayRef,
    element_nulls: Option<NullBuffer>,
    equal: BooleanArray,
}

impl Matches {
    fn new(call: &Call) -> Result<Self> {
        let arrays = Lists::strict(call, 0)?;
        let all = Picked::all(&arrays, call.rows)?;
        let elements = all.elements(&arrays.values)?;
        let wanted = || pick(&call.array(1)?, &all.row_numbers());
        let equal = match (compares_as_bytes(&elements), call.constant(1)) {
            (true, Some(constant)) => eq(&elements, &constant.to_scalar()?)?,
            (true, None) => eq(&elements, &wanted()?)?,
            (false, _) => equal(&elements, &wanted()?)?,
        };
        Ok(Self {
            all,
            element_nulls: elements.logical_nulls(),
            elements,
            equal,
        })
    }

    /// `None` for a NULL element.
    #[inline]
    fn at(&self, position: usize) -> Result<Option<bool>> {
        if self.equal.is_valid(position) {
            return Ok(Some(self.equal.value(position)));
        }
        if !is_null(&self.element_nulls, position) {
            bail!(
                NotSupported,
                "Cannot search among arrays, maps or rows that contain NULL"
            );
        }
        Ok(None)
    }

    /// The index of a row's first match, and whether a NULL came before it.
    fn first(&self, row: usize) -> Result<(Option<usize>, bool)> {
        let mut has_null = false;
        for (index, position) in self.all.range(row).enumerate() {
            match self.at(position)? {
                Some(true) => return Ok((Some(index), has_null)),
                Some(false) => {}
                None => has_null = true,
            }
        }
        Ok((None, has_null))
    }
}

fn contains(call: &Call) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, 0)?;
    if arrays.is_constant() && compares_as_bytes(&arrays.values) {
        return constant_contains(call, &arrays);
    }
    let matches = Matches::new(call)?;
    let found = (0..call.rows).map(|row| {
        let (index, has_null) = matches.first(row)?;
        let is_unknown = is_null(&matches.all.nulls, row) || (index.is_none() && has_null);
        Ok((!is_unknown).then_some(index.is_some()))
    });
    Ok(Arc::new(found.collect::<Result<BooleanArray>>()?))
}

fn constant_contains(call: &Call, array: &Lists) -> Result<ArrayRef> {
    let (elements, wanted) = (Keys::new(&array.values)?, Keys::new(&call.array(1)?)?);
    let elements: HashSet<_> = array.range(0).map(|at| elements.get(at)).collect();
    let otherwise = (!elements.contains(&Key::Null)).then_some(false);
    let nulls = null_arguments(call)?;
    let found = (0..call.rows).map(|row| match is_null(&nulls, row) {
        true => None,
        false => elements
            .contains(&wanted.get(row))
            .then_some(true)
            .or(otherwise),
    });
    Ok(Arc::new(found.collect::<BooleanArray>()))
}

fn array_position(call: &Call) -> Result<ArrayRef> {
    let matches = Matches::new(call)?;
    let positions =
        (0..call.rows).map(|row| Ok(matches.first(row)?.0.map_or(0, |at| at as i64 + 1)));
    let positions = positions.collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(Int64Array::new(
        positions.into(),
        matches.all.nulls,
    )))
}

fn array_remove(call: &Call) -> Result<ArrayRef> {
    let matches = Matches::new(call)?;
    let kept = Picked::of_call(call, |row, out| {
        for position in matches.all.range(row) {
            if matches.at(position)? != Some(true) {
                out.push(position as u32);
            }
        }
        Ok(())
    })?;
    kept.take(call.returns, &matches.elements)
}

/// Here NULL matches NULL, and NaN matches NaN.
fn contains_sequence(call: &Call) -> Result<ArrayRef> {
    let (arrays, values) = Lists::arguments(call)?;
    let keys = Keys::new(&values)?;
    let found = (0..call.rows).map(|row| {
        let (array, run) = (arrays[0].range(row), arrays[1].range(row));
        let starts = array.start..(array.end + 1).saturating_sub(run.len());
        starts.into_iter().any(|start| {
            let mut pairs = run.clone().zip(start..);
            pairs.all(|(wanted, at)| keys.get(wanted) == keys.get(at))
        })
    });
    Ok(Arc::new(BooleanArray::new(
        found.collect(),
        null_arguments(call)?,
    )))
}
