//! From a query's tree to DataFusion's logical plan.

mod constant;
mod context;
mod factors;
mod parameters;
mod recursion;
mod scans;
mod set_operation;
mod ties;
mod unnest;
pub(crate) mod using_join;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use sandbar_common::Result;

use crate::rewrite::hidden_columns;
use crate::semantics::{Builder, Expressions};
use crate::types::Type;
use crate::{Query, Session};
pub(crate) use constant::as_parameter;
use context::Context;
use factors::Factors;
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
        ties::mark(&mut tree);
        set_operation::expose(&mut tree);
        let context = Context::new(
            state,
            expressions,
            vec![
                Arc::new(Factors(Arc::clone(session))),
                Arc::new(scans),
                Arc::new(UsingJoin(Arc::clone(session))),
                Arc::new(SetOperations(Arc::clone(session))),
            ],
        );
        let plan = SqlToRel::new(&context).sql_statement_to_plan_with_context(
            ast::Statement::Query(tree),
            &mut with_parameters(parameter_types),
        )?;
        for_clients(complete(plan, session)?, session)
    }
}

/// The clauses that DataFusion plans without asking us, and that we then correct.
fn complete(plan: LogicalPlan, session: &Arc<Session>) -> Result<LogicalPlan> {
    let completed = plan.transform_up_with_subqueries(|node| {
        let corrected = match &node {
            LogicalPlan::Limit(limit) => ties::plan(limit, session)?,
            LogicalPlan::RecursiveQuery(query) => Some(recursion::convert_step(query, session)?),
            _ => None,
        };
        Ok(corrected.map_or_else(|| Transformed::no(node), Transformed::yes))
    });
    Ok(completed?.data)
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
