//! The distinct values of the outer columns, for a subquery that has to run once for each.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{JoinType, Result};
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan};
use sandbar_common::bail;

use super::rows::{Count, Rows, Scope};
use super::{
    any_expression, any_node, column, columns, has_column, join, project, replace, substitute,
};
use crate::functions::{Bound, Call};
use crate::semantics::compare::canonical;
use crate::semantics::keys::has_variants;
use crate::semantics::{Recipe, Session};
use crate::types::{Type, Typed};

/// Each use copies the outer plan, so a chain of them doubles it again and again.
const MAX_COPIED_NODES: usize = 5_000;

/// Bytes that are equal for values that are not distinct, and are never NULL.
///
/// A join on these takes the place of one on `IS NOT DISTINCT FROM`. DataFusion marks a whole join
/// as taking NULLs for equal, and mixes up the marks when it reorders joins or adds keys.
pub fn identity(value: Expr) -> Expr {
    let bound = Bound::new(
        "identity",
        Type::Varbinary,
        &Session::none(),
        Recipe::Identity,
    )
    .infallible();
    bound.call(vec![Typed::new(value, Type::Unknown)]).expr
}

pub fn identity_bytes(call: &Call) -> sandbar_common::Result<ArrayRef> {
    let values = canonical(&call.array(0)?)?;
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    Ok(Arc::new(
        converter.convert_columns(&[values])?.try_into_binary()?,
    ))
}

impl Scope<'_> {
    /// Joins the rows to the domain, so that all they need of an outer row is to find its entry.
    /// Also returns the columns that now hold the references.
    pub fn ground(&self, rows: Rows) -> Result<(Rows, Vec<Expr>)> {
        let (join_type, count) = match rows.count {
            Count::One => (JoinType::Left, Count::AtMostOne),
            count => (JoinType::Inner, count),
        };
        if self.references.is_empty() {
            return Ok((Rows { count, ..rows }, Vec::new()));
        }
        let (mut keys, mut samples, mut conditions, mut held) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut wanted: Vec<_> = self.references.iter().cloned().map(Expr::Column).collect();
        let source = source_of(self.outer, &mut wanted)?;
        let names: Vec<_> = self
            .references
            .iter()
            .map(|reference| self.names.next(&reference.name))
            .collect();
        let source = project(
            source.clone(),
            wanted
                .into_iter()
                .zip(&names)
                .map(|(value, name)| value.alias(name))
                .collect(),
        )?;
        for (reference, value) in self.references.iter().zip(columns(&source)) {
            let (key, sample) = (self.names.next("key"), self.names.next(&reference.name));
            let field = Expr::Column(reference.clone())
                .to_field(self.outer.schema())?
                .1;
            conditions.push(column(&key).eq(identity(Expr::OuterReferenceColumn(
                field,
                reference.clone(),
            ))));
            keys.push(identity(value.clone()).alias(key));
            held.push(column(&sample));
            samples.push(first_value(value, Vec::new()).alias(sample));
        }
        let domain = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(source), keys, samples)?);

        let local = |exprs: Vec<Expr>| self.all_grounded(exprs, &held);
        let mut order = rows.order;
        for key in &mut order {
            key.expr = local(vec![std::mem::take(&mut key.expr)])?.remove(0);
        }
        let plan = join(domain, rows.plan, join_type, local(rows.conditions)?)?;
        let values = local(rows.values)?;
        Ok((
            Rows {
                plan,
                conditions,
                values,
                order,
                count,
            },
            held,
        ))
    }

    /// Puts the columns that [`Self::ground`] returned in place of the references.
    pub fn all_grounded(&self, exprs: Vec<Expr>, held: &[Expr]) -> Result<Vec<Expr>> {
        exprs
            .into_iter()
            .map(|expr| replace(expr, |part| Some(held[self.reference(part)?].clone())))
            .collect()
    }
}

