//! Names the items of each `SELECT`. DataFusion needs names that are unique and, as we fold them,
//! in lower case. A client expects Trino's: as written, maybe repeated, and `_col0` for an
//! expression with no name.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Distinct, Expr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr,
    TableFactor, Value, VisitMut, VisitorMut,
};

use super::factors;
use crate::parser::Spellings;

/// From a column's name in the plan to the name that the client sees.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnNames {
    /// `None` is a column with no name.
    shown: HashMap<String, Option<String>>,
    /// The query is a bare `VALUES`.
    are_all_unnamed: bool,
}

impl ColumnNames {
    pub(crate) fn shown(&self, planned: &str, position: usize) -> String {
        match self.shown.get(planned) {
            Some(Some(written)) => written.clone(),
            None if !self.are_all_unnamed && !is_positional(planned) => planned.to_owned(),
            _ => format!("_col{position}"),
        }
    }
}

/// Whether it is the name that `VALUES` or `UNNEST` gives a column, by its position there.
fn is_positional(name: &str) -> bool {
    name.strip_prefix("_col")
        .is_some_and(|position| position.parse::<usize>().is_ok())
}

pub(super) fn assign(tree: &mut Query, spellings: &Spellings) -> ColumnNames {
    let mut namer = Namer {
        spellings,
        names: ColumnNames::default(),
    };
    match first_body(&mut tree.body) {
        SetExpr::Select(select) => namer.separate_from_wildcards(select),
        _ => namer.names.are_all_unnamed = true,
    }
    let ControlFlow::Continue(()) = tree.visit(&mut namer);
    namer.keep_spellings(tree);
    namer.names
}

/// The `SELECT` or `VALUES` that names a query's columns.
fn first_body(body: &mut SetExpr) -> &mut SetExpr {
    match body {
        SetExpr::SetOperation { left, .. } => first_body(left),
        SetExpr::Query(query) => first_body(&mut query.body),
        _ => body,
    }
}

struct Namer<'a> {
    spellings: &'a Spellings,
    names: ColumnNames,
}

impl Namer<'_> {
    /// An alias that nothing else in the statement has.
    fn invent(&mut self, written: Option<&Ident>) -> Ident {
        let stem = written.map_or("_col", |name| &name.value);
        let unique = format!("{stem}#{}", self.names.shown.len());
        let written = written.map(|name| self.spellings.of(name).to_owned());
        self.names.shown.insert(unique.clone(), written);
        Ident::with_quote('"', unique)
    }

    /// In `SELECT *, a`, the wildcard may bring `a` too.
    fn separate_from_wildcards(&mut self, select: &mut Select) {
        if !select.projection.iter().any(is_wildcard) {
            return;
        }
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item {
                let alias = self.invent(own_name(expr));
                set_alias(item, alias);
            }
        }
    }

    /// Records how the names that reach the client were written, through wildcards too.
    fn keep_spellings(&mut self, query: &mut Query) {
        let SetExpr::Select(select) = first_body(&mut query.body) else {
            return;
        };
        for name in select.projection.iter().filter_map(item_name) {
            let written = || Some(self.spellings.of(name).to_owned());
            self.names
                .shown
                .entry(name.value.clone())
                .or_insert_with(written);
        }
        if !select.projection.iter().any(is_wildcard) {
            return;
        }
        let mut reads_named_relation = false;
        for from in &mut select.from {
            reads_named_relation |= factors(from).any(|f| matches!(f, TableFactor::Table { .. }));
            let joined = from.joins.iter_mut().map(|join| &mut join.relation);
            for factor in std::iter::once(&mut from.relation).chain(joined) {
                if let TableFactor::Derived { subquery, .. } = factor {
                    self.keep_spellings(subquery);
                }
            }
        }
        if let Some(with) = query.with.as_mut().filter(|_| reads_named_relation) {
            for cte in with.cte_tables.iter_mut().rev() {
                self.keep_spellings(&mut cte.query);
            }
        }
    }
}

impl VisitorMut for Namer<'_> {
    type Break = std::convert::Infallible;

    /// Under `DISTINCT`, DataFusion cannot match a sort key such as `count(*)` to an aliased item.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if let SetExpr::Select(select) = query.body.as_ref()
            && select.distinct == Some(Distinct::Distinct)
            && let Some(OrderByKind::Expressions(keys)) =
                query.order_by.as_mut().map(|o| &mut o.kind)
        {
            for key in keys
                .iter_mut()
                .filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_)))
            {
                let alias = select.projection.iter().find_map(|item| match item {
                    SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => Some(alias),
                    _ => None,
                });
                if let Some(alias) = alias {
                    key.expr = Expr::Identifier(alias.clone());
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let mut taken = HashSet::new();
        for item in select
            .projection
            .iter_mut()
            .filter(|item| !is_wildcard(item))
        {
            let alias = match item_name(item) {
                Some(name) if taken.insert(name.value.clone()) => name.clone(),
                name => self.invent(name),
            };
            set_alias(item, alias);
        }
        ControlFlow::Continue(())
    }
}

fn is_wildcard(item: &SelectItem) -> bool {
    matches!(
        item,
        SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
    )
}

fn item_name(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::UnnamedExpr(expr) => own_name(expr),
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        _ => None,
    }
}

/// The name of a column or of a row's field.
fn own_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(field) => own_name(field),
            AccessExpr::Subscript(_) => None,
        },
        Expr::Nested(inner) => own_name(inner),
        _ => None,
    }
}

fn set_alias(item: &mut SelectItem, alias: Ident) {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        let expr = std::mem::replace(expr, Expr::value(Value::Null));
        *item = SelectItem::ExprWithAlias { expr, alias };
    }
}
