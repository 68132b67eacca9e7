//! Lifts tables and table functions out of the tree, and leaves a numbered marker for each.
//!
//! DataFusion thus never sees a table's name or its version clause, which it would ignore.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Spanned,
    TableAlias, TableFactor, TableSampleKind, TableVersion, VisitorMut,
};
use sandbar_common::{Error, Result, bail, error};

use super::{alias_named, flow, outcome};
use crate::parser::limits::MAX_TABLE_REFERENCES;
use crate::walk::{WalkMut, visit_expressions, visit_relations};
use crate::{Argument, Constant, Invocation, Relation, TimeTravel};

/// No name in our dialect can have this quote.
const MARKER_QUOTE: char = '[';

pub(super) fn lift(tree: &mut ast::Query) -> Result<Vec<Relation>> {
    let mut lifter = Lifter::default();
    outcome(tree.walk(&mut lifter))?;
    Ok(lifter.relations)
}

/// If this is a marker, the index of its relation and its alias.
pub(crate) fn marked_index(factor: &TableFactor) -> Option<(usize, Option<&TableAlias>)> {
    let TableFactor::Table { name, alias, .. } = factor else {
        return None;
    };
    let name = name.0.first()?.as_ident()?;
    let index = (name.quote_style == Some(MARKER_QUOTE)).then(|| name.value.parse().ok())??;
    Some((index, alias.as_ref()))
}

fn marker(index: usize, alias: Option<TableAlias>, sample: Option<TableSampleKind>) -> TableFactor {
    TableFactor::Table {
        name: vec![Ident::with_quote(MARKER_QUOTE, index.to_string())].into(),
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample,
        index_hints: Vec::new(),
    }
}

#[derive(Default)]
struct Lifter {
    relations: Vec<Relation>,
    /// One for each query that encloses the current node.
    scopes: Vec<Scope>,
}

struct Scope {
    /// The query's `WITH` names.
    names: Vec<String>,
    is_recursive: bool,
    /// How many table references each `WITH` query holds, for those visited so far.
    sizes: Vec<usize>,
    /// The same for the `WITH` query, or the body, that is being visited.
    size: usize,
}

impl Lifter {
    /// The depth and the size of the `WITH` query that this name means, if it means one.
    fn with_query(&self, name: &TableReference) -> Option<(usize, usize)> {
        let TableReference::Bare { table } = name else {
            return None;
        };
        self.scopes
            .iter()
            .enumerate()
            .rev()
            .find_map(|(depth, scope)| {
                let visible = scope.sizes.len() + usize::from(scope.is_recursive);
                let index = scope
                    .names
                    .iter()
                    .take(visible)
                    .position(|name| **name == **table)?;
                Some((depth, scope.sizes.get(index).copied().unwrap_or(1)))
            })
    }

    /// DataFusion lets no `WITH` query hide another, so the inner one gets a name of its own.
    fn planned_name(&self, name: &str, depth: usize) -> Option<Ident> {
        let hides = self.scopes[..depth]
            .iter()
            .any(|scope| scope.names.iter().any(|outer| outer == name));
        hides.then(|| Ident::with_quote('"', format!("{name}#{depth}")))
    }

    fn enter(&mut self, query: &mut ast::Query) -> Result<()> {
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        let mut names = Vec::new();
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let (name, inner) = (cte.alias.name.value.clone(), &cte.query);
            if names.contains(&name) {
                bail!(
                    DuplicateNamedQuery,
                    "WITH query name '{name}' specified more than once"
                );
            }
            // DataFusion would ignore them.
            let has_clauses =
                inner.with.is_some() || inner.order_by.is_some() || inner.limit_clause.is_some();
            if is_recursive && has_clauses && reads(inner, &name) {
                bail!(
                    NotSupported,
                    "WITH, ORDER BY, OFFSET and LIMIT are not supported around the UNION of a recursive query"
                );
            }
            if let Some(planned) = self.planned_name(&name, self.scopes.len()) {
                cte.alias.name = planned;
            }
            names.push(name);
        }
        self.scopes.push(Scope {
            names,
            is_recursive,
            sizes: Vec::new(),
            size: 0,
        });
        Ok(())
    }

    fn count(&mut self, references: usize) -> Result<()> {
        if let Some(scope) = self.scopes.last_mut() {
            scope.size += references;
            if scope.size.max(self.relations.len()) > MAX_TABLE_REFERENCES {
                bail!(
                    QueryTextTooLarge,
                    "A query can refer to tables at most {MAX_TABLE_REFERENCES} times, counting \
                     every use of a WITH query"
                );
            }
        }
        Ok(())
    }

    fn lift(&mut self, factor: &mut TableFactor) -> Result<()> {
        let (relation, alias) = match factor {
            TableFactor::Table {
                name: written,
                alias,
                args,
                version,
                ..
            } => {
                let name = object_name(written)?;
                let start = written.span().start;
                let as_of = version.take().map(time_travel).transpose()?;
                let with_query = self.with_query(&name).filter(|_| args.is_none());
                if as_of.is_some() && (with_query.is_some() || args.is_some()) {
                    bail!(
                        NotSupported,
                        "Time travel needs a table, which '{name}' is not"
                    );
                }
                if let Some((depth, size)) = with_query {
                    if let Some(planned) = self.planned_name(name.table(), depth) {
                        alias.get_or_insert_with(|| {
                            alias_named(Ident::with_quote('"', name.table()))
                        });
                        *written = vec![planned].into();
                    }
                    return self.count(size);
                }
                match args.take() {
                    Some(args) => (Relation::Function(invocation(name, args.args)?), alias),
                    None => (
                        Relation::Table {
                            name,
                            as_of,
                            position: (start.line, start.column),
                        },
                        alias,
                    ),
                }
            }
            TableFactor::TableFunction { expr, alias } => {
                (Relation::Function(table_function(expr)?), alias)
            }
            _ => return Ok(()),
        };
        let alias = alias.take();
        let sample = match factor {
            TableFactor::Table { sample, .. } => sample.take(),
            _ => None,
        };
        *factor = marker(self.relations.len(), alias, sample);
        self.relations.push(relation);
        self.count(1)
    }
}

