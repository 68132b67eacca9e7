//! Lets a bounded number of statements run at once, and a bounded number wait, in order of arrival.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sandbar_common::{Result, bail, error};
use sandbar_sql_ext::{Relation, Show, Statement};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::run::Request;

/// The right to run.
pub(super) type Slot = OwnedSemaphorePermit;

/// Which queue a statement takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    General,
    /// For looking at statements and killing them, which must work when the other is full.
    Oversight,
    /// None: the statement only reads or changes its session. `COMMIT` is among these, since to
    /// refuse it would throw away work that was admitted.
    Free,
}

impl Lane {
    pub fn of(statement: &Statement, request: &Request) -> Self {
        let is_oversight = match statement {
            Statement::Query(query) => {
                let is_runtime = |relation: &Relation| match relation {
                    Relation::Table { name, .. } => request.is_in_system_runtime(name),
                    _ => false,
                };
                !query.relations().is_empty() && query.relations().iter().all(is_runtime)
            }
            Statement::Call { procedure, .. } => request.is_in_system_runtime(&procedure.name),
            Statement::Execute { name, .. } => {
                return match request.session.prepared(name).as_deref() {
                    Ok(Statement::Execute { .. }) | Err(_) => Self::General,
                    Ok(prepared) => Self::of(prepared, request),
                };
            }
            Statement::Show(Show::Variable(_) | Show::Session { .. }) => return Self::Free,
            _ if statement.is_session_command() => return Self::Free,
            _ => false,
        };
        match is_oversight {
            true => Self::Oversight,
            false => Self::General,
        }
    }
}

pub(super) struct Queue {
    slots: Arc<Semaphore>,
    size: usize,
    /// Newcomers wait here, and only the first of them for a slot. So a statement that resumes is
    /// behind one of them at most.
    turnstile: Mutex<()>,
    waiting: AtomicUsize,
    max_waiting: usize,
}

impl Queue {
    pub fn new(slots: usize, max_waiting: usize) -> Self {
        let size = slots.min(Semaphore::MAX_PERMITS);
        Self {
            slots: Arc::new(Semaphore::new(size)),
            size,
            turnstile: Mutex::default(),
            waiting: AtomicUsize::new(0),
            max_waiting,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.slots.available_permits() < self.size
    }

    pub async fn enter(&self) -> Result<Slot> {
        if self.waiting.load(Relaxed) == 0
            && let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned()
        {
            return Ok(slot);
        }
        let ahead = self.waiting.fetch_add(1, Relaxed);
        let _place = Place(&self.waiting);
        if ahead >= self.max_waiting {
            bail!(
                QueryQueueFull,
                "Too many queued queries: query.max-queued-queries is {}. Try again later",
                self.max_waiting
            );
        }
        let _first = self.turnstile.lock().await;
        self.resume().await
    }

    /// For a statement that gave its slot up. It is never refused.
    pub async fn resume(&self) -> Result<Slot> {
        let slot = Arc::clone(&self.slots).acquire_owned().await;
        slot.map_err(|_| error!(Internal, "The queue of statements is closed"))
    }
}

/// Leaves the queue however the wait ends.
struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
