//! Joining strings.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use sandbar_common::{Result, bail};

use crate::functions::kernel::any_null;
use crate::functions::{Call, Registry, Row};
use crate::types::Type;
use crate::types::pattern::MAX_CHAR_LENGTH;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "concat",
            "Joins its arguments, as `||` does. NULL if any is NULL.",
        )
        .scalar("(varchar, varchar...) -> varchar", concat)
        .scalar("(char(x), char(y)) -> char(x)", concat)
        .returning(|site| match (&site.args[0].ty, &site.args[1].ty) {
            (Type::Char(left), Type::Char(right)) if left + right <= MAX_CHAR_LENGTH => {
                Ok(Type::Char(left + right))
            }
            _ => bail!(
                TypeMismatch,
                "The result is too long for a char; cast the char to varchar"
            ),
        });
    registry
        .function(
            "concat_ws",
            "Joins strings with a separator, leaving out NULLs.",
        )
        .infallible()
        .scalar("(varchar, varchar...) -> varchar", |call| {
            let arrays = call.arrays()?;
            let (separators, parts) = (arrays[0].as_string_view(), texts(&arrays[1..]));
            call.write(|out, Row(row): Row| {
                join(
                    out,
                    separators.value(row),
                    parts.iter().filter_map(|part| text_at(part, row)),
                )
            })
        })
        .scalar("(varchar, array(varchar)) -> varchar", |call| {
            let lists = call.array(1)?;
            let lists = lists.as_list::<i32>();
            let (parts, offsets) = (lists.values().as_string_view(), lists.value_offsets());
            call.write(|out, (separator, Row(row)): (&str, Row)| {
                join(
                    out,
                    separator,
                    (offsets[row]..offsets[row + 1])
                        .filter_map(|part| text_at(parts, part as usize)),
                )
            })
        });
}

fn texts(arrays: &[ArrayRef]) -> Vec<&StringViewArray> {
    arrays.iter().map(|array| array.as_string_view()).collect()
}

fn text_at(texts: &StringViewArray, index: usize) -> Option<&str> {
    texts.is_valid(index).then(|| texts.value(index))
}

fn join<'a>(out: &mut String, separator: &str, parts: impl Iterator<Item = &'a str>) -> Result<()> {
    for (index, part) in parts.enumerate() {
        out.push_str(if index > 0 { separator } else { "" });
        out.push_str(part);
    }
    Ok(())
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let arrays = call.arrays()?;
    let (parts, nulls) = (texts(&arrays), any_null(&arrays));
    let mut result = StringViewBuilder::with_capacity(call.rows);
    let mut joined = String::new();
    for row in 0..call.rows {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            result.append_null();
            continue;
        }
        joined.clear();
        parts
            .iter()
            .for_each(|part| joined.push_str(part.value(row)));
        result.try_append_value(&joined)?;
    }
    Ok(Arc::new(result.finish()))
}
