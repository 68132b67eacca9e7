//! One client's state, and the entry point for its statements.

mod snapshots;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use parking_lot::Mutex;
use sandbar_common::{Error, ErrorKind, Result, bail, error};
use sandbar_sql_ext::Statement;
use tokio_util::sync::CancellationToken;

use crate::run::{Request, Response};
use crate::running::Running;
use crate::{Engine, Rows};
pub(crate) use snapshots::Snapshots;
pub(crate) use variables::Variables;

const MAX_PREPARED_STATEMENTS: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    pub user: String,
    /// `None` is the server's default, as for `schema`.
    pub catalog: Option<String>,
    pub schema: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Description {
    pub parameters: Vec<DataType>,
    /// `None` for a command.
    pub columns: Option<SchemaRef>,
}

pub enum Outcome {
    Rows(Rows),
    Done {
        /// Postgres's tag, such as `CREATE SCHEMA`.
        command: &'static str,
        row_count: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    Open,
    Failed,
}

pub struct Session {
    pub(crate) engine: Arc<Engine>,
    pub(crate) user: String,
    state: Mutex<State>,
}

struct State {
    variables: Arc<Variables>,
    /// What `RESET` goes back to.
    initial: Arc<Variables>,
    transaction: Option<Transaction>,
    /// Those of `PREPARE`. The protocols keep their own.
    prepared: HashMap<String, Arc<Statement>>,
    /// Shared by the statements that began since the last cancellation.
    canceled: CancellationToken,
}

/// A transaction only reads. It keeps each table at the version that it first saw.
struct Transaction {
    snapshots: Arc<Snapshots>,
    /// What a rollback goes back to.
    variables: Arc<Variables>,
    has_failed: bool,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, options: SessionOptions) -> Result<Self> {
        let catalogs = &engine.catalogs;
        let catalog = match &options.catalog {
            Some(name) => Some(catalogs.get(&name.to_lowercase())?.name()),
            None => catalogs.default_catalog(),
        };
        let schema = options
            .schema
            .as_deref()
            .unwrap_or(catalogs.default_schema());
        let initial = Arc::new(Variables::new(
            catalog,
            &schema.to_lowercase(),
            engine.rules,
        ));
        let state = Mutex::new(State {
            variables: Arc::clone(&initial),
            initial,
            transaction: None,
            prepared: HashMap::new(),
            canceled: engine.runtime.cancellation(),
        });
        Ok(Self {
            engine,
            user: options.user,
            state,
        })
    }

    /// The statement's parameters and columns. `declared` has the types that the client has fixed.
    /// This never acts.
    pub async fn describe(
        self: &Arc<Self>,
        statement: &Statement,
        declared: &[Option<DataType>],
    ) -> Result<Description> {
        let describe = async {
            let (running, request) = self.admit(statement, None)?;
            let (statement, declared) = (statement.clone(), declared.to_vec());
            running
                .spawn(async move { request.describe(&statement, declared).await })
                .await
        };
        describe.await.inspect_err(|error| self.on_error(error))
    }

    /// On return a command has acted. A query is planned on its snapshots, and starts when its
    /// rows are first polled.
    pub async fn execute(
        self: &Arc<Self>,
        statement: &Statement,
        parameters: Vec<ScalarValue>,
    ) -> Result<Outcome> {
        let execute = async {
            let (running, request) = self.admit(statement, Some(parameters))?;
            let statement = statement.clone();
            let response = running.spawn(async move { request.execute(&statement).await });
            Ok(match response.await? {
                Response::Done(command) => Outcome::Done {
                    command,
                    row_count: None,
                },
                Response::Rows(output) => {
                    let session = Arc::clone(self);
                    Outcome::Rows(Rows::new(output, running, move |error| {
                        session.on_error(error)
                    }))
                }
            })
        };
        execute.await.inspect_err(|error| self.on_error(error))
    }

    /// Makes the statements that are running now fail. Later ones are not affected.
    pub fn cancel(&self) {
        let next = self.engine.runtime.cancellation();
        std::mem::replace(&mut self.state.lock().canceled, next).cancel();
    }

    pub fn catalog(&self) -> Option<String> {
        self.state.lock().variables.catalog.clone()
    }

    pub fn schema(&self) -> Option<String> {
        Some(self.state.lock().variables.schema().to_owned())
    }

    pub fn time_zone(&self) -> String {
        self.state.lock().variables.time_zone().to_owned()
    }

