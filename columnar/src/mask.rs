//! Which rows of a block are still wanted.

use arrow::array::UInt16Array;
use arrow::buffer::BooleanBuffer;

use crate::simd::vectorized;

/// With at most this many rows left in a word, testing them one by one beats testing all 64.
const SPARSE_WORD: u32 = 6;

/// One bit for each row of a block. Bits past the last row are always clear.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowMask {
    words: Vec<u64>,
    len: usize,
}

/// The rows of a [`RowMask`], in the form that gathering wants.
#[derive(Clone, Debug)]
pub enum Picked {
    All,
    Rows(UInt16Array),
}

impl RowMask {
    pub fn all(len: usize) -> Self {
        let mut words = vec![u64::MAX; len.div_ceil(64)];
        if let Some(last) = words.last_mut() {
            *last >>= (64 - len % 64) % 64;
        }
        Self { words, len }
    }

    pub fn none(len: usize) -> Self {
        let words = vec![0; len.div_ceil(64)];
        Self { words, len }
    }

    /// The number of rows in the block, wanted or not.
    pub fn block_len(&self) -> usize {
        self.len
    }

    pub fn count(&self) -> usize {
        vectorized(
            #[inline(always)]
            || self.words.iter().map(|w| w.count_ones() as usize).sum(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|word| *word == 0)
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
    }

    pub fn insert(&mut self, row: usize) {
        debug_assert!(row < self.len);
        self.words[row / 64] |= 1 << (row % 64);
    }

    pub fn remove(&mut self, row: usize) {
        self.words[row / 64] &= !(1 << (row % 64));
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other.words.iter().copied(), |ours, theirs| ours & !theirs);
    }

    pub(crate) fn intersect_bits(&mut self, bits: &BooleanBuffer) {
        self.combine(bits.bit_chunks().iter_padded(), |ours, bits| ours & bits);
    }

    pub(crate) fn subtract_bits(&mut self, bits: &BooleanBuffer) {
        self.combine(bits.bit_chunks().iter_padded(), |ours, bits| ours & !bits);
    }

    fn combine(&mut self, other: impl Iterator<Item = u64>, merge: impl Fn(u64, u64) -> u64) {
        for (word, other) in self.words.iter_mut().zip(other) {
            *word = merge(*word, other);
        }
    }

    pub fn picked(&self) -> Picked {
        let count = self.count();
        if count == self.len {
            return Picked::All;
        }
        // Eight slots are written at a time whether or not as many bits are left, which avoids a
        // mispredicted branch for each row.
        let mut rows = vec![0u16; count + 64];
        vectorized(
            #[inline(always)]
            || {
                let mut filled = 0;
                for (index, &word) in self.words.iter().enumerate() {
                    let (first_row, mut rest) = ((index * 64) as u16, word);
                    for slots in rows[filled..filled + 64].chunks_exact_mut(8) {
                        if rest == 0 {
                            break;
                        }
                        for slot in slots {
                            *slot = first_row + rest.trailing_zeros() as u16;
                            rest &= rest.wrapping_sub(1);
                        }
                    }
                    filled += word.count_ones() as usize;
                }
            },
        );
        rows.truncate(count);
        Picked::Rows(rows.into())
    }

    /// Keeps the rows whose value passes `test`, which may be called for unwanted rows too.
    #[inline(always)]
    pub fn keep<T: Copy>(&mut self, values: &[T], test: impl Fn(T) -> bool) {
        self.keep_words(
            #[inline(always)]
            |first_row, word| match values[first_row..].first_chunk::<64>() {
                Some(values) if word.count_ones() > SPARSE_WORD => {
                    test_all(|row| test(values[row]))
                }
                _ => test_each(word, |row| test(values[first_row + row])),
            },
        );
    }

    /// Narrows each word that still has rows to those that `test(first_row, word)` returns.
    #[inline(always)]
    pub(crate) fn keep_words(&mut self, test: impl Fn(usize, u64) -> u64) {
        vectorized(
            #[inline(always)]
            || {
                for (index, word) in self.words.iter_mut().enumerate() {
                    if *word != 0 {
                        *word &= test(index * 64, *word);
                    }
                }
            },
        );
    }
}

/// Tests 64 rows into bytes, which vectorizes, then packs the bytes into bits.
#[inline(always)]
pub(crate) fn test_all(test: impl Fn(usize) -> bool) -> u64 {
    /// Multiplying by this moves the low bit of each byte into the top byte.
    const PACK: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0u8; 64];
    for (row, flag) in flags.iter_mut().enumerate() {
        *flag = u8::from(test(row));
    }
    let mut word = 0;
    for (index, eight) in flags.as_chunks::<8>().0.iter().enumerate() {
        word |= (u64::from_le_bytes(*eight).wrapping_mul(PACK) >> 56) << (index * 8);
    }
    word
}

/// Tests the rows of `word` one by one.
#[inline(always)]
pub(crate) fn test_each(word: u64, test: impl Fn(usize) -> bool) -> u64 {
    let (mut rest, mut passed) = (word, 0);
    while rest != 0 {
        let row = rest.trailing_zeros();
        passed |= u64::from(test(row as usize)) << row;
        rest &= rest - 1;
    }
    passed
}
