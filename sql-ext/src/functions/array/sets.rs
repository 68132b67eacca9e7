//! Arrays as sets, in which NULL matches NULL and NaN matches NaN.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array};
use sandbar_common::Result;

use crate::functions::aggregate::{Collected, Collector, Histogram};
use crate::functions::nested::{Key, Keys, Lists, Picked, Seen, is_null, null_arguments};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("array_distinct", "The first of each distinct element.")
        .scalar("(array(E)) -> array(E)", union);
    registry
        .function("array_union", "The distinct elements of two arrays.")
        .scalar("(array(E), array(E)) -> array(E)", union);
    registry
        .function(
            "array_intersect",
            "The distinct elements that are in both arrays.",
        )
        .scalar("(array(E), array(E)) -> array(E)", intersect);
    registry
        .function(
            "array_except",
            "The distinct elements of one array that are not in another.",
        )
        .scalar("(array(E), array(E)) -> array(E)", except);
    registry
        .function(
            "arrays_overlap",
            "Whether arrays share an element; NULL if only a NULL could be one.",
        )
        .scalar("(array(E), array(E)) -> boolean", overlap);
    registry
        .function(
            "array_histogram",
            "A map of the elements that are not NULL to their counts.",
        )
        .scalar("(array(K)) -> map(K,bigint)", histogram);
}

fn union(call: &Call) -> Result<ArrayRef> {
    let (arrays, values) = Lists::arguments(call)?;
    let keys = Keys::new(&values)?;
    let mut seen = Seen::new(&keys);
    let picked = Picked::of_call(call, |row, out| {
        let all = arrays.iter().flat_map(|array| array.positions(row));
        out.extend(all.filter(|at| seen.insert(row, *at)));
        Ok(())
    })?;
    picked.take(call.returns, &values)
}

/// The result has the order of the longer array.
fn intersect(call: &Call) -> Result<ArrayRef> {
    let (arrays, values) = Lists::arguments(call)?;
    let keys = Keys::new(&values)?;
    let (mut in_shorter, mut seen) = (Seen::new(&keys), Seen::new(&keys));
    let picked = Picked::of_call(call, |row, out| {
        let (mut longer, mut shorter) = (arrays[0].positions(row), arrays[1].positions(row));
        if longer.len() < shorter.len() {
            (longer, shorter) = (shorter, longer);
        }
        shorter.for_each(|at| _ = in_shorter.insert(row, at));
        out.extend(longer.filter(|at| in_shorter.contains(row, *at) && seen.insert(row, *at)));
        Ok(())
    })?;
    picked.take(call.returns, &values)
}

/// As in Trino, taking away an empty array leaves even the duplicates.
fn except(call: &Call) -> Result<ArrayRef> {
    let (arrays, values) = Lists::arguments(call)?;
    let keys = Keys::new(&values)?;
    let mut seen = Seen::new(&keys);
    let picked = Picked::of_call(call, |row, out| {
        let (left, right) = (arrays[0].positions(row), arrays[1].positions(row));
        let keeps_all = right.is_empty();
        right.for_each(|at| _ = seen.insert(row, at));
        out.extend(left.filter(|at| keeps_all || seen.insert(row, *at)));
        Ok(())
    })?;
    picked.take(call.returns, &values)
}

fn overlap(call: &Call) -> Result<ArrayRef> {
    let (arrays, values) = Lists::arguments(call)?;
    let (keys, nulls) = (Keys::new(&values)?, null_arguments(call)?);
    let is_unknown = |at: u32| keys.get(at as usize) == Key::Null;
    let mut seen = Seen::new(&keys);
    let overlaps = (0..call.rows).map(|row| {
        let (left, right) = (arrays[0].positions(row), arrays[1].positions(row));
        if left.is_empty() || right.is_empty() {
            return (!is_null(&nulls, row)).then_some(false);
        }
        right.clone().for_each(|at| _ = seen.insert(row, at));
        if left
            .clone()
            .any(|at| !is_unknown(at) && seen.contains(row, at))
        {
            return Some(true);
        }
        (!left.chain(right).any(is_unknown)).then_some(false)
    });
    Ok(Arc::new(overlaps.collect::<BooleanArray>()))
}

fn histogram(call: &Call) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, 0)?;
    let skipped = arrays.values.logical_nulls();
    let counted = Picked::of_call(call, |row, out| {
        out.extend(
            arrays
                .positions(row)
                .filter(|at| !is_null(&skipped, *at as usize)),
        );
        Ok(())
    })?;
    let ones = Arc::new(Int64Array::from_value(1, counted.positions.len()));
    let counts = Histogram.reduce(Collected {
        groups: counted.row_numbers(),
        group_count: call.rows,
        columns: vec![counted.elements(&arrays.values)?, ones],
    })?;
    counts.into_maps(call.returns, counted.nulls)
}
