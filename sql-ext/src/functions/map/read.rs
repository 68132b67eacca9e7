//! Reading maps.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::Float64Type;
use sandbar_common::{Result, bail};

use crate::functions::array::cardinality;
use crate::functions::nested::{
    KeyMap, Keys, Lists, NO_VALUE, Picked, entries, is_null, pick, shown,
};
use crate::functions::{Call, Registry, Row};
use crate::semantics::compare::equal;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("cardinality", "The number of entries of a map.")
        .scalar("(map(T,V)) -> bigint", cardinality);
    registry
        .function("$subscript", "The value of a key in a map.")
        .scalar("(map(K,V), K) -> V", subscript);
    registry
        .function("element_at", "The value of a key in a map, or NULL.")
        .scalar("(map(K,V), K) -> V", |call| {
            let maps = Lists::strict(call, 0)?;
            pick(maps.entry_values(), &look_up(call, &maps)?)
        });
    registry
        .function("map_keys", "An array of the keys.")
        .scalar("(map(T,V)) -> array(T)", |call| {
            as_array(call, |maps| Ok(maps.entry_keys().clone()))
        })
        .infallible();
    registry
        .function("map_values", "An array of the values.")
        .scalar("(map(T,V)) -> array(V)", |call| {
            as_array(call, |maps| Ok(maps.entry_values().clone()))
        })
        .infallible();
    registry
        .function("map_entries", "An array of rows of a key and its value.")
        .scalar("(map(T,V)) -> array(row(T,V))", |call| {
            as_array(call, |maps| {
                entries(
                    call.returns,
                    vec![maps.entry_keys().clone(), maps.entry_values().clone()],
                )
            })
        })
        .infallible();
    registry
        .function(
            "cosine_similarity",
            "The cosine of the angle between two sparse vectors.",
        )
        .scalar(
            "(map(varchar,double), map(varchar,double)) -> double",
            cosine_similarity,
        );
}

fn as_array(call: &Call, part: impl Fn(&Lists) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let maps = Lists::argument(call, 0)?;
    Picked::all(&maps, call.rows)?.take(call.returns, &part(&maps)?)
}

/// For each row, the entry whose key equals the second argument.
fn look_up(call: &Call, maps: &Lists) -> Result<Vec<u32>> {
    let wanted_values = call.array(1)?;
    let (keys, wanted) = (Keys::new(maps.entry_keys())?, Keys::new(&wanted_values)?);
    let index = maps.is_constant().then(|| {
        let entries = (0..maps.values.len()).map(|at| (keys.get(at), at));
        entries.collect::<KeyMap<_, _>>()
    });
    let found = (0..call.rows).map(|row| {
        let wanted = wanted.get(row);
        let found = match &index {
            Some(index) => index.get(&wanted).copied(),
            None => maps.range(row).find(|at| keys.get(*at) == wanted),
        };
        found.map_or(NO_VALUE, |at| at as u32)
    });
    let mut found: Vec<_> = found.collect();
    if wanted_values.data_type().is_floating() || wanted_values.data_type().is_nested() {
        // NaN can be a key, but equals nothing.
        let equals_itself = equal(&wanted_values, &wanted_values)?;
        (!equals_itself.values())
            .set_indices()
            .for_each(|row| found[row] = NO_VALUE);
    }
    Ok(found)
}

fn subscript(call: &Call) -> Result<ArrayRef> {
    let maps = Lists::strict(call, 0)?;
    let found = look_up(call, &maps)?;
    let is_missing = |row: &usize| found[*row] == NO_VALUE && !is_null(&maps.nulls, *row);
    if let Some(row) = (0..call.rows).find(is_missing) {
        let key = shown(call, &call.array(1)?, &call.types[1], row);
        bail!(InvalidFunctionArgument, "Key not present in map: {key}");
    }
    pick(maps.entry_values(), &found)
}

/// NULL if any value is.
fn cosine_similarity(call: &Call) -> Result<ArrayRef> {
    let (maps, _) = Lists::arguments(call)?;
    let keys = maps[0].entry_keys().as_string_view();
    let values = maps[0].entry_values().as_primitive::<Float64Type>();
    call.map(|(Row(row), _): (Row, Row)| {
        let (left, right) = (maps[0].range(row), maps[1].range(row));
        if left
            .clone()
            .chain(right.clone())
            .any(|at| values.is_null(at))
        {
            return Ok(None);
        }
        let norms = [&left, &right].map(|entries| {
            let squares = entries.clone().map(|at| values.value(at).powi(2));
            squares.sum::<f64>().sqrt()
        });
        let right: KeyMap<_, _> = right.map(|at| (keys.value(at), values.value(at))).collect();
        let products = left.filter_map(|at| Some(values.value(at) * right.get(keys.value(at))?));
        Ok(Some(
            products.fold(0.0, |sum, product| sum + product) / (norms[0] * norms[1]),
        ))
    })
}
