//! Runs one statement: the dispatch, and then a file for each family.

mod arguments;
mod commands;
mod explain;
mod information_schema;
mod prepared;
mod query;
mod relations;
mod show;
mod show_create;
mod table_functions;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, SchemaReference, TableReference};
use sandbar_catalog::delta::{AsOf, Snapshot};
use sandbar_catalog::{Catalog, Catalogs};
use sandbar_common::{Result, TableName, bail};
use sandbar_sql_ext::{Statement, Zone};

use crate::pipeline::Pipeline;
use crate::rows::Output;
use crate::session::{Snapshots, Variables};
use crate::{Description, Session};

/// One run of one statement, with the session as it was when the run began.
pub(crate) struct Request {
    session: Arc<Session>,
    variables: Arc<Variables>,
    pipeline: Arc<Pipeline>,
    start_time: DateTime<Utc>,
    /// What the statement's expressions see of the session.
    context: Arc<sandbar_sql_ext::Session>,
    /// `None` while the statement is only described.
    parameters: Option<Vec<ScalarValue>>,
    snapshots: Snapshots,
    /// The open transaction's snapshots, if there is one.
    transaction: Option<Arc<Snapshots>>,
}

pub(crate) enum Response {
    Rows(Output),
    /// With Postgres's tag for the command.
    Done(&'static str),
}

impl Request {
    pub fn new(
        session: Arc<Session>,
        variables: Arc<Variables>,
        transaction: Option<Arc<Snapshots>>,
        parameters: Option<Vec<ScalarValue>>,
    ) -> Self {
        let start_time = Utc::now();
        let context = sandbar_sql_ext::Session {
            zone: Zone::parse(variables.time_zone()).unwrap_or(Zone::UTC),
            start_micros: start_time.timestamp_micros(),
            user: session.user.clone(),
            catalog: variables.catalog.clone(),
            schema: Some(variables.schema().to_owned()).filter(|schema| !schema.is_empty()),
        };
        Self {
            context: Arc::new(context),
            pipeline: session
                .engine
                .pipeline(variables.time_zone(), variables.rules()),
            session,
            variables,
            start_time,
            parameters,
            snapshots: Snapshots::default(),
            transaction,
        }
    }

    pub async fn describe(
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
            Statement::Show(show) => Some(self.show(show).await?.schema),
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

    pub async fn execute(&self, statement: &Statement) -> Result<Response> {
        let (expected, found) = (statement.parameter_count(), self.values().len());
        if expected != found {
            bail!(
                InvalidParameterUsage,
                "Incorrect number of parameters: expected {expected} but found {found}"
            );
        }
        let session = &self.session;
        let tag = match statement {
            Statement::Query(query) => {
                return self
                    .start(self.plan_query(query).await?)
                    .await
                    .map(Response::Rows);
            }
            Statement::Show(show) => {
                return self.start(self.show(show).await?).await.map(Response::Rows);
            }
            Statement::Explain { query, analyze } => {
                return self.explain(query, *analyze).await.map(Response::Rows);
            }
            Statement::CreateSchema {
                name,
                if_not_exists,
                location,
            } => {
                self.create_schema(name, *if_not_exists, location.as_deref())
                    .await?;
                "CREATE SCHEMA"
            }
            Statement::DropSchema { name, if_exists } => {
                self.drop_schema(name, *if_exists).await?;
                "DROP SCHEMA"
            }
            Statement::Call { procedure, .. } => {
                self.call(procedure).await?;
                "CALL"
            }
            Statement::Use(name) => {
                self.use_schema(name).await?;
                "USE"
            }
            Statement::Set { name, value } => {
                session.update_variables(|variables, initial| match value {
                    Some(value) => variables.set(name, value),
                    None => variables.reset(name, initial),
                })?;
                "SET"
            }
            Statement::Reset(name) => {
                session.update_variables(|variables, initial| match name {
                    Some(name) => variables.reset(name, initial),
                    None => {
                        variables.clone_from(initial);
                        Ok(())
                    }
                })?;
                "RESET"
            }
            Statement::SetTransaction => "SET",
            Statement::Begin => {
                session.begin();
                "BEGIN"
            }
            Statement::Commit => session.end_transaction(true),
            Statement::Rollback => session.end_transaction(false),
            Statement::Prepare { name, statement } => {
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

    fn values(&self) -> &[ScalarValue] {
        self.parameters.as_deref().unwrap_or_default()
    }

    fn catalogs(&self) -> &Catalogs {
        &self.session.engine.catalogs
    }

    /// The named catalog, or else the session's.
    fn catalog(&self, name: Option<&str>) -> Result<&Arc<Catalog>> {
        match name.or(self.variables.catalog.as_deref()) {
            Some(name) => self.catalogs().get(name),
            None => bail!(
                MissingCatalogName,
                "Catalog must be specified when session catalog is not set"
            ),
        }
    }

    fn schema<'a>(&self, name: &'a SchemaReference) -> Result<(&Arc<Catalog>, &'a str)> {
        let catalog = match name {
            SchemaReference::Bare { .. } => None,
            SchemaReference::Full { catalog, .. } => Some(catalog.as_ref()),
        };
        Ok((self.catalog(catalog)?, name.schema_name()))
    }

    fn qualify(&self, name: &TableReference) -> Result<TableName> {
        let schema = name.schema().unwrap_or(self.variables.schema());
        Ok(TableName::new(
            self.catalog(name.catalog())?.name(),
            schema,
            name.table(),
        ))
    }

    async fn snapshot(&self, name: &TableName, as_of: AsOf) -> Result<Arc<Snapshot>> {
        // Old versions do not change, so a transaction need not hold on to them.
        let snapshots = self
            .transaction
            .as_deref()
            .filter(|_| as_of == AsOf::Latest);
        snapshots
            .unwrap_or(&self.snapshots)
            .get(self.catalogs(), name, as_of)
            .await
    }
}
