//! The items of `FROM` that DataFusion lacks or misreads: `UNNEST`, `LATERAL`, `TABLESAMPLE`, and
//! subqueries whose names repeat.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions::expr_fn::random;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    TableFactor, TableSample, TableSampleKind, TableSampleMethod, TableSampleQuantity,
};
use itertools::Itertools;
use sandbar_common::bail;

use super::unnest;
use crate::Session;
use crate::rewrite::names;
use crate::semantics::{Builder, mark_lateral};
use crate::types::Type;

#[derive(Debug)]
pub(super) struct Factors(pub Arc<Session>);

impl RelationPlanner for Factors {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| {
            Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan, alias,
            ))))
        };
        if let TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } = &mut factor
            && let Some(
                TableSampleKind::BeforeTableAlias(sample)
                | TableSampleKind::AfterTableAlias(sample),
            ) = sample.take()
        {
            let plan = context.plan(factor)?;
            return planned(self.sample(plan, *sample, context)?, None);
        }
        match factor {
            TableFactor::Derived {
                ref mut lateral, ..
            } if *lateral => {
                *lateral = false;
                planned(mark_lateral(context.plan(factor)?), None)
            }
            TableFactor::Derived { ref mut alias, .. }
            | TableFactor::NestedJoin { ref mut alias, .. }
                if alias.is_some() =>
            {
                let alias = alias.take();
                planned(with_settled_names(context.plan(factor)?)?, alias)
            }
            TableFactor::UNNEST {
                alias,
                array_exprs,
                with_ordinality,
                ..
            } => {
                let no_columns = DFSchema::empty();
                let arguments = array_exprs
                    .into_iter()
                    .map(|argument| context.sql_to_expr(argument, &no_columns));
                let plan =
                    unnest::plan(&self.0, arguments.collect::<Result<_>>()?, with_ordinality)?;
                planned(mark_lateral(plan), alias)
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

fn with_settled_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (columns, settled) = (plan.schema().columns(), names::settled(plan.schema()));
    let keeps_name = |(column, name): (&Column, &String)| {
        column.name == *name || names::written(name) == names::UNNAMED
    };
    if columns.iter().zip(&settled).all(keeps_name) && columns.iter().map(Column::name).all_unique()
    {
        return Ok(plan);
    }
    let renamed = columns.into_iter().zip(settled);
    let renamed = renamed.map(|(column, name)| Expr::Column(column).alias(name));
    LogicalPlanBuilder::from(plan).project(renamed)?.build()
}

impl Factors {
    /// `SYSTEM` may keep or drop rows in blocks of any size, so it too decides for each row.
    fn sample(
        &self,
        plan: LogicalPlan,
        sample: TableSample,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let TableSample {
            name: Some(TableSampleMethod::Bernoulli | TableSampleMethod::System),
            quantity:
                Some(TableSampleQuantity {
                    value, unit: None, ..
                }),
            seed: None,
            bucket: None,
            offset: None,
            ..
        } = sample
        else {
            bail!(
                NotSupported,
                "TABLESAMPLE is supported only as BERNOULLI (percentage) or SYSTEM (percentage)"
            );
        };
        let no_columns = DFSchema::empty();
        let builder = Builder::new(&self.0, &no_columns);
        let percentage = builder.typed(context.sql_to_expr(value, &no_columns)?)?;
        if !percentage.ty.is_numeric() {
            bail!(
                TypeMismatch,
                "Sample percentage must be a number, not {}",
                percentage.ty
            );
        }
        let fraction = match builder.cast(percentage, &Type::Double)?.constant() {
            Some(ScalarValue::Float64(Some(percentage @ 0.0..=100.0))) => percentage / 100.0,
            Some(_) => bail!(
                NumericValueOutOfRange,
                "Sample percentage must be between 0 and 100"
            ),
            None => bail!(
                ExpressionNotConstant,
                "Sample percentage must be a constant"
            ),
        };
        LogicalPlanBuilder::from(plan)
            .filter(random().lt(lit(fraction)))?
            .build()
    }
}
