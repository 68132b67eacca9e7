//! Slows background work while the server has other work, and never stops it for good.

use std::time::Duration;

use datafusion::execution::TaskContext;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// On a busy server, the time at rest for each unit of time at work.
const REST_PER_WORK: u32 = 3;
/// Shorter work is not worth a rest.
const SHORTEST_WORK: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

/// As an extension of a task's configuration, it paces the rows that the task copies.
pub struct Pace {
    is_busy: Box<dyn Fn() -> bool + Send + Sync>,
    rested: Mutex<Instant>,
}

impl Pace {
    pub fn new(is_busy: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_busy: Box::new(is_busy),
            rested: Mutex::new(Instant::now()),
        }
    }

    /// For between two pieces of work.
    pub async fn rest(&self) {
        let worked = self.rested.lock().elapsed();
        if worked >= SHORTEST_WORK {
            self.until_idle(LONGEST_REST.min(worked * REST_PER_WORK))
                .await;
        }
    }

    /// Waits no longer than `patience`.
    pub async fn until_idle(&self, patience: Duration) {
        let began = Instant::now();
        while began.elapsed() < patience && (self.is_busy)() {
            sleep(POLL).await;
        }
        *self.rested.lock() = Instant::now();
    }

    pub(in crate::delta) async fn rest_in(context: &TaskContext) {
        if let Some(pace) = context.session_config().get_extension::<Self>() {
            pace.rest().await;
        }
    }
}
