//! One client's state, and the entry point for its statements.

mod app_versions;
mod carried;
mod repeats;
mod snapshots;
mod statements;
#[cfg(test)]
mod tests;
mod transaction;
mod variables;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use sandbar_common::{Result, bail, error};
use sandbar_sql_ext::Statement;
use tokio_util::sync::CancellationToken;

use crate::rows::Reporter;
use crate::run::followed;
use crate::temporary::Temporary;
use crate::{Engine, Progress, Rows};
use app_versions::UsedVersions;
pub(crate) use app_versions::{AppVersion, app_variable};
pub use carried::Carried;
use repeats::Repeats;
pub(crate) use snapshots::Snapshots;
use transaction::Transaction;
pub(crate) use variables::Variables;

const MAX_PREPARED_STATEMENTS: usize = 10_000;

static SESSIONS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    pub user: String,
    /// `None` is the server's default, as for `schema`.
    pub catalog: Option<String>,
    pub schema: Option<String>,
    pub client: Client,
}

/// Where a session's statements come from, and what their protocol can do.
#[derive(Clone, Debug, Default)]
pub struct Client {
    /// `postgres`, `flight`, `trino` or `cli`.
    pub protocol: &'static str,
    /// What the program calls itself.
    pub source: Option<String>,
    pub address: Option<SocketAddr>,
    /// Postgres's process id. The session chooses it.
    pub pid: i32,
    /// Results may have the types that are otherwise given as text or as simpler ones.
    pub takes_every_type: bool,
    /// It gets a result's columns first, and comes back for the rows.
    pub fetches_rows_later: bool,
    /// It hands on rows as they come, so a result need not end.
    pub streams_rows: bool,
    /// It keeps its own state, as [`Carried`], and the session ends with the statement.
    pub carries_session: bool,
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
        /// Says that the write was a replay, and was skipped.
        notice: Option<String>,
    },
}

impl Outcome {
    /// How many rows a command has changed.
    pub fn row_count(&self) -> u64 {
        match self {
            Self::Done { row_count, .. } => row_count.unwrap_or(0),
            Self::Rows(_) => 0,
        }
    }

    pub fn notice(&self) -> Option<&str> {
        match self {
            Self::Done { notice, .. } => notice.as_deref(),
            Self::Rows(_) => None,
        }
    }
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
    pub client: Client,
    pub(crate) temporary: Temporary,
    /// The queries that the optimizer has accepted.
    pub(crate) optimized: Repeats,
    pub(crate) used_versions: UsedVersions,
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
    progress: Option<Reporter>,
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
        let schema = schema.to_lowercase();
        let initial = Arc::new(Variables::new(catalogs, catalog, &schema, engine.rules));
        let state = Mutex::new(State {
            variables: Arc::clone(&initial),
            initial,
            transaction: None,
            prepared: HashMap::new(),
            canceled: engine.runtime.cancellation(),
            progress: None,
        });
        Ok(Self {
            engine,
            user: options.user,
            client: Client {
                pid: (SESSIONS.fetch_add(1, Ordering::Relaxed) % i32::MAX as u32) as i32 + 1,
                ..options.client
            },
            temporary: Temporary::default(),
            optimized: Repeats::default(),
            used_versions: UsedVersions::default(),
            state,
        })
    }

    /// How far the command that is running has come. A query's is with its [`Rows`].
    pub fn progress(self: &Arc<Self>) -> Progress {
        let session = Arc::clone(self);
        Progress::reported(Arc::new(move || {
            let reporter = session.state.lock().progress.clone();
            reporter.map(|now| now()).unwrap_or_default()
        }))
    }

    pub(crate) fn report_progress(&self, reporter: Reporter) {
        self.state.lock().progress = Some(reporter);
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
        state.variables.get(name).ok().map(|(_, value)| value)
    }

    /// Applies a connection's startup parameter: like `SET`, and `RESET` comes back to it.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        self.engine
            .access
            .rights(&self.user)
            .ensure_property(name)?;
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

    /// Whether the statement is a query that follows a table.
    pub fn is_following(&self, statement: &Statement) -> bool {
        let follows = |it: &Statement| matches!(it, Statement::Query(it) if followed(it).is_some());
        match statement {
            Statement::Execute { name, .. } => self.prepared(name).is_ok_and(|it| follows(&it)),
            _ => follows(statement),
        }
    }

    /// Our name for the variable, if `name` is any spelling of `txn_app_id` or `txn_version`.
    pub fn app_variable(name: &str) -> Option<&'static str> {
        app_variable(name)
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
