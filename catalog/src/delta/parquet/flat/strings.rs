//! Strings, as views into the pages that hold them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use bytes::Bytes;
use parquet::errors::Result;
use sandbar_columnar::{Block, Retention, RowMask};

use super::{Values, cut_short, damaged, external, spread};

/// A view holds a string of up to this length itself.
const INLINE: usize = 12;

/// For each length, the bits of a view that are a copy of the length and what follows it in a page.
static COPIED_BITS: [u128; INLINE + 2] = {
    let mut bits = [u64::MAX as u128; INLINE + 2];
    let mut len = 0;
    while len <= INLINE {
        bits[len] = u128::MAX >> (8 * (INLINE - len));
        len += 1;
    }
    bits
};

/// Valid views of valid text.
#[derive(Default)]
struct Views {
    views: Vec<u128>,
    buffers: Vec<Buffer>,
}

impl Views {
    fn push_plain(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        if count > page.len() / 4 {
            return Err(cut_short());
        }
        let buffer = (self.buffers.len() as u128) << 64;
        let bytes = &page[..page.len().min(i32::MAX as usize)];
        let (mut at, mut checked) = (0, 0);
        let start = self.views.len();
        self.views.resize(start + count, 0);
        for view in &mut self.views[start..] {
            let head = head_of(bytes.get(at..).ok_or_else(cut_short)?);
            let len = head as u32 as usize;
            // Lengths below 128 are ASCII, so the strings between them can be checked as one.
            if len >= 128 {
                ensure_text(&bytes[checked..at])?;
                checked = at + 4;
            }
            let place = if len > INLINE {
                buffer | ((at + 4) as u128) << 96
            } else {
                0
            };
            *view = head & COPIED_BITS[len.min(INLINE + 1)] | place;
            at += 4 + len;
        }
        ensure_text(bytes.get(checked..at).ok_or_else(cut_short)?)?;
        self.buffers.push(page.split_to(at).into());
        Ok(())
    }

    /// `nulls` has a bit for each view.
    fn finish(&mut self, nulls: Option<NullBuffer>) -> StringViewArray {
        let Self { views, buffers } = std::mem::take(self);
        // SAFETY: each view is empty, or was made by `push_plain`, which checks its bounds and its
        // text, and names the buffer that it was made from. No array is made after an error there.
        unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) }
    }
}

/// The first 16 bytes, with zeros for any that are missing.
#[inline(always)]
fn head_of(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(head) => u128::from_le_bytes(*head),
        None => bytes
            .iter()
            .rfold(0, |head, byte| head << 8 | u128::from(*byte)),
    }
}

fn ensure_text(bytes: &[u8]) -> Result<()> {
    if bytes.is_ascii() || std::str::from_utf8(bytes).is_ok() {
        return Ok(());
    }
    Err(damaged("a string is not valid UTF-8"))
}

pub(super) struct Strings {
    retention: Retention,
    /// The dictionary's strings and a NULL.
    dictionary: Arc<StringViewArray>,
    pushed: Views,
}

impl Strings {
    pub(super) fn new(retention: Retention) -> Self {
        Self {
            retention,
            dictionary: Arc::new(StringViewArray::new_null(1)),
            pushed: Views::default(),
        }
    }
}

impl Values for Strings {
    fn set_dictionary(&mut self, page: Bytes, count: usize) -> Result<()> {
        let mut entries = Views::default();
        // The entries may outlive the scan, and must not keep the whole chunk alive.
        entries.push_plain(&mut Bytes::copy_from_slice(&page), count)?;
        entries.views.reserve_exact(1);
        entries.views.push(0);
        let nulls = (0..=count).map(|entry| entry < count).collect();
        self.dictionary = Arc::new(entries.finish(Some(nulls)));
        Ok(())
    }

    fn push_plain(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        let pushed = self.pushed.push_plain(page, count);
        pushed.inspect_err(|_| self.clear())
    }

    fn push_codes(&mut self, codes: &[u32]) {
        if codes.is_empty() {
            return;
        }
        let Views { views, buffers } = &mut self.pushed;
        // The dictionary has one buffer, which comes after ours.
        let buffer = (buffers.len() as u128) << 64;
        buffers.extend_from_slice(self.dictionary.data_buffers());
        let entries = self.dictionary.views();
        views.extend(codes.iter().map(|code| {
            let view = entries[*code as usize];
            if view as u32 as usize > INLINE {
                view | buffer
            } else {
                view
            }
        }));
    }

    fn clear(&mut self) {
        self.pushed = Views::default();
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<Block> {
        if let Some(nulls) = &nulls {
            self.pushed.views = spread(&self.pushed.views, nulls, 0);
        }
        Block::encode(Arc::new(self.pushed.finish(nulls)), self.retention).map_err(external)
    }

    fn coded(&mut self, codes: &[u32], nulls: Option<NullBuffer>, _: &RowMask) -> Result<Block> {
        let null_code = self.dictionary.len() as u32 - 1;
        let spread_codes = nulls.as_ref().map(|nulls| spread(codes, nulls, null_code));
        let entries = Arc::clone(&self.dictionary) as ArrayRef;
        Ok(Block::of_codes(
            entries,
            spread_codes.as_deref().unwrap_or(codes),
            nulls,
        ))
    }
}
