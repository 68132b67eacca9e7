//! Parquet's mix of repeated and bit-packed runs, in which levels and dictionary codes are stored.

use arrow::array::BooleanBufferBuilder;
use arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use bytes::Bytes;
use parquet::errors::Result;
use sandbar_columnar::{bounds, vectorized};

use super::{cut_short, damaged, take_varint};

/// Runs are written this many codes at a time, past their end, so short ones take no odd branches.
const STRIDE: usize = 32;
/// Eight codes of up to 20 bits, and room to load a word from the last.
const GROUP_BYTES: usize = 28;

#[derive(Default)]
pub(super) struct CodeBuffer {
    slots: Vec<u32>,
    len: usize,
}

impl CodeBuffer {
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    /// The codes, if each is within the dictionary.
    pub(super) fn checked(&self, dictionary_len: Option<usize>) -> Result<&[u32]> {
        let codes = &self.slots[..self.len];
        let is_within = |(_, largest)| dictionary_len.is_some_and(|len| (largest as usize) < len);
        if bounds(codes).is_none_or(is_within) {
            return Ok(codes);
        }
        Err(damaged("a value is not in its column's dictionary"))
    }
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    Packed { first_bit: usize },
}

pub(super) struct Hybrid {
    bytes: Bytes,
    width: usize,
    next_header: usize,
    /// What is left of the current run.
    run: Run,
    left: usize,
}

impl Hybrid {
    pub(super) fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(damaged("a page has codes of more than 32 bits"));
        }
        Ok(Self {
            bytes,
            width: width.into(),
            next_header: 0,
            run: Run::Repeated(0),
            left: 0,
        })
    }

    /// Bits that are one packed run without a header.
    pub(super) fn of_bits(bytes: Bytes) -> Self {
        Self {
            width: 1,
            next_header: bytes.len(),
            run: Run::Packed { first_bit: 0 },
            left: bytes.len() * 8,
            bytes,
        }
    }

    /// For a width of one. Returns how many of the bits are set.
    pub(super) fn read_bits(
        &mut self,
        count: usize,
        bits: &mut BooleanBufferBuilder,
    ) -> Result<usize> {
        let (end, mut set) = (bits.len() + count, 0);
        while bits.len() < end {
            match self.take(end - bits.len())? {
                (Run::Repeated(2..), _) => return Err(damaged("a page has an invalid level")),
                (Run::Repeated(bit), len) => {
                    bits.append_n(len, bit == 1);
                    set += len * bit as usize;
                }
                (Run::Packed { first_bit }, len) => {
                    bits.append_packed_range(first_bit..first_bit + len, &self.bytes);
                    set += UnalignedBitChunk::new(&self.bytes, first_bit, len).count_ones();
                }
            }
        }
        Ok(set)
    }

    pub(super) fn read_codes(&mut self, count: usize, codes: &mut CodeBuffer) -> Result<()> {
        let (mut filled, end) = (codes.len, codes.len + count);
        if codes.slots.len() < end + STRIDE {
            codes.slots.resize(end + STRIDE, 0);
        }
        codes.len = end;
        let slots = &mut codes.slots[..];
        vectorized(
            #[inline(always)]
            move || {
                while filled < end {
                    let (run, len) = self.take(end - filled)?;
                    let slots = &mut slots[filled..];
                    match run {
                        Run::Repeated(code) => {
                            for stride in &mut slots.as_chunks_mut().0[..len.div_ceil(STRIDE)] {
                                *stride = [code; STRIDE];
                            }
                        }
                        Run::Packed { first_bit } => self.unpack(first_bit, len, slots),
                    }
                    filled += len;
                }
                Ok(())
            },
        )
    }

    /// Up to `most` values of one run, and how many they are. They all lie within the bytes.
    #[inline(always)]
    fn take(&mut self, most: usize) -> Result<(Run, usize)> {
        while self.left == 0 {
            self.start_run().ok_or_else(cut_short)?;
        }
        let (run, len) = (self.run, self.left.min(most));
        self.left -= len;
        if let Run::Packed { first_bit } = &mut self.run {
            *first_bit += len * self.width;
        }
        Ok((run, len))
    }

    #[inline(always)]
    fn start_run(&mut self) -> Option<()> {
        let mut rest = self.bytes.get(self.next_header..)?;
        let header = u32::try_from(take_varint(&mut rest)?).ok()? as usize;
        let (start, count) = (self.bytes.len() - rest.len(), header >> 1);
        if header & 1 == 0 {
            let size = self.width.div_ceil(8);
            rest.get(..size)?;
            let value = word_at(rest, 0) & ((1 << (8 * size)) - 1);
            (self.run, self.left) = (Run::Repeated(value as u32), count);
            self.next_header = start + size;
        } else {
            let size = count * self.width;
            self.run = Run::Packed {
                first_bit: start * 8,
            };
            // Some writers leave out the padding of the last run.
            self.left = match size <= rest.len() {
                true => count * 8,
                false => rest.len() * 8 / self.width,
            };
            self.next_header = start + size;
        }
        Some(())
    }

    /// May write to a few more `slots` than `len`.
    #[inline(always)]
    fn unpack(&self, first_bit: usize, len: usize, slots: &mut [u32]) {
        let (bytes, width) = (&self.bytes[..], self.width);
        let code = |at: usize| {
            let bit = first_bit + at * width;
            (word_at(bytes, bit / 8) >> (bit % 8) & ((1 << width) - 1)) as u32
        };
        let mut done = 0;
        while done < len && !(first_bit + done * width).is_multiple_of(8) {
            slots[done] = code(done);
            done += 1;
        }
        let rest = &bytes[(first_bit + done * width) / 8..];
        let groups = &mut slots[done..].as_chunks_mut().0[..(len - done).div_ceil(8)];
        done += 8 * unpack_groups(rest, width, groups);
        while done < len {
            slots[done] = code(done);
            done += 1;
        }
    }
}

/// Fills `groups` until the end of `bytes` is near, and returns how many it filled.
#[inline(always)]
fn unpack_groups(bytes: &[u8], width: usize, groups: &mut [[u32; 8]]) -> usize {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => unpack_groups_of::<$width>(bytes, groups),)*
                _ => 0,
            }
        };
    }
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20)
}

#[inline(always)]
fn unpack_groups_of<const WIDTH: usize>(bytes: &[u8], groups: &mut [[u32; 8]]) -> usize {
    for (done, group) in groups.iter_mut().enumerate() {
        let packed = bytes.get(done * WIDTH..);
        let Some(packed) = packed.and_then(<[u8]>::first_chunk::<GROUP_BYTES>) else {
            return done;
        };
        // Codes that come from one load are shifted side by side in a vector.
        let per_word = match WIDTH {
            0..=4 => 8,
            5..=7 => 4,
            8..=12 => 2,
            _ => 1,
        };
        let mut codes = [0; 8];
        for (at, code) in codes.iter_mut().enumerate() {
            let first_byte = (at - at % per_word) * WIDTH / 8;
            let word = word_at(packed, first_byte) as u32;
            *code = word >> (at * WIDTH - first_byte * 8) & ((1 << WIDTH) - 1);
        }
        *group = codes;
    }
    groups.len()
}

/// Zeros stand in for what lies past the end.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = &bytes[at..];
    match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest
            .iter()
            .rfold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
