//! What the partitions of one execution of an operator share.

use std::fmt;
use std::sync::{Mutex, PoisonError};

/// Holds the shared state only until every partition has it. From then on it lives as long as
/// their streams, so dropping those stops its tasks and frees its memory.
pub struct Rendezvous<T>(Mutex<Option<(T, Vec<bool>)>>);

impl<T: Clone> Rendezvous<T> {
    /// A partition that comes a second time begins a new execution.
    pub fn join(&self, partition: usize, partitions: usize, begin: impl FnOnce() -> T) -> T {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let current = waiting.take().filter(|(_, joined)| !joined[partition]);
        let (shared, mut joined) = current.unwrap_or_else(|| (begin(), vec![false; partitions]));
        joined[partition] = true;
        if joined.contains(&false) {
            *waiting = Some((shared.clone(), joined));
        }
        shared
    }
}

impl<T> Default for Rendezvous<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> fmt::Debug for Rendezvous<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rendezvous")
    }
}
