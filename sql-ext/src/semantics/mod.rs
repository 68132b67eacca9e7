//! Where Trino's meaning differs from DataFusion's: options, types and rules, a file each.

mod common_type;

mod session_zone;
mod types;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::time::UTC;
pub(crate) use types::{Types, timestamp_in_zone};

/// Gives Trino's semantics to a builder that has DataFusion's default features.
pub fn configure(mut builder: SessionStateBuilder, time_zone: &str) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    options.sql_parser.default_null_ordering = "nulls_last".into();
    options.sql_parser.parse_float_as_decimal = true;
    options.execution.time_zone = Some(time_zone.into());

    // One rule goes ahead of DataFusion's coercion; the other must see the casts that it adds.
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.insert(0, Arc::new(common_type::CommonType));
    rules.push(Arc::new(session_zone::SessionZone));
    builder
}

fn zone_of(options: &ConfigOptions) -> &str {
    options.execution.time_zone.as_deref().unwrap_or(UTC)
}

/// Rewrites one node's expressions from the leaves up, and keeps the names of its columns.
fn rewrite_expressions(
    node: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let schema = match (&node, node.inputs().as_slice()) {
        (LogicalPlan::Union(_), _) => return Ok(Transformed::no(node)),
        (_, [input]) => Arc::clone(input.schema()),
        (_, inputs) => Arc::new(merge_schema(inputs)),
    };
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        if matches!(expr, Expr::Column(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let rewritten = expr.transform_up(|expr| rewrite(expr, &schema))?;
        Ok(match rewritten.transformed {
            true => rewritten.update_data(|expr| name.restore(expr)),
            false => rewritten,
        })
    })
}
