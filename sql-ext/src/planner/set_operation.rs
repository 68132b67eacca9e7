//! `VALUES`, `UNION`, `INTERSECT` and `EXCEPT`, whose columns get the common type of their parts.

use std::collections::HashSet;
use std::convert::Infallible;
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union, Values,
};
use datafusion::sql::sqlparser::ast::{
    self, Query, SetExpr, SetOperator, SetQuantifier, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use sandbar_common::bail;

use crate::Session;
use crate::rewrite::reads;
use crate::semantics::Builder;
use crate::types::{Type, Typed};

/// A relation planner is shown only what is in `FROM`, so this moves them there.
pub(super) fn expose(tree: &mut Query) {
    let ControlFlow::Continue(()) = tree.visit(&mut Exposer::default());
}

#[derive(Default)]
struct Exposer {
    /// The queries whose `UNION` is a recursion, which DataFusion has to see.
    recursive: HashSet<*const Query>,
}

impl VisitorMut for Exposer {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        for cte in query
            .with
            .iter()
            .filter(|with| with.recursive)
            .flat_map(|with| &with.cte_tables)
        {
            if reads(&cte.query, &cte.alias.name.value) {
                self.recursive.insert(cte.query.as_ref());
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let is_recursive = self.recursive.remove(&(query as *const Query));
        match query.body.as_mut() {
            SetExpr::SetOperation { left, right, .. } if is_recursive => {
                [left, right].into_iter().for_each(|side| select_from(side))
            }
            body => select_from(body),
        }
        ControlFlow::Continue(())
    }
}

fn is_ours(body: &SetExpr) -> bool {
    matches!(body, SetExpr::Values(_) | SetExpr::SetOperation { .. })
}

fn select_from(body: &mut SetExpr) {
    if is_ours(body)
        && let Ok(select) = Parser::new(&GenericDialect)
            .try_with_sql("SELECT * FROM t")
            .and_then(|mut it| it.parse_select())
    {
        let inner = mem::replace(body, SetExpr::Select(Box::new(select)));
        if let SetExpr::Select(select) = body {
            select.from[0].relation = derived(inner);
        }
    }
}

fn derived(body: SetExpr) -> TableFactor {
    let subquery = Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    };
    TableFactor::Derived {
        lateral: false,
        subquery: Box::new(subquery),
        alias: None,
        sample: None,
    }
}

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
            return context.plan(derived(body));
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
            .map(|part| context.plan(derived(part)))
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
        let combine = if operator == SetOperator::Intersect {
            LogicalPlanBuilder::intersect
        } else {
            LogicalPlanBuilder::except
        };
        let (left, right) = (parts.remove(0), parts.remove(0));
        let columns = left.schema().columns();
        let right = LogicalPlanBuilder::from(right).alias("$right")?.build()?;
        // With the copies of each row numbered, bags combine as sets do.
        let combined = if is_all {
            combine(numbered(left)?, numbered(right)?, true)?
        } else {
            combine(left, right, false)?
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
        if is_joined && types.iter().any(Type::has_zone_per_value) {
            bail!(
                NotSupported,
                "{operator} cannot compare timestamps whose zones may differ. Give them one with AT TIME ZONE"
            );
        }
        let mut taken = HashSet::new();
        let names = parts[0]
            .schema()
            .fields()
            .iter()
            .enumerate()
            .map(|(position, field)| match taken.insert(field.name()) {
                true => field.name().clone(),
                false => format!("{}:{position}", field.name()),
            });
        let names: Vec<_> = names.collect();
        let aligned = parts.into_iter().map(|part| {
            let builder = Builder::new(&self.0, part.schema());
            let mut columns = Vec::new();
            for ((column, ty), name) in part.schema().columns().into_iter().zip(&types).zip(&names)
            {
                let value = builder.cast(builder.typed(Expr::Column(column))?, ty)?;
                columns.push(
                    builder
                        .output_in_layout(if is_joined { builder.key(value) } else { value })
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

fn numbered(plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns: Vec<_> = plan
        .schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    let number = row_number()
        .partition_by(columns.clone())
        .build()?
        .alias("$copy");
    let number_column = Expr::Column(Column::from_name("$copy"));
    LogicalPlanBuilder::from(plan)
        .window([number])?
        .project(columns.into_iter().chain([number_column]))?
        .build()
}