    /// What `SHOW name` gives, if there is such a variable.
    pub fn variable(&self, name: &str) -> Option<String> {
        let state = self.state.lock();
        state
            .variables
            .get(name)
            .ok()
            .map(|(_, value)| value.to_owned())
    }

    /// Applies a connection's startup parameter: like `SET`, and `RESET` comes back to it.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let mut state = self.state.lock();
        Arc::make_mut(&mut state.initial).set(name, value)?;
        Arc::make_mut(&mut state.variables).set(name, value)
    }

    /// Whether the statement returns rows. Such a statement does nothing else.
    pub fn is_query(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Execute { name, .. } => self
                .prepared(name)
                .is_ok_and(|prepared| prepared.is_query()),
            _ => statement.is_query(),
        }
    }

    /// The statement to which `PREPARE` gave this name.
    pub fn prepared(&self, name: &str) -> Result<Arc<Statement>> {
        let found = self
            .state
            .lock()
            .prepared
            .get(&name.to_lowercase())
            .cloned();
        found.ok_or_else(|| error!(NotFound, "Prepared statement not found: {name}"))
    }

    pub(crate) fn prepare(&self, name: &str, statement: &Arc<Statement>) -> Result<()> {
        let prepared = &mut self.state.lock().prepared;
        if prepared.len() >= MAX_PREPARED_STATEMENTS && !prepared.contains_key(name) {
            bail!(
                GenericUserError,
                "A session can hold at most {MAX_PREPARED_STATEMENTS} prepared statements. Deallocate some"
            );
        }
        prepared.insert(name.to_owned(), Arc::clone(statement));
        Ok(())
    }

    /// `None` is all of them.
    pub(crate) fn deallocate(&self, name: Option<&str>) {
        let prepared = &mut self.state.lock().prepared;
        match name {
            Some(name) => drop(prepared.remove(&name.to_lowercase())),
            None => prepared.clear(),
        }
    }

    pub(crate) fn initial_variables(&self) -> Arc<Variables> {
        Arc::clone(&self.state.lock().initial)
    }

    pub fn transaction_status(&self) -> TransactionStatus {
        match &self.state.lock().transaction {
            None => TransactionStatus::Idle,
            Some(transaction) if transaction.has_failed => TransactionStatus::Failed,
            Some(_) => TransactionStatus::Open,
        }
    }

    /// Reports an error that arose outside the session, such as in parsing.
    pub fn fail_transaction(&self) {
        if let Some(transaction) = &mut self.state.lock().transaction {
            transaction.has_failed = true;
        }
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

    fn admit(
        self: &Arc<Self>,
        statement: &Statement,
        parameters: Option<Vec<ScalarValue>>,
    ) -> Result<(Running, Request)> {
        let state = self.state.lock();
        let running = self.engine.runtime.admit(state.canceled.clone())?;
        let transaction = state.transaction.as_ref();
        if transaction.is_some_and(|transaction| transaction.has_failed)
            && !matches!(statement, Statement::Commit | Statement::Rollback)
        {
            bail!(
                TransactionAborted,
                "Current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        let pinned = transaction.map(|transaction| Arc::clone(&transaction.snapshots));
        let variables = Arc::clone(&state.variables);
        Ok((
            running,
            Request::new(Arc::clone(self), variables, pinned, parameters),
        ))
    }

    /// As in Postgres, this does nothing inside a transaction.
    pub(crate) fn begin(&self) {
        let mut state = self.state.lock();
        let variables = Arc::clone(&state.variables);
        state.transaction.get_or_insert_with(|| Transaction {
            snapshots: Arc::default(),
            variables,
            has_failed: false,
        });
    }

    /// Returns the tag of what happened: to commit a failed transaction is to roll it back.
    pub(crate) fn end_transaction(&self, wants_commit: bool) -> &'static str {
        let mut state = self.state.lock();
        match state.transaction.take() {
            Some(transaction) if transaction.has_failed || !wants_commit => {
                state.variables = transaction.variables;
                "ROLLBACK"
            }
            _ if wants_commit => "COMMIT",
            _ => "ROLLBACK",
        }
    }

    /// `change` gets the current variables and the initial ones.
    pub(crate) fn update_variables(
        &self,
        change: impl FnOnce(&mut Variables, &Variables) -> Result<()>,
    ) -> Result<()> {
        let State {
            variables, initial, ..
        } = &mut *self.state.lock();
        change(Arc::make_mut(variables), initial)
    }
}
