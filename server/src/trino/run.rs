//! Runs a statement in a task of its own, and makes its pages.
//!
//! The task gets one page ahead of the client and then waits, which holds back the query.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::TryStreamExt;
use sandbar_common::{Error, Result, error};
use sandbar_engine::{Outcome, QueryHandle, Rows, Type};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, timeout_at};

use super::commands::{self, Update};
use super::headers::Changes;
use super::submission::Submission;
use super::types;
use super::values::Encoder;

/// A page ends with the row that passes this many bytes.
pub const PAGE_SIZE: usize = 1 << 20;
/// How long rows wait for more to fill their page.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Page {
    /// JSON arrays, with commas between them.
    pub rows: Vec<u8>,
    pub end: Option<End>,
}

pub struct End {
    /// A query has no update.
    pub outcome: Result<Option<Update>>,
    pub changes: Changes,
}

impl Page {
    pub fn failed(error: Error) -> Self {
        let (outcome, changes) = (Err(error), Changes::default());
        Self {
            rows: Vec::new(),
            end: Some(End { outcome, changes }),
        }
    }
}

/// What the task shares with the requests for its pages.
#[derive(Default)]
pub struct Watch {
    /// A query's, as JSON, from when it is planned.
    pub columns: OnceLock<String>,
    /// Why the pages are no longer wanted.
    pub stopped: OnceLock<Error>,
}

impl Watch {
    /// Why the task has ended without a last page.
    pub fn reason(&self) -> Error {
        let unexpected = || error!(Internal, "The statement ended unexpectedly");
        self.stopped.get().cloned().unwrap_or_else(unexpected)
    }
}

pub struct Run {
    pub submission: Submission,
    pub query: QueryHandle,
    pub watch: Arc<Watch>,
    pub pages: Sender<Page>,
}

impl Run {
    pub async fn run(self, outcome: impl Future<Output = Result<Outcome>>) {
        let (mut page, mut changes) = (Vec::new(), Changes::default());
        let outcome = match commands::settle(&self.submission, outcome.await, &mut changes) {
            Ok(Outcome::Rows(rows)) => self.read(rows, &mut page).await.map(|()| None),
            Ok(Outcome::Done {
                command,
                row_count,
                notice,
            }) => {
                let statement = &self.submission.statement;
                Ok(Some(Update::new(statement, command, row_count, notice)))
            }
            Err(error) => Err(error),
        };
        let rows = if outcome.is_ok() { page } else { Vec::new() };
        let end = Some(End { outcome, changes });
        // The client may have gone.
        let _ = self.pages.send(Page { rows, end }).await;
    }

    /// Leaves the last page's rows in `page`. The rows are not polled after a cancellation, so that
    /// closing a result early does not fail its transaction.
    async fn read(&self, mut rows: Rows, page: &mut Vec<u8>) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            () = self.pages.closed() => Err(self.watch.reason()),
            outcome = self.encode(&mut rows, page) => outcome,
        };
        outcome.inspect_err(|error| _ = self.query.cancel(error.clone()))
    }

    async fn encode(&self, rows: &mut Rows, page: &mut Vec<u8>) -> Result<()> {
        let (schema, precision) = (rows.schema(), self.submission.sent.precision);
        let types: Vec<_> = schema.fields().iter().map(|it| Type::of(it)).collect();
        let columns = types::columns(&schema, precision).to_string();
        self.watch.columns.get_or_init(|| columns);
        let mut due = Instant::now();
        loop {
            let next = match page.is_empty() {
                true => Ok(rows.try_next().await),
                false => timeout_at(due, rows.try_next()).await,
            };
            let Ok(batch) = next else {
                self.send(page).await?;
                continue;
            };
            let Some(batch) = batch? else { return Ok(()) };
            let encoder = Encoder::new(&batch, &types, precision)?;
            for row in 0..batch.num_rows() {
                if page.len() >= PAGE_SIZE {
                    self.send(page).await?;
                    page.reserve(PAGE_SIZE + PAGE_SIZE / 16);
                }
                match page.is_empty() {
                    true => due = Instant::now() + LINGER,
                    false => page.push(b','),
                }
                encoder.write(row, page);
            }
        }
    }

    async fn send(&self, rows: &mut Vec<u8>) -> Result<()> {
        let rows = std::mem::take(rows);
        let sent = self.pages.send(Page { rows, end: None }).await;
        sent.map_err(|_| self.watch.reason())
    }
}
