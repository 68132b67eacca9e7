//! Decompresses Snappy, which is most of the cost of reading a typical file.
//!
//! A stream is a series of literals and copies, in pages of numbers a few bytes each, and the `snap`
//! crate spends its time finding where each starts. We work that out with vector instructions for
//! every byte of a window, whether or not an element does start there.

use std::hint::select_unpredictable;

use bytes::BytesMut;
use sandbar_columnar::vectorized;

const WINDOW: usize = 1024;
/// More than the common elements that start at any byte can read, or write.
const REACH: usize = 80;
/// Three bytes make the longest copy, so no stream grows by more.
const MAX_RATIO: usize = 22;

/// What a tag byte says, if it starts a copy with an offset of one or two bytes.
#[derive(Clone, Copy)]
struct ShortCopy {
    len: u16,
    /// The part of the offset that is in the tag, and the mask for the part that follows it.
    high_bits: u16,
    mask: u32,
}

/// Any other tag has the offset 0, which is never valid.
static SHORT_COPIES: [ShortCopy; 256] = {
    let mut copies = [ShortCopy {
        len: 1,
        high_bits: 0,
        mask: 0,
    }; 256];
    let mut tag = 0;
    while tag < 256 {
        let (len, high_bits, mask) = match tag & 3 {
            1 => (4 + (tag >> 2 & 7), tag >> 5 << 8, 0xFF),
            2 => (1 + (tag >> 2), 0, 0xFFFF),
            _ => (1, 0, 0),
        };
        copies[tag as usize] = ShortCopy {
            len,
            high_bits,
            mask,
        };
        tag += 1;
    }
    copies
};

/// Writes to the start of `buffer`, which grows as needed, and returns how much. `None` if the
/// stream is damaged. It is quicker if `holds_words` tells truly whether values have eight bytes.
pub(super) fn decompress(
    mut input: &[u8],
    holds_words: bool,
    buffer: &mut BytesMut,
) -> Option<usize> {
    let len = usize::try_from(super::take_varint(&mut input)?).ok()?;
    if len > input.len().saturating_mul(MAX_RATIO).min(i32::MAX as usize) {
        return None;
    }
    let room = len + REACH;
    if buffer.len() < room {
        buffer.resize(room, 0);
    }
    let output = &mut buffer[..room];
    let mut stream = Stream {
        input,
        read: 0,
        output,
        written: 0,
    };
    let mut steps = Steps {
        to_copy: [0; WINDOW],
        to_next: [0; WINDOW],
    };
    while let Some(window) = input[stream.read..].first_chunk() {
        let start = stream.read;
        steps.measure(window);
        while stream.read < start + WINDOW {
            let at = stream.read - start;
            stream.read = start
                + match holds_words {
                    true => stream.common_elements::<true>(window, &steps, at),
                    false => stream.common_elements::<false>(window, &steps, at),
                };
            if stream.read < start + WINDOW {
                stream.any_element()?;
            }
        }
    }
    while stream.read < input.len() {
        stream.any_element()?;
    }
    (stream.written == len).then_some(len)
}

/// For each byte of a window, taken as a literal of up to four bytes, or none, and a short copy:
/// how far it is to that copy, and to what follows.
struct Steps {
    to_copy: [u8; WINDOW],
    to_next: [u8; WINDOW],
}

impl Steps {
    fn measure(&mut self, window: &[u8; WINDOW + REACH]) {
        vectorized(
            #[inline(always)]
            move || {
                for at in 0..WINDOW {
                    let tag = window[at];
                    let after = |len: u8, otherwise| {
                        let next = window[at + 1 + usize::from(len)];
                        select_unpredictable(tag == (len - 1) << 2, next, otherwise)
                    };
                    let copy = after(1, after(2, after(3, after(4, tag))));
                    let to_copy = select_unpredictable(tag & 0xF3 == 0, (tag >> 2) + 2, 0);
                    self.to_copy[at] = to_copy;
                    self.to_next[at] = to_copy + 1 + (copy & 3);
                }
            },
        );
    }
}

struct Stream<'a> {
    input: &'a [u8],
    read: usize,
    output: &'a mut [u8],
    written: usize,
}

