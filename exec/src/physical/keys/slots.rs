//! The layout that the hash tables of joins and of groups share: open addressing over 64-bit slots.
//!
//! A slot holds 32 bits of a key's hash and a number from 1 up, or is zero. A search stops at the
//! first slot with those bits, without a look at the key, so it is one tight loop. The keys are
//! compared afterwards, a column at a time. If two different keys of a table ever meet in one slot,
//! about once in 4 billion searches, the table is made again with another seed.

/// Tests keep fewer bits, so that keys do meet.
const TAG_BITS: u32 = if cfg!(test) { 17 } else { 32 };

/// More failures in a row than this would mean a fault in the hash.
pub(crate) const MAX_RESEEDS: usize = 64;

/// How far ahead of a search its slot is fetched from memory.
const PREFETCH_ROWS: usize = 48;

/// A power of two that leaves at least half of the slots free.
pub(crate) fn slot_count(keys: usize) -> usize {
    (keys * 2).next_power_of_two().max(64)
}

/// Where the search for one hash stands.
pub(crate) struct Probe {
    pub(crate) at: usize,
    tag: u64,
    last: usize,
}

impl Probe {
    #[inline(always)]
    pub(crate) fn new(hash: u64, slots: usize) -> Self {
        Self {
            at: (hash >> (slots.leading_zeros() + 1)) as usize,
            tag: hash << (64 - TAG_BITS),
            last: slots - 1,
        }
    }

    /// Whether the search ends at a slot that holds `entry`. Its low half is then the number, or 0.
    #[inline(always)]
    pub(crate) fn ends_at(&self, entry: u64) -> bool {
        (entry ^ self.tag) >> 32 == 0 || entry == 0
    }

    #[inline(always)]
    pub(crate) fn entry(&self, number: u32) -> u64 {
        self.tag | u64::from(number)
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.at = (self.at + 1) & self.last;
    }
}

/// Starts fetching the slot of a row that comes a little after `row`.
#[inline(always)]
pub(crate) fn prefetch<T>(slots: &[T], hashes: &[u64], row: usize) {
    if let Some(hash) = hashes.get(row + PREFETCH_ROWS) {
        fetch(slots, Probe::new(*hash, slots.len()).at);
    }
}

/// Starts bringing an item into the cache. It need not be within `items`.
#[inline(always)]
pub(super) fn fetch<T>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (items, at);
}
