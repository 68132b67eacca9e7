//! Respells standard syntax that DataFusion lacks or misreads as syntax that it plans correctly.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, CastKind, DataType, ExactNumberInfo, Expr, LimitClause, Query, Select, TableFactor,
    TableWithJoins, TypedString, Value, VisitMut, VisitorMut,
};
use sandbar_common::{Error, Result, bail};

use super::{flow, outcome};
use crate::planner::using_join;
use crate::semantics::timestamp_in_zone;
use crate::time;

pub(super) fn respell(tree: &mut impl VisitMut) -> Result<()> {
    outcome(tree.visit(&mut Respeller))
}

struct Respeller;

impl VisitorMut for Respeller {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(fetch_as_limit(query))
    }

    /// A relation planner is shown only the joins that are in parentheses.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let parenthesize = |from: TableWithJoins| {
            if !from.joins.iter().any(using_join::applies_to) {
                return from;
            }
            let relation = TableFactor::NestedJoin {
                table_with_joins: Box::new(from),
                alias: None,
            };
            TableWithJoins {
                relation,
                joins: Vec::new(),
            }
        };
        select.from = select.from.drain(..).map(parenthesize).collect();
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(respell_expr(expr))
    }
}

fn fetch_as_limit(query: &mut Query) -> Result<()> {
    let Some(fetch) = query.fetch.take() else {
        return Ok(());
    };
    let offset = match query.limit_clause.take() {
        None => None,
        Some(LimitClause::LimitOffset {
            limit: None,
            offset,
            ..
        }) => offset,
        Some(_) => bail!(SyntaxError, "A query cannot have both LIMIT and FETCH"),
    };
    let one = || Expr::value(Value::Number("1".into(), false));
    let limit = Some(fetch.quantity.unwrap_or_else(one));
    query.limit_clause = Some(LimitClause::LimitOffset {
        limit,
        offset,
        limit_by: Vec::new(),
    });
    Ok(())
}

fn respell_expr(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Value(literal) => match &mut literal.value {
            // With an exponent a number is a double; without, a decimal or an integer.
            Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                *expr = typed(
                    DataType::Double(ExactNumberInfo::None),
                    digits.replace('_', ""),
                );
            }
            Value::UnicodeStringLiteral(text) | Value::NationalStringLiteral(text) => {
                literal.value = Value::SingleQuotedString(std::mem::take(text));
            }
            _ => {}
        },
        Expr::TypedString(TypedString {
            data_type, value, ..
        }) => match (&*data_type, &value.value) {
            (DataType::Timestamp(None, _), Value::SingleQuotedString(text)) => {
                let (local, zone) = time::split_timestamp(text)?;
                *expr = match zone {
                    Some(zone) => typed(timestamp_in_zone(zone), format!("{local} {zone}")),
                    None => typed(data_type.clone(), local),
                };
            }
            (DataType::Decimal(ExactNumberInfo::None), Value::SingleQuotedString(text)) => {
                *data_type = decimal_type_of(text);
            }
            _ => {}
        },
        // DataFusion reads a field only after a plain name, or else from a string: `a[1].'b'`.
        Expr::CompoundFieldAccess { root, access_chain } => {
            let mut is_plain_name = matches!(**root, Expr::Identifier(_));
            for access in access_chain {
                match access {
                    AccessExpr::Dot(Expr::Identifier(_)) if is_plain_name => {}
                    AccessExpr::Dot(Expr::Identifier(field)) => {
                        let name = Value::SingleQuotedString(std::mem::take(&mut field.value));
                        *access = AccessExpr::Dot(Expr::value(name));
                    }
                    AccessExpr::Dot(other) => bail!(SyntaxError, "Expected a field, found {other}"),
                    AccessExpr::Subscript(_) => is_plain_name = false,
                }
            }
        }
        // The `(3)` of `INTERVAL '90' DAY (3)` bounds the digits and does not change the value.
        Expr::Interval(interval) => interval.leading_precision = None,
        // DataFusion would convert to nanoseconds, which end in the year 2262.
        Expr::AtTimeZone {
            timestamp,
            time_zone,
        } => {
            let zone = match time_zone.as_ref() {
                Expr::Value(literal) => literal.value.clone().into_string(),
                _ => None,
            };
            let Some(zone) = zone else {
                bail!(
                    NotSupported,
                    "AT TIME ZONE is supported only with a string literal"
                );
            };
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                data_type: timestamp_in_zone(time::zone(&zone)?),
                expr: std::mem::replace(timestamp, Box::new(Expr::value(Value::Null))),
                array: false,
                format: None,
            };
        }
        _ => {}
    }
    Ok(())
}

fn typed(data_type: DataType, text: String) -> Expr {
    Expr::TypedString(TypedString {
        data_type,
        value: Value::SingleQuotedString(text).into(),
        uses_odbc_syntax: false,
    })
}

/// `DECIMAL '12.30'` has just the digits that it is written with.
fn decimal_type_of(text: &str) -> DataType {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = |part: &str| part.matches(|c: char| c.is_ascii_digit()).count();
    let scale = digits(fraction);
    let precision = digits(whole.trim_start_matches(['+', '-', '0'])) + scale;
    DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
        precision.max(1) as u64,
        scale as i64,
    ))
}
