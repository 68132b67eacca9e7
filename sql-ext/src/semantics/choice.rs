//! A `CASE` that only chooses among columns and constants, as one gather.
//!
//! DataFusion splits the batch by each condition and merges the parts again, which takes several
//! times as long. This runs after its optimizer, which knows `CASE` and not our call.

use std::hint::select_unpredictable;
use std::iter::once;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, nullif, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{self, DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, lit};
use sandbar_common::Result;

use super::{Recipe, Session, can_fail};
use crate::functions::{Bound, Call};
use crate::types::{Type, Typed};

/// Every condition is evaluated on every row, so with more, splitting the batch may cost less.
const MAX_BRANCHES: usize = 8;

pub(super) fn lower_choices(node: LogicalPlan) -> common::Result<Transformed<LogicalPlan>> {
    let schema = match &node {
        LogicalPlan::Projection(projection) => projection.input.schema().clone(),
        LogicalPlan::Aggregate(aggregate) => aggregate.input.schema().clone(),
        _ => return Ok(Transformed::no(node)),
    };
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let has_case = expr.exists(|part| Ok(matches!(part, Expr::Case(_))))?;
        if !has_case || matches!(expr, Expr::GroupingSet(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let lowered = expr.transform_down(|part| {
            Ok(match &part {
                Expr::Case(case) if let Some(call) = choice(case, &schema) => {
                    Transformed::new(call, true, TreeNodeRecursion::Jump)
                }
                _ => Transformed::no(part),
            })
        })?;
        Ok(Transformed::new_transformed(
            name.restore(lowered.data),
            lowered.transformed,
        ))
    })
}

/// A call of each condition and its result, and then the result for the other rows.
fn choice(case: &Case, schema: &DFSchema) -> Option<Expr> {
    let branches = &case.when_then_expr;
    let data_type = branches.first()?.1.get_type(schema).ok()?;
    let ty = Type::of_arrow(&data_type);
    let is_flat = data_type.is_primitive() || data_type == DataType::Utf8View;
    let mut later_tests = branches.iter().skip(1).map(|(test, _)| test);
    if case.expr.is_some()
        || branches.len() > MAX_BRANCHES
        || !is_flat
        || ty.arrow() != data_type
        || later_tests.any(|test| can_fail(test) || test.is_volatile())
    {
        return None;
    }
    let null = lit(ScalarValue::try_from(&data_type).ok()?);
    let has_type = |expr: &Expr, wanted| expr.get_type(schema).is_ok_and(|it| it == wanted);
    let result = |expr: &Expr| {
        let is_usable = is_free(expr) && has_type(expr, data_type.clone());
        is_usable.then(|| Typed::new(expr.clone(), ty.clone()))
    };
    let mut arguments = Vec::new();
    for (test, value) in branches {
        let test = has_type(test, DataType::Boolean).then(|| test.as_ref().clone())?;
        arguments.extend([Typed::boolean(test), result(value)?]);
    }
    arguments.push(result(case.else_expr.as_deref().unwrap_or(&null))?);
    let bound = Bound::new("choose", ty, &Session::none(), Recipe::Choose);
    Some(bound.infallible().call(arguments).expr)
}

/// The casts to numbers that are left to DataFusion cannot fail.
fn is_free(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => cast.field.data_type().is_numeric() && is_free(&cast.expr),
        other => matches!(other, Expr::Column(_) | Expr::Literal(..)),
    }
}

fn holds(call: &Call, condition: usize) -> Result<BooleanBuffer> {
    Ok(sandbar_columnar::holds(call.array(condition)?.as_boolean()))
}

/// The results are put end to end, and each row takes from the part of its first true condition.
pub(super) fn choose(call: &Call) -> Result<ArrayRef> {
    let last = call.args.len() - 1;
    let is_null = |index: usize| call.constant(index).is_some_and(ScalarValue::is_null);
    if last == 2 && (is_null(1) || is_null(2)) {
        // Values that only turn NULL need not move.
        let (kept, dropped) = match is_null(1) {
            true => (2, holds(call, 0)?),
            false => (1, !&holds(call, 0)?),
        };
        return Ok(nullif(
            &call.array(kept)?,
            &BooleanArray::new(dropped, None),
        )?);
    }
    let (mut parts, mut length) = (Vec::<&dyn Array>::new(), 0);
    let mut positions = vec![0_u32; call.rows];
    for index in once(last).chain((1..last).step_by(2).rev()) {
        let values = call.values(index)?;
        let mask = if values.len() == call.rows {
            u32::MAX
        } else {
            0
        };
        let offered = (0_u32..).map(|row| length + (row & mask));
        let rows = positions.iter_mut().zip(offered);
        if index == last {
            rows.for_each(|(position, offered)| *position = offered);
        } else {
            let holds = holds(call, index - 1)?;
            for ((position, offered), holds) in rows.zip(holds.iter()) {
                *position = select_unpredictable(holds, offered, *position);
            }
        }
        parts.push(values.as_ref());
        length += values.len() as u32;
    }
    Ok(take(&concat(&parts)?, &UInt32Array::from(positions), None)?)
}
