//! From a query's tree to DataFusion's logical plan.

mod constant;
mod context;
mod parameters;
mod scans;
mod set_operation;
pub(crate) mod using_join;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use sandbar_common::Result;

use crate::rewrite::hidden_columns;
use crate::semantics::{Builder, Expressions};
use crate::types::Type;
use crate::{Query, Session};
use context::Context;
pub use parameters::infer_parameter_types;
use scans::Scans;
use set_operation::SetOperations;
use using_join::UsingJoin;

/// What a [`Relation`](crate::Relation) turned out to be.
pub struct Source {
    pub table: Arc<dyn TableProvider>,
    /// Those of the table's columns that a wildcard leaves out.
    pub hidden_columns: &'static [&'static str],
}

impl From<Arc<dyn TableProvider>> for Source {
    fn from(table: Arc<dyn TableProvider>) -> Self {
        Self {
            table,
            hidden_columns: &[],
        }
    }
}

impl Query {
    /// The plan before analysis, with placeholders for the parameters. `sources` has one entry for
    /// each of [`Query::relations`].
    pub fn plan(
        &self,
        state: &SessionState,
        session: &Arc<Session>,
        sources: &[Source],
        parameter_types: &[Option<DataType>],
    ) -> Result<LogicalPlan> {
        let mut tree = self.tree.clone();
        let offering_hidden_columns = if self.may_name_hidden_columns {
            hidden_columns::resolve(&mut tree, &self.relations, sources)?
        } else {
            HashSet::new()
        };
        let scans = Scans::new(&self.relations, sources, &offering_hidden_columns)?;
        let expressions = Expressions::lift(&mut tree, session)?;
        set_operation::expose(&mut tree);
        let context = Context::new(
            state,
            expressions,
            vec![
                Arc::new(scans),
                Arc::new(UsingJoin(Arc::clone(session))),
                Arc::new(SetOperations(Arc::clone(session))),
            ],
        );
        let plan = SqlToRel::new(&context).sql_statement_to_plan_with_context(
            ast::Statement::Query(tree),
            &mut with_parameters(parameter_types),
        )?;
        for_clients(plan, session)
    }
}

/// Our protocols have one zone for a column, so timestamps that hold their own get the session's.
fn for_clients(plan: LogicalPlan, session: &Arc<Session>) -> Result<LogicalPlan> {
    let schema = Arc::clone(plan.schema());
    if !schema
        .fields()
        .iter()
        .any(|field| Type::of(field).has_zone_per_value())
    {
        return Ok(plan);
    }
    let (builder, mut columns) = (Builder::new(session, &schema), Vec::new());
    for column in schema.columns() {
        let value = builder.typed(Expr::Column(column.clone()))?;
        let ty = if value.ty.has_zone_per_value() {
            value.ty.in_zone(session.zone)
        } else {
            value.ty.clone()
        };
        columns.push(
            builder
                .output(builder.cast(value, &ty)?)
                .alias_qualified(column.relation, column.name),
        );
    }
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

fn with_parameters(types: &[Option<DataType>]) -> PlannerContext {
    let field = |data_type| Arc::new(Field::new("", data_type, true));
    let fields = types.iter().map(|data_type| data_type.clone().map(field));
    PlannerContext::new().with_prepare_param_data_types(fields.collect())
}
