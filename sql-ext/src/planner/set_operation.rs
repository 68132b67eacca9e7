//! `VALUES`, `UNION`, `INTERSECT` and `EXCEPT`, whose columns get the common type of their parts.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union, Values,
};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier, TableFactor};
use sandbar_common::bail;

use super::expose::{derived, is_ours};
use crate::Session;
use crate::rewrite::names;
use crate::semantics::{Builder, identity};
use crate::types::{Type, Typed};

#[derive(Debug)]
pub(super) struct SetOperations(pub Arc<Session>);

impl RelationPlanner for SetOperations {
    fn plan_relation(
        &self,
        factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let plan = match factor {
            TableFactor::Derived { subquery, .. } if is_ours(&subquery.body) => {
                match *subquery.body {
                    SetExpr::Values(values) => self.values(values, context)?,
                    body => self.operation(body, context)?,
                }
            }
            factor => return Ok(RelationPlanning::Original(Box::new(factor))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, None,
        ))))
    }
}

impl SetOperations {
    fn values(
        &self,
        values: ast::Values,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let no_columns = DFSchema::empty();
        let builder = Builder::new(&self.0, &no_columns);
        let mut rows: Vec<Vec<Typed>> = Vec::new();
        for row in values.rows {
            let mut cells = Vec::new();
            for cell in row.content {
                cells.push(builder.typed(context.sql_to_expr(cell, &no_columns)?)?);
            }
            // A row that stands alone gives the columns.
            if let [
                row @ Typed {
                    ty: Type::Row(fields),
                    ..
                },
            ] = &cells[..]
            {
                cells = (0..fields.len())
                    .map(|field| builder.field(row.clone(), field))
                    .collect::<Result<_, _>>()?;
            }
            rows.push(cells);
        }
        let types = self.column_types(
            rows.iter()
                .map(|row| row.iter().map(|cell| cell.ty.clone()).collect()),
            "VALUES",
        )?;
        let convert = |row: Vec<Typed>| {
            row.into_iter()
                .zip(&types)
                .map(|(cell, ty)| Ok(builder.cast(cell, ty)?.expr))
                .collect()
        };
        let rows: Vec<Vec<Expr>> = rows.into_iter().map(convert).collect::<Result<_>>()?;
        let fields: Vec<_> = types
            .iter()
            .enumerate()
            .map(|(i, ty)| ty.field(&format!("_col{i}")))
            .collect();
        if rows
            .iter()
            .flatten()
            .all(|cell| cell.as_literal().is_some())
        {
            let schema = Arc::new(DFSchema::from_unqualified_fields(
                fields.into(),
                Default::default(),
            )?);
            return Ok(LogicalPlan::Values(Values {
                schema,
                values: rows,
            }));
        }
        // A projection can also hold a subquery, or a column of an outer query.
        let select = |row: Vec<Expr>| {
            let cells = row.into_iter().zip(&types).zip(&fields);
            let cells = cells.map(|((cell, ty), field)| {
                builder
                    .output(Typed::new(cell, ty.clone()))
                    .alias(field.name())
            });
            LogicalPlanBuilder::empty(true).project(cells)?.build()
        };
        union(rows.into_iter().map(select).collect::<Result<_>>()?)
    }

    fn column_types(
        &self,
        mut parts: impl Iterator<Item = Vec<Type>>,
        what: &str,
    ) -> Result<Vec<Type>> {
        let no_columns = DFSchema::empty();
        let (builder, described) = (
            Builder::new(&self.0, &no_columns),
            format!("The values of a column of {what}"),
        );
        let first = parts.next().unwrap_or_default();
        parts.try_fold(first, |common, part| {
            if common.len() != part.len() {
                bail!(
                    TypeMismatch,
                    "The parts of {what} have different numbers of columns: {} and {}",
                    common.len(),
                    part.len()
                );
            }
            common
                .iter()
                .zip(&part)
                .map(|(a, b)| Ok(builder.common_type([a, b], &described)?))
                .collect()
        })
    }

