//! The conditions that every new row must meet. As in Spark, one that is NULL is not met.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use sandbar_common::{Result, bail};

use super::{Rule, RuleKind, Target, char_types};
use crate::functions::{Bound, Call};
use crate::semantics::{Builder, Recipe, guard};
use crate::types::Typed;
use crate::{Session, stored};

const MAX_SHOWN_BYTES: usize = 200;

/// The condition of a constraint, an invariant or a generated column.
pub(super) fn condition(builder: &Builder, rule: &Rule, target: &Target) -> Result<Typed> {
    let bind = || match rule.kind {
        RuleKind::Generated => {
            let given = builder.typed(Expr::Column(Column::from_name(&rule.name)))?;
            let computed = stored::value(builder, &rule.text, &given.ty)?;
            let same = datafusion::logical_expr::Operator::IsNotDistinctFrom;
            builder.compare(same, given, computed)
        }
        _ => stored::condition(builder, &rule.text, &char_types::lengths(&target.rules)),
    };
    bind().map_err(|error| rule.cannot_apply(error))
}

/// `value` itself, or an error if `condition` is not true for some row.
pub(super) fn enforce(
    builder: &Builder,
    value: Typed,
    condition: Typed,
    rule: &Rule,
) -> Result<Typed> {
    let mut columns = stored::columns(&rule.text)?;
    if rule.kind == RuleKind::Generated {
        columns.insert(0, rule.name.clone());
    }
    columns.retain(|name| builder.schema.has_column_with_unqualified_name(name));
    let shown = columns
        .iter()
        .map(|name| builder.typed(Expr::Column(Column::from_name(name))));
    let condition = Typed::boolean(guard(condition.expr, builder.schema)?.data);
    let ty = value.ty.clone();
    let arguments = [Ok(value), Ok(condition)].into_iter().chain(shown);
    let arguments = arguments.collect::<Result<_>>()?;
    let rule = rule.to_string();
    let name = format!("enforce[{rule}]");
    let recipe = Recipe::Enforce { rule, columns };
    Ok(Bound::new(name, ty, builder.session, recipe).call(arguments))
}

/// The arguments are the value, the condition, and the `columns` that an error shows.
pub fn check_rows(call: &Call, rule: &str, columns: &[String]) -> Result<ArrayRef> {
    let verdicts = call.array(1)?;
    let verdicts = verdicts.as_boolean();
    if verdicts.true_count() == verdicts.len() {
        return call.array(0);
    }
    let row = verdicts.iter().position(|verdict| verdict != Some(true));
    let values = columns.iter().zip(2..).map(|(name, argument)| {
        let value = show(&call.array(argument)?, row.unwrap_or(0))?;
        Ok(format!("{name} = {value}"))
    });
    let values: Vec<_> = values.collect::<Result<_>>()?;
    bail!(
        ConstraintViolation,
        "A row violates {rule}: {}",
        values.iter().format(", ")
    )
}

fn show(values: &dyn Array, row: usize) -> Result<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut text = ArrayFormatter::try_new(values, &options)?
        .value(row)
        .to_string();
    text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
    Ok(text)
}

/// A plan that fails at the first of `rows` that violates the constraint.
pub fn verification(
    session: &Arc<Session>,
    rows: LogicalPlan,
    constraint: &Rule,
    target: &Target,
) -> Result<LogicalPlan> {
    let schema = DFSchema::clone(rows.schema());
    let builder = Builder::new(session, &schema);
    let condition = condition(&builder, constraint, target)?;
    let met = Typed::literal(true.into(), crate::types::Type::Boolean);
    let verdict = enforce(&builder, met, condition, constraint)?;
    Ok(LogicalPlanBuilder::from(rows)
        .project([verdict.expr.alias("is_met")])?
        .build()?)
}
