//! Hands a thread the blocks that it freed last, which are still in the processor's cache.
//!
//! mimalloc goes through all the free blocks of a page before it takes one again. A scan streams
//! more data meanwhile than any cache holds, so each of its buffers would come from memory.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;

use mimalloc::MiMalloc;

/// A batch's column of 16-byte values, and the size after it.
const MAX_SIZE: usize = 160 << 10;
/// What one thread keeps at most, in all and of one class.
const MAX_KEPT_BYTES: usize = 2 << 20;
const MAX_KEPT_BLOCKS: u8 = 32;
/// What plain values need, and what Arrow's buffers do.
const ALIGNMENTS: [usize; 2] = [16, 128];
const CLASSES: usize = 128;

pub(super) struct RecentFirst;

/// Blocks of one class can stand for each other. The sizes are mimalloc's, so none is wasted.
#[derive(Clone, Copy)]
struct Class {
    number: usize,
    layout: Layout,
}

impl Class {
    /// `None` for a block that is never kept.
    #[inline(always)]
    fn of(layout: Layout) -> Option<Self> {
        let is_aligned = usize::from(layout.align() > ALIGNMENTS[0]);
        if layout.size() > MAX_SIZE || layout.align() > ALIGNMENTS[1] {
            return None;
        }
        // Steps of 16 bytes up to 128, and then four to each doubling.
        let last = layout.size().max(1) - 1;
        let shift = (last | 64).ilog2() - 2;
        let steps = last >> shift;
        Some(Self {
            number: (4 * (shift as usize - 4) + steps) * 2 + is_aligned,
            layout: Layout::from_size_align((steps + 1) << shift, ALIGNMENTS[is_aligned]).ok()?,
        })
    }
}

/// For each class, a stack of free blocks. Each begins with the address of the one beneath.
struct Kept {
    tops: [Cell<*mut u8>; CLASSES],
    counts: [Cell<u8>; CLASSES],
    bytes: Cell<usize>,
}

thread_local! {
    static KEPT: Kept = const {
        Kept {
            tops: [const { Cell::new(null_mut()) }; CLASSES],
            counts: [const { Cell::new(0) }; CLASSES],
            bytes: Cell::new(0),
        }
    };
}

impl Kept {
    #[inline(always)]
    fn pop(&self, Class { number, layout }: Class) -> Option<*mut u8> {
        let count = self.counts[number].get().checked_sub(1)?;
        self.counts[number].set(count);
        self.bytes.update(|bytes| bytes - layout.size());
        let block = self.tops[number].get();
        // SAFETY: the stack had a block, and `push` wrote this.
        self.tops[number].set(unsafe { block.cast::<*mut u8>().read() });
        Some(block)
    }

    /// Gives whether there was room. The block must be a free one of that class.
    #[inline(always)]
    unsafe fn push(&self, Class { number, layout }: Class, block: *mut u8) -> bool {
        let (count, bytes) = (self.counts[number].get(), self.bytes.get() + layout.size());
        if count == MAX_KEPT_BLOCKS {
            return false;
        } else if bytes > MAX_KEPT_BYTES {
            // Or the sizes of an earlier query would take the room for good.
            self.release();
            return false;
        }
        self.counts[number].set(count + 1);
        self.bytes.set(bytes);
        // SAFETY: no class is too small or too loosely aligned for an address.
        unsafe { (block.cast::<*mut u8>()).write(self.tops[number].replace(block)) };
        true
    }

    #[cold]
    fn release(&self) {
        self.bytes.set(0);
        for (top, count) in self.tops.iter().zip(&self.counts) {
            for _ in 0..count.take() {
                // SAFETY: as in `pop`, and the block is mimalloc's.
                unsafe {
                    let block = top.replace(top.get().cast::<*mut u8>().read());
                    libmimalloc_sys::mi_free(block.cast());
                }
            }
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.release();
    }
}

/// What mimalloc is asked for in place of `layout`.
#[inline(always)]
fn rounded(layout: Layout) -> Layout {
    Class::of(layout).map_or(layout, |class| class.layout)
}

// SAFETY: every block is mimalloc's, with the rounded layout, which fits all of its class.
unsafe impl GlobalAlloc for RecentFirst {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let kept = Class::of(layout).and_then(|class| KEPT.try_with(|it| it.pop(class)).ok()?);
        kept.unwrap_or_else(|| unsafe { MiMalloc.alloc(rounded(layout)) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match Class::of(layout).and_then(|class| KEPT.try_with(|it| it.pop(class)).ok()?) {
            Some(block) => unsafe {
                block.write_bytes(0, layout.size());
                block
            },
            None => unsafe { MiMalloc.alloc_zeroed(rounded(layout)) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let keep = |class| KEPT.try_with(|it| unsafe { it.push(class, block) }) == Ok(true);
        if !Class::of(layout).is_some_and(keep) {
            unsafe { MiMalloc.dealloc(block, rounded(layout)) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if Class::of(layout).is_none() && Class::of(wanted).is_none() {
                return MiMalloc.realloc(block, layout, size);
            } else if rounded(layout) == rounded(wanted) {
                return block;
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_one_layout_that_fits_all_its_blocks() {
        let mut layouts = [None; CLASSES];
        for size in 1..=MAX_SIZE {
            for alignment in [1, 16, 32, 128] {
                let class = Class::of(Layout::from_size_align(size, alignment).unwrap()).unwrap();
                assert!((size..=size + (size / 4).max(15)).contains(&class.layout.size()));
                assert!(class.layout.align() >= alignment);
                assert_eq!(
                    *layouts[class.number].get_or_insert(class.layout),
                    class.layout
                );
            }
        }
    }

    #[test]
    fn a_block_comes_back_first_and_zeroed_if_asked() {
        let used = vec![7_u8; 70_000];
        let address = used.as_ptr();
        drop(used);
        let zeros = vec![0_u8; 66_000];
        assert_eq!(zeros.as_ptr(), address);
        assert!(zeros.iter().all(|byte| *byte == 0));
    }

    #[test]
    fn bytes_survive_growing_and_shrinking_through_all_classes() {
        let mut bytes = Vec::new();
        for size in (0..2 * MAX_SIZE).step_by(997) {
            bytes.reserve_exact(size - bytes.len());
            bytes.extend((bytes.len()..size).map(|at| (at % 251) as u8));
        }
        while !bytes.is_empty() {
            assert!(
                (0..)
                    .zip(&bytes)
                    .all(|(at, byte)| *byte == (at % 251) as u8)
            );
            bytes.truncate(bytes.len() * 3 / 4);
            bytes.shrink_to_fit();
        }
    }

    #[test]
    fn a_thread_keeps_little() {
        drop(Vec::from_iter((0..2000).map(|step| vec![1_u8; step * 80])));
        assert!(KEPT.with(|kept| kept.bytes.get()) <= MAX_KEPT_BYTES);
    }
}
