//! The entry points for a session's statements.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use sandbar_common::{Error, ErrorKind, Result, bail};
use sandbar_sql_ext::{Parsed, Statement, parse};

use super::transaction::Unfinished;
use super::{Description, Outcome, Session, State, app_variable};
use crate::queries::{Lane, Record, Submission};
use crate::run::{Request, Response, ensure_parameter_count};
use crate::{QueryHandle, Rows};

impl Session {
    /// Like [`parse`], but text that is refused counts as a failed statement of this session.
    pub fn parse(&self, sql: &str) -> Result<Vec<Parsed>> {
        parse(sql).inspect_err(|error| _ = self.refuse(sql, error))
    }

    /// Lists a statement that was refused before it could be submitted.
    pub fn refuse(&self, sql: &str, error: &Error) -> QueryHandle {
        let record = self.record(&self.state.lock(), &sql.into());
        self.engine.registry.add(&record);
        record.end(Some(error));
        QueryHandle(record)
    }

    /// The statement's parameters and columns. `declared` has the types that the client has fixed.
    /// This never acts, so it takes no turn and is not listed.
    pub async fn describe(
        self: &Arc<Self>,
        parsed: &Parsed,
        declared: &[Option<DataType>],
    ) -> Result<Description> {
        let describe = async {
            let request = self.request(parsed, None).1?;
            let running = request.running.clone();
            let (statement, declared) = (parsed.statement.clone(), declared.to_vec());
            running
                .spawn(async move { request.describe(&statement, declared).await })
                .await
        };
        describe.await.inspect_err(|error| self.on_error(error))
    }

    /// On return a command has acted. A query is planned on its snapshots, and has started.
    pub async fn execute(
        self: &Arc<Self>,
        parsed: &Parsed,
        parameters: Vec<ScalarValue>,
    ) -> Result<Outcome> {
        self.submit(parsed, parameters).1.await
    }

    /// `options` give `txn_app_id` and `txn_version` for this statement alone.
    pub async fn execute_with(
        self: &Arc<Self>,
        parsed: &Parsed,
        parameters: Vec<ScalarValue>,
        options: Vec<(String, String)>,
    ) -> Result<Outcome> {
        self.submit_with(parsed, parameters, options).1.await
    }

    /// [`Self::execute`] in two steps. The statement is listed as queued at once, and asks for its
    /// turn when the future is first polled.
    pub fn submit(
        self: &Arc<Self>,
        parsed: &Parsed,
        parameters: Vec<ScalarValue>,
    ) -> (
        QueryHandle,
        impl Future<Output = Result<Outcome>> + Send + use<>,
    ) {
        self.submit_with(parsed, parameters, Vec::new())
    }

    pub(crate) fn submit_with(
        self: &Arc<Self>,
        parsed: &Parsed,
        parameters: Vec<ScalarValue>,
        options: Vec<(String, String)>,
    ) -> (
        QueryHandle,
        impl Future<Output = Result<Outcome>> + Send + use<>,
    ) {
        let (record, request) = self.listed_request(parsed, parameters, options);
        let (session, statement) = (Arc::clone(self), parsed.statement.clone());
        let outcome = async move {
            let execute = async {
                let request = request?;
                let lane = Lane::of(&statement, &request);
                let acts = !session.is_query(&statement);
                let execute = |request| outcome(request, statement);
                session.run(request, lane, acts, execute).await
            };
            execute.await.inspect_err(|error| session.on_error(error))
        };
        (QueryHandle(record), outcome)
    }

    /// Runs a write for each row of `runs`, which have a column for each parameter, and all of them
    /// as one change. `options` are as for [`Self::execute_with`].
    pub async fn write_each(
        self: &Arc<Self>,
        parsed: &Parsed,
        runs: Vec<RecordBatch>,
        options: Vec<(String, String)>,
    ) -> Result<Outcome> {
        let execute = async {
            let Statement::Write(write) = parsed.statement.clone() else {
                bail!(NotSupported, "Only a write can run for many rows at once");
            };
            for batch in &runs {
                ensure_parameter_count(&parsed.statement, batch.num_columns())?;
            }
            let request = self.listed_request(parsed, Vec::new(), options).1?;
            let write_each = |mut request: Request| async move {
                let count = request.write_each(&write, &runs).await?;
                Ok(done(&request, write.verb().name(), Some(count)))
            };
            self.run(request, Lane::General, true, write_each).await
        };
        execute.await.inspect_err(|error| self.on_error(error))
    }

