//! Keeps apart the jobs of this process that must not overlap on one table.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use url::Url;

/// By location, since several catalogs and names can lead to one table.
#[derive(Default)]
pub(super) struct Turns<T = tokio::sync::Mutex<()>>(Mutex<HashMap<Url, Weak<T>>>);

/// For writing a checkpoint and cleaning the log.
pub(super) static LOG: LazyLock<Turns> = LazyLock::new(Turns::default);
/// For deleting old log files, or reading them for a vacuum.
pub(super) static OLD_LOG: LazyLock<Turns> = LazyLock::new(Turns::default);
/// For deleting old data files, or bringing them back.
pub(super) static OLD_FILES: LazyLock<Turns> = LazyLock::new(Turns::default);

impl<T: Default> Turns<T> {
    pub(super) fn of(&self, table: &Url) -> Arc<T> {
        let mut turns = self.0.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(table).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(table.clone(), Arc::downgrade(&turn));
        turn
    }

    pub(super) fn in_use(&self) -> Vec<Arc<T>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
