//! Takes each expression out of a query's tree, so that DataFusion does not plan it.
//!
//! What stays in its place is `(NULL IN (leaves)) <number> NULL`. DataFusion resolves the leaves,
//! which are the names, parameters and subqueries. Then it asks us about the unknown operator, and
//! that is when the expression is bound.

use std::mem;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Distinct, Expr, FunctionArguments, GroupByExpr, Ident,
    JoinConstraint, JoinOperator, LimitClause, NamedWindowDefinition, NamedWindowExpr, OrderBy,
    OrderByKind, Query, Select, SelectItem, SetExpr, Spanned, TableFactor, TableSampleKind,
    TableWithJoins, UnaryOperator, Value, VisitMut, VisitorMut, WindowSpec, WindowType,
    visit_expressions,
};
use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use sandbar_common::{Error, Result, bail, error};

use crate::functions::REGISTRY;

/// Marks the identifier that stands for a leaf. Its value is the leaf's position.
pub(super) const LEAF_QUOTE: char = '`';
/// The functions that are called without parentheses.
const NILADIC: [&str; 9] = [
    "current_catalog",
    "current_date",
    "current_schema",
    "current_time",
    "current_timestamp",
    "current_user",
    "localtime",
    "localtimestamp",
    "session_user",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clause {
    Select,
    /// `HAVING` or `QUALIFY`.
    Having,
    Where,
    Join,
    GroupBy,
    OrderBy,
    /// One that has no rows of its own to aggregate, such as `VALUES` or `LIMIT`.
    Other,
}

#[derive(Debug)]
pub(super) struct Lifted {
    pub tree: Expr,
    pub clause: Clause,
    /// Where the `SELECT` starts, for one of its items or keys.
    pub select: Option<Location>,
}

#[derive(Default)]
pub(super) struct Lifter {
    pub lifted: Vec<Lifted>,
    /// The `SELECT` whose clauses are being lifted, if it has keys.
    select: Option<Location>,
}

fn null() -> Expr {
    Expr::value(Value::Null)
}

fn flow(step: Result<()>) -> ControlFlow<Error> {
    step.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn ordinal(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
            digits.parse().ok()
        }
        _ => None,
    }
}

impl Lifter {
    pub fn lift(
        &mut self,
        expr: &mut Expr,
        clause: Clause,
        windows: &[NamedWindowDefinition],
    ) -> Result<()> {
        let mut leaves = Leaves {
            found: Vec::new(),
            variables: Vec::new(),
            windows,
        };
        if let ControlFlow::Break(error) = expr.visit(&mut leaves) {
            return Err(error);
        }
        let stand_in = Expr::BinaryOp {
            left: Box::new(Expr::InList {
                expr: Box::new(null()),
                list: leaves.found,
                negated: false,
            }),
            op: BinaryOperator::Custom(self.lifted.len().to_string()),
            right: Box::new(null()),
        };
        self.lifted.push(Lifted {
            tree: mem::replace(expr, stand_in),
            clause,
            select: self.select,
        });
        Ok(())
    }

    fn select(&mut self, select: &mut Select) -> Result<()> {
        let windows = &select.named_window;
        let has_keys =
            matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if !keys.is_empty());
        self.select =
            Some(select.select_token.0.span.start).filter(|start| has_keys && start.line > 0);
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                self.lift(expr, Clause::Select, windows)?;
            }
        }
        select
            .from
            .iter_mut()
            .try_for_each(|from| self.joins(from))?;
        select
            .selection
            .iter_mut()
            .try_for_each(|expr| self.lift(expr, Clause::Where, windows))?;
        for expr in select.having.iter_mut().chain(&mut select.qualify) {
            self.lift(expr, Clause::Having, windows)?;
        }
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.iter_mut().try_for_each(|key| self.key(key))?;
        }
        if let Some(Distinct::On(keys)) = &mut select.distinct {
            keys.iter_mut()
                .try_for_each(|key| self.lift(key, Clause::OrderBy, windows))?;
        }
        self.select = None;
        Ok(())
    }

    fn key(&mut self, key: &mut Expr) -> Result<()> {
        match key {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                sets.iter_mut().flatten().try_for_each(|key| self.key(key))
            }
            _ if ordinal(key).is_some() => Ok(()),
            _ => self.lift(key, Clause::GroupBy, &[]),
        }
    }

    fn joins(&mut self, from: &mut TableWithJoins) -> Result<()> {
        use JoinOperator::*;
        for join in &mut from.joins {
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
            | FullOuter(on) | LeftSemi(on) | LeftAnti(on) = &mut join.join_operator
                && let JoinConstraint::On(condition) = on
            {
                self.lift(condition, Clause::Join, &[])?;
            }
        }
        Ok(())
    }

    fn query(&mut self, query: &mut Query) -> Result<()> {
        let mut bodies = vec![query.body.as_mut()];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => {
                    bodies.extend([left.as_mut(), right.as_mut()])
                }
                SetExpr::Values(values) => {
                    let mut cells = values.rows.iter_mut().flat_map(|row| &mut row.content);
                    cells.try_for_each(|cell| self.lift(cell, Clause::Other, &[]))?;
                }
                _ => {}
            }
        }
        let windows = query
            .body
            .as_select()
            .map_or(&[][..], |select| &select.named_window);
        for key in sort_keys(&mut query.order_by).filter(|key| ordinal(key).is_none()) {
            self.lift(key, Clause::OrderBy, windows)?;
        }
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
            let mut counts = limit
                .iter_mut()
                .chain(offset.iter_mut().map(|offset| &mut offset.value));
            counts.try_for_each(|count| self.lift(count, Clause::Other, &[]))?;
        }
        Ok(())
    }
}

