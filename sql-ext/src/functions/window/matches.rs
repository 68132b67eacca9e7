//! The window function that `MATCH_RECOGNIZE` is rewritten to. Its arguments are the pattern, and
//! which of the labels a row fits. It gives the number of the row's match, and the row's label.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, StringViewArray, StructArray,
};
use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Result, bail};

use super::Pattern;
use crate::functions::nested::Lists;
use crate::types::Type;

pub(super) fn result_type() -> DataType {
    Type::row([Type::BigInt, Type::VARCHAR]).arrow()
}

pub(super) fn matches(arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let text = arguments[0].as_string_view().iter().next().flatten();
    let pattern = Pattern::parse(text.unwrap_or_default())?;
    let lists = Lists::new(&arguments[1])?;
    let fits = lists.values.as_boolean();
    let found = pattern.matches(rows, |row, label| {
        lists
            .range(row)
            .nth(label)
            .is_some_and(|at| fits.is_valid(at) && fits.value(at))
    });
    let names: Vec<_> = pattern
        .labels
        .iter()
        .map(|label| label.to_uppercase())
        .collect();
    let numbers: Int64Array = found
        .iter()
        .map(|it| it.map(|(number, _)| number))
        .collect();
    let labels: StringViewArray = found
        .iter()
        .map(|it| Some(names[(*it)?.1?].as_str()))
        .collect();
    let DataType::Struct(fields) = result_type() else {
        bail!(Internal, "A match is not a row");
    };
    Ok(Arc::new(StructArray::try_new(
        fields,
        vec![Arc::new(numbers), Arc::new(labels)],
        None,
    )?))
}