impl VisitorMut for Lifter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        flow(self.enter(query))
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        let size = self.scopes.pop().map_or(1, |scope| scope.size.max(1));
        match self.scopes.last_mut() {
            // A query's `WITH` queries are visited in order, before anything else in it.
            Some(parent) if parent.sizes.len() < parent.names.len() => {
                parent.sizes.push(size);
                ControlFlow::Continue(())
            }
            _ => flow(self.count(size)),
        }
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.lift(factor))
    }
}

/// Whether the query names a table or `WITH` query by just this name.
pub(crate) fn reads(query: &ast::Query, table: &str) -> bool {
    let search = visit_relations(query, |name| match &name.0[..] {
        [part] if part.as_ident().is_some_and(|part| part.value == table) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    search.is_break()
}

pub(crate) fn table_reference(parts: &[impl AsRef<str>]) -> Result<TableReference> {
    let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
    Ok(match parts[..] {
        [table] => TableReference::bare(table),
        [schema, table] => TableReference::partial(schema, table),
        [catalog, schema, table] => TableReference::full(catalog, schema, table),
        _ => bail!(SyntaxError, "Too many dots in name: {}", parts.join(".")),
    })
}

fn object_name(name: &ObjectName) -> Result<TableReference> {
    // DuckDB has a path in single quotes, and Spark after `delta.`.
    let first = name.0.first().and_then(|part| part.as_ident());
    let is_sparks = name.0.len() == 2 && first.is_some_and(|it| it.value == "delta");
    let is_path = |part: &Ident| {
        part.quote_style == Some('\'')
            || (is_sparks && (part.value.starts_with('/') || part.value.contains(":/")))
    };
    let parts = name.0.iter().map(|part| match part.as_ident() {
        Some(ident) if !is_path(ident) => Ok(&ident.value),
        _ => Err(error!(
            NotSupported,
            "A path or URL in place of a table is not supported. Register the table with \
             system.register_table"
        )),
    });
    table_reference(&parts.collect::<Result<Vec<_>>>()?)
}

/// Undoes the respelling that got these clauses through the parser.
fn time_travel(clause: TableVersion) -> Result<TimeTravel> {
    match clause {
        TableVersion::ForSystemTimeAsOf(version) => constant(version).map(TimeTravel::Version),
        TableVersion::TimestampAsOf(time) => constant(time).map(TimeTravel::Timestamp),
        other => bail!(NotSupported, "{other} is not supported"),
    }
}

fn table_function(call: &Expr) -> Result<Invocation> {
    if let Expr::Function(function) = call
        && let FunctionArguments::List(list) = &function.args
        && list.duplicate_treatment.is_none()
        && list.clauses.is_empty()
        && function.filter.is_none()
        && function.over.is_none()
    {
        return invocation(object_name(&function.name)?, list.args.clone());
    }
    bail!(
        SyntaxError,
        "Expected a call of a table function, found {call}"
    )
}

pub(super) fn invocation(name: TableReference, arguments: Vec<FunctionArg>) -> Result<Invocation> {
    let arguments = arguments.into_iter().map(|argument| {
        let (name, value) = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
            FunctionArg::Named {
                name,
                arg: FunctionArgExpr::Expr(value),
                ..
            } => (Some(name.value), value),
            other => bail!(SyntaxError, "Expected an argument, found {other}"),
        };
        Ok(Argument {
            name,
            value: constant(value)?,
        })
    });
    Ok(Invocation {
        name,
        arguments: arguments.collect::<Result<_>>()?,
    })
}

pub(super) fn constant(expr: Expr) -> Result<Constant> {
    outcome(visit_expressions(&expr, |part| {
        let found = match part {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => format!("the column {part}"),
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                "a subquery".into()
            }
            _ => return ControlFlow::Continue(()),
        };
        ControlFlow::Break(error!(
            ExpressionNotConstant,
            "Expected a constant, found {found}"
        ))
    }))?;
    Ok(Constant(Box::new(expr)))
}
