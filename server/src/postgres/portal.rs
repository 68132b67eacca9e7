//! A statement with its parameters, on its way from bound to finished.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::array::timezone::Tz;
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use pgwire::api::Type;
use pgwire::messages::data::RowDescription;
use sandbar_engine::{Outcome, Parsed, Rows, ScalarValue, Session};

use super::failure::{Failure, Result, WRONG_STATE};
use super::request::Formats;
use super::wire::Wire;
use super::{encode, types};
use crate::text::Column;

pub struct Portal {
    /// `None` for an empty query.
    statement: Option<Parsed>,
    formats: Formats,
    /// The types that the client will decode the rows by, if it has been told any.
    described_columns: Option<Vec<Type>>,
    state: State,
    life: Life,
}

enum State {
    Bound(Vec<ScalarValue>),
    Streaming(Cursor),
    /// A `FETCH` that has this many rows still to send.
    Fetching(u64),
    /// It failed, or it was a command and has been answered. It must not act again.
    Spent,
}

#[derive(PartialEq)]
enum Life {
    Transaction,
    /// `WITH HOLD`, in a transaction that may yet be rolled back.
    SessionIfCommitted,
    Session,
}

impl Portal {
    pub fn new(
        statement: Option<Parsed>,
        parameters: Vec<ScalarValue>,
        formats: Formats,
        described_columns: Option<Vec<Type>>,
    ) -> Self {
        Self {
            statement,
            formats,
            described_columns,
            state: State::Bound(parameters),
            life: Life::Transaction,
        }
    }

    pub fn statement(&self) -> Option<&Parsed> {
        self.statement.as_ref()
    }

    pub fn formats(&self) -> &Formats {
        &self.formats
    }

    /// For the one time that the statement runs.
    pub fn take_parameters(&mut self) -> Result<Vec<ScalarValue>> {
        match mem::replace(&mut self.state, State::Spent) {
            State::Bound(parameters) => Ok(parameters),
            _ => Err(already_run()),
        }
    }

    pub fn cursor(&mut self) -> Result<&mut Cursor> {
        match &mut self.state {
            State::Streaming(cursor) if !cursor.has_failed => Ok(cursor),
            _ => Err(already_run()),
        }
    }

    pub fn rows_to_fetch(&self) -> Option<u64> {
        match self.state {
            State::Fetching(left) => Some(left),
            _ => None,
        }
    }

    pub fn suspend_fetch(&mut self, left: u64) {
        self.state = State::Fetching(left);
    }

    pub fn hold(&mut self, is_committed: bool) {
        self.life = match is_committed {
            true => Life::Session,
            false => Life::SessionIfCommitted,
        };
    }

    /// Called as a transaction ends.
    pub fn outlives_transaction(&mut self, has_committed: bool) -> bool {
        if has_committed && self.life == Life::SessionIfCommitted {
            self.life = Life::Session;
        }
        self.life == Life::Session
    }

    /// Plans the statement, if it is a query and that is not done.
    pub async fn start_query(&mut self, session: &Arc<Session>, wire: &mut Wire) -> Result<()> {
        let (Some(parsed), State::Bound(parameters)) = (&self.statement, &mut self.state) else {
            return Ok(());
        };
        if !session.is_query(&parsed.statement) {
            return Ok(());
        }
        let running = session.execute(parsed, mem::take(parameters));
        self.state = State::Spent;
        if let Outcome::Rows(rows) = wire.while_connected(running).await?? {
            let described = self.described_columns.as_ref();
            if described.is_some_and(|it| *it != types::of_columns(&rows.schema())) {
                return Err(Failure::StalePlan);
            }
            self.state = State::Streaming(Cursor::new(rows, session.time_zone().parse()?));
        }
        Ok(())
    }

    /// The columns, if it returns rows. Nothing acts.
    pub async fn describe(
        &mut self,
        session: &Arc<Session>,
        wire: &mut Wire,
    ) -> Result<Option<RowDescription>> {
        // The client has this description to go by instead of an earlier one.
        self.described_columns = None;
        // One plan then serves to describe and to run.
        self.start_query(session, wire).await?;
        let State::Streaming(cursor) = &self.state else {
            return Ok(None);
        };
        types::row_description(&cursor.schema(), &self.formats).map(Some)
    }

