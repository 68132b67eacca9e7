//! `array_sort` with a comparator: a stable merge sort, in which all merges of one width, in all
//! rows, make their next comparison together.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Int32Type;
use sandbar_common::{Result, bail};

use super::apply;
use crate::functions::nested::{Lists, Picked, pick};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "array_sort",
            "The elements in the order that a comparator says.",
        )
        .scalar("(array(T), function(T,T,integer)) -> array(T)", sort);
}

/// What is left of two neighbouring sorted runs, and where their next element goes.
struct Merge {
    row: u32,
    left: Range<usize>,
    right: Range<usize>,
    out: usize,
}

fn sort(call: &Call) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, 0)?;
    let mut all = Picked::all(&arrays, call.rows)?;
    let mut width = 1;
    loop {
        let mut merges = merges(&all, width);
        if merges.is_empty() {
            return all.take(call.returns, &arrays.values);
        }
        let source = all.positions.clone();
        while !merges.is_empty() {
            let heads = |run: fn(&Merge) -> usize| {
                let heads = merges.iter().map(|merge| source[run(merge)]);
                pick(&arrays.values, &heads.collect::<Vec<_>>())
            };
            let pair = [heads(|it| it.right.start)?, heads(|it| it.left.start)?];
            let signs = apply(call, 1, &pair, merges.iter().map(|it| it.row).collect())?;
            for (merge, sign) in merges.iter_mut().zip(signs.as_primitive::<Int32Type>()) {
                let run = match sign {
                    Some(-1) => &mut merge.right,
                    Some(0 | 1) => &mut merge.left,
                    _ => bail!(
                        InvalidFunctionArgument,
                        "Lambda comparator must return either -1, 0, or 1"
                    ),
                };
                all.positions[merge.out] = source[run.start];
                run.start += 1;
                merge.out += 1;
                if merge.right.is_empty() {
                    let rest = &source[merge.left.clone()];
                    all.positions[merge.out..][..rest.len()].copy_from_slice(rest);
                }
            }
            // What is left of a right run is in its place already.
            merges.retain(|merge| !merge.left.is_empty() && !merge.right.is_empty());
        }
        width *= 2;
    }
}

fn merges(all: &Picked, width: usize) -> Vec<Merge> {
    let of_row = |row: usize| {
        let Range { start, end } = all.range(row);
        (start + width..end)
            .step_by(2 * width)
            .map(move |middle| Merge {
                row: row as u32,
                left: middle - width..middle,
                right: middle..end.min(middle + width),
                out: middle - width,
            })
    };
    (0..all.rows()).flat_map(of_row).collect()
}
