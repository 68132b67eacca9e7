//! The process's allocator.

mod recent;

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: recent::RecentFirst = recent::RecentFirst;

/// mimalloc's `mi_option_purge_delay`, for which the crate has no name.
const PURGE_DELAY: mi_option_t = 15;
const KEEP_MILLIS: c_long = 60_000;

/// Keeps freed memory for the next queries, since the system takes longer to give it again than a
/// join takes to fill it. `MIMALLOC_PURGE_DELAY` comes first.
pub fn keep_freed_memory() {
    // SAFETY: this sets a number, before there is a second thread.
    unsafe { mi_option_set_default(PURGE_DELAY, KEEP_MILLIS) }
}
