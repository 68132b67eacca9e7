//! Carries a subquery's correlation up through each of its operators.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, JoinType, NullEquality, Result, ScalarValue};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, Join, Limit, LogicalPlan,
    LogicalPlanBuilder, Union, Unnest, cast, lit, when,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions as physical;
use sandbar_common::bail;

use super::domain::identity;
use super::rows::{Count, Rows, Scope};
use super::{
    any_expression, any_node, any_part, column, columns, filter, join, project, substitute,
};
use crate::functions::Bound;
use crate::semantics::{Recipe, Session};
use crate::types::{Type, Typed};

/// A value is copied into each of its uses, unless it has more parts than this.
const MAX_COPIED_PARTS: usize = 200;

fn unsupported<T>(what: &str) -> Result<T> {
    bail!(
        NotSupported,
        "{what} is not supported in a correlated subquery"
    )
}

impl Scope<'_> {
    pub fn open(&self, plan: &LogicalPlan) -> Result<Rows> {
        match plan {
            LogicalPlan::EmptyRelation(_) if self.is_inline => {
                Ok(Rows::new(self.outer.clone(), Vec::new(), Vec::new()))
            }
            _ if !self.is_inline
                && !any_node(plan, |node| {
                    any_expression(node, |part| self.reference(part).is_some())
                }) =>
            {
                self.renamed(plan)
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::RecursiveQuery(_) => unsupported("WITH RECURSIVE"),
            _ => match plan.inputs()[..] {
                [input] => self.operator(plan, input.schema(), self.open(input)?),
                _ => unsupported("This relation"),
            },
        }
    }

    /// A part that uses no outer column, under names that the outer query cannot have.
    fn renamed(&self, plan: &LogicalPlan) -> Result<Rows> {
        let renamed = plan.schema().columns().into_iter().map(|own| {
            let name = self.names.next(&own.name);
            Expr::Column(own).alias(name)
        });
        let renamed = project(plan.clone(), renamed.collect())?;
        let values = columns(&renamed);
        let count = if matches!(plan, LogicalPlan::EmptyRelation(_)) {
            Count::AtMostOne
        } else {
            Count::Any
        };
        Ok(Rows {
            count,
            ..Rows::new(renamed, Vec::new(), values)
        })
    }

    fn operator(&self, node: &LogicalPlan, input: &DFSchema, mut rows: Rows) -> Result<Rows> {
        let read = |expr: &Expr, rows: &Rows| {
            let expr = substitute(expr, input, &rows.values)?;
            if self.is_inline {
                self.joined(expr)
            } else {
                Ok(expr)
            }
        };
        let read_all = |exprs: &[Expr], rows: &Rows| {
            exprs
                .iter()
                .map(|expr| read(expr, rows))
                .collect::<Result<Vec<_>>>()
        };
        match node {
            LogicalPlan::Subquery(_) | LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Projection(projection) => {
                rows.values = read_all(&projection.expr, &rows)?;
                if rows.values.iter().any(must_be_computed_once) {
                    rows = self.localize(rows)?;
                    rows.plan = self.compute(rows.plan, &mut rows.values)?;
                }
            }
            LogicalPlan::Filter(node) => {
                rows = self.real(rows)?;
                let tests = split_conjunction(&node.predicate)
                    .into_iter()
                    .map(|test| read(test, &rows));
                let tests = tests.collect::<Result<_>>()?;
                rows = self.restrict(rows, tests)?;
            }
            LogicalPlan::Sort(sort) => {
                let keys = sort
                    .expr
                    .iter()
                    .map(|key| Ok(key.with_expr(read(&key.expr, &rows)?)));
                rows.order = keys.collect::<Result<_>>()?;
            }
            LogicalPlan::Limit(limit) => return self.limit(rows, limit),
            LogicalPlan::Distinct(Distinct::All(_)) if rows.count != Count::Any => {}
            LogicalPlan::Distinct(Distinct::All(_)) => return self.aggregate(rows),
            LogicalPlan::Distinct(Distinct::On(_)) => return unsupported("DISTINCT ON"),
            LogicalPlan::Aggregate(Aggregate {
                group_expr,
                aggr_expr,
                ..
            }) => {
                if group_expr
                    .iter()
                    .any(|key| matches!(key, Expr::GroupingSet(_)))
                {
                    return unsupported("GROUPING SETS, ROLLUP or CUBE");
                }
                rows.values = [read_all(group_expr, &rows)?, read_all(aggr_expr, &rows)?].concat();
                return self.aggregate(rows);
            }
            LogicalPlan::Window(window) => {
                let calls = read_all(&window.window_expr, &rows)?;
                rows.values.extend(calls);
                return self.window(rows);
            }
            LogicalPlan::Unnest(unnest) => return self.unnest(rows, unnest),
            _ => return unsupported("This relation"),
        }
        Ok(rows)
    }

    /// Makes the row that stands in for a missing match a row of the plan.
    pub fn real(&self, rows: Rows) -> Result<Rows> {
        if rows.count == Count::One {
            Ok(self.ground(rows)?.0)
        } else {
            Ok(rows)
        }
    }

    fn restrict(&self, mut rows: Rows, tests: Vec<Expr>) -> Result<Rows> {
        let (correlated, own): (Vec<_>, _) =
            tests.into_iter().partition(|test| self.is_correlated(test));
        rows.plan = filter(rows.plan, own)?;
        rows.conditions.extend(correlated);
        Ok(rows)
    }

    /// Aggregates each outer row's rows. Of the values, the keys come first and then the calls.
    pub fn aggregate(&self, mut rows: Rows) -> Result<Rows> {
        rows.order.clear();
        let (
            Rows {
                plan,
                conditions,
                mut values,
                ..
            },
            mut keys,
        ) = self.partition(rows)?;
        let grouped = values
            .iter()
            .take_while(|value| !matches!(value, Expr::AggregateFunction(_)))
            .count();
        let plan = self.compute(plan, &mut values[..grouped])?;
        keys.extend_from_slice(&values[..grouped]);
        let mut calls = Vec::new();
        for value in &mut values[grouped..] {
            let name = self.names.next("aggregate");
            let call = std::mem::replace(value, column(&name));
            if grouped == 0
                && let Some(result) = result_without_rows(&call, plan.schema())?
            {
                *value = when(column(&name).is_null(), lit(result)).otherwise(column(&name))?;
            }
            calls.push(call.alias(name));
        }
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), keys, calls)?);
        let count = if grouped == 0 { Count::One } else { Count::Any };
        Ok(Rows {
            count,
            ..Rows::new(plan, conditions, values)
        })
    }

    /// Computes those of the values that are calls of window functions.
    fn window(&self, rows: Rows) -> Result<Rows> {
        let (mut rows, keys) = self.partition(rows)?;
        for value in &mut rows.values {
            if let Expr::WindowFunction(call) = value {
                call.params.partition_by.splice(0..0, keys.iter().cloned());
                let name = self.names.next("window");
                let call = std::mem::replace(value, column(&name)).alias(name);
                rows.plan = LogicalPlanBuilder::from(rows.plan)
                    .window([call])?
                    .build()?;
            }
        }
        Ok(rows)
    }

    fn limit(&self, rows: Rows, limit: &Limit) -> Result<Rows> {
        let fetched = limit.fetch.as_deref().and_then(constant_count);
        if rows.count != Count::Any
            && limit.skip.is_none()
            && fetched.is_some_and(|count| count > 0)
        {
            return Ok(rows);
        }
        let (mut rows, keys) = self.partition(rows)?;
        let name = self.names.next("position");
        let mut position = row_number().partition_by(keys);
        if !rows.order.is_empty() {
            position = position.order_by(rows.order.clone());
        }
        let numbered = LogicalPlanBuilder::from(rows.plan)
            .window([position.build()?.alias(&name)])?
            .build()?;
        let skipped = limit.skip.as_deref().cloned().unwrap_or(lit(0_i64));
        let position = cast(column(&name), DataType::Int64) - skipped;
        let last = limit
            .fetch
            .as_deref()
            .map(|count| position.clone().lt_eq(count.clone()));
        rows.plan = filter(
            numbered,
            last.into_iter().chain([position.gt(lit(0_i64))]).collect(),
        )?;
        if fetched == Some(1) {
            rows.count = Count::AtMostOne;
        }
        Ok(rows)
    }

    fn unnest(&self, rows: Rows, unnest: &Unnest) -> Result<Rows> {
        let mut rows = self.localize(rows)?;
        let is_list = |position: &usize| {
            unnest
                .list_type_columns
                .iter()
                .any(|(list, _)| list == position)
        };
        let lists = rows
            .values
            .iter_mut()
            .enumerate()
            .filter(|(position, _)| is_list(position));
        let plan = self.compute(without_keys(rows.plan)?, lists.map(|(_, list)| list))?;
        let lists = rows
            .values
            .iter()
            .enumerate()
            .filter(|(position, _)| is_list(position));
        let lists = lists
            .filter_map(|(_, list)| list.try_as_col().cloned())
            .collect();
        let plan = LogicalPlan::Unnest(Unnest::try_new(
            Arc::new(plan),
            lists,
            unnest.options.clone(),
        )?);
        Ok(Rows::new(plan, rows.conditions, rows.values))
    }

    fn union(&self, union: &Union) -> Result<Rows> {
        let (mut parts, mut first) = (Vec::new(), None);
        for input in &union.inputs {
            let Rows {
                plan,
                conditions,
                mut values,
                ..
            } = self.ground(self.open(input)?)?.0;
            let plan = self.compute(plan, &mut values)?;
            let keys = conditions
                .iter()
                .flat_map(Expr::column_refs)
                .cloned()
                .map(Expr::Column);
            let own: Vec<_> = values.iter().cloned().chain(keys).collect();
            let (names, ..) = first.get_or_insert_with(|| (own.clone(), conditions, values));
            let aligned = own
                .into_iter()
                .zip(names)
                .map(|(value, name)| value.alias(name.schema_name().to_string()));
            parts.push(Arc::new(project(plan, aligned.collect())?));
        }
        let (_, conditions, values) = first.unwrap_or_default();
        Ok(Rows::new(
            LogicalPlan::Union(Union::try_new_with_loose_types(parts)?),
            conditions,
            values,
        ))
    }

    fn join(&self, node: &Join) -> Result<Rows> {
        let mut left = self.real(self.open(&node.left)?)?;
        let mut right = self.real(self.open(&node.right)?)?;
        let schema = node.left.schema().join(node.right.schema())?;
        let values = [left.values.clone(), right.values.clone()].concat();
        let on = join_conditions(node)
            .into_iter()
            .map(|test| substitute(&test, &schema, &values));
        let mut on = on.collect::<Result<Vec<_>>>()?;
        let join_type = match node.join_type {
            JoinType::Inner => {
                let conditions = [left.conditions, right.conditions].concat();
                let product = join(left.plan, right.plan, JoinType::Inner, Vec::new())?;
                return self.restrict(Rows::new(product, conditions, values), on);
            }
            JoinType::Right => {
                std::mem::swap(&mut left, &mut right);
                JoinType::Left
            }
            kept @ (JoinType::Left
            | JoinType::LeftSemi
            | JoinType::LeftAnti
            | JoinType::LeftMark) => kept,
            _ => return unsupported("FULL JOIN"),
        };
        // Whether a row has a match can depend on the outer row only through a column of its own.
        on.append(&mut right.conditions);
        if on.iter().any(|test| self.is_correlated(test)) {
            let held;
            (left, held) = self.ground(left)?;
            on = self.all_grounded(on, &held)?;
        }
        if join_type == JoinType::Left {
            let right = self.or_null(right)?;
            let mut values = [left.values, right.values];
            if node.join_type == JoinType::Right {
                values.reverse();
            }
            return Ok(Rows::new(
                join(left.plan, right.plan, join_type, on)?,
                left.conditions,
                values.concat(),
            ));
        }
        left.plan = self.probe(left.plan, right.plan, join_type, on)?;
        if join_type == JoinType::LeftMark {
            left.values.extend(columns(&left.plan).pop());
        }
        Ok(left)
    }
}

