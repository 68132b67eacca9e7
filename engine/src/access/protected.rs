//! A table or a view as one user may see it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{self, Column, Statistics};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableType, lit,
};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use sandbar_common::{Result, TableName, bail};

use super::barrier::{ProtectedScanExec, conceal};
use super::ensure;
use crate::pipeline::Pipeline;

pub(super) struct Protected {
    pub name: TableName,
    /// Denied columns are in it, so that naming one is an error and never finds another column.
    pub schema: SchemaRef,
    /// The analyzed plan of the rows to show, with all the columns that are not denied.
    pub rows: LogicalPlan,
    pub denied: Vec<String>,
    pub masked: Vec<String>,
    /// A table with no row filter. Its other columns hide nothing, and are scanned as usual.
    pub unfiltered: Option<Arc<dyn TableProvider>>,
    /// For the order of joins, which a user can observe. So it is only a power of ten.
    pub rough_size: Option<usize>,
    pub pipeline: Arc<Pipeline>,
    pub start_time: DateTime<Utc>,
}

impl Protected {
    fn columns(&self, projection: Option<&Vec<usize>>) -> Result<SchemaRef> {
        let schema = match projection {
            Some(projection) => Arc::new(self.schema.project(projection)?),
            None => Arc::clone(&self.schema),
        };
        let names = schema.fields().iter().map(|field| field.name());
        let denied = Vec::from_iter(names.filter(|name| self.denied.contains(name)));
        ensure(denied.is_empty(), || {
            let denied = denied.iter().join(", ");
            format!(
                "select from columns [{denied}] in table or view {}",
                self.name
            )
        })?;
        Ok(schema)
    }

    /// Whether a filter may meet hidden rows: it only compares plain columns with constants, so it
    /// cannot fail, and the files that it skips are not shown.
    fn is_harmless(&self, filter: &Expr) -> bool {
        use Operator::*;
        let is_unsafe = |part: &Expr| {
            Ok(match part {
                Expr::Column(it) => {
                    self.denied.contains(&it.name) || self.masked.contains(&it.name)
                }
                Expr::BinaryExpr(it) => {
                    !matches!(it.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
                }
                Expr::Cast(_) | Expr::TryCast(_) => !self.is_widening(part),
                Expr::Literal(..) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => false,
                Expr::InList(_) | Expr::Between(_) => false,
                _ => true,
            })
        };
        filter.any_column_refs() && !filter.exists(is_unsafe).unwrap_or(true)
    }

    fn is_widening(&self, expr: &Expr) -> bool {
        let Expr::Cast(cast) = expr else {
            return false;
        };
        let column = cast.expr.try_as_col();
        let field = column.and_then(|it| self.schema.field_with_name(&it.name).ok());
        field.is_some_and(|field| {
            let (from, to) = (field.data_type(), cast.field.data_type());
            from.is_signed_integer()
                && to.is_signed_integer()
                && from.primitive_width() <= to.primitive_width()
        })
    }

    async fn plan(
        &self,
        schema: &SchemaRef,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut rows = LogicalPlanBuilder::from(self.rows.clone());
        for filter in filters {
            rows = rows.filter(filter.clone())?;
        }
        let columns = schema.fields().iter();
        let columns = columns.map(|it| Expr::Column(Column::new_unqualified(it.name())));
        let mut rows = rows.project(columns.pad_using(1, |_| lit(true)))?;
        if limit.is_some() {
            rows = rows.limit(0, limit)?;
        }
        self.pipeline.optimize(rows.build()?, self.start_time).await
    }
}

/// Fails if the analyzed plan uses a denied column. The scan would too, but a statement that is only
/// described, or a view that is only defined, has none.
pub(super) fn ensure_columns_allowed(plan: &LogicalPlan) -> Result<()> {
    let optimizer = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
    let context = OptimizerContext::new().with_max_passes(1);
    let narrowed = optimizer.optimize(plan.clone(), &context, |_, _| {})?;
    narrowed.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
            && let Some(table) = table.downcast_ref::<Protected>()
        {
            table.columns(scan.projection.as_ref())?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

impl fmt::Debug for Protected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Protected").field(&self.name).finish()
    }
}

#[async_trait]
impl TableProvider for Protected {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = Precision::Inexact(self.rough_size?);
        Some(Statistics::new_unknown(&self.schema).with_num_rows(rows))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> common::Result<Vec<TableProviderFilterPushDown>> {
        let support = filters.iter().map(|it| match self.is_harmless(it) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        });
        Ok(support.collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> common::Result<Arc<dyn ExecutionPlan>> {
        let schema = self.columns(projection)?;
        if filters
            .iter()
            .any(|it| it.any_column_refs() && !self.is_harmless(it))
        {
            bail!(
                Internal,
                "A filter was moved into the scan of {}",
                self.name
            );
        }
        let mut names = schema.fields().iter().map(|field| field.name());
        let rows = match &self.unfiltered {
            Some(table) if !names.clone().any(|name| self.masked.contains(name)) => {
                let own = table.schema();
                let positions: Vec<_> = names.by_ref().map(|it| own.index_of(it)).try_collect()?;
                let scan = table.scan(session, Some(&positions), filters, limit).await;
                return scan.map_err(|error| conceal(&self.name, error).into());
            }
            _ => self.plan(&schema, filters, limit).await,
        };
        let rows = rows.map_err(|error| conceal(&self.name, error))?;
        Ok(Arc::new(ProtectedScanExec::new(
            self.name.clone(),
            rows,
            schema,
            self.rough_size,
        )))
    }
}
