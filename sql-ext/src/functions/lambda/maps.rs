//! Lambdas on each entry of a map.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::{apply_to_all, kept};
use crate::functions::map::check_keys;
use crate::functions::nested::{
    KeyMap, Keys, Lists, NO_VALUE, Picked, chain, entries, null_among, pick,
};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("map_filter", "The entries for which a function is true.")
        .scalar("(map(T,V), function(T,V,boolean)) -> map(T,V)", |call| {
            let (maps, all, pairs) = all_entries(call)?;
            kept(call, &all, &pairs)?.take(call.returns, &maps.values)
        });
    registry
        .function(
            "transform_keys",
            "A map with the keys that a function gives.",
        )
        .scalar("(map(T,V), function(T,V,K)) -> map(K,V)", |call| {
            let (_, all, mut pairs) = all_entries(call)?;
            pairs[0] = apply_to_all(call, &all, &pairs)?;
            check_keys(call, &all, &pairs[0])?;
            all.wrap(call.returns, entries(call.returns, pairs)?)
        });
    registry
        .function(
            "transform_values",
            "A map with the values that a function gives.",
        )
        .scalar("(map(T,V), function(T,V,U)) -> map(T,U)", |call| {
            let (_, all, mut pairs) = all_entries(call)?;
            pairs[1] = apply_to_all(call, &all, &pairs)?;
            all.wrap(call.returns, entries(call.returns, pairs)?)
        });
    registry
        .function(
            "map_zip_with",
            "For each key of two maps, a function of it and its two values.",
        )
        .scalar(
            "(map(K,U), map(K,V), function(K,U,V,R)) -> map(K,R)",
            map_zip_with,
        );
}

fn all_entries(call: &Call) -> Result<(Lists, Picked, Vec<ArrayRef>)> {
    let maps = Lists::argument(call, 0)?;
    let all = Picked::all(&maps, call.rows)?;
    let pairs = vec![
        all.elements(maps.entry_keys())?,
        all.elements(maps.entry_values())?,
    ];
    Ok((maps, all, pairs))
}

fn map_zip_with(call: &Call) -> Result<ArrayRef> {
    let maps = [Lists::argument(call, 0)?, Lists::argument(call, 1)?];
    let all_keys = chain(maps.iter().map(Lists::entry_keys))?;
    let encoded = Keys::new(&all_keys)?;
    // For each key of the result, its entry in either map.
    let mut sources = [Vec::new(), Vec::new()];
    let mut places = KeyMap::default();
    let shape = Picked::new(call.rows, null_among(call, 0..2)?, |row, out| {
        for (side, start) in [0, maps[0].values.len()].into_iter().enumerate() {
            for at in maps[side].range(row) {
                let place = places
                    .entry((row, encoded.get(start + at)))
                    .or_insert_with(|| {
                        sources.iter_mut().for_each(|source| source.push(NO_VALUE));
                        out.push((start + at) as u32);
                        out.len() - 1
                    });
                sources[side][*place] = at as u32;
            }
        }
        Ok(())
    })?;
    let keys = shape.elements(&all_keys)?;
    let left = pick(maps[0].entry_values(), &sources[0])?;
    let right = pick(maps[1].entry_values(), &sources[1])?;
    let values = apply_to_all(call, &shape, &[keys.clone(), left, right])?;
    shape.wrap(call.returns, entries(call.returns, vec![keys, values])?)
}