    pub async fn execute(
        &mut self,
        session: &Arc<Session>,
        wire: &mut Wire,
        max_rows: Option<u64>,
    ) -> Result<()> {
        self.start_query(session, wire).await?;
        if let State::Streaming(cursor) = &mut self.state
            && !cursor.has_failed
        {
            let sent = cursor.send(wire, &self.formats, max_rows.unwrap_or(u64::MAX));
            return match sent.await? {
                sent if Some(sent) == max_rows => wire.suspend(),
                sent => wire.complete(format!("SELECT {sent}")),
            };
        }
        let parameters = self.take_parameters()?;
        let parsed = self.statement().ok_or_else(already_run)?;
        // A client may send a command and leave without waiting.
        let outcome = session.execute(parsed, parameters).await?;
        wire.notify(&outcome, session)?;
        wire.complete(command_tag(&outcome))
    }
}

pub fn command_tag(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Done {
            command,
            row_count: Some(count),
            ..
        } => format!("{command} {count}"),
        Outcome::Done { command, .. } => (*command).to_owned(),
        Outcome::Rows(_) => "SELECT".to_owned(),
    }
}

fn already_run() -> Failure {
    Failure::new(WRONG_STATE, "The portal has already been run")
}

/// A position in a query's result. It holds one batch, and takes the next when that is sent.
pub struct Cursor {
    rows: Rows,
    zone: Tz,
    batch: Option<RecordBatch>,
    unsent: Range<usize>,
    /// The batch, ready to be written in these formats.
    encoded: Option<(Formats, Vec<Column>)>,
    position: u64,
    /// The end of its rows is then not the end of the result.
    has_failed: bool,
}

impl Cursor {
    fn new(rows: Rows, zone: Tz) -> Self {
        Self {
            rows,
            zone,
            batch: None,
            unsent: 0..0,
            encoded: None,
            position: 0,
            has_failed: false,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    /// How many rows are behind it.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Returns how many rows it sent, which is under `limit` only at the end.
    pub async fn send(&mut self, wire: &mut Wire, formats: &Formats, limit: u64) -> Result<u64> {
        let start = self.position;
        while let Some(rows) = self.advance(wire, limit - (self.position - start)).await? {
            let sent = self.send_rows(wire, formats, rows).await;
            self.has_failed = sent.is_err();
            sent?;
        }
        Ok(self.position - start)
    }

    /// Likewise, without sending them.
    pub async fn skip(&mut self, wire: &mut Wire, limit: u64) -> Result<u64> {
        let start = self.position;
        while self
            .advance(wire, limit - (self.position - start))
            .await?
            .is_some()
        {}
        Ok(self.position - start)
    }

    /// Moves past up to `limit` rows of one batch, and gives their range in it.
    async fn advance(&mut self, wire: &mut Wire, limit: u64) -> Result<Option<Range<usize>>> {
        if limit == 0 {
            return Ok(None);
        }
        while self.unsent.is_empty() {
            (self.batch, self.encoded) = (None, None);
            let Some(batch) = wire.while_connected(self.rows.next()).await? else {
                return Ok(None);
            };
            self.has_failed = batch.is_err();
            self.unsent = 0..self.batch.insert(batch?).num_rows();
        }
        let count = limit.min(self.unsent.len() as u64);
        let start = self.unsent.start;
        self.unsent.start += count as usize;
        self.position += count;
        Ok(Some(start..self.unsent.start))
    }

    async fn send_rows(
        &mut self,
        wire: &mut Wire,
        formats: &Formats,
        rows: Range<usize>,
    ) -> Result<()> {
        let Some(batch) = &self.batch else {
            return Ok(());
        };
        let columns = match self.encoded.take() {
            Some((own, columns)) if own == *formats => columns,
            _ => {
                let each = formats.for_values(batch.num_columns())?;
                encode::columns(&self.rows.schema(), batch, &each, self.zone)?
            }
        };
        for row in rows {
            encode::write_row(&columns, row, &mut wire.output)?;
            if wire.is_full() {
                wire.flush().await?;
            }
        }
        self.encoded = Some((formats.clone(), columns));
        Ok(())
    }
}
