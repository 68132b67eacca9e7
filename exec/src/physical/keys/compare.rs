//! Compares keys. Here NULL equals NULL; a join for which it does not leaves such rows out first.

use arrow::array::ByteView;

use super::slots::fetch;
use super::{KeySlice, Text, Values, is_inline};

/// More strings than this are unlikely to be in the processor's nearer caches.
const CACHED_STRINGS: usize = 1 << 13;

impl Text<'_> {
    /// A loop without branches has many fetches under way at once, which comparing would not.
    fn fetch(&self, rows: impl Iterator<Item = usize>) {
        for row in rows {
            let view = ByteView::from(self.views[row]);
            let buffer = self.buffers[(view.buffer_index as usize).min(self.buffers.len() - 1)];
            let start = (view.offset as usize).min(buffer.len());
            fetch(buffer, start);
            fetch(buffer, start + view.length as usize);
        }
    }
}

impl KeySlice<'_> {
    /// Calls `differs(row)` for each pair of a row of ours and one of `other`'s that are not equal.
    #[inline(always)]
    pub(crate) fn find_unequal(
        &self,
        other: &KeySlice,
        pairs: impl Iterator<Item = (usize, usize)> + Clone,
        differs: impl FnMut(usize),
    ) {
        match (&self.values, &other.values) {
            (Values::Integers(ours), Values::Integers(theirs)) => {
                self.test(other, pairs, differs, |a, b| ours[a] == theirs[b]);
            }
            (Values::Wide(ours), Values::Wide(theirs)) => {
                self.test(other, pairs, differs, |a, b| ours[a] == theirs[b]);
            }
            (Values::Text(ours), Values::Text(theirs)) => {
                if theirs.views.len() > CACHED_STRINGS && !theirs.buffers.is_empty() {
                    theirs.fetch(pairs.clone().map(|(_, row)| row));
                }
                self.test(other, pairs, differs, |a, b| {
                    let (a, b) = (ours.views[a], theirs.views[b]);
                    match is_inline(a) {
                        true => a == b,
                        // The low half of a view holds the length and the first four bytes.
                        false => a as u64 == b as u64 && ours.bytes(a) == theirs.bytes(b),
                    }
                });
            }
            _ => self.test(other, pairs, differs, |_, _| false),
        }
    }

    #[inline(always)]
    fn test(
        &self,
        other: &KeySlice,
        pairs: impl Iterator<Item = (usize, usize)>,
        mut differs: impl FnMut(usize),
        are_equal: impl Fn(usize, usize) -> bool,
    ) {
        if self.nulls.is_none() && other.nulls.is_none() {
            return pairs
                .filter(|(a, b)| !are_equal(*a, *b))
                .for_each(|(a, _)| differs(a));
        }
        for (a, b) in pairs {
            let is_null = self.is_null(a);
            if is_null != other.is_null(b) || !(is_null || are_equal(a, b)) {
                differs(a);
            }
        }
    }
}
