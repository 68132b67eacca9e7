//! From a query's tree to DataFusion's logical plan.

mod constant;
mod context;
mod parameters;
mod scans;
pub(crate) mod using_join;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use sandbar_common::Result;

use crate::Query;
use crate::rewrite::hidden_columns;
use context::Context;
pub use parameters::infer_parameter_types;
use scans::Scans;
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
        let context = Context::new(state, vec![Arc::new(scans), Arc::new(UsingJoin)]);
        Ok(SqlToRel::new(&context).sql_statement_to_plan_with_context(
            ast::Statement::Query(tree),
            &mut with_parameters(parameter_types),
        )?)
    }
}

fn with_parameters(types: &[Option<DataType>]) -> PlannerContext {
    let field = |data_type| Arc::new(Field::new("", data_type, true));
    let fields = types.iter().map(|data_type| data_type.clone().map(field));
    PlannerContext::new().with_prepare_param_data_types(fields.collect())
}
