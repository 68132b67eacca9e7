//! Making maps.

use datafusion::arrow::array::{Array, ArrayRef, new_empty_array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Result, bail};

use crate::functions::aggregate::{Collected, values_by_key};
use crate::functions::nested::{Keys, Lists, Picked, Seen, entries, shown};
use crate::functions::{Call, Registry};
use crate::semantics::compare::equal;
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("map", "A map of an array of keys to an array of values.")
        .scalar("() -> map(unknown,unknown)", |call| {
            let nothing = entries(call.returns, vec![new_empty_array(&DataType::Null); 2])?;
            Picked::assemble(
                call.returns,
                OffsetBuffer::new_zeroed(call.rows),
                nothing,
                None,
            )
        })
        .scalar("(array(K), array(V)) -> map(K,V)", from_arrays);
    registry
        .function("map_from_entries", "A map of rows of a key and a value.")
        .scalar("(array(row(K,V))) -> map(K,V)", |call| {
            let (shape, columns) = entry_columns(call)?;
            check_keys(call, &shape, &columns[0])?;
            shape.wrap(call.returns, entries(call.returns, columns)?)
        });
    registry
        .function(
            "multimap_from_entries",
            "A map of each key to an array of its values.",
        )
        .scalar(
            "(array(row(K,V))) -> map(K,array(V))",
            multimap_from_entries,
        );
    registry
        .function(
            "map_concat",
            "The entries of all maps. A key keeps its last value.",
        )
        .scalar("(map(K,V), map(K,V)...) -> map(K,V)", map_concat);
}

fn check_determinate(keys: &ArrayRef) -> Result<()> {
    if keys.logical_null_count() > 0 {
        bail!(InvalidFunctionArgument, "map key cannot be null");
    }
    if keys.data_type().is_nested() && equal(keys, keys)?.null_count() > 0 {
        bail!(InvalidFunctionArgument, "map key cannot contain null");
    }
    Ok(())
}

/// Refuses keys for the call's result that are NULL, or that repeat within a map.
pub fn check_keys(call: &Call, shape: &Picked, keys: &ArrayRef) -> Result<()> {
    check_determinate(keys)?;
    let encoded = Keys::new(keys)?;
    let mut seen = Seen::new(&encoded);
    let mut rows = (0..shape.rows()).map(|row| (row, shape.range(row)));
    let repeated = rows.find_map(|(row, mut all)| all.find(|at| !seen.insert(row, *at as u32)));
    if let (Some(at), Type::Map(ty, _)) = (repeated, call.returns) {
        let key = shown(call, keys, ty, at);
        bail!(
            InvalidFunctionArgument,
            "Duplicate map keys ({key}) are not allowed"
        );
    }
    Ok(())
}

fn from_arrays(call: &Call) -> Result<ArrayRef> {
    let (keys, values) = (Lists::strict(call, 0)?, Lists::strict(call, 1)?);
    let (shape, value_shape) = (
        Picked::all(&keys, call.rows)?,
        Picked::all(&values, call.rows)?,
    );
    if shape.offsets[..] != value_shape.offsets[..] {
        bail!(
            InvalidFunctionArgument,
            "Key and value arrays must be the same length"
        );
    }
    let columns = vec![
        shape.elements(&keys.values)?,
        value_shape.elements(&values.values)?,
    ];
    check_keys(call, &shape, &columns[0])?;
    shape.wrap(call.returns, entries(call.returns, columns)?)
}

/// The keys and the values in arrays of rows.
fn entry_columns(call: &Call) -> Result<(Picked, Vec<ArrayRef>)> {
    let arrays = Lists::argument(call, 0)?;
    let shape = Picked::all(&arrays, call.rows)?;
    if shape.elements(&arrays.values)?.null_count() > 0 {
        bail!(InvalidFunctionArgument, "map entry cannot be null");
    }
    let columns = vec![
        shape.elements(arrays.entry_keys())?,
        shape.elements(arrays.entry_values())?,
    ];
    Ok((shape, columns))
}

fn multimap_from_entries(call: &Call) -> Result<ArrayRef> {
    let (shape, columns) = entry_columns(call)?;
    check_determinate(&columns[0])?;
    let rows = Collected {
        groups: shape.row_numbers(),
        group_count: call.rows,
        columns,
    };
    values_by_key(&rows, call.returns)?.into_maps(call.returns, shape.nulls)
}

fn map_concat(call: &Call) -> Result<ArrayRef> {
    let (maps, all_entries) = Lists::arguments(call)?;
    let keys = Keys::new(maps[0].entry_keys())?;
    let mut seen = Seen::new(&keys);
    let picked = Picked::of_call(call, |row, out| {
        let last_first = maps.iter().rev().flat_map(|map| map.positions(row));
        out.extend(last_first.filter(|at| seen.insert(row, *at)));
        Ok(())
    })?;
    picked.take(call.returns, &all_entries)
}
