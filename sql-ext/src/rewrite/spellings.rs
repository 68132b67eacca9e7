//! Respells standard syntax that DataFusion lacks or misreads as syntax that it plans correctly.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, LimitClause, Query, Select, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use sandbar_common::{Error, Result, bail};

use super::{flow, outcome};
use crate::planner::using_join;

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

