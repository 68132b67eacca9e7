//! Lines on their way to a reader that may be slow or stuck, which must not hold up the server.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MAX_WAITING_BYTES: usize = 16 << 20;
/// How long a process that is ending waits for its reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    waiting: Vec<u8>,
    dropped_lines: u64,
    is_writing: bool,
}

impl Queue {
    pub const fn new() -> Self {
        let state = State {
            waiting: Vec::new(),
            dropped_lines: 0,
            is_writing: false,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Passes lines on, for as long as the process lives.
    pub fn forward(&self, mut reader: impl Write) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |it| it.is_idle());
            let lines = std::mem::take(&mut state.waiting);
            let dropped = std::mem::take(&mut state.dropped_lines);
            state.is_writing = true;
            drop(state);
            // With the reader gone there is nobody left to tell.
            let _ = reader.write_all(&lines);
            if dropped > 0 {
                tracing::error!("{dropped} lines of the log were dropped, as it was not read");
            }
            state = self.state.lock();
            state.is_writing = false;
            self.changed.notify_all();
        }
    }

    pub fn wait_until_written(&self) {
        let is_busy = |state: &mut State| !state.is_idle();
        let mut state = self.state.lock();
        (self.changed).wait_while_for(&mut state, is_busy, FLUSH_TIMEOUT);
    }
}

impl State {
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && !self.is_writing
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.waiting.len() < MAX_WAITING_BYTES {
            state.waiting.extend_from_slice(line);
            self.changed.notify_all();
        } else {
            state.dropped_lines += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
