//! Errors that are not raised: those that `TRY` catches, and those of a row that a condition guards.
//!
//! DataFusion evaluates both sides of `AND` and `OR` on every row, and reorders them. So once it has
//! optimized a plan, the operands that can fail move into one call. That evaluates them on the whole
//! batch, which costs nothing extra. Only if one fails does it consult the others, and try again on
//! the rows that they leave undecided.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::compute::{and_kleene, or_kleene, take};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{self, DFSchema};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{
    conjunction, merge_schema, split_binary_owned, split_conjunction_owned,
};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, ScalarUDF, binary_expr};
use sandbar_common::{Error, ErrorCode, Result};

use super::choice::lower_choices;
use super::keys::unalias_window_keys;
use super::{Builder, Recipe, Session};
use crate::functions::{Bound, Call, Lambda};
use crate::types::{Type, Typed};

pub fn is_caught_by_try(error: &Error) -> bool {
    use ErrorCode::*;
    matches!(
        error.code(),
        DivisionByZero | InvalidCastArgument | InvalidFunctionArgument | NumericValueOutOfRange
    )
}

/// Whether some row could make the expression raise an error.
pub fn can_fail(expr: &Expr) -> bool {
    let mut is_found = false;
    let _ = expr.apply(|part| {
        is_found |= Bound::of(part).is_some_and(|bound| bound.can_fail);
        Ok(match part {
            _ if is_found => TreeNodeRecursion::Stop,
            // These are computed earlier, by another operator.
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    });
    is_found
}

impl Builder<'_> {
    /// `TRY(value)`.
    pub fn attempt(&self, value: Typed) -> Result<Typed> {
        let mut is_complete = true;
        let expr = lenient(value.expr, &mut is_complete);
        if is_complete {
            return Ok(Typed::new(expr, value.ty));
        }
        Ok(self
            .sealed(Typed::new(expr, value.ty))?
            .lenient()
            .call(Vec::new()))
    }
}

/// Lets the kernels whose NULL would reach the top give one for an error, which is far quicker than
/// searching a batch for the rows that fail. Clears `is_complete` if other kernels can fail too.
fn lenient(expr: Expr, is_complete: &mut bool) -> Expr {
    match (Bound::of(&expr).cloned(), expr) {
        (Some(bound), Expr::ScalarFunction(ScalarFunction { mut args, .. })) => {
            match bound.is_strict {
                true => {
                    args = args
                        .into_iter()
                        .map(|argument| lenient(argument, is_complete))
                        .collect()
                }
                false => *is_complete &= !args.iter().any(can_fail),
            }
            ScalarUDF::from(bound.lenient()).call(args)
        }
        (_, expr) => {
            *is_complete &= !can_fail(&expr);
            expr
        }
    }
}

/// The last step before a plan becomes physical.
pub fn guard_conditions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let finish = |node| {
        let node = lower_choices(node)?.transform_data(unalias_window_keys)?;
        node.transform_data(guard_node)
    };
    Ok(plan.transform_up_with_subqueries(finish)?.data)
}

fn guard_node(mut node: LogicalPlan) -> common::Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &mut node {
        let Some(all) = conjunction(scan.filters.clone()).filter(needs_guard) else {
            return Ok(Transformed::no(node));
        };
        let schema =
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?;
        scan.filters = split_conjunction_owned(guard(all, &schema)?.data);
        return Ok(Transformed::yes(node));
    }
    let mut is_needed = false;
    node.apply_expressions(|expr| {
        is_needed |= needs_guard(expr);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !is_needed {
        return Ok(Transformed::no(node));
    }
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(guard(expr, &schema)?.update_data(|expr| name.restore(expr)))
    })
}

fn connective(expr: &Expr) -> Option<Operator> {
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            op: op @ (Operator::And | Operator::Or),
            ..
        }) => Some(*op),
        _ => None,
    }
}

fn needs_guard(expr: &Expr) -> bool {
    let mut is_found = false;
    let _ = expr.apply(|part| {
        is_found |= connective(part).is_some() && can_fail(part);
        Ok(if connective(part).is_some() {
            TreeNodeRecursion::Jump
        } else {
            TreeNodeRecursion::Continue
        })
    });
    is_found
}

pub fn guard(expr: Expr, schema: &DFSchema) -> common::Result<Transformed<Expr>> {
    expr.transform_down(|expr| {
        let Some(operator) = connective(&expr) else {
            return Ok(Transformed::no(expr));
        };
        if !can_fail(&expr) {
            return Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump));
        }
        let is_guarded = |operand: &Expr| can_fail(operand) || operand.is_volatile();
        let (guarded, guards): (Vec<_>, Vec<_>) = split_binary_owned(expr, operator)
            .into_iter()
            .partition(is_guarded);
        let counts = (guarded.len(), guards.len());
        let mut bound = Bound::new(
            format!("guarded_{operator}_{}", counts.0),
            Type::Boolean,
            &Session::none(),
            Recipe::Guarded(operator, counts),
        );
        for (index, operand) in guarded.into_iter().chain(guards.clone()).enumerate() {
            bound = bound.with_lambda(index, Arc::new(Lambda::new(&[], operand, schema)?));
        }
        // The guards also stay outside, where a scan can prune by them.
        let call = bound.call(Vec::new()).expr;
        let all = guards
            .into_iter()
            .reduce(|a, b| binary_expr(a, operator, b));
        let all = all
            .into_iter()
            .fold(call, |call, guards| binary_expr(guards, operator, call));
        Ok(Transformed::new(all, true, TreeNodeRecursion::Jump))
    })
}

pub(super) fn evaluate_guarded(
    call: &Call,
    operator: Operator,
    (guarded, guards): (usize, usize),
) -> Result<ArrayRef> {
    let (combine, deciding): (fn(&BooleanArray, &BooleanArray) -> _, _) = match operator {
        Operator::And => (and_kleene, false),
        _ => (or_kleene, true),
    };
    let mut result = BooleanArray::from(vec![!deciding; call.rows]);
    let mut failed = Vec::new();
    for index in 0..guarded + guards {
        if index == guarded && failed.is_empty() {
            break;
        }
        match call.lambda(index)?.apply(&[], None) {
            Ok(values) => result = combine(&result, values.as_boolean())?,
            Err(_) => failed.push(index),
        }
    }
    while !failed.is_empty() {
        let is_open = |row: &usize| result.is_null(*row) || result.value(*row) != deciding;
        let open: UInt32Array = (0..call.rows)
            .filter(is_open)
            .map(|row| row as u32)
            .collect();
        if open.is_empty() {
            break;
        }
        let (position, values) = first_to_succeed(call, &failed, &open)?;
        failed.remove(position);
        let mut places = 0..;
        let places: UInt32Array = (0..call.rows)
            .map(|row| is_open(&row).then(|| places.next())?)
            .collect();
        result = combine(&result, take(&values, &places, None)?.as_boolean())?;
    }
    Ok(Arc::new(result))
}

/// One of `operands` that can be evaluated on `rows`. Failing that, the error of the first.
fn first_to_succeed(
    call: &Call,
    operands: &[usize],
    rows: &UInt32Array,
) -> Result<(usize, ArrayRef)> {
    let attempt = |position: usize| {
        Ok((
            position,
            call.lambda(operands[position])?.apply(&[], Some(rows))?,
        ))
    };
    (1..operands.len()).fold(attempt(0), |found: Result<_>, position| {
        found.or_else(|error| attempt(position).map_err(|_| error))
    })
}
