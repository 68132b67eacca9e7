//! Runs statements. Any may come through the query call or the update call, and acts in that call:
//! preparing only describes it, and `DoGet` only reads.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sandbar_common::{Result, bail};
use sandbar_engine::{Outcome, Parsed, Rows, ScalarValue, Session, Statement};

use super::encode::{plain_schema, plain_type};

/// The application id and version of one call, by name.
pub type WriteOptions = Vec<(String, String)>;

/// What the query call gives. The batches have yet to be cast to the schema.
pub struct Answer {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    pub notice: Option<String>,
}

/// What the update call gives.
#[derive(Default)]
pub struct Updated {
    /// How many rows were changed, or how many a query gave.
    pub count: u64,
    pub notice: Option<String>,
}

impl Updated {
    pub async fn of(outcome: Outcome) -> Result<Self> {
        let (mut count, notice) = (outcome.row_count(), outcome.notice().map(Into::into));
        if let Outcome::Rows(mut rows) = outcome {
            while let Some(batch) = rows.try_next().await? {
                count += batch.num_rows() as u64;
            }
        }
        Ok(Self { count, notice })
    }
}

impl From<RecordBatch> for Answer {
    fn from(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: stream::iter([Ok(batch)]).boxed(),
            notice: None,
        }
    }
}

pub struct Schemas {
    pub parameters: Schema,
    /// Empty for a command, which is how drivers tell it from a query.
    pub columns: SchemaRef,
}

pub struct Prepared {
    session: Arc<Session>,
    statement: Parsed,
    /// A column for each parameter and a row for each run. Empty until something is bound.
    bound: Mutex<Vec<RecordBatch>>,
}

impl Prepared {
    pub fn new(session: Arc<Session>, sql: &str) -> Result<Self> {
        match <[_; 1]>::try_from(session.parse(sql)?) {
            Ok([statement]) => Ok(Self {
                session,
                statement,
                bound: Mutex::default(),
            }),
            Err(statements) => bail!(
                SyntaxError,
                "Flight SQL takes one statement in each call, not {}",
                statements.len()
            ),
        }
    }

    pub async fn describe(&self) -> Result<Schemas> {
        let description = self.session.describe(&self.statement, &[]).await?;
        let parameters = description
            .parameters
            .iter()
            .zip(1..)
            .map(|(data_type, position)| {
                Field::new(format!("${position}"), plain_type(data_type), true)
            });
        Ok(Schemas {
            parameters: Schema::new(parameters.collect::<Vec<_>>()),
            columns: plain_schema(description.columns.as_deref().unwrap_or(&Schema::empty())),
        })
    }

    pub fn is_of(&self, session: &Arc<Session>) -> bool {
        Arc::ptr_eq(&self.session, session)
    }

    pub fn bind(&self, parameters: Vec<RecordBatch>) {
        *self.bound.lock() = parameters;
    }

    pub async fn query(&self, options: WriteOptions) -> Result<Answer> {
        let mut runs = runs(self.bound.lock().clone());
        let (Some(parameters), None) = (runs.next(), runs.next()) else {
            bail!(
                NotSupported,
                "The query call takes exactly one row of parameters; the update call takes any number"
            );
        };
        Ok(match self.execute(parameters?, options).await? {
            Outcome::Rows(rows) => Answer {
                schema: plain_schema(&rows.schema()),
                batches: started(rows),
                notice: None,
            },
            Outcome::Done {
                row_count: None,
                notice: None,
                ..
            } => Answer {
                schema: Arc::new(Schema::empty()),
                batches: stream::empty().boxed(),
                notice: None,
            },
            Outcome::Done {
                row_count, notice, ..
            } => {
                let count = row_count.map(|it| Arc::new(Int64Array::from(vec![it as i64])));
                let count = count.map(|it| ("rows", it as ArrayRef));
                // Drivers show no metadata.
                let text = notice
                    .as_deref()
                    .map(|it| Arc::new(StringArray::from(vec![it])));
                let text = text.map(|it| ("notice", it as ArrayRef));
                let row = RecordBatch::try_from_iter(count.into_iter().chain(text))?;
                Answer {
                    notice,
                    ..Answer::from(row)
                }
            }
        })
    }

    /// Runs once for each row of `parameters`, or else of those bound earlier.
    pub async fn update(
        &self,
        mut parameters: Vec<RecordBatch>,
        options: WriteOptions,
    ) -> Result<Updated> {
        if parameters.is_empty() {
            parameters = self.bound.lock().clone();
        }
        let rows: usize = parameters.iter().map(RecordBatch::num_rows).sum();
        if let (Statement::Write(_), 2..) = (&self.statement.statement, rows) {
            let outcome = self
                .session
                .write_each(&self.statement, parameters, options);
            return Updated::of(outcome.await?).await;
        }
        let mut all = Updated::default();
        for values in runs(parameters) {
            let one = Updated::of(self.execute(values?, options.clone()).await?).await?;
            all.count += one.count;
            all.notice = one.notice.or(all.notice);
        }
        Ok(all)
    }

    async fn execute(
        &self,
        parameters: Vec<ScalarValue>,
        options: WriteOptions,
    ) -> Result<Outcome> {
        let outcome = self
            .session
            .execute_with(&self.statement, parameters, options);
        let outcome = outcome.await?;
        // Postgres says this with a tag, which Flight SQL has no place for.
        if let (Statement::Commit, Outcome::Done { command, .. }) =
            (&self.statement.statement, &outcome)
            && *command == "ROLLBACK"
        {
            bail!(
                TransactionAborted,
                "The transaction was rolled back, because one of its statements had failed"
            );
        }
        Ok(outcome)
    }
}

/// Starts the query, so that it runs while the client comes back with its ticket. A small result
/// then leaves in one write.
fn started(rows: Rows) -> BoxStream<'static, Result<RecordBatch>> {
    let mut rows = Box::pin(rows.peekable());
    rows.as_mut().peek().now_or_never();
    rows.boxed()
}

/// The parameters of each run. With nothing bound there is one run, without any.
fn runs(bound: Vec<RecordBatch>) -> BoxedRuns {
    if bound.is_empty() {
        return Box::new([Ok(Vec::new())].into_iter());
    }
    Box::new(bound.into_iter().flat_map(|batch| {
        (0..batch.num_rows()).map(move |row| {
            let columns = batch.columns().iter();
            columns
                .map(|column| Ok(ScalarValue::try_from_array(column, row)?))
                .collect()
        })
    }))
}

type BoxedRuns = Box<dyn Iterator<Item = Result<Vec<ScalarValue>>> + Send>;
