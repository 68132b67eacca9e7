//! Chooses the common type of values that meet, where DataFusion's choice loses data.
//!
//! - A float and a decimal meet as the float. DataFusion picks `decimal(30,15)`, which has no NaN
//!   and rounds `1e-20` to zero.
//! - A timestamp and a date or string meet as the timestamp. DataFusion picks nanoseconds, which
//!   end in the year 2262, and casts the column.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Union,
    Values, cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;
use super::types::WRITTEN_DECIMAL;

#[derive(Debug)]
pub(super) struct CommonType;

impl AnalyzerRule for CommonType {
    fn name(&self) -> &str {
        "common_type"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut has_changed = false;
        let plan = plan.transform_up_with_subqueries(|node| {
            let node = match node {
                LogicalPlan::Union(union) => unify_branches(union)?,
                LogicalPlan::Values(values) => unify_rows(values)?,
                node => rewrite_expressions(node, unify_operands)?,
            };
            has_changed |= node.transformed;
            if has_changed {
                node.map_data(LogicalPlan::recompute_schema)
            } else {
                Ok(node)
            }
        })?;
        Ok(plan.data)
    }
}

/// The type that the others yield to, if this rule has an opinion.
fn common_type<'a>(types: impl Iterator<Item = &'a DataType> + Clone) -> Option<&'a DataType> {
    let winner = types
        .clone()
        .find(|t| **t == DataType::Float64)
        .or_else(|| {
            types
                .clone()
                .find(|t| matches!(t, DataType::Float32 | DataType::Timestamp(..)))
        })?;
    types
        .into_iter()
        .any(|other| yields_to(other, winner))
        .then_some(winner)
}

fn yields_to(data_type: &DataType, winner: &DataType) -> bool {
    match data_type {
        DataType::Date32 | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            matches!(winner, DataType::Timestamp(..))
        }
        _ => data_type.is_decimal() && winner.is_floating(),
    }
}

fn unify_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::InSubquery(test) = expr {
        return unify_with_subquery(test, schema);
    }
    let mut transformed = false;
    for operands in meeting_operands(&mut expr) {
        // DataFusion's own coercion, which comes next, reports what has no type.
        let types = operands.iter().map(|operand| operand.get_type(schema));
        if let Ok(types) = types.collect::<Result<Vec<_>>>()
            && let Some(winner) = common_type(types.iter())
        {
            for (operand, data_type) in operands.into_iter().zip(&types) {
                if yields_to(data_type, winner) {
                    *operand = cast(std::mem::take(operand), winner.clone());
                }
            }
            transformed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, transformed))
}

/// The groups of an expression's operands that need one type each.
fn meeting_operands(expr: &mut Expr) -> Vec<Vec<&mut Expr>> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => vec![vec![left, right]],
        Expr::Between(between) => {
            vec![vec![&mut between.expr, &mut between.low, &mut between.high]]
        }
        Expr::InList(list) => vec![list.list.iter_mut().chain([list.expr.as_mut()]).collect()],
        Expr::Case(case) => {
            let pairs = case.when_then_expr.iter_mut();
            let (mut tests, mut results): (Vec<_>, Vec<_>) = pairs
                .map(|(when, then)| (when.as_mut(), then.as_mut()))
                .unzip();
            tests.extend(case.expr.as_deref_mut());
            results.extend(case.else_expr.as_deref_mut());
            vec![tests, results]
        }
        Expr::ScalarFunction(call)
            if matches!(
                call.name(),
                "coalesce" | "nullif" | "greatest" | "least" | "make_array"
            ) =>
        {
            vec![call.args.iter_mut().collect()]
        }
        _ => Vec::new(),
    }
}

fn unify_branches(mut union: Union) -> Result<Transformed<LogicalPlan>> {
    let column_type = |column| {
        common_type(
            union
                .inputs
                .iter()
                .map(|input| input.schema().field(column).data_type()),
        )
        .cloned()
    };
    let winners: Vec<_> = (0..union.schema.fields().len()).map(column_type).collect();
    // A union has the types of its first branch, which this rule may have changed.
    let is_stale = union
        .schema
        .has_equivalent_names_and_types(union.inputs[0].schema())
        .is_err();
    if !is_stale && winners.iter().all(Option::is_none) {
        return Ok(Transformed::no(LogicalPlan::Union(union)));
    }
    for input in &mut union.inputs {
        *input = cast_columns(input, &winners)?;
    }
    let union = Union::try_new_with_loose_types(union.inputs)?;
    Ok(Transformed::yes(LogicalPlan::Union(union)))
}

fn unify_with_subquery(mut test: InSubquery, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let rows = Arc::clone(&test.subquery.subquery);
    if let (Ok(tested), [listed]) = (test.expr.get_type(schema), &rows.schema().fields()[..])
        && let Some(winner) = common_type([&tested, listed.data_type()].into_iter())
    {
        *test.expr = cast(*test.expr, winner.clone());
        test.subquery.subquery = cast_columns(&rows, &[Some(winner.clone())])?;
        return Ok(Transformed::yes(Expr::InSubquery(test)));
    }
    Ok(Transformed::no(Expr::InSubquery(test)))
}

/// The planner has already cast each cell of `VALUES` to DataFusion's choice.
fn unify_rows(mut rows: Values) -> Result<Transformed<LogicalPlan>> {
    fn as_written(cell: &Expr) -> &Expr {
        match cell {
            Expr::Cast(cast) if cast.field.name() != WRITTEN_DECIMAL => &cast.expr,
            _ => cell,
        }
    }
    let mut has_changed = false;
    for (column, field) in rows.schema.fields().iter().enumerate() {
        if !field.data_type().is_decimal() {
            continue;
        }
        let types = rows
            .values
            .iter()
            .map(|row| as_written(&row[column]).get_type(&rows.schema));
        if let Some(winner) = common_type(types.collect::<Result<Vec<_>>>()?.iter()) {
            for row in &mut rows.values {
                row[column] = cast(as_written(&row[column]).clone(), winner.clone());
            }
            has_changed = true;
        }
    }
    let rows = match has_changed {
        true => Transformed::yes(LogicalPlanBuilder::values(rows.values)?.build()?),
        false => Transformed::no(LogicalPlan::Values(rows)),
    };
    rows.transform_data(|node| rewrite_expressions(node, unify_operands))
}

/// Casts each column that yields to its winner.
fn cast_columns(plan: &Arc<LogicalPlan>, winners: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let columns = plan
        .schema()
        .iter()
        .zip(winners)
        .map(|((table, field), winner)| {
            let column = Expr::from((table, field));
            match winner {
                Some(winner) if yields_to(field.data_type(), winner) => {
                    cast(column, winner.clone()).alias_qualified(table.cloned(), field.name())
                }
                _ => column,
            }
        });
    let projection = Projection::try_new(columns.collect(), Arc::clone(plan))?;
    Ok(Arc::new(LogicalPlan::Projection(projection)))
}
