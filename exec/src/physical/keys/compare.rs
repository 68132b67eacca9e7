//! Compares keys. Here NULL equals NULL; a join for which it does not leaves such rows out first.

use super::{KeySlice, Values, is_inline};

impl KeySlice<'_> {
    /// Calls `differs(row)` for each pair of a row of ours and one of `other`'s that are not equal.
    #[inline(always)]
    pub(crate) fn find_unequal(
        &self,
        other: &KeySlice,
        pairs: impl Iterator<Item = (usize, usize)>,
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
