//! Sets of integers with a quick membership test.

use hashbrown::HashSet;

/// A bitmap is used up to this many bits for each member, and always when it is this small.
const BITS_PER_MEMBER: u64 = 256;
const SMALL_BITMAP_BITS: u64 = 1 << 18;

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
        let span = max.abs_diff(min);
        if span > SMALL_BITMAP_BITS.max(members.len() as u64 * BITS_PER_MEMBER) {
            let members = members.iter().copied().collect();
            return Self::Sparse(Hashed { min, max, members });
        }
        let mut words = vec![0; span as usize / 64 + 2];
        for member in members {
            let bit = member.abs_diff(min) as usize;
            words[bit / 64] |= 1 << (bit % 64);
        }
        Self::Dense(Bitmap { min, max, words })
    }

    pub(crate) fn may_overlap(&self, low: i64, high: i64) -> bool {
        let (Self::Dense(Bitmap { min, max, .. }) | Self::Sparse(Hashed { min, max, .. })) = self;
        low <= *max && *min <= high
    }
}

impl Bitmap {
    #[inline(always)]
    pub(crate) fn contains(&self, value: i64) -> bool {
        let bit = value.wrapping_sub(self.min) as u64;
        let word = (bit / 64).min(self.words.len() as u64 - 1);
        self.words[word as usize] >> (bit % 64) & 1 != 0
    }
}

impl Hashed {
    #[inline(always)]
    pub(crate) fn contains(&self, value: i64) -> bool {
        self.members.contains(&value)
    }
}
