//! The order of an array's elements.

use datafusion::arrow::array::ArrayRef;
use rand::seq::SliceRandom;
use sandbar_common::Result;

use crate::functions::nested::{Extreme, Key, Keys, Lists, NO_VALUE, Picked, if_orderable, pick};
use crate::functions::{Call, Registry, Site};

pub(super) fn define(registry: &mut Registry) {
    let has_order = |site: &Site| if_orderable(site, &site.args[0].ty);
    registry
        .function("array_min", "The least element; NULL if any is NULL.")
        .scalar("(array(T)) -> T", |call| extreme(call, Extreme::Min))
        .returning(has_order);
    registry
        .function("array_max", "The greatest element; NULL if any is NULL.")
        .scalar("(array(T)) -> T", |call| extreme(call, Extreme::Max))
        .returning(has_order);
    registry
        .function(
            "array_sort",
            "The elements in order with NULLs last, or as a comparator says.",
        )
        .scalar("(array(T)) -> array(T)", |call| {
            let arrays = Lists::argument(call, 0)?;
            let keys = Keys::new(&arrays.values)?;
            reordered(call, &arrays, |row| {
                row.sort_by_key(|at| keys.get(*at as usize))
            })
        })
        .returning(has_order);
    registry
        .function("reverse", "The elements in reverse order.")
        .scalar("(array(T)) -> array(T)", |call| {
            reordered(call, &Lists::argument(call, 0)?, <[u32]>::reverse)
        });
    registry
        .function("shuffle", "The elements in a random order.")
        .scalar("(array(T)) -> array(T)", |call| {
            let mut random = rand::rng();
            reordered(call, &Lists::argument(call, 0)?, |row| {
                row.shuffle(&mut random)
            })
        })
        .volatile();
}

fn extreme(call: &Call, extreme: Extreme) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, 0)?;
    let keys = extreme.keys(&arrays.values)?;
    let positions = (0..call.rows).map(|row| {
        let mut best: Option<(Key, usize)> = None;
        for at in arrays.range(row) {
            let key = keys.get(at);
            if key == Key::Null {
                return NO_VALUE;
            }
            if best.is_none_or(|(best, _)| extreme.rank(key, best).is_lt()) {
                best = Some((key, at));
            }
        }
        best.map_or(NO_VALUE, |(_, at)| at as u32)
    });
    pick(&arrays.values, &positions.collect::<Vec<_>>())
}

fn reordered(call: &Call, arrays: &Lists, mut reorder: impl FnMut(&mut [u32])) -> Result<ArrayRef> {
    let mut all = Picked::all(arrays, call.rows)?;
    for row in 0..call.rows {
        let range = all.range(row);
        reorder(&mut all.positions[range]);
    }
    all.take(call.returns, &arrays.values)
}
