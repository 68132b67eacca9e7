//! `COPY FROM STDIN` and `COPY TO STDOUT`.
//!
//! On the way in, [`records`] cuts the data into values and [`rows`] makes batches of them, as the
//! engine's writer asks for more. On the way out, [`lines`] writes a message for each row.

mod lines;
mod records;
mod rows;

use std::future::pending;
use std::pin::pin;

use arrow::datatypes::Schema;
use bytes::Bytes;
use futures::StreamExt;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use sandbar_common::{bail, error};
use sandbar_engine::postgres::{Columns, CopyFormat, CopyOptions};
use sandbar_engine::{Load, Outcome, Parsed, ScalarValue, TableReference, TransactionStatus};
use tokio::sync::mpsc;

use super::{Connection, Patience};
use crate::postgres::failure::Result;
use crate::postgres::request::{Format, violation};
use crate::postgres::wire::Wire;
use crate::postgres::{encode, types};
use lines::Lines;
use rows::RowReader;

/// What opens the binary format. Flags and the length of an extension follow it.
const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// How many of the client's messages may wait for the writer.
const QUEUED_MESSAGES: usize = 2;

impl Connection {
    pub(super) async fn copy_in(
        &mut self,
        copy: &Parsed,
        table: &TableReference,
        options: &CopyOptions,
    ) -> Result<()> {
        let description = self.wire.while_connected(self.session.describe(copy, &[]));
        let Some(columns) = description.await??.columns else {
            bail!(Internal, "The target of COPY has no columns");
        };
        let reader = RowReader::new(table, &columns, options, self.session.time_zone().parse()?)?;
        let (format, count, formats) = announcement(&columns, options)?;
        self.wire
            .send(CopyInResponse::new(format, count, formats))?;
        self.wire.flush().await?;

        // The Sync that follows an Execute must be passed over before an error can be answered.
        let mut data = next_data(&self.patience, &mut self.wire).await?;
        let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES);
        let (schema, batches) = (reader.schema(), reader.batches(receiver));
        let mut insert = pin!(self.session.load(
            &copy.text,
            table.clone(),
            Load::Append,
            Vec::new(),
            schema,
            batches
        ));
        let upload = async {
            loop {
                let is_last = data.is_none();
                if sender.send(data).await.is_err() || is_last {
                    // The insert has the last word.
                    return pending::<Result<Outcome>>().await;
                }
                data = next_data(&self.patience, &mut self.wire).await?;
            }
        };
        let outcome = tokio::select! {
            outcome = &mut insert => outcome?,
            failure = upload => failure?,
        };
        self.exchange.has_committed |= self.session.transaction_status() == TransactionStatus::Idle;
        self.wire.notify(&outcome, &self.session)?;
        self.wire.complete(format!("COPY {}", outcome.row_count()))
    }

    pub(super) async fn copy_out(
        &mut self,
        query: &Parsed,
        parameters: Vec<ScalarValue>,
        options: &CopyOptions,
    ) -> Result<()> {
        let planned = self
            .wire
            .while_connected(self.session.execute(query, parameters));
        let Outcome::Rows(mut rows) = planned.await?? else {
            bail!(Internal, "The query of COPY has no rows");
        };
        let (schema, zone) = (rows.schema(), self.session.time_zone().parse()?);
        let mut lines = Lines::new(&schema, options)?;
        let (format, count, formats) = announcement(&schema, options)?;
        self.wire
            .send(CopyOutResponse::new(format, count, formats))?;
        lines.write_header(&schema, &mut self.wire.output)?;
        let formats = vec![value_format(options); schema.fields().len()];
        let mut count = 0;
        while let Some(batch) = self.wire.while_connected(rows.next()).await? {
            let batch = batch?;
            let columns = encode::columns(&schema, &batch, &formats, zone)?;
            for row in 0..batch.num_rows() {
                lines.write_row(&columns, row, &mut self.wire.output)?;
                if self.wire.is_full() {
                    self.wire.flush().await?;
                }
            }
            count += batch.num_rows();
        }
        lines.write_trailer(&mut self.wire.output)?;
        self.wire.send(CopyDone::new())?;
        self.wire.complete(format!("COPY {count}"))
    }
}

/// `None` when the client has sent all.
async fn next_data(patience: &Patience, wire: &mut Wire) -> Result<Option<Bytes>> {
    loop {
        match patience.receive(wire).await? {
            (b'd', data) => return Ok(Some(data)),
            (b'c', _) => return Ok(None),
            (b'f', reason) => {
                let reason = String::from_utf8_lossy(&reason);
                let reason = reason.trim_end_matches('\0');
                bail!(UserCanceled, "The client ended the COPY: {reason:.200}");
            }
            (b'H' | b'S', _) => {}
            (kind, _) => {
                let kind = char::from(kind);
                return Err(violation(format!("Message type {kind:?} during a COPY")));
            }
        }
    }
}

fn value_format(options: &CopyOptions) -> Format {
    match options.format {
        CopyFormat::Binary => Format::Binary,
        CopyFormat::Text | CopyFormat::Csv => Format::Text,
    }
}

/// The format of the whole, the number of columns, and the format of each.
fn announcement(schema: &Schema, options: &CopyOptions) -> Result<(i8, i16, Vec<i16>)> {
    let (format, count) = (value_format(options), types::column_count(schema)?);
    Ok((format as i8, count, vec![format as i16; count as usize]))
}

/// For each column, whether the option names it.
fn chosen(option: &Columns, schema: &Schema) -> Result<Vec<bool>> {
    let own = Vec::from_iter(schema.fields().iter().map(|it| it.name().to_lowercase()));
    let Columns::Named(names) = option else {
        return Ok(vec![true; own.len()]);
    };
    match names.iter().find(|name| !own.contains(name)) {
        Some(name) => {
            Err(error!(ColumnNotFound, "Column '{name}' is not among those copied").into())
        }
        None => Ok(own.iter().map(|name| names.contains(name)).collect()),
    }
}
