//! `regexp_replace`, with a replacement text or a lambda.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, StringViewArray, StringViewBuilder, UInt32Array,
};
use sandbar_common::Result;

use super::Matchers;
use super::matcher::{Matcher, Pattern};
use super::replacement::Replacement;
use crate::functions::kernel::{
    any_null, limit_growth, text_list_array, varchar_length, varchar_of,
};
use crate::functions::{Call, Registry, Row};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "regexp_replace",
            "Removes every match, or replaces it with text, in which `$1` and `${name}` are groups, or with a function of its groups.",
        )
        .scalar("(varchar(x), varchar) -> varchar(x)", |call| {
            call.once_per_text(|call| {
                let (mut matchers, mut replacer) = (Matchers::locating(call), Replacer::default());
                call.write(|out, (text, pattern): (&str, &str)| replacer.replace(out, text, matchers.get(pattern)?, ""))
            })
        })
        .scalar("(varchar, varchar, varchar) -> varchar", |call| {
            call.once_per_text(|call| {
                let (mut matchers, mut replacer) = (Matchers::locating(call), Replacer::default());
                call.write(|out, (text, pattern, replacement): (&str, &str, &str)| {
                    replacer.replace(out, text, matchers.get(pattern)?, replacement)
                })
            })
        })
        .returning(|site| {
            let (text, replacement) = (varchar_length(&site.args[0].ty), varchar_length(&site.args[2].ty));
            Ok(varchar_of(text + replacement.max(text * replacement / 2) * (text + 1)))
        })
        .scalar("(varchar, varchar, function(array(varchar),varchar)) -> varchar", replace_by_lambda);
}

/// Keeps the last replacement, which is read against a pattern.
#[derive(Default)]
struct Replacer<'a>(Option<(Arc<Pattern>, &'a str, Result<Replacement>)>);

impl<'a> Replacer<'a> {
    fn replace(
        &mut self,
        out: &mut String,
        text: &str,
        matcher: &mut Matcher,
        source: &'a str,
    ) -> Result<()> {
        let pattern = &matcher.pattern;
        self.0.take_if(|(its_pattern, its_source, _)| {
            !Arc::ptr_eq(its_pattern, pattern) || *its_source != source
        });
        let (_, _, replacement) = &*self.0.get_or_insert_with(|| {
            (
                Arc::clone(pattern),
                source,
                Replacement::parse(source, pattern),
            )
        });
        let mut matches = matcher.matches(
            text,
            0,
            replacement.as_ref().map_or(0, Replacement::last_group),
        );
        let mut copied = 0;
        while let Some(found) = matches.next()? {
            out.push_str(&text[copied..found.range().start]);
            // An invalid replacement is an error only where it is needed.
            for piece in replacement.as_ref().map_err(Clone::clone)?.pieces(&found) {
                out.push_str(piece);
                limit_growth(out.len().saturating_sub(text.len()))?;
            }
            copied = found.range().end;
        }
        out.push_str(&text[copied..]);
        Ok(())
    }
}

/// Calls the lambda once, for the matches of all rows. A row for which it gives a NULL is NULL.
fn replace_by_lambda(call: &Call) -> Result<ArrayRef> {
    let arrays = [call.array(0)?, call.array(1)?];
    let (texts, patterns, nulls) = (
        arrays[0].as_string_view(),
        arrays[1].as_string_view(),
        any_null(&arrays),
    );
    let mut matchers = Matchers::locating(call);
    let (mut groups, mut group_ends) = (StringViewBuilder::new(), Vec::new());
    let (mut rows, mut ranges) = (Vec::new(), Vec::new());
    for row in (0..call.rows).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
    {
        let matcher = matchers.get(patterns.value(row))?;
        let last_group = matcher.pattern.groups();
        let mut matches = matcher.matches(texts.value(row), 0, last_group);
        while let Some(found) = matches.next()? {
            (1..=last_group).for_each(|group| groups.append_option(found.group(group)));
            group_ends.push(groups.len());
            rows.push(row as u32);
            ranges.push(found.range());
        }
    }
    let rows = UInt32Array::from(rows);
    let replacements = call
        .lambda(2)?
        .apply(&[text_list_array(&group_ends, groups, None)?], Some(&rows))?;
    call.map(|(text, Row(row)): (&str, Row)| {
        let first_from = |row| {
            rows.values()
                .partition_point(|&other| (other as usize) < row)
        };
        Ok(splice(
            text,
            first_from(row)..first_from(row + 1),
            &ranges,
            replacements.as_string_view(),
        ))
    })
}

fn splice(
    text: &str,
    matches: Range<usize>,
    ranges: &[Range<usize>],
    replacements: &StringViewArray,
) -> Option<String> {
    let (mut result, mut copied) = (String::new(), 0);
    for index in matches {
        result.push_str(&text[copied..ranges[index].start]);
        result.push_str(
            replacements
                .is_valid(index)
                .then(|| replacements.value(index))?,
        );
        copied = ranges[index].end;
    }
    Some(result + &text[copied..])
}