/// The plan, or a part of it, that gives at least the `wanted` values, and the same each time it runs.
fn source_of<'p>(plan: &'p LogicalPlan, wanted: &mut [Expr]) -> Result<&'p LogicalPlan> {
    let is_product =
        matches!(plan, LogicalPlan::Join(join) if join.on.is_empty() && join.filter.is_none());
    let is_steady = is_repeatable(plan)?;
    let are_in = |wanted: &[Expr], side: &LogicalPlan| {
        wanted
            .iter()
            .flat_map(Expr::column_refs)
            .all(|used| has_column(side.schema(), used))
    };
    let (input, values) = match plan {
        LogicalPlan::Join(join) if is_product || !is_steady => match join.join_type {
            JoinType::Right | JoinType::Full => (None, None),
            JoinType::Inner if are_in(wanted, &join.right) => (Some(&join.right), None),
            _ => (Some(&join.left), None),
        },
        _ if is_steady => (None, None),
        LogicalPlan::Limit(limit) => (Some(&limit.input), None),
        LogicalPlan::Sort(sort) => (Some(&sort.input), None),
        LogicalPlan::Filter(filter) => (Some(&filter.input), None),
        LogicalPlan::Window(window) => (Some(&window.input), None),
        LogicalPlan::Distinct(Distinct::All(input)) => (Some(input), None),
        LogicalPlan::SubqueryAlias(alias) => (Some(&alias.input), Some(columns(&alias.input))),
        LogicalPlan::Projection(projection) => {
            (Some(&projection.input), Some(projection.expr.clone()))
        }
        LogicalPlan::Aggregate(aggregate)
            if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            (Some(&aggregate.input), Some(aggregate.group_expr.clone()))
        }
        _ => (None, None),
    };
    if let Some(values) = values {
        let values: Vec<_> = values.into_iter().map(Expr::unalias).collect();
        for value in wanted.iter_mut() {
            *value = substitute(value, plan.schema(), &values)?;
        }
    }
    match input {
        Some(input) if are_in(wanted, input) && !wanted.iter().any(Expr::is_volatile) => {
            source_of(input, wanted)
        }
        _ if is_steady => Ok(plan),
        _ => bail!(
            NotSupported,
            "This correlated subquery is not supported: it uses a value that may differ between two runs, \
             such as that of random(), a window function or a floating-point aggregate"
        ),
    }
}

fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let mut nodes = 0;
    let is_too_large = any_node(plan, |_| {
        nodes += 1;
        nodes > MAX_COPIED_NODES
    });
    if is_too_large {
        bail!(
            QueryTextTooLarge,
            "The query has too many correlated subqueries that depend on one another"
        );
    }
    // Each with whether only the number of its rows matters, as beneath `EXISTS`.
    let mut pending = vec![(plan, false)];
    while let Some((node, is_counted)) = pending.pop() {
        use LogicalPlan::*;
        let keeps_count = matches!(
            node,
            Projection(_) | SubqueryAlias(_) | Sort(_) | Limit(_) | Window(_)
        );
        let is_input_counted = (is_counted && keeps_count) || selects_constants(node);
        let varies = match node {
            _ if is_input_counted => false,
            Limit(_) | Window(_) | Distinct(self::Distinct::On(_)) => true,
            Aggregate(it)
                if !is_counted && !it.aggr_expr.iter().all(|call| is_exact(call, &it.input)) =>
            {
                true
            }
            _ => any_expression(node, Expr::is_volatile_node),
        };
        if varies {
            return Ok(false);
        }
        pending.extend(
            node.inputs()
                .into_iter()
                .map(|input| (input, is_input_counted)),
        );
    }
    Ok(true)
}

fn selects_constants(node: &LogicalPlan) -> bool {
    let is_constant =
        |item: &Expr| matches!(item, Expr::Alias(it) if it.expr.as_literal().is_some());
    matches!(node, LogicalPlan::Projection(list) if list.expr.iter().all(is_constant))
}

/// Whether an aggregate gives the same for its rows in any order.
fn is_exact(call: &Expr, input: &LogicalPlan) -> bool {
    let Expr::AggregateFunction(aggregate) = call.clone().unalias() else {
        return false;
    };
    match aggregate.func.name() {
        "count" | "min" | "max" => true,
        // Only our rules make this call, of a group whose values are equal.
        "first_value" => call
            .get_type(input.schema())
            .is_ok_and(|held| !has_variants(&Type::of_arrow(&held))),
        "sum" | "avg" => call
            .get_type(input.schema())
            .is_ok_and(|held| !matches!(held, DataType::Float32 | DataType::Float64)),
        _ => false,
    }
}
