//! A view's columns are fixed when it is made, and its query is planned anew at each use.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use sandbar_common::{Result, bail};

use crate::Session;
use crate::semantics::Builder;
use crate::types::{RowField, Type};

/// The type of a view's column, as it is stored.
pub fn view_type(field: &Field) -> String {
    spelled(&Type::of(field))
}

/// Trino parses this, so a field's name is quoted in case it is a reserved word.
fn spelled(ty: &Type) -> String {
    let field = |field: &RowField| match &field.name {
        Some(name) => format!("\"{}\" {}", name.replace('"', "\"\""), spelled(&field.ty)),
        None => spelled(&field.ty),
    };
    match ty {
        Type::Array(element) => format!("array({})", spelled(element)),
        Type::Map(key, value) => format!("map({},{})", spelled(key), spelled(value)),
        Type::Row(fields) => format!("row({})", fields.iter().map(field).join(",")),
        other => other.to_string(),
    }
}

/// Gives a query's plan, whose columns have `names`, the `stored` names and types of its view.
/// The view is stale if that would change more than how the values are typed.
pub fn fit_to_view(
    plan: LogicalPlan,
    names: &[String],
    stored: &[(&str, &str)],
    session: &Arc<Session>,
) -> Result<LogicalPlan> {
    if names.len() != stored.len() {
        bail!(
            ViewIsStale,
            "it has {} columns, and its query now has {}",
            stored.len(),
            names.len()
        );
    }
    let schema = Arc::clone(plan.schema());
    let (builder, mut columns) = (Builder::new(session, &schema), Vec::new());
    for ((column, found), (name, ty)) in schema.columns().into_iter().zip(names).zip(stored) {
        let name = name.to_lowercase();
        if found.to_lowercase() != name {
            bail!(ViewIsStale, "its column '{name}' is now called '{found}'");
        }
        let value = builder.typed(Expr::Column(column))?;
        let declared = Type::parse(ty)?;
        let wanted = with_all_digits(&declared, &value.ty).with_zones_from(&value.ty, session.zone);
        if !value.ty.coerces_to(&wanted) {
            bail!(
                ViewIsStale,
                "its column '{name}' has type {declared}, and its query now gives {}",
                value.ty
            );
        }
        columns.push(builder.output(builder.cast(value, &wanted)?).alias(name));
    }
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

/// Trino reads Delta's timestamps in milliseconds, and its views say so. We keep the microseconds.
fn with_all_digits(declared: &Type, found: &Type) -> Type {
    use Type::{Timestamp, TimestampTz};
    match (declared, found) {
        (TimestampTz(a, zone), TimestampTz(b, _)) => TimestampTz(*a.max(b), *zone),
        (Timestamp(a), Timestamp(b)) => Timestamp(*a.max(b)),
        _ => declared.map_children(|position, child| match found.children().get(position) {
            Some(found) => with_all_digits(child, found),
            None => child.clone(),
        }),
    }
}
