//! Finds what each relation of a query is: a table at some version, one of its metadata tables,
//! a part of `information_schema` or a function's result.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_catalog::delta::{AsOf, HIDDEN_COLUMNS, MetadataTable, Snapshot};
use sandbar_common::names::near_miss;
use sandbar_common::{ErrorCode, Result, bail};
use sandbar_sql_ext::time::{UTC, timestamp_type};
use sandbar_sql_ext::{Query, Relation, Source, TimeTravel};

use super::{Request, arguments, information_schema, table_functions};

/// How many of a statement's tables are opened at once.
pub(super) const CONCURRENT_TABLES: usize = 16;

pub(super) enum Table {
    Delta(Arc<Snapshot>),
    Computed(Arc<dyn TableProvider>),
}

impl Request {
    /// One for each relation, in order.
    pub(super) async fn sources(&self, query: &Query) -> Result<Vec<Source>> {
        let sources = query
            .relations()
            .iter()
            .map(|relation| self.source(relation, query));
        let sources: Vec<_> = sources.collect();
        stream::iter(sources)
            .buffered(CONCURRENT_TABLES)
            .try_collect()
            .await
    }

    async fn source(&self, relation: &Relation, query: &Query) -> Result<Source> {
        let table = match relation {
            Relation::Table {
                name,
                as_of,
                position: (line, column),
            } => match self.table(name, as_of.as_ref()).await {
                Err(error) if error.code() == ErrorCode::TableNotFound => {
                    let hint = self
                        .similar_table(name)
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
            Relation::Function(call) => Table::Computed(self.table_function(call).await?),
        };
        Ok(match table {
            Table::Delta(snapshot) if query.may_name_hidden_columns() => Source {
                table: snapshot.provider(true),
                hidden_columns: &HIDDEN_COLUMNS,
            },
            Table::Delta(snapshot) => snapshot.provider(false).into(),
            Table::Computed(table) => table.into(),
        })
    }

    async fn similar_table(&self, name: &TableReference) -> Option<String> {
        let name = self.qualify(name).ok()?;
        let tables =
            information_schema::tables(self.catalogs().get(&name.catalog).ok()?, &name.schema)
                .await
                .ok()?;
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
            let catalog = Arc::clone(self.catalogs().get(&name.catalog)?);
            return information_schema::table(catalog, &name).map(Table::Computed);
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
        self.snapshot(&name, as_of).await.map(Table::Delta)
    }

    /// A statement whose version is a parameter is described by the latest version.
    fn as_of(&self, time_travel: Option<&TimeTravel>) -> Result<AsOf> {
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
pub(super) fn infer_parameter_types(query: &Query, types: &mut [Option<DataType>]) {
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
