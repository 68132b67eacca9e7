//! Runs one statement: the dispatch, and then a file for each family.

pub(crate) mod arguments;
mod commands;
mod explain;
mod follow;
pub(crate) mod information_schema;
pub(crate) mod listing;
mod prepared;
mod query;
mod relations;
mod show;
mod show_create;
mod table_functions;
mod upload;
mod views;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, SchemaReference, TableReference};
use sandbar_catalog::{Catalog, Catalogs};
use sandbar_common::{Result, TableName, bail};
use sandbar_sql_ext::postgres::Command;
use sandbar_sql_ext::{Statement, Zone};

use crate::pipeline::Pipeline;
use crate::rows::{Output, Reporter};
use crate::running::Running;
use crate::session::{Snapshots, Variables};
use crate::write::Staging;
use crate::{Description, Session, system, temporary};
pub(crate) use follow::followed;
pub(crate) use query::Analyzed;
pub(crate) use relations::infer_parameter_types as infer_relation_parameters;
pub(crate) use upload::Upload;
pub(crate) use views::Scope;

/// One run of one statement, with the session as it was when the run began.
pub(crate) struct Request {
    pub session: Arc<Session>,
    pub variables: Arc<Variables>,
    pub pipeline: Arc<Pipeline>,
    pub start_time: DateTime<Utc>,
    /// What the statement's expressions see of the session.
    pub context: Arc<sandbar_sql_ext::Session>,
    /// `None` while the statement is only described.
    pub parameters: Option<Vec<ScalarValue>>,
    pub running: Running,
    /// That of the open transaction, or else the statement's own.
    pub staging: Arc<Staging>,
    is_in_transaction: bool,
    pub old_versions: Snapshots,
    /// Fixed as the run begins, so that a name is the same table to the access check and to the act.
    pub temporary_names: BTreeSet<String>,
    /// The rows that the client is sending.
    pub upload: OnceLock<Arc<dyn TableProvider>>,
    /// What to tell the client, if the write has turned out to be a replay.
    pub skipped: OnceLock<String>,
}

