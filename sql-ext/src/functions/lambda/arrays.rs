//! Lambdas on each element of an array.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::not;
use sandbar_common::Result;

use super::{apply, apply_to_all, kept, verdict};
use crate::functions::nested::{Lists, Picked, is_null, pick, zipped};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "transform",
            "An array of what a function gives for each element.",
        )
        .scalar("(array(T), function(T,U)) -> array(U)", |call| {
            let arrays = Lists::argument(call, 0)?;
            let all = Picked::all(&arrays, call.rows)?;
            let results = apply_to_all(call, &all, &[all.elements(&arrays.values)?])?;
            all.wrap(call.returns, results)
        });
    registry
        .function("filter", "The elements for which a function is true.")
        .scalar("(array(T), function(T,boolean)) -> array(T)", |call| {
            let arrays = Lists::argument(call, 0)?;
            let all = Picked::all(&arrays, call.rows)?;
            kept(call, &all, &[all.elements(&arrays.values)?])?.take(call.returns, &arrays.values)
        });
    registry
        .function(
            "zip_with",
            "What a function gives for the elements at each position.",
        )
        .scalar(
            "(array(T), array(U), function(T,U,R)) -> array(R)",
            |call| {
                let (shape, columns) = zipped(call, 2)?;
                shape.wrap(call.returns, apply_to_all(call, &shape, &columns)?)
            },
        );
    registry
        .function("any_match", "Whether a function is true for some element.")
        .scalar("(array(T), function(T,boolean)) -> boolean", |call| {
            Ok(Arc::new(any_gives(call, true)?))
        });
    registry
        .function("all_match", "Whether a function is true for every element.")
        .scalar("(array(T), function(T,boolean)) -> boolean", |call| {
            Ok(Arc::new(not(&any_gives(call, false)?)?))
        });
    registry
        .function("none_match", "Whether a function is true for no element.")
        .scalar("(array(T), function(T,boolean)) -> boolean", |call| {
            Ok(Arc::new(not(&any_gives(call, true)?)?))
        });
}

/// Whether the lambda gives `wanted` for some element; NULL if only a NULL might have been it.
fn any_gives(call: &Call, wanted: bool) -> Result<BooleanArray> {
    let arrays = Lists::argument(call, 0)?;
    let all = Picked::all(&arrays, call.rows)?;
    let mut found: Vec<_> = (0..call.rows)
        .map(|row| (!is_null(&arrays.nulls, row)).then_some(false))
        .collect();
    let test = |found: &mut [Option<bool>], elements: ArrayRef, rows: Vec<u32>| -> Result<()> {
        let verdicts = apply(call, 1, &[elements], rows.clone())?;
        let verdicts = verdicts.as_boolean();
        for (at, row) in rows.into_iter().enumerate() {
            let found = &mut found[row as usize];
            match verdict(verdicts, at) {
                Some(verdict) if verdict == wanted => *found = Some(true),
                None if *found == Some(false) => *found = None,
                _ => {}
            }
        }
        Ok(())
    };
    if test(&mut found, all.elements(&arrays.values)?, all.row_numbers()).is_err() {
        // An error after a row's deciding element does not count, so go one position at a time.
        let mut open: Vec<u32> = (0..call.rows as u32).collect();
        for index in 0.. {
            let element = |row: &u32| arrays.positions(*row as usize).nth(index);
            open.retain(|row| found[*row as usize] != Some(true) && element(row).is_some());
            if open.is_empty() {
                break;
            }
            let positions: Vec<_> = open.iter().filter_map(element).collect();
            test(&mut found, pick(&arrays.values, &positions)?, open.clone())?;
        }
    }
    Ok(found.into())
}
