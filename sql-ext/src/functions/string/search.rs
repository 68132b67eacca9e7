//! Finding and replacing text.

use std::collections::HashMap;

use datafusion::arrow::array::ArrayRef;
use memchr::memmem::Finder;
use sandbar_common::Result;

use super::length;
use crate::functions::kernel::{limit_growth, require, varchar_length, varchar_of};
use crate::functions::{Call, Registry};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("strpos", "The position of the first or the nth occurrence, or 0. A negative n counts from the end.")
        .scalar("(varchar, varchar) -> bigint", |call| {
            if let Some(part) = call.text(1).map(Finder::new) {
                return call.map(|text: &str| Ok(position(text, part.find(text.as_bytes()))));
            }
            let mut finders = call.cache(finder);
            call.map(|(text, part): (&str, &str)| Ok(position(text, finders.get(part)?.find(text.as_bytes()))))
        })
        .scalar("(varchar, varchar, bigint) -> bigint", |call| call.map(nth_position));
    registry
        .function("starts_with", "Whether a string starts with another.")
        .infallible()
        .scalar("(varchar, varchar) -> boolean", |call| {
            call.map(|(text, part): (&str, &str)| Ok(text.starts_with(part)))
        });
    registry
        .function("ends_with", "Whether a string ends with another.")
        .infallible()
        .scalar("(varchar, varchar) -> boolean", |call| {
            call.map(|(text, part): (&str, &str)| Ok(text.ends_with(part)))
        });
    registry
        .function("replace", "Removes or replaces every occurrence.")
        .scalar("(varchar(x), varchar) -> varchar(x)", |call| {
            let mut finders = call.cache(finder);
            call.write(|out, (text, old): (&str, &str)| replace(out, text, finders.get(old)?, ""))
        })
        .scalar("(varchar, varchar, varchar) -> varchar", |call| {
            let mut finders = call.cache(finder);
            call.write(|out, (text, old, new): (&str, &str, &str)| {
                replace(out, text, finders.get(old)?, new)
            })
        })
        .returning(|site| {
            let (text, new) = (
                varchar_length(&site.args[0].ty),
                varchar_length(&site.args[2].ty),
            );
            Ok(varchar_of(text + new * (text + 1)))
        });
    registry
        .function("translate", "Replaces each character of the second argument with that of the third at the same position, if any.")
        .infallible()
        .scalar("(varchar, varchar, varchar) -> varchar", translate);
}

pub(super) fn finder(part: &str) -> Result<Finder<'static>> {
    Ok(Finder::new(part).into_owned())
}

fn position(text: &str, offset: Option<usize>) -> i64 {
    offset.map_or(0, |offset| length(&text[..offset]) as i64 + 1)
}

/// Occurrences may overlap.
fn nth_position((text, part, n): (&str, &str, i64)) -> Result<i64> {
    require(
        n != 0,
        "The occurrence to find must be positive or negative",
    )?;
    if part.is_empty() {
        return Ok(1);
    }
    let offsets = text.char_indices().map(|(offset, _)| offset);
    let mut occurrences = offsets.filter(|&offset| text[offset..].starts_with(part));
    let skipped = (n.unsigned_abs() - 1) as usize;
    Ok(position(
        text,
        if n > 0 {
            occurrences.nth(skipped)
        } else {
            occurrences.nth_back(skipped)
        },
    ))
}

/// The empty string occurs around every character.
fn replace(out: &mut String, text: &str, old: &Finder, new: &str) -> Result<()> {
    let (mut copied, mut added) = (0, 0);
    for start in old
        .find_iter(text.as_bytes())
        .filter(|&start| text.is_char_boundary(start))
    {
        added += new.len().saturating_sub(old.needle().len());
        limit_growth(added)?;
        out.push_str(&text[copied..start]);
        out.push_str(new);
        copied = start + old.needle().len();
    }
    out.push_str(&text[copied..]);
    Ok(())
}

fn translate(call: &Call) -> Result<ArrayRef> {
    let mut mapped = ("", "");
    let mut replacements = HashMap::<char, Option<char>, foldhash::fast::RandomState>::default();
    call.write(|out, (text, from, to): (&str, &str, &str)| {
        if mapped != (from, to) {
            mapped = (from, to);
            replacements.clear();
            let mut to = to.chars();
            from.chars()
                .for_each(|character| _ = replacements.entry(character).or_insert(to.next()));
        }
        out.extend(
            text.chars()
                .filter_map(|c| replacements.get(&c).copied().unwrap_or(Some(c))),
        );
        Ok(())
    })
}
