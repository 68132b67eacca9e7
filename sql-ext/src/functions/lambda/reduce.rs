//! `reduce`. All rows take their first step together, then their second, and so on.

use std::cmp::Reverse;

use datafusion::arrow::array::{Array, ArrayRef};
use sandbar_common::Result;

use super::apply;
use crate::functions::nested::{Lists, NO_VALUE, Picked, chain, is_null, pick};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "reduce",
            "Folds the elements into a state, and gives a function of the last one.",
        )
        .scalar("(array(T), S, function(S,T,S), function(S,R)) -> R", reduce);
}

fn reduce(call: &Call) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, 0)?;
    let all = Picked::all(&arrays, call.rows)?;
    let states = fold_runs(&call.array(1)?, &all, &arrays.values, |parameters, rows| {
        apply(call, 2, parameters, rows.to_vec())
    })?;
    let (mut rows, mut places) = (Vec::new(), vec![NO_VALUE; call.rows]);
    for row in (0..call.rows).filter(|row| !is_null(&arrays.nulls, *row)) {
        places[row] = rows.len() as u32;
        rows.push(row as u32);
    }
    pick(&apply(call, 3, &[pick(&states, &rows)?], rows)?, &places)
}

/// Folds each run of `values` into its initial state. `step` gets the states and the next values
/// of the runs that have not ended, and which runs those are.
pub fn fold_runs(
    initial: &ArrayRef,
    runs: &Picked,
    values: &ArrayRef,
    step: impl Fn(&[ArrayRef], &[u32]) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    // With the longest first, the runs that go on are always the first ones.
    let mut order: Vec<u32> = (0..runs.rows() as u32).collect();
    let range = |run: &u32| runs.range(*run as usize);
    order.sort_by_key(|run| Reverse(range(run).len()));
    let mut states = pick(initial, &order)?;
    let mut ended = Vec::new();
    for index in 0.. {
        let going = &order[..order.partition_point(|run| range(run).len() > index)];
        if going.len() < states.len() || going.is_empty() {
            ended.push(states.slice(going.len(), states.len() - going.len()));
        }
        if going.is_empty() {
            break;
        }
        let next = going
            .iter()
            .map(|run| runs.positions[range(run).start + index]);
        let next = pick(values, &next.collect::<Vec<_>>())?;
        states = step(&[states.slice(0, going.len()), next], going)?;
    }
    let mut places = vec![0; order.len()];
    for (place, run) in order.into_iter().enumerate() {
        places[run as usize] = place as u32;
    }
    pick(&chain(ended.iter().rev())?, &places)
}
