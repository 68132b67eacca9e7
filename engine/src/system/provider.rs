//! How a system table is declared, and how a query reads it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use sandbar_common::Result;
use sandbar_sql_ext::time::{UTC, timestamp_type};

use super::walk::{Source, Walk};
use crate::run::Request;

pub(super) type Fill = for<'a> fn(&'a Walk<'a>) -> BoxFuture<'a, Result<RecordBatch>>;

pub(super) struct Definition {
    pub name: &'static str,
    /// Names, with spaces between them. One that is not a `varchar` ends in `:bigint`, `:boolean`,
    /// `:double` or `:timestamp`.
    pub columns: &'static str,
    /// `None` for a table of things that Sandbar does not have.
    pub fill: Option<Fill>,
}

impl Definition {
    pub fn schema(&self) -> SchemaRef {
        let fields = self.columns.split_whitespace().map(|column| {
            let (name, type_name) = column.split_once(':').unwrap_or((column, "varchar"));
            let data_type = match type_name {
                "bigint" => DataType::Int64,
                "boolean" => DataType::Boolean,
                "double" => DataType::Float64,
                "timestamp" => timestamp_type(Some(UTC)),
                _ => DataType::Utf8,
            };
            Field::new(name, data_type, true)
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

pub(super) struct SystemTable {
    definition: &'static Definition,
    schema: SchemaRef,
    /// The reader's, outside its transaction.
    request: Request,
    /// The catalogs that it describes.
    sources: Vec<Source>,
}

impl SystemTable {
    pub fn new(definition: &'static Definition, reader: &Request, sources: Vec<Source>) -> Self {
        let (session, variables) = (Arc::clone(&reader.session), Arc::clone(&reader.variables));
        Self {
            request: Request::new(session, reader.running.clone(), variables, None, None),
            definition,
            schema: definition.schema(),
            sources,
        }
    }
}

#[async_trait]
impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let walk = Walk {
            request: &self.request,
            sources: &self.sources,
            schema: &self.schema,
            state,
            filters,
        };
        let rows = match self.definition.fill {
            Some(fill) => fill(&walk).await?,
            None => RecordBatch::new_empty(self.schema()),
        };
        let plan =
            MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned());
        Ok(plan?)
    }
}

impl fmt::Debug for SystemTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SystemTable({})", self.definition.name)
    }
}
