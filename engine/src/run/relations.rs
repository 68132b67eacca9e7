//! Finds what each relation of a query is: a table at some version, one of its metadata tables,
//! a view, a part of `information_schema` or a function's result.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_catalog::View;
use sandbar_catalog::delta::{AsOf, HIDDEN_COLUMNS, MetadataTable, Snapshot};
use sandbar_common::names::near_miss;
use sandbar_common::{ErrorCode, Result, TableName, bail};
use sandbar_sql_ext::time::{UTC, timestamp_type};
use sandbar_sql_ext::{Query, Relation, Source, TimeTravel};

use super::{Request, Scope, arguments, information_schema, table_functions};
use crate::files::{Kind, Load};

/// How many of a statement's tables are opened at once.
pub(super) const CONCURRENT_TABLES: usize = 16;

pub(super) enum Table {
    Delta(Arc<Snapshot>),
    Computed(Arc<dyn TableProvider>),
    View(TableName, Box<View>),
}

impl Request {
    /// One for each relation, in order.
    pub(crate) async fn sources(&self, query: &Query) -> Result<Vec<Source>> {
        self.sources_in(query, &Scope::default(), None).await
    }

    /// For a query that fills these columns of a table. Files that it copies are read as their types.
    pub(crate) async fn sources_to_load(
        &self,
        query: &Query,
        target: &[FieldRef],
        is_by_name: bool,
    ) -> Result<Vec<Source>> {
        let load = query.copied_columns().map(|copied| Load {
            copied,
            target,
            is_by_name,
        });
        self.sources_in(query, &Scope::default(), load.as_ref())
            .await
    }

    pub(super) async fn sources_in(
        &self,
        query: &Query,
        scope: &Scope,
        load: Option<&Load<'_>>,
    ) -> Result<Vec<Source>> {
        let sources = query
            .relations()
            .iter()
            .map(|relation| self.source(relation, query, scope, load));
        let sources: Vec<_> = sources.collect();
        stream::iter(sources)
            .buffered(CONCURRENT_TABLES)
            .try_collect()
            .await
    }

    async fn source(
        &self,
        relation: &Relation,
        query: &Query,
        scope: &Scope,
        load: Option<&Load<'_>>,
    ) -> Result<Source> {
        let table = match relation {
            Relation::Table {
                name,
                as_of,
                position: (line, column),
            } => match self.table(&scope.complete(name)?, as_of.as_ref()).await {
                Err(error) if error.code() == ErrorCode::TableNotFound => {
                    let hint = self
                        .similar_table(&scope.complete(name)?)
                        .await
                        .map(|name| format!(". Did you mean '{name}'?"));
                    bail!(
                        TableNotFound,
                        "line {line}:{column}: {}{}",
                        error.message(),
                        hint.unwrap_or_default()
                    )
                }
                found => found?,
            },
            Relation::Function(call) => {
                match (call.name.schema(), Kind::of_function(call.name.table())) {
                    (None | Some("system"), Some(kind)) => {
                        let catalog = self.catalog(scope.catalog(&call.name)?)?;
                        let with_path = query.may_name_hidden_columns();
                        return Box::pin(self.read_files(kind, call, catalog, with_path, load))
                            .await;
                    }
                    _ => Table::Computed(self.table_function(call, scope).await?),
                }
            }
        };
        Ok(match table {
            Table::Delta(snapshot) if query.may_name_hidden_columns() => Source {
                table: snapshot.provider(true),
                hidden_columns: &HIDDEN_COLUMNS,
            },
            Table::Delta(snapshot) => snapshot.provider(false).into(),
            Table::Computed(table) => table.into(),
            Table::View(name, view) => self.expand_view(&name, &view, scope).await?.into(),
        })
    }

    async fn similar_table(&self, name: &TableReference) -> Option<String> {
        let name = self.qualify(name).ok()?;
        let listing = self.listing(self.catalogs().get(&name.catalog).ok()?).await;
        let tables = listing.tables(&name.schema).await.ok()?;
        near_miss(&name.table, tables.iter().map(String::as_str)).map(Into::into)
    }

    pub(super) async fn table(
        &self,
        name: &TableReference,
        time_travel: Option<&TimeTravel>,
    ) -> Result<Table> {
        let mut name = self.qualify(name)?;
        if name.schema == information_schema::NAME {
            if time_travel.is_some() {
                bail!(NotSupported, "Table '{name}' has no versions");
            }
            let listing = self.listing(self.catalogs().get(&name.catalog)?).await;
            return information_schema::table(listing, &name).map(Table::Computed);
        }
        let as_of = self.as_of(time_travel)?;
        if let Some((table, suffix)) = name.table.rsplit_once('$')
            && let Some(kind) = MetadataTable::from_suffix(suffix)
        {
            name.table.truncate(table.len());
            return self
                .snapshot(&name, as_of)
                .await?
                .metadata_table(kind)
                .await
                .map(Table::Computed);
        }
        // Trying for a table first spares every table a second look at the metastore.
        let error = match self.snapshot(&name, as_of).await {
            Err(error) if error.code() == ErrorCode::NotSupported => error,
            found => return found.map(Table::Delta),
        };
        match self.catalogs().get(&name.catalog)?.view(&name).await? {
            Some(_) if time_travel.is_some() => {
                bail!(NotSupported, "'{name}' is a view, which has no versions")
            }
            Some(view) => Ok(Table::View(name, Box::new(view))),
            None => Err(error),
        }
    }

    /// A statement whose version is a parameter is described by the latest version.
    pub(crate) fn as_of(&self, time_travel: Option<&TimeTravel>) -> Result<AsOf> {
        let as_of = match time_travel {
            None => None,
            Some(TimeTravel::Version(version)) => self
                .evaluate(version)?
                .map(|value| arguments::version(&value).map(AsOf::Version)),
            Some(TimeTravel::Timestamp(time)) => self
                .evaluate(time)?
                .map(|value| self.instant(&value).map(AsOf::Timestamp)),
        };
        as_of.unwrap_or(Ok(AsOf::Latest))
    }
}

/// Fills in the types of parameters that stand for a version, a time or a function's argument.
pub(crate) fn infer_parameter_types(query: &Query, types: &mut [Option<DataType>]) {
    let typed = query
        .relations()
        .iter()
        .flat_map(|relation| match relation {
            Relation::Table { as_of: None, .. } => Vec::new(),
            Relation::Table {
                as_of: Some(TimeTravel::Version(version)),
                ..
            } => {
                vec![(version, DataType::Int64)]
            }
            Relation::Table {
                as_of: Some(TimeTravel::Timestamp(time)),
                ..
            } => {
                vec![(time, timestamp_type(Some(UTC)))]
            }
            Relation::Function(call) => call
                .arguments
                .iter()
                .map(|a| (&a.value, table_functions::PARAMETER_TYPE))
                .collect(),
        });
    for (constant, data_type) in typed {
        if let Some(slot) = constant
            .as_parameter()
            .and_then(|index| types.get_mut(index))
        {
            slot.get_or_insert(data_type);
        }
    }
}
