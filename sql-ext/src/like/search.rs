//! `LIKE '%this%then that%'`, by substring searches where Arrow would run a regular expression.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ByteView, MAX_INLINE_VIEW_LEN, StringViewArray,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use memchr::memmem::Finder;
use sandbar_common::Result;

use crate::functions::Call;

/// How far past a string's end one search may run, to settle the strings that follow it.
const LOOKAHEAD: usize = 4096;

/// Parquet puts a length between strings, and a filter leaves gaps.
const MAX_GAP: usize = 256;

/// How many verdicts are remembered for strings that come from a dictionary.
const SLOTS: usize = 512;

/// A pattern that starts with `%` and has another.
pub(crate) struct LikeSearch {
    /// What lies between two `%`.
    parts: Vec<Part>,
    suffix: String,
    /// The longest text without wildcards, which is not empty.
    longest: Finder<'static>,
}

/// Any number of `_`, then text to search for, then the rest.
struct Part {
    before: String,
    text: Finder<'static>,
    after: String,
}

impl Part {
    fn new(pattern: &str) -> Self {
        let (before, rest) =
            pattern.split_at(pattern.find(|it| it != '_').unwrap_or(pattern.len()));
        let (text, after) = rest.split_at(rest.find('_').unwrap_or(rest.len()));
        Self {
            before: before.to_owned(),
            text: Finder::new(text).into_owned(),
            after: after.to_owned(),
        }
    }

    /// What follows the first match.
    #[inline]
    fn skip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let mut text = strip(text, &self.before)?;
        loop {
            text = &text[self.text.find(text)?..];
            match strip(&text[self.text.needle().len()..], &self.after) {
                None => text = text.get(1..)?,
                rest => return rest,
            }
        }
    }
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

/// What follows a match of `pattern`, which has no `%`, at the start of `text`.
#[inline]
fn strip<'a>(text: &'a [u8], pattern: &str) -> Option<&'a [u8]> {
    pattern.bytes().try_fold(text, |text, wanted| {
        let (first, rest) = text.split_first()?;
        match wanted {
            b'_' => Some(&rest[rest.iter().position(starts_character).unwrap_or(rest.len())..]),
            _ => (*first == wanted).then_some(rest),
        }
    })
}

impl LikeSearch {
    /// `pattern` has no escape character. One with a prefix is left to Arrow, as scans prune by it.
    pub fn new(pattern: &str) -> Option<Self> {
        let (parts, suffix) = pattern.strip_prefix('%')?.rsplit_once('%')?;
        let longest = pattern.split(['%', '_']).max_by_key(|text| text.len())?;
        (!longest.is_empty()).then(|| Self {
            parts: parts.split('%').map(Part::new).collect(),
            suffix: suffix.to_owned(),
            longest: Finder::new(longest).into_owned(),
        })
    }

    /// While planning, DataFusion also tries the call on an array of no type.
    pub fn call(&self, call: &Call) -> Result<ArrayRef> {
        let texts = cast(&call.array(0)?, &DataType::Utf8View)?;
        Ok(Arc::new(self.matches(texts.as_string_view())))
    }

    fn is_match(&self, text: &[u8]) -> bool {
        let Some(rest) = self
            .parts
            .iter()
            .try_fold(text, |text, part| part.skip(text))
        else {
            return false;
        };
        let before = |end: usize, _| rest[..end].iter().rposition(starts_character);
        let start = self.suffix.chars().try_fold(rest.len(), before);
        start.is_some_and(|start| strip(&rest[start..], &self.suffix).is_some())
    }

    fn matches(&self, texts: &StringViewArray) -> BooleanArray {
        let longest = &self.longest;
        let length = longest.needle().len();
        // The last string's buffer and end, and the first place at which `longest` may start.
        let (mut buffer, mut last_end, mut next) = (u32::MAX, 0, 0);
        let mut verdicts = [(0_u128, false); SLOTS];
        let views = texts.views();
        let matched = BooleanBuffer::collect_bool(texts.len(), |row| {
            let view = ByteView::from(views[row]);
            if view.length <= MAX_INLINE_VIEW_LEN {
                return self.is_match(texts.value(row).as_bytes());
            }
            let bytes = texts.data_buffers()[view.buffer_index as usize].as_slice();
            let (start, end) = (
                view.offset as usize,
                view.offset as usize + view.length as usize,
            );
            let follows = view.buffer_index == buffer && start.wrapping_sub(last_end) <= MAX_GAP;
            (buffer, last_end) = (view.buffer_index, end);
            if !follows {
                next = 0;
                let slot = &mut verdicts[(start ^ (start >> 9)) % SLOTS];
                if slot.0 != views[row] {
                    *slot = (views[row], self.is_match(&bytes[start..end]));
                }
                return slot.1;
            }
            if next < start {
                let ahead = &bytes[start..bytes.len().min(end + LOOKAHEAD)];
                let none = (ahead.len() + 1).saturating_sub(length);
                next = start + longest.find(ahead).unwrap_or(none);
            }
            next + length <= end && self.is_match(&bytes[start..end])
        });
        BooleanArray::new(matched, texts.nulls().cloned())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{StringArray, UInt32Array};
    use datafusion::arrow::compute::{like, take};

    use super::*;

    #[test]
    fn agrees_with_arrow_however_the_strings_lie() {
        let mut state = 1_u64;
        let mut below = |limit: u64| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) % limit
        };
        let texts: StringArray = (0..4_000)
            .map(|row| {
                let letters =
                    (0..below(if row % 500 == 0 { 6_000 } else { 40 })).collect::<Vec<_>>();
                let text = letters
                    .iter()
                    .map(|_| ['a', 'b', 'é', '\n'][below(4) as usize]);
                (row % 17 != 0).then(|| text.collect::<String>())
            })
            .collect();
        let in_order = StringViewArray::from(&texts);
        let filtered = UInt32Array::from_iter_values((0..4_000).filter(|_| below(3) == 0));
        let repeated = UInt32Array::from_iter_values((0..4_000).map(|_| below(90) as u32));
        let picked = [filtered, repeated].map(|rows| take(&in_order, &rows, None).unwrap());
        for pattern in [
            "%a%",
            "%abéab%",
            "%abababa%",
            "%ab%ba%",
            "%%é%abba%a",
            "%aa%aa",
            "%a_b_é%",
            "%__ab%_b_",
            "%abab%__%é",
            "%_%bab_",
            "%\n%bbbb%",
        ] {
            let search = LikeSearch::new(pattern).unwrap();
            for texts in [
                &in_order,
                picked[0].as_string_view(),
                picked[1].as_string_view(),
            ] {
                let expected = like(texts, &StringViewArray::new_scalar(pattern)).unwrap();
                assert_eq!(search.matches(texts), expected, "{pattern}");
            }
        }
    }
}
