//! How far a long job has come.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::delta::ScanProgress;

type Probe = Box<dyn Fn() -> ScanProgress + Send>;

/// A handle that a job reports to, and that another thread may ask. A vacuum counts files in place
/// of rows.
#[derive(Clone, Default)]
pub struct UpkeepProgress(Arc<Mutex<Option<Probe>>>);

/// Ends the reports, since a probe can hold a transaction or a plan.
pub(super) struct Reporting<'a>(&'a UpkeepProgress);

impl UpkeepProgress {
    pub fn now(&self) -> ScanProgress {
        let probe = self.0.lock();
        probe.as_ref().map(|probe| probe()).unwrap_or_default()
    }

    pub(super) fn follow(
        &self,
        total: u64,
        done: impl Fn() -> u64 + Send + 'static,
    ) -> Reporting<'_> {
        *self.0.lock() = Some(Box::new(move || ScanProgress {
            rows_scanned: done(),
            rows_total: total,
        }));
        Reporting(self)
    }
}

impl Drop for Reporting<'_> {
    fn drop(&mut self) {
        let last = self.0.now();
        *self.0.0.lock() = Some(Box::new(move || last));
    }
}
