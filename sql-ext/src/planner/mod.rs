//! From a query's tree to DataFusion's logical plan.

mod constant;
mod context;
mod expose;
mod factors;
mod parameters;
mod recursion;
mod scans;
mod set_operation;
mod ties;
mod unnest;
pub(crate) mod using_join;
mod work_table;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use sandbar_common::Result;

use crate::rewrite::hidden_columns;
use crate::semantics::{Builder, Expressions};
use crate::types::{Type, Typed};
use crate::{Query, Session};
pub(crate) use constant::as_parameter;
use context::Context;
use factors::Factors;
pub use parameters::infer_parameter_types;
use scans::Scans;
use set_operation::SetOperations;
pub(crate) use unnest::{field_of_each, ordinality};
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
        let plan = self.plan_exact(state, session, sources, parameter_types)?;
        for_clients(plan, session)
    }

    /// Like [`Self::plan`], where the rows go on to another plan and not to a client.
    pub fn plan_exact(
        &self,
        state: &SessionState,
        session: &Arc<Session>,
        sources: &[Source],
        parameter_types: &[Option<DataType>],
    ) -> Result<LogicalPlan> {
        let plan = |tree, planner: &Planner| planner.query(tree);
        let plan = self.with_planner(state, session, sources, parameter_types, plan)?;
        complete(plan, session)
    }

    /// Hands `plan` the tree, and what can plan it or its parts.
    pub(crate) fn with_planner<T>(
        &self,
        state: &SessionState,
        session: &Arc<Session>,
        sources: &[Source],
        parameter_types: &[Option<DataType>],
        plan: impl FnOnce(Box<ast::Query>, &Planner) -> Result<T>,
    ) -> Result<T> {
        let mut tree = self.tree.clone();
        let offering_hidden_columns = if self.may_name_hidden_columns {
            hidden_columns::resolve(&mut tree, &self.relations, sources)?
        } else {
            HashSet::new()
        };
        let scans = Scans::new(&self.relations, sources, &offering_hidden_columns)?;
        let expressions = Expressions::lift(&mut tree, session)?;
        ties::mark(&mut tree);
        expose::expose(&mut tree);
        let context = Context::new(
            state,
            expressions,
            vec![
                Arc::new(Factors(Arc::clone(session))),
                Arc::new(scans),
                Arc::new(UsingJoin::new(session, &tree)),
                Arc::new(SetOperations(Arc::clone(session))),
            ],
        );
        let planner = Planner {
            sql: SqlToRel::new(&context),
            scope: with_parameters(parameter_types),
        };
        plan(tree, &planner)
    }
}

pub(crate) struct Planner<'a> {
    sql: SqlToRel<'a, Context<'a>>,
    scope: PlannerContext,
}

impl Planner<'_> {
    pub fn query(&self, tree: Box<ast::Query>) -> Result<LogicalPlan> {
        let (query, scope) = (ast::Statement::Query(tree), &mut self.scope.clone());
        Ok(self.sql.sql_statement_to_plan_with_context(query, scope)?)
    }

    pub fn expression(&self, tree: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let scope = &mut self.scope.clone();
        Ok(self.sql.sql_to_expr(tree, schema, scope)?)
    }
}

/// Binds an expression that is in no query to the builder's columns.
pub(crate) fn bind_alone(
    state: &SessionState,
    builder: &Builder,
    tree: &ast::Expr,
) -> Result<Typed> {
    let mut tree = tree.clone();
    let expressions = Expressions::lift_alone(&mut tree, builder.session)?;
    let context = Context::new(state, expressions, Vec::new());
    let scope = &mut PlannerContext::new();
    builder.typed(SqlToRel::new(&context).sql_to_expr(tree, builder.schema, scope)?)
}

/// The clauses that DataFusion plans without asking us, and that we then correct.
pub(crate) fn complete(plan: LogicalPlan, session: &Arc<Session>) -> Result<LogicalPlan> {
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

/// Converts the columns whose values our protocols cannot carry as they are held.
fn for_clients(plan: LogicalPlan, session: &Arc<Session>) -> Result<LogicalPlan> {
    let schema = Arc::clone(plan.schema());
    let mut types = schema.fields().iter().map(|field| Type::of(field));
    if types.all(|ty| ty.as_sent(session.zone) == ty) {
        return Ok(plan);
    }
    let (builder, mut columns) = (Builder::new(session, &schema), Vec::new());
    for column in schema.columns() {
        let value = builder.typed(Expr::Column(column.clone()))?;
        let value = builder.output_for_clients(value)?;
        columns.push(value.alias_qualified(column.relation, column.name));
    }
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

fn with_parameters(types: &[Option<DataType>]) -> PlannerContext {
    let field = |data_type| Arc::new(Field::new("", data_type, true));
    let fields = types.iter().map(|data_type| data_type.clone().map(field));
    PlannerContext::new().with_prepare_param_data_types(fields.collect())
}