impl Stream<'_> {
    /// Goes from `at` to the end of the window or to an element that is rare or invalid, and
    /// returns where that is.
    #[inline(never)]
    fn common_elements<const WORDS: bool>(
        &mut self,
        window: &[u8; WINDOW + REACH],
        steps: &Steps,
        mut at: usize,
    ) -> usize {
        let (output, mut written) = (self.output.as_mut_ptr(), self.written);
        let end = self.output.len().saturating_sub(REACH);
        while at < WINDOW && written < end {
            let to_copy = usize::from(steps.to_copy[at] & 7);
            let next = at + usize::from(steps.to_next[at]);
            let (literal, literal_len) = (word_at(window, at + 1), to_copy.saturating_sub(1));
            let tag = word_at(window, at + to_copy);
            let copy = SHORT_COPIES[usize::from(tag as u8)];
            let offset = ((tag >> 8) as u32 & copy.mask | u32::from(copy.high_bits)) as usize;
            let len = usize::from(copy.len);
            // SAFETY: nothing here goes `REACH` bytes beyond `written`, or more than `offset` bytes
            // before the place that `offset` has been compared with.
            unsafe {
                let (start, target) = (output.add(written), output.add(written + literal_len));
                // Storing a value whole lets the processor pass it on to a copy that follows soon.
                if WORDS && literal_len + len <= 8 && offset >= 8 && offset <= written {
                    let copied = u64::MAX << (8 * literal_len);
                    let source = u64::from_le_bytes(start.sub(offset).cast::<[u8; 8]>().read());
                    put(start, (source & copied | literal & !copied).to_le_bytes());
                } else if offset <= written + literal_len && offset >= len {
                    put(start, (literal as u32).to_le_bytes());
                    match len {
                        ..=16 => put(target, target.sub(offset).cast::<[u8; 16]>().read()),
                        _ => put(target, target.sub(offset).cast::<[u8; 64]>().read()),
                    }
                } else if offset == 8 && offset <= written {
                    put(start, (literal as u32).to_le_bytes());
                    let repeated = target.sub(8).cast::<[u8; 8]>().read();
                    target.cast::<[[u8; 8]; 8]>().write([repeated; 8]);
                } else if let Some([tag, bytes @ ..]) = window[at..].first_chunk::<65>()
                    && tag & 3 == 0
                    && tag >> 2 < 60
                {
                    put(start, *bytes);
                    let len = usize::from(tag >> 2) + 1;
                    (at, written) = (at + 1 + len, written + len);
                    continue;
                } else {
                    break;
                }
            }
            (at, written) = (next, written + literal_len + len);
        }
        self.written = written;
        at
    }

    fn any_element(&mut self) -> Option<()> {
        let tag = self.take_number(1)?;
        let (len, offset) = match tag & 3 {
            0 if tag >> 2 < 60 => return self.literal((tag >> 2) + 1),
            0 => {
                return self
                    .take_number((tag >> 2) - 59)
                    .and_then(|len| self.literal(len + 1));
            }
            1 => (4 + (tag >> 2 & 7), tag >> 5 << 8 | self.take_number(1)?),
            2 => (1 + (tag >> 2), self.take_number(2)?),
            _ => (1 + (tag >> 2), self.take_number(4)?),
        };
        let from = self.written.checked_sub(offset).filter(|_| offset > 0)?;
        let span = self.output.get_mut(from..self.written + len)?;
        // A copy that overlaps its source repeats it.
        let mut filled = offset;
        while filled < span.len() {
            let step = filled.min(span.len() - filled);
            span.copy_within(..step, filled);
            filled += step;
        }
        self.written += len;
        Some(())
    }

    fn literal(&mut self, len: usize) -> Option<()> {
        let bytes = self.input.get(self.read..self.read + len)?;
        let target = self.output.get_mut(self.written..self.written + len)?;
        target.copy_from_slice(bytes);
        (self.read, self.written) = (self.read + len, self.written + len);
        Some(())
    }

    fn take_number(&mut self, len: usize) -> Option<usize> {
        let bytes = self.input.get(self.read..self.read + len)?.iter();
        self.read += len;
        Some(bytes.rfold(0, |number, byte| number << 8 | usize::from(*byte)))
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&bytes[at..at + 8]);
    u64::from_le_bytes(word)
}

/// # Safety
///
/// There must be room for `bytes` at `target`.
#[inline(always)]
unsafe fn put<const LEN: usize>(target: *mut u8, bytes: [u8; LEN]) {
    // SAFETY: the caller vouches for the room, and bytes need no alignment.
    unsafe { target.cast::<[u8; LEN]>().write(bytes) }
}