    /// Does `work` on the query runtime, in its turn. A statement that `acts` ends with it.
    pub(crate) async fn run<T, F>(
        self: &Arc<Self>,
        request: Request,
        lane: Lane,
        acts: bool,
        work: impl FnOnce(Request) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let running = request.running.clone();
        let record = running.record();
        let mut unfinished = Unfinished(acts.then_some(self));
        let run = async {
            running.clone().unless_canceled(record.enter(lane)).await?;
            if acts {
                record.watch(self.progress());
            }
            running.spawn(work(request)).await
        };
        let outcome = run.await;
        unfinished.0 = None;
        if acts || outcome.is_err() {
            record.end(outcome.as_ref().err());
        }
        if acts {
            self.state.lock().progress = None;
        }
        outcome
    }

    fn record(&self, state: &State, text: &Arc<str>) -> Arc<Record> {
        let registry = &self.engine.registry;
        let submission = Submission {
            text,
            user: &self.user,
            client: &self.client,
            catalog: state.variables.catalog.as_deref(),
            schema: state.variables.schema(),
            limits: registry.limits.lowered_by(&state.variables),
            canceled: state.canceled.child_token(),
        };
        Arc::new(Record::new(registry, submission))
    }

    fn listed_request(
        self: &Arc<Self>,
        parsed: &Parsed,
        parameters: Vec<ScalarValue>,
        options: Vec<(String, String)>,
    ) -> (Arc<Record>, Result<Request>) {
        let (record, request) = self.request(parsed, Some(parameters));
        self.engine.registry.add(&record);
        let fail = |error: &Error| _ = record.end(Some(error));
        let request = request.inspect_err(fail).and_then(|mut request| {
            set_options(&mut request, options).inspect_err(fail)?;
            Ok(request)
        });
        (record, request)
    }

    /// Even a statement that is refused has a record.
    pub(crate) fn request(
        self: &Arc<Self>,
        Parsed { statement, text }: &Parsed,
        parameters: Option<Vec<ScalarValue>>,
    ) -> (Arc<Record>, Result<Request>) {
        let state = self.state.lock();
        let (record, variables) = (self.record(&state, text), Arc::clone(&state.variables));
        let transaction = state.transaction.as_ref();
        let has_failed = transaction.is_some_and(|transaction| transaction.has_failed);
        let staging = transaction.map(|transaction| Arc::clone(&transaction.staging));
        drop(state);
        let request = || {
            if has_failed && !statement.runs_after_failure() {
                bail!(
                    TransactionAborted,
                    "Current transaction is aborted, commands ignored until end of transaction block"
                );
            }
            let running = self.engine.runtime.admit(Arc::clone(&record))?;
            let mut request =
                Request::new(Arc::clone(self), running, variables, staging, parameters);
            request.pipeline = Arc::new(request.pipeline.for_statement(&record)?);
            Ok(request)
        };
        let request = request();
        (record, request)
    }

    fn on_error(&self, error: &Error) {
        if matches!(
            error.code().kind(),
            ErrorKind::Internal | ErrorKind::External
        ) {
            tracing::warn!(user = self.user, "Statement failed: {error}");
        }
        self.fail_transaction();
    }
}

/// Runs on the query runtime, where a query then starts without another change of thread.
async fn outcome(request: Request, statement: Statement) -> Result<Outcome> {
    let (command, row_count) = match request.execute(&statement).await? {
        Response::Done(command) => (command, None),
        Response::Count(command, count) => (command, Some(count)),
        Response::Rows(output) => {
            let session = Arc::clone(&request.session);
            let on_error = move |error: &Error| session.on_error(error);
            return Ok(Outcome::Rows(Rows::new(output, &request.running, on_error)));
        }
    };
    Ok(done(&request, command, row_count))
}

fn done(request: &Request, command: &'static str, row_count: Option<u64>) -> Outcome {
    let notice = request.skipped.get().cloned();
    // A write that loses a race is known as a replay only after it has counted its rows.
    let row_count = row_count.map(|count| if notice.is_some() { 0 } else { count });
    request.running.record().add_rows(row_count.unwrap_or(0));
    Outcome::Done {
        command,
        row_count,
        notice,
    }
}

fn set_options(request: &mut Request, options: Vec<(String, String)>) -> Result<()> {
    for (name, value) in options {
        let Some(name) = app_variable(&name) else {
            bail!(
                NotSupported,
                "The option '{name}' is not supported. There are txn_app_id and txn_version"
            );
        };
        request.rights().ensure_property(name)?;
        Arc::make_mut(&mut request.variables).set(name, &value)?;
    }
    Ok(())
}
