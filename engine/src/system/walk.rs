//! Goes from catalogs to schemas, tables and columns. A query's filters run after each step, on the
//! names known so far, so that the next lists or opens only what is wanted.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_catalog::ObjectKind;
use sandbar_common::{ErrorCode, Result, TableName};

use super::NAME;
use crate::access::Rights;
use crate::run::Request;
use crate::run::information_schema::{each, keep_wanted};
use crate::run::listing::{Described, Listing};

const CONCURRENT_SCHEMAS: usize = 16;

/// A catalog.
pub(super) enum Source {
    Delta(Listing),
    System(Rights),
}

impl Source {
    pub fn name(&self) -> &str {
        match self {
            Self::Delta(listing) => listing.catalog.name(),
            Self::System(_) => NAME,
        }
    }

    async fn schemas(&self) -> Result<Vec<String>> {
        match self {
            Self::Delta(listing) => listing.schemas().await,
            Self::System(rights) => {
                let mut names = super::schemas();
                names.retain(|schema| rights.sees_schema(NAME, schema));
                Ok(names)
            }
        }
    }

    async fn tables(&self, schema: &str) -> Result<Vec<String>> {
        match self {
            Self::Delta(listing) => match listing.tables(schema).await {
                // It was dropped since it was listed.
                Err(error) if error.code() == ErrorCode::SchemaNotFound => Ok(Vec::new()),
                listed => listed,
            },
            Self::System(rights) => {
                let mut names = super::tables(schema)?;
                names.retain(|table| rights.sees_table(&TableName::new(NAME, schema, table)));
                Ok(names)
            }
        }
    }
}

/// A table or a view.
pub(super) struct Listed<'a> {
    source: &'a Source,
    pub name: TableName,
}

impl Listed<'_> {
    pub async fn is_view(&self) -> Result<bool> {
        let Source::Delta(listing) = self.source else {
            return Ok(false);
        };
        Ok(listing.kind(self.name.clone()).await? == Some(ObjectKind::View))
    }

    pub async fn comment(&self) -> Result<Option<String>> {
        match self.source {
            Source::Delta(listing) => listing.comment(self.name.clone()).await,
            Source::System(_) => Ok(None),
        }
    }

    async fn columns(&self) -> Result<Vec<Described>> {
        let Source::Delta(listing) = self.source else {
            let columns = super::columns(&self.name).map(|it| Described::fields(&it));
            return Ok(columns.unwrap_or_default());
        };
        listing.columns(self.name.clone()).await
    }
}

pub(super) struct ListedColumn {
    pub table: Arc<TableName>,
    /// From 1.
    pub position: i64,
    pub described: Described,
}

impl ListedColumn {
    pub fn nullability(&self) -> &'static str {
        if self.described.is_nullable {
            "YES"
        } else {
            "NO"
        }
    }
}

/// Each step takes the table's names for the columns that hold a catalog, a schema and a table.
pub(super) struct Walk<'a> {
    pub request: &'a Request,
    pub sources: &'a [Source],
    /// That of the table that is being read.
    pub schema: &'a SchemaRef,
    pub state: &'a dyn Session,
    pub filters: &'a [Expr],
}

impl<'a> Walk<'a> {
    pub async fn schemas(&self, labels: [&str; 2]) -> Result<Vec<(&'a Source, String)>> {
        let mut schemas = Vec::new();
        let sources = self.sources.iter().collect();
        for source in self.wanted(sources, [labels[0]], |source| [source.name()])? {
            let names = source.schemas().await?;
            schemas.extend(names.into_iter().map(|name| (source, name)));
        }
        self.wanted(schemas, labels, |(source, name)| [source.name(), name])
    }

    pub async fn tables(&self, labels: [&str; 3]) -> Result<Vec<Listed<'a>>> {
        let schemas = self.schemas([labels[0], labels[1]]).await?;
        let lists = schemas.iter().map(|(source, name)| source.tables(name));
        let lists = stream::iter(lists.collect::<Vec<_>>()).buffered(CONCURRENT_SCHEMAS);
        let lists: Vec<_> = lists.try_collect().await?;
        let mut tables = Vec::new();
        for ((source, schema), names) in schemas.into_iter().zip(lists) {
            tables.extend(names.iter().map(|table| Listed {
                source,
                name: TableName::new(source.name(), &schema, table),
            }));
        }
        self.wanted(tables, labels, |Listed { name, .. }| {
            [&name.catalog, &name.schema, &name.table]
        })
    }

    /// A table that cannot be read has none.
    pub async fn columns(&self, labels: [&str; 3]) -> Result<Vec<ListedColumn>> {
        let tables = self.tables(labels).await?;
        let loaded = each(tables.iter().map(Listed::columns).collect()).await?;
        let mut columns = Vec::new();
        for (table, own) in tables.into_iter().zip(loaded) {
            let (table, own) = (Arc::new(table.name), own.into_iter().flatten());
            columns.extend(own.zip(1..).map(|(described, position)| ListedColumn {
                table: Arc::clone(&table),
                position,
                described,
            }));
        }
        Ok(columns)
    }

    /// The things whose `names` pass the filters on the columns with these labels.
    fn wanted<T, const N: usize>(
        &self,
        things: Vec<T>,
        labels: [&str; N],
        names: impl Fn(&T) -> [&str; N],
    ) -> Result<Vec<T>> {
        let positions = UInt64Array::from_iter_values(0..things.len() as u64);
        let mut columns = vec![("$position", Arc::new(positions) as ArrayRef)];
        for (part, label) in labels.into_iter().enumerate() {
            let values = StringArray::from_iter_values(things.iter().map(|it| names(it)[part]));
            columns.push((label, Arc::new(values)));
        }
        let all = RecordBatch::try_from_iter(columns)?;
        let kept = keep_wanted(all, self.state, self.filters)?;
        let kept = kept.column(0).as_primitive::<UInt64Type>().values();
        let things = things.into_iter().zip(0..);
        let things = things.filter(|(_, position)| kept.binary_search(position).is_ok());
        Ok(things.map(|(thing, _)| thing).collect())
    }
}
