use std::ops::Range;

use datafusion::execution::memory_pool::MemoryConsumer;

use super::{ColumnCache, ENTRY_OVERHEAD, Key, Need, Part};

const SIZE: usize = 10_000;

fn key(file: usize) -> Key {
    Key {
        epoch: 0,
        path: file.to_string().into(),
        size: 0,
        modified_millis: 0,
        part: Part::Footer,
    }
}

/// Reads the files as a scan would, and returns how many were cached.
fn scan(cache: &ColumnCache, files: Range<usize>) -> usize {
    let is_hit = |file: &usize| {
        let found = cache.get::<usize>(&key(*file));
        assert_eq!(found.as_deref().unwrap_or(file), file);
        if found.is_none() {
            cache.offer(key(*file), *file, SIZE - ENTRY_OVERHEAD);
        }
        assert!(cache.size() <= cache.max_size);
        found.is_some()
    };
    files.filter(is_hit).count()
}

fn cache_for(entries: usize) -> std::sync::Arc<ColumnCache> {
    ColumnCache::with_limits(entries * SIZE, 8 * SIZE, entries * SIZE)
}

#[test]
fn one_huge_scan_displaces_nothing() {
    let cache = cache_for(10);
    scan(&cache, 0..8);
    scan(&cache, 100..1000);
    assert_eq!(scan(&cache, 0..8), 8);
}

#[test]
fn a_repeated_scan_that_does_not_fit_keeps_its_part() {
    let cache = cache_for(10);
    assert_eq!([(); 4].map(|()| scan(&cache, 0..40)), [0, 10, 10, 10]);
}

#[test]
fn a_new_working_set_takes_over_on_its_second_use() {
    let cache = cache_for(10);
    scan(&cache, 0..10);
    assert_eq!([(); 3].map(|()| scan(&cache, 20..30)), [0, 0, 10]);
}

#[test]
fn a_small_read_is_admitted_the_second_time() {
    let cache = cache_for(10);
    assert_eq!(
        [(); 2].map(|()| cache.admits(&key(0), SIZE, Need::Little)),
        [false, true]
    );
}

#[test]
fn size_zero_keeps_nothing() {
    let cache = cache_for(0);
    assert_eq!([(); 3].map(|()| scan(&cache, 0..3)), [0; 3]);
}

#[test]
fn queries_take_memory_from_the_cache_up_to_their_own_limit() {
    let cache = cache_for(10);
    scan(&cache, 0..10);
    let reservation = MemoryConsumer::new("a join").register(&cache.memory_pool());
    reservation.try_grow(7 * SIZE).unwrap();
    assert_eq!((cache.size(), scan(&cache, 7..10)), (3 * SIZE, 3));
    let refusal = reservation.try_grow(2 * SIZE).unwrap_err().to_string();
    assert!(
        refusal.contains("query.max-memory") && refusal.contains("a join"),
        "{refusal}"
    );
    drop(reservation);
    assert_eq!([(); 2].map(|()| scan(&cache, 0..10)), [3, 10]);
}
