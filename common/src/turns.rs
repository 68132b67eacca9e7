//! Lets the tasks of one thread take turns by time.
//!
//! Tokio's budget counts steps, and 128 batches can take a tenth of a second. The task that sends
//! another worker its last rows would wait that long, several times over.

use std::cell::Cell;
use std::time::{Duration, Instant};

const TURN: Duration = Duration::from_millis(1);

thread_local! {
    static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

/// To be called between the steps of a computation that might never wait.
pub async fn take_turns() {
    if TURN_BEGAN.get().elapsed() >= TURN {
        tokio::task::yield_now().await;
        TURN_BEGAN.set(Instant::now());
    }
    // A combinator may poll again before the runtime has had its say, but cannot renew the budget.
    tokio::task::consume_budget().await;
}
