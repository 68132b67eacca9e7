//! Sets of integers with a quick membership test.

use hashbrown::HashSet;

use crate::codes::Codes;
use crate::mask::RowMask;

/// A bitmap is used up to this many bits for each member, and always when it is this small.
const BITS_PER_MEMBER: u64 = 256;
const SMALL_BITMAP_BITS: u64 = 1 << 18;
const MAX_WORDS_SEARCHED: usize = 1024;

#[derive(Clone, Debug)]
pub enum IntegerSet {
    Dense(Bitmap),
    Sparse(Hashed),
}

#[derive(Clone, Debug)]
pub struct Bitmap {
    min: i64,
    max: i64,
    /// Ends in a clear word, where every value out of range is looked up.
    words: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Hashed {
    min: i64,
    max: i64,
    members: HashSet<i64>,
}

impl IntegerSet {
    pub fn new(members: &[i64]) -> Self {
        let min = members.iter().copied().min().unwrap_or(0);
        let max = members.iter().copied().max().unwrap_or(0);
        let Some(words) = Bitmap::words_for(min, max, members.len()) else {
            let members = members.iter().copied().collect();
            return Self::Sparse(Hashed { min, max, members });
        };
        let mut words = vec![0; words];
        for member in members {
            let bit = member.abs_diff(min) as usize;
            words[bit / 64] |= 1 << (bit % 64);
        }
        Self::Dense(Bitmap { min, max, words })
    }

    /// As [`Bitmap::keep`].
    pub(crate) fn keep(&self, offsets: &Codes, (low, high): (i64, i64), mask: &mut RowMask) {
        match self {
            Self::Dense(bitmap) => bitmap.keep(offsets, (low, high), mask),
            Self::Sparse(set) if high < set.min || set.max < low => mask.clear(),
            Self::Sparse(set) => offsets.keep(mask, |offset| {
                set.members.contains(&low.wrapping_add(offset as i64))
            }),
        }
    }
}

impl Bitmap {
    /// How many words a bitmap from `min` to `max` has, unless so few members are not worth one.
    pub fn words_for(min: i64, max: i64, members: usize) -> Option<usize> {
        let span = max.abs_diff(min);
        let is_dense = span <= SMALL_BITMAP_BITS.max(members as u64 * BITS_PER_MEMBER);
        is_dense.then(|| span as usize / 64 + 2)
    }

    /// Takes as many words as [`Self::words_for`] says. The first bit stands for `min`.
    pub fn from_words(min: i64, max: i64, words: Vec<u64>) -> Self {
        Self { min, max, words }
    }

    pub fn bounds(&self) -> (i64, i64) {
        (self.min, self.max)
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// The word and the bit that say whether `value` is a member.
    #[inline(always)]
    pub fn position(&self, value: i64) -> (usize, u32) {
        let bit = value.wrapping_sub(self.min) as u64;
        let word = (bit / 64).min(self.words.len() as u64 - 1);
        (word as usize, (bit % 64) as u32)
    }

    #[inline(always)]
    pub fn contains(&self, value: i64) -> bool {
        let (word, bit) = self.position(value);
        self.words[word] >> bit & 1 != 0
    }

    /// Keeps the rows that are members, of a block whose values are `offsets` from `low`.
    pub(crate) fn keep(&self, offsets: &Codes, (low, high): (i64, i64), mask: &mut RowMask) {
        let distance = |value: i64| i32::try_from(value.checked_sub(self.min)?).ok();
        let bits = i32::try_from(self.words.len() * 64);
        match (distance(low), distance(high), bits) {
            _ if !self.may_overlap(low, high) => mask.clear(),
            // In 32 bits twice as many rows fit a vector. Those below the minimum wrap to above.
            (Some(first), Some(_), Ok(bits)) => {
                // SAFETY: any bytes are a `u32`.
                let halves = unsafe { self.words.align_to::<u32>().1 };
                let last = bits as u32 - 1;
                offsets.keep(mask, move |offset| {
                    let bit = (offset as u32).wrapping_add(first as u32).min(last);
                    let half = (bit / 32) as usize ^ usize::from(cfg!(target_endian = "big"));
                    // SAFETY: `last` is the last bit of the last word.
                    (unsafe { halves.get_unchecked(half) } >> (bit % 32) & 1) != 0
                });
            }
            _ => offsets.keep(mask, |offset| {
                self.contains(low.wrapping_add(offset as i64))
            }),
        }
    }

    /// Whether any member may lie in `low..=high`. Only a short range is looked into.
    fn may_overlap(&self, low: i64, high: i64) -> bool {
        let (low, high) = (low.max(self.min), high.min(self.max));
        low <= high && {
            let words = &self.words[self.position(low).0..=self.position(high).0];
            words.len() > MAX_WORDS_SEARCHED || words.iter().any(|word| *word != 0)
        }
    }
}