pub(crate) enum Response {
    Rows(Output),
    /// With Postgres's tag for the command.
    Done(&'static str),
    /// With the tag, and how many rows were written.
    Count(&'static str, u64),
}

impl Request {
    pub fn new(
        session: Arc<Session>,
        running: Running,
        variables: Arc<Variables>,
        transaction: Option<Arc<Staging>>,
        parameters: Option<Vec<ScalarValue>>,
    ) -> Self {
        let start_time = Utc::now();
        let context = sandbar_sql_ext::Session {
            zone: Zone::parse(variables.time_zone()).unwrap_or(Zone::UTC),
            start_micros: start_time.timestamp_micros(),
            user: session.user.clone(),
            max_recursion_depth: variables.max_recursion_depth(),
            catalog: variables.catalog.clone(),
            schema: Some(variables.schema().to_owned()).filter(|schema| !schema.is_empty()),
            ..Default::default()
        };
        let is_in_transaction = transaction.is_some();
        let staging =
            transaction.unwrap_or_else(|| Arc::new(Staging::new(variables.is_read_only())));
        Self {
            context: Arc::new(context),
            pipeline: session
                .engine
                .pipeline(variables.time_zone(), variables.rules()),
            temporary_names: session.temporary.names(&staging),
            upload: OnceLock::new(),
            skipped: OnceLock::new(),
            is_in_transaction,
            staging,
            session,
            running,
            variables,
            start_time,
            parameters,
            old_versions: Snapshots::default(),
        }
        .with_directory()
    }

    pub async fn describe(
        &self,
        statement: &Statement,
        types: Vec<Option<DataType>>,
    ) -> Result<Description> {
        let describe = async {
            let placed = self.placed(statement).await?;
            let statement = placed.as_ref().unwrap_or(statement);
            self.authorize(statement).await?;
            self.describe_allowed(statement, types).await
        };
        describe.await.map_err(|error| self.redact(error))
    }

    pub async fn execute(&self, statement: &Statement) -> Result<Response> {
        let execute = async {
            let may_lose = self.may_lose_to_compaction(statement);
            self.staging.snapshots.set_claiming(may_lose);
            ensure_parameter_count(statement, self.values().len())?;
            let placed = self.placed(statement).await?;
            let statement = placed.as_ref().unwrap_or(statement);
            self.authorize(statement).await?;
            self.execute_allowed(statement).await
        };
        execute.await.map_err(|error| self.redact(error))
    }

    async fn describe_allowed(
        &self,
        statement: &Statement,
        mut types: Vec<Option<DataType>>,
    ) -> Result<Description> {
        types.resize(statement.parameter_count().max(types.len()), None);
        let columns = match statement {
            Statement::Query(query) => Some(self.describe_query(query, &mut types).await?),
            Statement::Explain { query, .. } => {
                self.describe_query(query, &mut types).await?;
                Some(explain::schema())
            }
            Statement::Write(write) => self
                .describe_write(write, &mut types)
                .await
                .map(|()| None)?,
            Statement::ExplainWrite(write) => {
                self.describe_write(write, &mut types).await?;
                Some(explain::schema())
            }
            Statement::Show(show) => Some(self.show(show).await?.schema),
            Statement::Maintain(it) => self.describe_maintenance(it, &mut types).await?,
            Statement::Ddl(ddl) => {
                if let Some(query) = ddl.query().filter(|_| !types.is_empty()) {
                    self.describe_query(query, &mut types).await?;
                }
                None
            }
            Statement::CreateUntilCommit(ddl) => {
                return Box::pin(self.describe(&Statement::Ddl(Arc::clone(ddl)), types)).await;
            }
            Statement::Postgres(command) => match (command.as_ref(), command.query()) {
                (Command::CopyIn { table, columns, .. }, _) => {
                    Some(self.columns_to_fill(table, columns).await?)
                }
                (_, Some(query)) => {
                    let query = Statement::Query(Arc::clone(query));
                    return Box::pin(self.describe(&query, types)).await;
                }
                (_, None) => None,
            },
            Statement::Execute {
                name,
                arguments,
                parameter_count,
            } => {
                let statement = self
                    .session
                    .prepared(name)?
                    .with_arguments(arguments, *parameter_count)?;
                return Box::pin(self.describe(&statement, types)).await;
            }
            _ => None,
        };
        Ok(Description {
            parameters: query::text_unless_known(&types),
            columns,
        })
    }

    async fn execute_allowed(&self, statement: &Statement) -> Result<Response> {
        let session = &self.session;
        let tag = match statement {
            Statement::Query(query) => return self.start_result(query).await.map(Response::Rows),
            Statement::Show(show) => {
                return self.start(self.show(show).await?).await.map(Response::Rows);
            }
            Statement::Explain { query, analyze } => {
                return self.explain(query, *analyze).await.map(Response::Rows);
            }
            Statement::Write(write) => return self.write(write).await,
            Statement::ExplainWrite(write) => {
                let (heading, plan) = self.explain_write(write).await?;
                return Ok(Response::Rows(self.show_plan(Some(heading), plan, None)));
            }
            Statement::Maintain(maintenance) => return self.maintain(maintenance).await,
            Statement::Ddl(ddl) => return self.define_once(ddl).await,
            Statement::CreateUntilCommit(ddl) => return self.create_until_commit(ddl).await,
            Statement::Load { statement, rows } => {
                self.upload.get_or_init(|| Arc::clone(rows));
                return Box::pin(self.execute(statement)).await;
            }
            Statement::Postgres(command) => bail!(
                NotSupported,
                "{} is supported only over the Postgres protocol, and not in PREPARE",
                command.name()
            ),
            Statement::Call { procedure, .. } => {
                self.call(procedure).await?;
                "CALL"
            }
            Statement::Use(name) => {
                self.use_schema(name).await?;
                "USE"
            }
            Statement::Set { name, value } | Statement::SetLocal { name, value } => {
                let is_local = matches!(statement, Statement::SetLocal { .. });
                session.set_variable(name, value.as_deref(), is_local)?;
                "SET"
            }
            Statement::Reset(name) => {
                match name {
                    Some(name) => session.set_variable(name, None, false)?,
                    None => session.reset_variables(),
                }
                "RESET"
            }
            Statement::SetTransaction { is_read_only } => {
                session.set_transaction(*is_read_only);
                "SET"
            }
            Statement::Begin { is_read_only } => {
                session.begin(*is_read_only);
                "BEGIN"
            }
            Statement::Commit => session.end_transaction(self, true).await?,
            Statement::Rollback => session.end_transaction(self, false).await?,
            Statement::Savepoint(name) => session.add_savepoint(name).map(|()| "SAVEPOINT")?,
            Statement::Release(name) => session.release_savepoint(name).map(|()| "RELEASE")?,
            Statement::RollbackTo(name) => session.roll_back_to(name).map(|()| "ROLLBACK")?,
            Statement::DiscardAll => {
                self.discard_temporary("DISCARD ALL").await?;
                session.reset_variables();
                session.deallocate(None);
                session.used_versions.clear();
                "DISCARD ALL"
            }
            Statement::DiscardTemporary => self.discard_temporary("DISCARD TEMP").await?,
            Statement::Satisfied(tag) => tag,
            Statement::Prepare {
                name, statement, ..
            } => {
                session.prepare(name, statement)?;
                "PREPARE"
            }
            Statement::Execute {
                name,
                arguments,
                parameter_count,
            } => {
                let statement = session
                    .prepared(name)?
                    .with_arguments(arguments, *parameter_count)?;
                return Box::pin(self.execute(&statement)).await;
            }
            Statement::Deallocate(name) => {
                session.deallocate(name.as_deref());
                if name.is_some() {
                    "DEALLOCATE"
                } else {
                    "DEALLOCATE ALL"
                }
            }
        };
        Ok(Response::Done(tag))
    }

    pub fn values(&self) -> &[ScalarValue] {
        self.parameters.as_deref().unwrap_or_default()
    }

    pub fn catalogs(&self) -> &Catalogs {
        &self.session.engine.catalogs
    }

    /// The named catalog, or else the session's.
    pub fn catalog(&self, name: Option<&str>) -> Result<&Arc<Catalog>> {
        if system::is_named(self, name) {
            bail!(
                NotSupported,
                "The system catalog holds only the server's own tables, which can only be read"
            );
        }
        if let (Some(temporary::NAME), Some(catalog)) = (name, self.session.temporary.catalog()) {
            return Ok(catalog);
        }
        match name.or(self.variables.catalog.as_deref()) {
            Some(name) => self.catalogs().get(name),
            None => bail!(
                MissingCatalogName,
                "Catalog must be specified when session catalog is not set"
            ),
        }
    }

    pub fn schema<'a>(&self, name: &'a SchemaReference) -> Result<(&Arc<Catalog>, &'a str)> {
        let catalog = match name {
            SchemaReference::Bare { schema } if self.is_temporary_schema(schema) => {
                Some(temporary::NAME)
            }
            SchemaReference::Bare { .. } => None,
            SchemaReference::Full { catalog, .. } => Some(catalog.as_ref()),
        };
        Ok((self.catalog(catalog)?, name.schema_name()))
    }

    pub fn qualify(&self, name: &TableReference) -> Result<TableName> {
        let full = system::full_name(name);
        let name = full.as_ref().unwrap_or(name);
        if let Some(name) = self.as_temporary(name) {
            return Ok(name);
        }
        let schema = name.schema().unwrap_or(self.variables.schema());
        let catalog = match system::is_named(self, name.catalog()) {
            true => system::NAME,
            false => self.catalog(name.catalog())?.name(),
        };
        Ok(TableName::new(catalog, schema, name.table()))
    }

    pub fn in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    pub fn report_progress(&self, reporter: Reporter) {
        self.session.report_progress(reporter);
    }
}

pub(crate) fn ensure_parameter_count(statement: &Statement, found: usize) -> Result<()> {
    let expected = statement.parameter_count();
    if expected != found {
        bail!(
            InvalidParameterUsage,
            "Incorrect number of parameters: expected {expected} but found {found}"
        );
    }
    Ok(())
}
