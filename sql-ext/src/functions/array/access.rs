//! Reading elements and runs of elements by their position.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use sandbar_common::{Result, bail};

use crate::functions::aggregate::native;
use crate::functions::nested::{Lists, NO_VALUE, Picked, is_null, null_arguments, pick};
use crate::functions::{Call, Registry, Row};
use crate::semantics::cast_array;
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "cardinality",
            "The number of elements of an array, or of entries of a map.",
        )
        .scalar("(array(T)) -> bigint", cardinality)
        .infallible();
    registry
        .function(
            "$subscript",
            "An element of an array, or the value of a key in a map.",
        )
        .scalar("(array(T), bigint) -> T", |call| elements(call, subscript));
    registry
        .function(
            "element_at",
            "An element of an array, or the value of a key in a map; NULL if there is none. \
             A negative index counts from the end.",
        )
        .scalar("(array(T), bigint) -> T", |call| elements(call, place));
    registry
        .function(
            "slice",
            "Up to `length` elements from a start, which may count from the end.",
        )
        .scalar("(array(T), bigint, bigint) -> array(T)", slice);
    registry
        .function("trim_array", "An array without its last `n` elements.")
        .scalar("(array(T), bigint) -> array(T)", trim_array);
    registry
        .function(
            "array_join",
            "The elements as text, with a separator. NULLs are left out or replaced.",
        )
        .scalar("(array(T), varchar) -> varchar", array_join)
        .scalar("(array(T), varchar, varchar) -> varchar", array_join);
}

pub fn cardinality(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::argument(call, 0)?;
    let lengths = (0..call.rows).map(|row| lists.range(row).len() as i64);
    Ok(Arc::new(Int64Array::new(
        lengths.collect(),
        lists.nulls.clone(),
    )))
}

/// Where an index points, from 0, if that is inside the array.
fn place(index: i64, length: usize) -> Result<Option<usize>> {
    match index {
        0 => bail!(InvalidFunctionArgument, "SQL array indices start at 1"),
        1.. => Ok(Some(index as usize - 1).filter(|place| *place < length)),
        _ => Ok(length.checked_sub(index.unsigned_abs() as usize)),
    }
}

fn subscript(index: i64, length: usize) -> Result<Option<usize>> {
    if index < 0 {
        bail!(
            InvalidFunctionArgument,
            "Array subscript is negative: {index}"
        );
    }
    if index as usize > length {
        bail!(
            InvalidFunctionArgument,
            "Array subscript must be less than or equal to array length: {index} > {length}"
        );
    }
    place(index, length)
}

fn elements(call: &Call, place: impl Fn(i64, usize) -> Result<Option<usize>>) -> Result<ArrayRef> {
    let (arrays, indices) = (Lists::argument(call, 0)?, native::<i64>(&call.array(1)?));
    let nulls = null_arguments(call)?;
    let mut positions = vec![NO_VALUE; call.rows];
    for (row, position) in positions.iter_mut().enumerate() {
        let range = arrays.range(row);
        if !is_null(&nulls, row)
            && let Some(place) = place(indices[row], range.len())?
        {
            *position = (range.start + place) as u32;
        }
    }
    pick(&arrays.values, &positions)
}

fn slice(call: &Call) -> Result<ArrayRef> {
    let arrays = Lists::argument(call, 0)?;
    let (starts, lengths) = (
        native::<i64>(&call.array(1)?),
        native::<i64>(&call.array(2)?),
    );
    let picked = Picked::of_call(call, |row, out| {
        let Ok(length) = usize::try_from(lengths[row]) else {
            bail!(
                InvalidFunctionArgument,
                "length must be greater than or equal to 0"
            );
        };
        let all = arrays.positions(row);
        if let Some(start) = place(starts[row], all.len())? {
            out.extend(all.skip(start).take(length));
        }
        Ok(())
    })?;
    picked.take(call.returns, &arrays.values)
}

fn trim_array(call: &Call) -> Result<ArrayRef> {
    let (arrays, sizes) = (Lists::argument(call, 0)?, native::<i64>(&call.array(1)?));
    let picked = Picked::of_call(call, |row, out| {
        let (all, size) = (arrays.positions(row), sizes[row]);
        let length = all.len();
        if !(0..=length as i64).contains(&size) {
            bail!(
                InvalidFunctionArgument,
                "size must be from 0 to the array's cardinality {length}: {size}"
            );
        }
        out.extend(all.take(length - size as usize));
        Ok(())
    })?;
    picked.take(call.returns, &arrays.values)
}

fn array_join(call: &Call) -> Result<ArrayRef> {
    let Type::Array(element) = &call.types[0] else {
        bail!(Internal, "Expected an array, found {}", call.types[0]);
    };
    let arrays = Lists::argument(call, 0)?;
    let texts = cast_array(&arrays.values, element, &Type::VARCHAR, call.session)?;
    let texts = texts.as_string_view();
    let join = |out: &mut String, row: usize, separator: &str, for_null: Option<&str>| {
        let text = |at: usize| texts.is_valid(at).then(|| texts.value(at)).or(for_null);
        for (written, text) in arrays.range(row).filter_map(text).enumerate() {
            out.push_str(if written == 0 { "" } else { separator });
            out.push_str(text);
        }
        Ok(())
    };
    match call.args.len() {
        2 => call.write(|out, (Row(row), separator): (Row, &str)| join(out, row, separator, None)),
        _ => call.write(|out, (Row(row), separator, for_null): (Row, &str, &str)| {
            join(out, row, separator, Some(for_null))
        }),
    }
}
