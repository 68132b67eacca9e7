//! A line on stderr that shows how far a slow query has got.

use std::pin::pin;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};
use sandbar_engine::Progress;

const REFRESH: Duration = Duration::from_millis(200);

pub struct Indicator {
    /// `None` shows nothing.
    progress: Option<Progress>,
    started: Instant,
}

impl Indicator {
    pub fn new(progress: Option<Progress>) -> Self {
        Self {
            progress,
            started: Instant::now(),
        }
    }

    /// Awaits `work`. The line appears only if that takes a while, and is gone on return.
    pub async fn while_waiting<T>(&self, work: impl Future<Output = T>) -> T {
        let Some(progress) = &self.progress else {
            return work.await;
        };
        let mut work = pin!(work);
        let mut line = None;
        loop {
            if let Ok(output) = tokio::time::timeout(REFRESH, &mut work).await {
                line.as_ref().map(ProgressBar::finish_and_clear);
                return output;
            }
            let share = progress
                .fraction()
                .map(|done| format!(", {:.0}%", 100.0 * done));
            let line = line.get_or_insert_with(ProgressBar::new_spinner);
            line.set_message(format!(
                "{:.1} s, {} rows scanned{}",
                self.started.elapsed().as_secs_f64(),
                HumanCount(progress.rows_scanned()),
                share.unwrap_or_default()
            ));
            line.tick();
        }
    }
}