    fn operation(
        &self,
        mut body: SetExpr,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let SetExpr::SetOperation {
            op: operator,
            set_quantifier: quantifier,
            ..
        } = body
        else {
            return context.plan(derived(body, None));
        };
        let is_all = match quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            _ => bail!(NotSupported, "{operator} {quantifier} is not supported"),
        };
        // A chain of unions is one node, however long.
        let mut parts = Vec::new();
        let first = loop {
            body = match body {
                SetExpr::SetOperation {
                    op,
                    set_quantifier,
                    left,
                    right,
                } if parts.is_empty()
                    || (op, operator, set_quantifier) == (SetOperator::Union, op, quantifier) =>
                {
                    parts.push(*right);
                    *left
                }
                first => break first,
            };
        };
        let parts = [first].into_iter().chain(parts.into_iter().rev());
        let parts: Vec<_> = parts
            .map(|part| context.plan(derived(part, None)))
            .collect::<Result<_>>()?;
        let mut parts = self.align(parts, operator)?;
        if operator == SetOperator::Union {
            let all = LogicalPlanBuilder::from(union(parts)?);
            return if is_all {
                all.build()
            } else {
                all.distinct()?.build()
            };
        }
        let (left, right) = (parts.remove(0), parts.remove(0));
        let columns = left.schema().columns();
        let right = LogicalPlanBuilder::from(right).alias("$right")?.build()?;
        // With the copies of each row numbered, bags combine as sets do.
        let combined = if is_all {
            combine(operator, numbered(left)?, numbered(right)?, true)?
        } else {
            combine(operator, left, right, false)?
        };
        let found = combined.schema().columns().into_iter().zip(columns);
        let columns: Vec<_> = found
            .map(|(found, wanted)| Expr::Column(found).alias(wanted.name))
            .collect();
        LogicalPlanBuilder::from(combined).project(columns)?.build()
    }

    /// Gives the columns of all parts the same types, and the names of the first.
    fn align(&self, parts: Vec<LogicalPlan>, operator: SetOperator) -> Result<Vec<LogicalPlan>> {
        let types_of = |part: &LogicalPlan| {
            part.schema()
                .fields()
                .iter()
                .map(|field| Type::of(field))
                .collect()
        };
        let types = self.column_types(parts.iter().map(types_of), &operator.to_string())?;
        let is_joined = operator != SetOperator::Union;
        let names = names::settled(parts[0].schema());
        let aligned = parts.into_iter().map(|part| {
            let builder = Builder::new(&self.0, part.schema());
            let mut columns = Vec::new();
            for ((column, ty), name) in part.schema().columns().into_iter().zip(&types).zip(&names)
            {
                let value = builder.cast(builder.typed(Expr::Column(column))?, ty)?;
                columns.push(
                    builder
                        .output_in_layout(if is_joined && !ty.has_zone_per_value() {
                            builder.key(value)
                        } else {
                            value
                        })
                        .alias(name),
                );
            }
            LogicalPlanBuilder::from(part).project(columns)?.build()
        });
        aligned.collect()
    }
}

fn union(mut parts: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(
        parts.into_iter().map(Arc::new).collect(),
    )?))
}

/// Such columns keep their zones, so they are matched by their identities.
fn has_zones(plan: &LogicalPlan) -> bool {
    let mut fields = plan.schema().fields().iter();
    fields.any(|field| Type::of(field).has_zone_per_value())
}

fn identities(plan: &LogicalPlan) -> impl Iterator<Item = Expr> + use<> {
    let columns = plan.schema().columns().into_iter();
    columns.map(|column| identity(Expr::Column(column)))
}

/// `INTERSECT` or `EXCEPT` of sets.
fn combine(
    operator: SetOperator,
    left: LogicalPlan,
    right: LogicalPlan,
    is_distinct_already: bool,
) -> Result<LogicalPlan> {
    let join_type = match (operator, has_zones(&left)) {
        (SetOperator::Intersect, false) => {
            return LogicalPlanBuilder::intersect(left, right, is_distinct_already);
        }
        (_, false) => return LogicalPlanBuilder::except(left, right, is_distinct_already),
        (SetOperator::Intersect, true) => JoinType::LeftSemi,
        (_, true) => JoinType::LeftAnti,
    };
    let mut left = LogicalPlanBuilder::from(left);
    if !is_distinct_already {
        left = left.distinct()?;
    }
    let left = left.alias("$left")?;
    let right = LogicalPlanBuilder::from(right).alias("$other")?.build()?;
    let keys = identities(left.plan()).zip(identities(&right));
    left.join_on(right, join_type, keys.map(|(own, other)| own.eq(other)))?
        .build()
}

fn numbered(plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns: Vec<_> = plan
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let number = row_number()
        .partition_by(if has_zones(&plan) {
            identities(&plan).collect()
        } else {
            columns.clone()
        })
        .build()?
        .alias("$copy");
    let number_column = Expr::Column(Column::from_name("$copy"));
    LogicalPlanBuilder::from(plan)
        .window([number])?
        .project(columns.into_iter().chain([number_column]))?
        .build()
}
