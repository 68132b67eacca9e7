//! Joins whose right side uses the columns of the left: `LATERAL` and `UNNEST`.
//!
//! The planner wraps such a side in [`LogicalPlan::Subquery`].

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullHandling, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, Subquery, lit};
use sandbar_common::bail;

use super::expressions::has_subquery;
use super::nodes::filter_by;
use super::open::join_conditions;
use super::rows::{Count, Scope, is_null_without_row};
use super::{Names, any_node, columns, has_column, join, outer_references, substitute};

/// The planner also counts as outer references those that a subquery's own lateral joins resolve.
pub(super) fn unwrap_finished(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_finished = |plan: &LogicalPlan| {
        matches!(plan, LogicalPlan::Subquery(_)) && outer_references(plan).is_empty()
    };
    let was_finished = is_finished(&node);
    if let LogicalPlan::Subquery(subquery) = &mut node
        && was_finished
    {
        subquery.outer_ref_columns.clear();
    }
    if !node.inputs().into_iter().any(is_finished) {
        return Ok(Transformed::no(node));
    }
    node.map_children(|input| match (is_finished(&input), input) {
        (true, LogicalPlan::Subquery(wrapper)) => {
            Ok(Transformed::yes(Arc::unwrap_or_clone(wrapper.subquery)))
        }
        (_, input) => Ok(Transformed::no(input)),
    })
}

/// `None` if the join is not lateral.
pub(super) fn rewrite(node: &Join, names: &Names) -> Result<Option<LogicalPlan>> {
    let uses_left = |part: &LogicalPlan| {
        matches!(part, LogicalPlan::Subquery(_))
            && outer_references(part)
                .iter()
                .any(|used| has_column(node.left.schema(), used))
    };
    if !any_node(&node.right, uses_left) {
        return Ok(None);
    }
    let mut conditions = join_conditions(node);
    conditions.retain(|test| *test != lit(true));
    let mut scope = Scope::new(&node.left, &node.right, names);
    let plan = match node.join_type {
        JoinType::Inner => {
            scope.is_inline = is_row_by_row(&node.right);
            let rows = scope.open(&node.right)?;
            let (plan, values) = match rows.count {
                _ if scope.is_inline => (rows.plan, rows.values),
                Count::One => scope.attach(node.left.as_ref().clone(), rows)?,
                _ => {
                    let plan = join(
                        node.left.as_ref().clone(),
                        rows.plan,
                        JoinType::Inner,
                        scope.all_joined(rows.conditions)?,
                    )?;
                    (plan, scope.all_joined(rows.values)?)
                }
            };
            let filtered = filter_by(as_joined(node, plan, values)?, conditions, names)?;
            let own = columns(&filtered).split_off(node.left.schema().fields().len());
            as_joined(node, filtered, own)?
        }
        JoinType::Left if conditions.iter().any(has_subquery) => {
            bail!(
                NotSupported,
                "A subquery in the condition of a lateral LEFT JOIN is not supported"
            )
        }
        JoinType::Left => left_join(node, scope, &conditions)?,
        _ => bail!(
            InvalidColumnReference,
            "A LATERAL reference is allowed only in an INNER, LEFT or CROSS JOIN"
        ),
    };
    // It may also use tables that come before the left side, and a comma.
    if outer_references(&plan).is_empty() {
        return Ok(Some(plan));
    }
    Ok(Some(mark_lateral(plan)))
}

/// Says that the plan may use the columns of the relations to its left.
pub fn mark_lateral(plan: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Subquery(Subquery {
        subquery: Arc::new(plan),
        outer_ref_columns: Vec::new(),
        spans: Default::default(),
    })
}

fn left_join(node: &Join, mut scope: Scope, conditions: &[Expr]) -> Result<LogicalPlan> {
    let mut unnests = 0;
    let has_other_rows = any_node(&node.right, |part| {
        unnests += usize::from(matches!(part, LogicalPlan::Unnest(_)));
        unnests > 1 || matches!(part, LogicalPlan::Filter(_))
    });
    if conditions.is_empty() && !has_other_rows && is_row_by_row(&node.right) {
        scope.is_inline = true;
        let rows = scope.open(&keeping_empty_lists(&node.right)?)?;
        let uses_left = |value: &Expr| {
            value
                .column_refs()
                .iter()
                .any(|used| has_column(node.left.schema(), used))
        };
        if unnests == 0
            || rows
                .values
                .iter()
                .all(|value| is_null_without_row(value) && !uses_left(value))
        {
            return as_joined(node, rows.plan, rows.values);
        }
        scope.is_inline = false;
    }
    let mut rows = scope.open(&node.right)?;
    if !conditions.is_empty() {
        rows = scope.real(rows)?;
    }
    for test in conditions {
        let schema = &node.schema;
        rows.conditions.push(substitute(
            test,
            schema,
            &[columns(&node.left), rows.values.clone()].concat(),
        )?);
    }
    let (plan, values) = scope.attach(node.left.as_ref().clone(), rows)?;
    as_joined(node, plan, values)
}

/// Whether the plan makes its rows from one outer row alone, so that it can run on the outer rows.
fn is_row_by_row(plan: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    !any_node(plan, |node| match node {
        EmptyRelation(empty) => !empty.produce_one_row,
        _ => !matches!(
            node,
            Subquery(_) | SubqueryAlias(_) | Projection(_) | Filter(_) | Unnest(_)
        ),
    })
}

fn keeping_empty_lists(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let kept = plan.clone().transform_up(|mut node| {
        if let LogicalPlan::Unnest(unnest) = &mut node {
            unnest.options.null_handling = NullHandling::PreserveAndExpandEmpty;
        }
        Ok(Transformed::yes(node))
    });
    Ok(kept?.data)
}

/// The left side's columns and then `values`, with the names and types of the join's columns.
fn as_joined(node: &Join, plan: LogicalPlan, values: Vec<Expr>) -> Result<LogicalPlan> {
    let named = values.into_iter().zip(node.right.schema().iter());
    let named =
        named.map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name()));
    let exprs = columns(&node.left).into_iter().chain(named).collect();
    Projection::try_new_with_schema(exprs, Arc::new(plan), Arc::clone(&node.schema))
        .map(LogicalPlan::Projection)
}