fn sort_keys(order_by: &mut Option<OrderBy>) -> impl Iterator<Item = &mut Expr> {
    let keys = order_by
        .iter_mut()
        .filter_map(|order_by| match &mut order_by.kind {
            OrderByKind::Expressions(keys) => Some(keys),
            OrderByKind::All(_) => None,
        });
    keys.flatten().map(|key| &mut key.expr)
}

fn named_items(select: &Select) -> impl Iterator<Item = (&Expr, &Ident)> {
    select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((expr, alias)),
        _ => None,
    })
}

/// Turns a sort key that names or repeats an item into its position. A name in a repetition may
/// mean another item there.
fn share_sort_keys(query: &mut Query) {
    let Some(select) = query.body.as_select() else {
        return;
    };
    let is_shadowed = |part: &Expr| match part {
        Expr::Identifier(name)
            if named_items(select)
                .any(|(item, alias)| alias.value == name.value && item != part) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    for key in sort_keys(&mut query.order_by).filter(|key| ordinal(key).is_none()) {
        let is_aggregate = matches!(key, Expr::Function(call) if call.over.is_none()
            && REGISTRY.find(&call.name.to_string()).is_ok_and(|function| function.is_aggregate()));
        let is_repeated = is_aggregate || visit_expressions(key, is_shadowed).is_continue();
        let is_meant = |(item, alias): (&Expr, &Ident)| match &*key {
            Expr::Identifier(name) => name.value == alias.value,
            key => is_repeated && item == key,
        };
        // A position is never ambiguous, but is not known after a wildcard.
        let before_wildcard = select
            .projection
            .iter()
            .take_while(|item| matches!(item, SelectItem::ExprWithAlias { .. }));
        if let Some(position) = named_items(select)
            .take(before_wildcard.count())
            .position(is_meant)
        {
            *key = Expr::value(Value::Number((position + 1).to_string(), false));
        }
    }
}

/// Writes out `GROUP BY 1`, so that the key is also recognised inside other items.
fn spell_out_keys(select: &mut Select) {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else {
        return;
    };
    for key in keys {
        let items = ordinal(key).and_then(|position| select.projection.get(..position));
        if let Some([earlier @ .., SelectItem::ExprWithAlias { expr, .. }]) = items
            && earlier
                .iter()
                .all(|item| matches!(item, SelectItem::ExprWithAlias { .. }))
        {
            *key = Expr::Nested(Box::new(expr.clone()));
        }
    }
}

impl VisitorMut for Lifter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        share_sort_keys(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        spell_out_keys(select);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(self.query(query))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.select(select))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(match factor {
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => self.joins(table_with_joins),
            TableFactor::Table {
                sample: Some(sample),
                ..
            }
            | TableFactor::Derived {
                sample: Some(sample),
                ..
            } => {
                let (TableSampleKind::BeforeTableAlias(sample)
                | TableSampleKind::AfterTableAlias(sample)) = sample;
                sample
                    .quantity
                    .iter_mut()
                    .try_for_each(|size| self.lift(&mut size.value, Clause::Other, &[]))
            }
            TableFactor::UNNEST { array_exprs, .. } => array_exprs
                .iter_mut()
                .try_for_each(|array| self.lift(array, Clause::Other, &[])),
            _ => Ok(()),
        })
    }
}

/// Replaces the leaves of one expression by their positions.
struct Leaves<'a> {
    found: Vec<Expr>,
    /// The parameters of the lambdas around the part that is being visited.
    variables: Vec<String>,
    windows: &'a [NamedWindowDefinition],
}

