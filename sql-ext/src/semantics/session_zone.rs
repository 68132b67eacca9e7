//! Casts between timestamps with and without a zone.
//!
//! A value with no zone is in the session's; Arrow would take it to be in the target's. Dropping
//! a zone keeps the local time; Arrow would give the time in UTC.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, cast, try_cast};
use datafusion::optimizer::AnalyzerRule;

use super::{rewrite_expressions, zone_of};
use crate::time::UTC;

#[derive(Debug)]
pub(super) struct SessionZone;

impl AnalyzerRule for SessionZone {
    fn name(&self) -> &str {
        "session_zone"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |expr, schema: &DFSchema| rewrite_cast(expr, schema, zone_of(options));
        Ok(plan
            .transform_up_with_subqueries(|node| rewrite_expressions(node, rewrite))?
            .data)
    }
}

fn rewrite_cast(
    mut expr: Expr,
    schema: &DFSchema,
    session_zone: &str,
) -> Result<Transformed<Expr>> {
    let (value, target, convert): (_, _, fn(Expr, DataType) -> Expr) = match &mut expr {
        Expr::Cast(Cast { expr, field }) => (expr, field, cast),
        Expr::TryCast(TryCast { expr, field }) => (expr, field, try_cast),
        _ => return Ok(Transformed::no(expr)),
    };
    let DataType::Timestamp(unit, target_zone) = target.data_type() else {
        return Ok(Transformed::no(expr));
    };
    let source_zone = match value.get_type(schema)? {
        DataType::Timestamp(_, zone) => zone,
        _ => None,
    };
    **value = match (source_zone.as_deref(), target_zone.as_deref()) {
        (None, Some(zone)) if zone != session_zone => {
            let in_session_zone = DataType::Timestamp(*unit, Some(session_zone.into()));
            convert(std::mem::take(value), in_session_zone)
        }
        (Some(zone), None) if zone != UTC => to_local_time(vec![std::mem::take(value)]),
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(expr))
}
