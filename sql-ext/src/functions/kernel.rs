//! What scalar kernels share beyond [`Call`]: checks, and results built row by row.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayBuilder, ArrayRef, ListArray, StringViewBuilder};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Result, bail, error};

use crate::functions::Call;
use crate::types::Type;
use crate::types::pattern::UNBOUNDED;

/// How much longer than its input a function may make one value.
const MAX_GROWTH_MIB: usize = 16;

#[inline]
pub(super) fn require(holds: bool, message: &str) -> Result<()> {
    if !holds {
        bail!(InvalidFunctionArgument, "{message}");
    }
    Ok(())
}

/// Stops padding and replacing before they use up memory.
#[inline]
pub(super) fn limit_growth(bytes: usize) -> Result<()> {
    if bytes > MAX_GROWTH_MIB << 20 {
        bail!(
            InvalidFunctionArgument,
            "A function can lengthen a value by at most {MAX_GROWTH_MIB} MiB"
        );
    }
    Ok(())
}

/// The rows in which any of the arrays is NULL.
pub(super) fn any_null(arrays: &[ArrayRef]) -> Option<NullBuffer> {
    arrays.iter().fold(None, |nulls, array| {
        NullBuffer::union(nulls.as_ref(), array.logical_nulls().as_ref())
    })
}

/// An `array(varchar)` for each row, whose elements `fill` appends. A row in which any of
/// `arguments` is NULL is NULL.
pub(super) fn text_lists(
    call: &Call,
    arguments: &[ArrayRef],
    mut fill: impl FnMut(usize, &mut StringViewBuilder) -> Result<()>,
) -> Result<ArrayRef> {
    let nulls = any_null(arguments);
    let mut elements = StringViewBuilder::with_capacity(call.rows);
    let mut ends = Vec::with_capacity(call.rows);
    for row in 0..call.rows {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            fill(row, &mut elements)?;
        }
        ends.push(elements.len());
    }
    text_list_array(&ends, elements, nulls)
}

/// Lists of `elements`, each of which ends at one of `ends`.
pub(super) fn text_list_array(
    ends: &[usize],
    mut elements: StringViewBuilder,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::List(field) = Type::array(Type::VARCHAR).arrow() else {
        bail!(Internal, "An array is not an Arrow list");
    };
    Ok(Arc::new(ListArray::try_new(
        field,
        offsets(ends)?,
        Arc::new(elements.finish()),
        nulls,
    )?))
}

pub(super) fn offsets(ends: &[usize]) -> Result<OffsetBuffer<i32>> {
    let offsets = [0].iter().chain(ends).map(|end| i32::try_from(*end));
    let offsets: Vec<i32> = offsets
        .collect::<Result<_, _>>()
        .map_err(|_| error!(InvalidFunctionArgument, "The result has too many elements"))?;
    Ok(OffsetBuffer::new(offsets.into()))
}

/// The length of a `varchar`, wide enough for Trino's formulas for the lengths of results.
pub(super) fn varchar_length(ty: &Type) -> u128 {
    match ty {
        Type::Varchar(Some(length)) => (*length).into(),
        _ => UNBOUNDED.into(),
    }
}

pub(super) fn varchar_of(length: u128) -> Type {
    Type::Varchar((length < UNBOUNDED.into()).then_some(length as u32))
}
