//! The overloads of string functions that work on bytes.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use sandbar_common::Result;

use crate::functions::string::{ensure_padding, substring_range};
use crate::functions::{Call, Registry, Row};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("length", "The number of bytes.")
        .scalar("(varbinary) -> bigint", |call| {
            call.map(|bytes: &[u8]| Ok(bytes.len() as i64))
        });
    registry
        .function("concat", "Joins binary strings.")
        .scalar("(varbinary, varbinary...) -> varbinary", concat);
    registry
        .function("substr", "The bytes from a position on, up to a length.")
        .scalar("(varbinary, bigint) -> varbinary", |call| {
            call.map(|(bytes, start): (&[u8], i64)| Ok(part(bytes, start, i64::MAX)))
        })
        .scalar("(varbinary, bigint, bigint) -> varbinary", |call| {
            call.map(|(bytes, start, count): (&[u8], i64, i64)| Ok(part(bytes, start, count)))
        });
    registry
        .function("reverse", "Reverses the order of bytes.")
        .scalar("(varbinary) -> varbinary", |call| {
            call.map(|bytes: &[u8]| Ok(bytes.iter().rev().copied().collect::<Vec<u8>>()))
        });
    registry
        .function("lpad", "Pads bytes on the left to a length, or cuts to it.")
        .scalar("(varbinary, bigint, varbinary) -> varbinary", |call| {
            call.map(|(bytes, size, padding): (&[u8], i64, &[u8])| {
                let size = ensure_padding(size, padding)?;
                let padding = padding
                    .iter()
                    .cycle()
                    .take(size.saturating_sub(bytes.len()));
                Ok(padding
                    .chain(bytes)
                    .take(size)
                    .copied()
                    .collect::<Vec<u8>>())
            })
        });
    registry
        .function(
            "rpad",
            "Pads bytes on the right to a length, or cuts to it.",
        )
        .scalar("(varbinary, bigint, varbinary) -> varbinary", |call| {
            call.map(|(bytes, size, padding): (&[u8], i64, &[u8])| {
                let size = ensure_padding(size, padding)?;
                Ok(bytes
                    .iter()
                    .chain(padding.iter().cycle())
                    .take(size)
                    .copied()
                    .collect::<Vec<u8>>())
            })
        });
}

fn part(bytes: &[u8], start: i64, count: i64) -> &[u8] {
    let range = substring_range(start, count, || bytes.len());
    &bytes[range.start.min(bytes.len())..range.end.min(bytes.len())]
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let arrays = call.arrays()?;
    call.map(|Row(row): Row| {
        let parts = arrays.iter().map(|array| {
            array
                .is_valid(row)
                .then(|| array.as_binary::<i32>().value(row))
        });
        Ok(parts
            .collect::<Option<Vec<&[u8]>>>()
            .map(|parts| parts.concat()))
    })
}
