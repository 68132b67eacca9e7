//! Arrays made of the elements of others.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::OffsetBuffer;
use sandbar_common::{Result, bail};

use crate::functions::aggregate::native;
use crate::functions::nested::{Lists, Picked, chain, entries, pick, zipped};
use crate::functions::{Call, Registry};
use crate::types::Type;

const MAX_REPEATS: i32 = 10_000;
const MAX_COMBINATION_SIZE: i32 = 5;
const MAX_COMBINED_ELEMENTS: usize = 100_000;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "concat",
            "The arrays, or an array and an element, one after another.",
        )
        .scalar("(array(T), array(T)...) -> array(T)", concat)
        .scalar("(array(T), T) -> array(T)", |call| with_element(call, 0, 1))
        .scalar("(T, array(T)) -> array(T)", |call| with_element(call, 1, 0));
    registry
        .function("flatten", "The elements of an array's arrays.")
        .scalar("(array(array(T))) -> array(T)", flatten);
    registry
        .function("repeat", "An array of a value, some number of times.")
        .scalar("(T, integer) -> array(T)", repeat);
    registry
        .function(
            "zip",
            "Rows of the elements at each position. Short arrays give NULLs.",
        )
        .scalar("(array(T), array(U)) -> array(row(T,U))", zip)
        .scalar("(array(T), array(U), array(V)) -> array(row(T,U,V))", zip)
        .scalar(
            "(array(T), array(U), array(V), array(W)) -> array(row(T,U,V,W))",
            zip,
        )
        .scalar(
            "(array(T), array(U), array(V), array(W), array(X)) -> array(row(T,U,V,W,X))",
            zip,
        );
    registry
        .function("ngrams", "Each run of `n` neighbouring elements.")
        .scalar("(array(T), integer) -> array(array(T))", ngrams);
    registry
        .function("combinations", "Each choice of `n` elements, up to 5.")
        .scalar("(array(T), integer) -> array(array(T))", combinations);
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let (arrays, values) = Lists::arguments(call)?;
    let picked = Picked::of_call(call, |row, out| {
        arrays
            .iter()
            .for_each(|array| out.extend(array.positions(row)));
        Ok(())
    })?;
    picked.take(call.returns, &values)
}

fn with_element(call: &Call, array: usize, element: usize) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, array)?;
    let picked = Picked::of_call(call, |row, out| {
        let added = (arrays.values.len() + row) as u32;
        out.extend((element < array).then_some(added));
        out.extend(arrays.positions(row));
        out.extend((element > array).then_some(added));
        Ok(())
    })?;
    picked.take(
        call.returns,
        &chain([&arrays.values, &call.array(element)?])?,
    )
}

fn flatten(call: &Call) -> Result<ArrayRef> {
    let outer = Lists::argument(call, 0)?;
    let inner = Lists::new(&outer.values)?;
    let picked = Picked::of_call(call, |row, out| {
        outer
            .range(row)
            .for_each(|array| out.extend(inner.positions(array)));
        Ok(())
    })?;
    picked.take(call.returns, &inner.values)
}

fn repeat(call: &Call) -> Result<ArrayRef> {
    let counts = call.array(1)?;
    let (nulls, counts) = (counts.logical_nulls(), native::<i32>(&counts));
    let picked = Picked::new(call.rows, nulls, |row, out| {
        if !(0..=MAX_REPEATS).contains(&counts[row]) {
            bail!(
                InvalidFunctionArgument,
                "The count of repeat must be from 0 to {MAX_REPEATS}"
            );
        }
        out.extend(std::iter::repeat_n(row as u32, counts[row] as usize));
        Ok(())
    })?;
    picked.take(call.returns, &call.array(0)?)
}

fn zip(call: &Call) -> Result<ArrayRef> {
    let (shape, columns) = zipped(call, call.args.len())?;
    shape.wrap(call.returns, entries(call.returns, columns)?)
}

/// Arrays of arrays. `choose` gets a row's elements and its second argument, pushes the elements of
/// the inner arrays, and returns how many arrays there are and how long each is.
fn subarrays(
    call: &Call,
    choose: impl Fn(std::ops::Range<u32>, i32, &mut Vec<u32>) -> Result<(usize, usize)>,
) -> Result<ArrayRef> {
    let Type::Array(inner) = call.returns else {
        bail!(Internal, "Expected an array, found {}", call.returns);
    };
    let (arrays, sizes) = (Lists::argument(call, 0)?, native::<i32>(&call.array(1)?));
    let mut elements = Vec::new();
    let outer = Picked::of_call(call, |row, lengths| {
        let (count, length) = choose(arrays.positions(row), sizes[row], &mut elements)?;
        lengths.extend(std::iter::repeat_n(length as u32, count));
        Picked::offset(elements.len()).map(drop)
    })?;
    let offsets = OffsetBuffer::from_lengths(outer.positions.iter().map(|it| *it as usize));
    let inner = Picked::assemble(inner, offsets, pick(&arrays.values, &elements)?, None)?;
    outer.wrap(call.returns, inner)
}

fn ngrams(call: &Call) -> Result<ArrayRef> {
    subarrays(call, |all, n, out| {
        if n <= 0 {
            bail!(InvalidFunctionArgument, "N must be positive");
        }
        let length = all.len().min(n as usize);
        let count = all.len() - length + 1;
        Picked::offset(out.len() + count * length)?;
        for start in (all.start..).take(count) {
            out.extend((start..).take(length));
        }
        Ok((count, length))
    })
}

fn combinations(call: &Call) -> Result<ArrayRef> {
    subarrays(call, |all, size, out| {
        if !(0..=MAX_COMBINATION_SIZE).contains(&size) {
            bail!(
                InvalidFunctionArgument,
                "combination size must be from 0 to {MAX_COMBINATION_SIZE}: {size}"
            );
        }
        let size = size as usize;
        let mut chosen: Vec<u32> = all.clone().take(size).collect();
        let mut count = 0;
        while chosen.len() == size {
            out.extend(&chosen);
            count += 1;
            if count * size > MAX_COMBINED_ELEMENTS {
                bail!(InvalidFunctionArgument, "combinations exceed max size");
            }
            // The first element that can move up does, and those before it start over.
            let limit = |index: usize| chosen.get(index + 1).copied().unwrap_or(all.end);
            let Some(moving) = (0..size).find(|index| chosen[*index] + 1 < limit(*index)) else {
                break;
            };
            chosen[moving] += 1;
            chosen.splice(..moving, all.clone().take(moving));
        }
        Ok((count, size))
    })
}
