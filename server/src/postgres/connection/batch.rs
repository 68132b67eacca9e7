//! Writes to one table that follow each other before a `Sync`, as one commit.
//!
//! A write waits for the next message, which shows whether more is coming. Runs of one
//! `INSERT ... VALUES` are gathered, and go to the engine as a table. If something has to run
//! before the batch is whole, it runs in a transaction that the end of the batch commits.
//!
//! As in Postgres, a run is reported complete before it is committed, and an error undoes them all.
//! The last run's report is held back until the commit, so a lone write is never reported in vain.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema};
use sandbar_common::Error;
use sandbar_engine::{Parsed, ScalarValue, Statement, TableReference, TransactionStatus};

use super::Connection;
use crate::postgres::failure::Result;
use crate::postgres::portal::{Portal, command_tag};

/// Parameters past this size are staged, and so leave memory.
const MAX_WAITING_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Batch {
    /// `None` between batches.
    table: Option<TableReference>,
    waiting: Option<Runs>,
    owns_transaction: bool,
}

struct Runs {
    statement: Parsed,
    /// How many rows each adds, if that is known beforehand.
    rows_each: Option<usize>,
    parameters: Vec<Vec<ScalarValue>>,
    bytes: usize,
    is_last_reported: bool,
}

/// What the message after a write is about.
pub enum Next {
    Statement(Parsed),
    /// The client wants its answers, and may go on.
    Pause,
    End,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.table.is_none()
    }

    fn takes(&self, statement: &Statement) -> bool {
        matches!(statement, Statement::Write(write) if self.table.as_ref() == Some(&write.table))
    }
}

impl Connection {
    /// Whether the portal is a write, which then waits for the next message.
    pub(super) fn add_to_batch(&mut self, portal: &mut Portal) -> bool {
        let Some(parsed) = portal.statement().cloned() else {
            return false;
        };
        let Statement::Write(write) = &parsed.statement else {
            return false;
        };
        if self.session.transaction_status() == TransactionStatus::Failed {
            return false;
        }
        let Ok(parameters) = portal.take_parameters() else {
            return false;
        };
        self.batch.table.get_or_insert_with(|| write.table.clone());
        let runs = self.batch.waiting.get_or_insert_with(|| Runs {
            statement: parsed.clone(),
            rows_each: write.given_rows(),
            parameters: Vec::new(),
            bytes: 0,
            is_last_reported: false,
        });
        runs.bytes += ScalarValue::size_of_vec(&parameters);
        runs.parameters.push(parameters);
        runs.is_last_reported = false;
        true
    }

    /// Does what must be done before the next message is answered.
    pub(super) async fn continue_batch(&mut self, next: Next) -> Result<()> {
        let goes_on = match &next {
            Next::Statement(next) => self.batch.takes(&next.statement),
            Next::Pause => true,
            Next::End => false,
        };
        if let (Some(runs), Next::Statement(next)) = (&mut self.batch.waiting, &next)
            && let Some(rows) = runs.rows_each
            && goes_on
            && runs.statement.text == next.text
            && runs.bytes < MAX_WAITING_BYTES
        {
            if !std::mem::replace(&mut runs.is_last_reported, true) {
                self.wire.complete(format!("INSERT 0 {rows}"))?;
            }
            return Ok(());
        }
        let is_alone = self.session.transaction_status() == TransactionStatus::Idle;
        if goes_on && is_alone {
            self.session.begin(None);
            self.batch.owns_transaction = true;
        }
        let tag = match self.batch.waiting.take() {
            Some(runs) => self.run_batch(runs).await?,
            None => None,
        };
        if !goes_on {
            if self.batch.owns_transaction {
                let commit = Parsed {
                    statement: Statement::Commit,
                    text: "COMMIT".into(),
                };
                let outcome = self.session.execute(&commit, Vec::new()).await?;
                self.wire.notify(&outcome, &self.session)?;
            }
            self.exchange.has_committed |= is_alone || self.batch.owns_transaction;
            self.batch = Batch::default();
        }
        tag.map_or(Ok(()), |tag| self.wire.complete(tag))
    }

    pub(super) fn abandon_batch(&mut self) {
        if std::mem::take(&mut self.batch).owns_transaction {
            self.session.roll_back();
        }
    }

