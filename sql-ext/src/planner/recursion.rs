//! The types of `WITH RECURSIVE`. DataFusion would cast the step's columns to the first part's, even
//! where that cuts off digits.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Projection, RecursiveQuery, cast,
};
use sandbar_common::bail;

use crate::Session;
use crate::semantics::Builder;
use crate::types::Type;

pub(super) fn convert_step(query: &RecursiveQuery, session: &Arc<Session>) -> Result<LogicalPlan> {
    let step = without_casts(&query.recursive_term)?;
    let (builder, mut columns) = (Builder::new(session, step.schema()), Vec::new());
    for (position, (column, base)) in step
        .schema()
        .columns()
        .into_iter()
        .zip(query.static_term.schema().fields())
        .enumerate()
    {
        let (value, ty) = (builder.typed(Expr::Column(column))?, Type::of(base));
        if !value.ty.coerces_to(&ty) {
            bail!(
                TypeMismatch,
                "Column {} of WITH RECURSIVE {} is {ty} in the first part, to which the recursive part's {} does not convert. \
                 Cast the first part",
                position + 1,
                query.name,
                value.ty
            );
        }
        let value = builder.cast(value, &ty)?.expr;
        let value = if *base.data_type() == ty.arrow() {
            value
        } else {
            cast(value, base.data_type().clone())
        };
        columns.push(value.alias(base.name()));
    }
    let recursive_term = Arc::new(LogicalPlanBuilder::from(step).project(columns)?.build()?);
    Ok(LogicalPlan::RecursiveQuery(RecursiveQuery {
        recursive_term,
        ..query.clone()
    }))
}

/// Our own casts are still calls at this point, so any `CAST` is DataFusion's.
fn without_casts(step: &LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(list) = step else {
        return Ok(step.clone());
    };
    let items = list.expr.iter().enumerate().map(|(position, item)| {
        let value = match item.clone().unalias() {
            Expr::Cast(cast) => cast.expr.unalias(),
            value => value,
        };
        value.alias(format!("$step{position}"))
    });
    Projection::try_new(items.collect(), Arc::clone(&list.input)).map(LogicalPlan::Projection)
}