impl Leaves<'_> {
    fn leaf(&mut self, leaf: Expr, span: Span) -> Expr {
        self.found.push(leaf);
        Expr::Identifier(Ident::with_quote_and_span(
            LEAF_QUOTE,
            span,
            (self.found.len() - 1).to_string(),
        ))
    }

    /// `EXISTS` is the one form in which DataFusion accepts any subquery.
    fn subquery(&mut self, subquery: Box<Query>) -> Box<Expr> {
        let span = subquery
            .body
            .as_select()
            .map_or(Span::empty(), |select| select.select_token.0.span);
        Box::new(self.leaf(
            Expr::Exists {
                subquery,
                negated: false,
            },
            span,
        ))
    }

    fn name(&mut self, mut parts: Vec<Ident>) -> Expr {
        if self.variables.contains(&parts[0].value) {
            return Expr::CompoundIdentifier(parts);
        }
        let span = parts[0].span;
        let name = if parts.len() == 1 {
            Expr::Identifier(parts.remove(0))
        } else {
            Expr::CompoundIdentifier(parts)
        };
        self.leaf(name, span)
    }

    fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let is_niladic =
            |name: &Ident| name.quote_style.is_none() && NILADIC.contains(&name.value.as_str());
        let not = |expr, negated| {
            if negated {
                Expr::UnaryOp {
                    op: UnaryOperator::Not,
                    expr: Box::new(expr),
                }
            } else {
                expr
            }
        };
        Ok(match expr {
            Expr::Identifier(name) if name.quote_style == Some(LEAF_QUOTE) || is_niladic(&name) => {
                Expr::Identifier(name)
            }
            Expr::Identifier(name) => self.name(vec![name]),
            Expr::CompoundIdentifier(parts) => self.name(parts),
            Expr::CompoundFieldAccess {
                mut root,
                mut access_chain,
            } => {
                if let Expr::Identifier(first) = root.as_ref() {
                    let mut parts = vec![first.clone()];
                    while let Some(AccessExpr::Dot(Expr::Identifier(part))) = access_chain.first() {
                        parts.push(part.clone());
                        access_chain.remove(0);
                    }
                    *root = Expr::CompoundIdentifier(parts);
                }
                for access in &mut access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(
                            mem::take(&mut field.value),
                        )));
                    }
                }
                Expr::CompoundFieldAccess { root, access_chain }
            }
            Expr::Value(ref literal) if matches!(literal.value, Value::Placeholder(_)) => {
                let span = expr.span();
                self.leaf(expr, span)
            }
            Expr::Subquery(subquery) => *self.subquery(subquery),
            // These two hold a query, not an expression, so forms that we do not parse stand for them.
            Expr::Exists { subquery, negated } => {
                not(Expr::Prior(self.subquery(subquery)), negated)
            }
            Expr::InSubquery {
                expr,
                subquery,
                negated,
            } => Expr::InUnnest {
                expr,
                array_expr: self.subquery(subquery),
                negated,
            },
            Expr::Function(call) if call.args == FunctionArguments::None => {
                self.replace(Expr::Identifier(
                    call.name.0[0]
                        .as_ident()
                        .cloned()
                        .unwrap_or_else(|| Ident::new("")),
                ))?
            }
            Expr::Function(mut call) => {
                call.over = call
                    .over
                    .map(|window| self.window(window, 0).map(WindowType::WindowSpec))
                    .transpose()?;
                Expr::Function(call)
            }
            Expr::Lambda(lambda) => {
                self.variables.extend(
                    lambda
                        .params
                        .iter()
                        .map(|parameter| parameter.name.value.clone()),
                );
                Expr::Lambda(lambda)
            }
            other => other,
        })
    }

    /// The window, with what it takes from named ones written out.
    fn window(&self, window: WindowType, depth: usize) -> Result<WindowSpec> {
        let (name, own) = match window {
            WindowType::NamedWindow(name) => (name, None),
            WindowType::WindowSpec(mut own) => match own.window_name.take() {
                Some(name) => (name, Some(own)),
                None => return Ok(own),
            },
        };
        let definition = self
            .windows
            .iter()
            .find(|definition| definition.0.value == name.value);
        let unknown = || error!(InvalidWindowReference, "Cannot resolve WINDOW name {name}");
        let base = match &definition
            .filter(|_| depth < self.windows.len())
            .ok_or_else(unknown)?
            .1
        {
            NamedWindowExpr::NamedWindow(name) => WindowType::NamedWindow(name.clone()),
            NamedWindowExpr::WindowSpec(window) => WindowType::WindowSpec(window.clone()),
        };
        let mut window = self.window(base, depth + 1)?;
        if let Some(own) = own {
            if !own.partition_by.is_empty()
                || window.window_frame.is_some()
                || !(own.order_by.is_empty() || window.order_by.is_empty())
            {
                bail!(
                    InvalidWindowReference,
                    "A window can add only an order and a frame to WINDOW {name}, and only if it has none"
                );
            }
            window.order_by.extend(own.order_by);
            window.window_frame = own.window_frame;
        }
        Ok(window)
    }
}

impl VisitorMut for Leaves<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(
            self.replace(mem::replace(expr, null()))
                .map(|replaced| *expr = replaced),
        )
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Lambda(lambda) = expr {
            self.variables
                .truncate(self.variables.len() - lambda.params.len());
        }
        ControlFlow::Continue(())
    }
}