    /// Gives the tag that the client has yet to get.
    async fn run_batch(&mut self, mut runs: Runs) -> Result<Option<String>> {
        let tag = match runs.rows_each {
            Some(rows) if runs.parameters.len() > 1 => {
                let may_widen = runs.statement.statement.only_stores_parameters();
                let batches = as_batches(runs.parameters, may_widen)?;
                let written = self
                    .session
                    .write_each(&runs.statement, batches, Vec::new());
                let outcome = written.await?;
                self.wire.notify(&outcome, &self.session)?;
                format!("INSERT 0 {}", outcome.row_count().min(rows as u64))
            }
            _ => {
                let parameters = runs.parameters.pop().unwrap_or_default();
                let outcome = self.session.execute(&runs.statement, parameters).await?;
                self.wire.notify(&outcome, &self.session)?;
                command_tag(&outcome)
            }
        };
        Ok((!runs.is_last_reported).then_some(tag))
    }
}

/// The rows in order, with a new batch wherever a column's type has to change. Drivers give each
/// number the narrowest type that holds it, and a NULL any type.
fn as_batches(rows: Vec<Vec<ScalarValue>>, may_widen: bool) -> Result<Vec<RecordBatch>, Error> {
    let type_of = |value: &ScalarValue| match may_widen && value.is_null() {
        true => DataType::Null,
        false => value.data_type(),
    };
    let (mut batches, mut alike, mut types) = (Vec::new(), Vec::new(), Vec::new());
    for row in rows {
        let own: Vec<_> = row.iter().map(type_of).collect();
        if alike.is_empty() {
            types = own;
        } else if own != types {
            let common = types.iter().zip(&own).map(|(a, b)| common_type(a, b));
            match common.collect::<Option<_>>().filter(|_| may_widen) {
                Some(common) => types = common,
                None => {
                    batches.push(as_batch(std::mem::take(&mut alike), &types)?);
                    types = own;
                }
            }
        }
        alike.push(row);
    }
    batches.push(as_batch(alike, &types)?);
    Ok(batches)
}

/// The type that holds the values of both without a change.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Decimal128, List, Null};
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Decimal128(a_digits, a_scale), Decimal128(b_digits, b_scale)) => {
            let whole = |digits: &u8, scale: &i8| digits.saturating_sub(scale.unsigned_abs());
            let scale = *a_scale.max(b_scale);
            let digits =
                whole(a_digits, a_scale).max(whole(b_digits, b_scale)) + scale.unsigned_abs();
            (digits <= DECIMAL128_MAX_PRECISION).then_some(Decimal128(digits, scale))
        }
        (List(a), List(b)) => {
            common_type(a.data_type(), b.data_type()).map(|item| DataType::new_list(item, true))
        }
        _ if a.is_signed_integer() && b.is_signed_integer() => {
            Some(std::cmp::max_by_key(a, b, |it| it.primitive_width()).clone())
        }
        _ => None,
    }
}

fn as_batch(mut rows: Vec<Vec<ScalarValue>>, types: &[DataType]) -> Result<RecordBatch, Error> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (position, common) in types.iter().enumerate() {
        let common = match (common, rows.first()) {
            (DataType::Null, Some(first)) => first[position].data_type(),
            _ => common.clone(),
        };
        let values = rows.iter_mut().map(|row| {
            match std::mem::replace(&mut row[position], ScalarValue::Null) {
                value if value.data_type() == common => Ok(value),
                value if value.is_null() => ScalarValue::try_from(&common),
                value => value.cast_to(&common),
            }
        });
        let column = ScalarValue::iter_to_array(values.collect::<Result<Vec<_>, _>>()?)?;
        fields.push(Field::new("", column.data_type().clone(), true));
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let schema = Arc::new(Schema::new(fields));
    Ok(RecordBatch::try_new_with_options(
        schema, columns, &options,
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_share_a_batch_only_where_no_digit_is_lost() {
        let decimal = |digits, scale| ScalarValue::Decimal128(Some(1), digits, scale);
        let rows = vec![
            vec![ScalarValue::Utf8(None), decimal(3, 2)],
            vec![1i16.into(), decimal(5, 0)],
            vec![1i64.into(), decimal(1, 1)],
            vec![1i64.into(), decimal(38, 0)],
        ];
        let batches = as_batches(rows.clone(), true).unwrap();
        let sizes = Vec::from_iter(batches.iter().map(RecordBatch::num_rows));
        assert_eq!(sizes, [3, 1]);
        assert_eq!(batches[0].column(0).data_type(), &DataType::Int64);
        let widened = ScalarValue::try_from_array(batches[0].column(1), 1).unwrap();
        assert_eq!(widened, ScalarValue::Decimal128(Some(100), 7, 2));
        assert_eq!(as_batches(rows, false).unwrap().len(), 4);
    }
}