pub(super) fn join_conditions(join: &Join) -> Vec<Expr> {
    let keys = join
        .on
        .iter()
        .cloned()
        .map(|(left, right)| match join.null_equality {
            NullEquality::NullEqualsNothing => left.eq(right),
            NullEquality::NullEqualsNull => identity(left).eq(identity(right)),
        });
    keys.chain(join.filter.iter().flat_map(split_conjunction).cloned())
        .collect()
}

fn must_be_computed_once(value: &Expr) -> bool {
    let mut parts = 0;
    any_part(value, |part| {
        parts += 1;
        parts > MAX_COPIED_PARTS || part.is_volatile_node()
    })
}

pub(super) fn constant_count(count: &Expr) -> Option<i64> {
    match count {
        Expr::Cast(cast) => constant_count(&cast.expr),
        _ => count
            .as_literal()?
            .cast_to(&DataType::Int64)
            .ok()?
            .try_into()
            .ok(),
    }
}

/// What an aggregate gives for no rows, such as the 0 of `count`, unless that is NULL.
fn result_without_rows(call: &Expr, input: &DFSchema) -> Result<Option<ScalarValue>> {
    let Expr::AggregateFunction(call) = call else {
        return Ok(None);
    };
    let (mut fields, mut arguments) = (Vec::new(), Vec::new());
    for (position, argument) in call.params.args.iter().enumerate() {
        let name = position.to_string();
        fields.push(Field::new(&name, argument.get_type(input)?, true));
        arguments.push(match argument.as_literal() {
            Some(constant) => physical::lit(constant.clone()),
            None => Arc::new(physical::Column::new(&name, position)),
        });
    }
    let builder = AggregateExprBuilder::new(Arc::clone(&call.func), arguments);
    let built = builder
        .schema(Arc::new(Schema::new(fields)))
        .alias("empty")
        .build()?;
    let result = built.create_accumulator()?.evaluate()?;
    Ok(Some(result).filter(|result| !result.is_null()))
}

/// DataFusion takes the key of an aggregate for unique even after `UNNEST` has repeated it, and then
/// drops a `DISTINCT` or a grouping column. A call that changes nothing hides the key.
fn without_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !any_node(&plan, |node| {
        matches!(
            node,
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_)
        )
    }) {
        return Ok(plan);
    }
    let session = Session::none();
    let hidden = plan
        .schema()
        .iter()
        .zip(columns(&plan))
        .map(|((table, field), column)| {
            let ty = Type::of(field);
            let mut bound = Bound::new("repeated", ty.clone(), &session, Recipe::Same).infallible();
            bound.field = Arc::clone(field);
            bound
                .call(vec![Typed::new(column, ty)])
                .expr
                .alias_qualified(table.cloned(), field.name())
        });
    let hidden = hidden.collect();
    project(plan, hidden)
}
