//! `INSERT`, `UPDATE`, `DELETE`, `TRUNCATE` and `MERGE`.
//!
//! [`grammar`] gathers a statement's tables and expressions into one [`Query`], so that they are
//! checked, resolved and bound like any other's. [`Write::plan`] takes that query apart again, and
//! makes the plan of the rows to add or change. [`Target`] holds the table's rules for those rows.

mod assign;
mod changes;
mod char_types;
mod checks;
mod effects;
mod grammar;
mod insert;
mod merge;
mod plan;
mod target;

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::{Constant, Query};
pub(crate) use assign::{by_name, is_assignable};
pub(crate) use char_types::fit_texts;
pub(crate) use checks::check_rows;
pub use checks::verification;
pub use effects::Effects;
pub use plan::{Method, Planned, WritePlan};
pub(crate) use target::IdentityValues;
pub use target::{RowCodes, Rule, RuleKind, Target};

#[derive(Clone, Debug)]
pub struct Write {
    pub table: TableReference,
    /// For an `INSERT` of a query, that query. Else `SELECT expressions FROM target, source`.
    pub query: Arc<Query>,
    /// The `WHERE` or `ON` condition, for the table's history.
    pub predicate: Option<String>,
    action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Update,
    Delete,
    Truncate,
    Merge,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Truncate => "TRUNCATE",
            Self::Merge => "MERGE",
        }
    }
}

/// An expression, by its position among the items of [`Write::query`].
type Item = usize;

#[derive(Clone, Debug)]
enum Action {
    Insert(Insert),
    Update {
        assignments: Vec<Assignment>,
        condition: Option<Item>,
    },
    Delete {
        condition: Option<Item>,
    },
    Truncate,
    Merge(Merge),
}

#[derive(Clone, Debug)]
struct Insert {
    overwrites: bool,
    /// `PARTITION (a = 1, b)`
    partition: Vec<(String, Option<Constant>)>,
    columns: Columns,
    /// The rows of a plain `VALUES`, where `None` is `DEFAULT`.
    values: Option<Vec<Vec<Option<Item>>>>,
}

/// Which of the table's columns the values are for.
#[derive(Clone, Debug)]
enum Columns {
    All,
    /// Each perhaps after the table's name, as Spark allows in `MERGE`.
    Listed(Vec<Vec<String>>),
    ByName,
}

#[derive(Clone, Debug)]
struct Assignment {
    /// A column, perhaps after the table's name and before fields.
    path: Vec<String>,
    /// `None` is `DEFAULT`.
    value: Option<Item>,
}

#[derive(Clone, Debug)]
struct Merge {
    evolves: bool,
    on: Item,
    clauses: Vec<Clause>,
}

#[derive(Clone, Debug)]
struct Clause {
    side: Side,
    condition: Option<Item>,
    change: Change,
}

/// The rows that a clause of `MERGE` is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Both,
    SourceOnly,
    TargetOnly,
}

#[derive(Clone, Debug)]
enum Change {
    Delete,
    Update(Vec<Assignment>),
    UpdateAll,
    Insert(Columns, Vec<Option<Item>>),
    InsertAll,
    Nothing,
}

impl Write {
    pub fn verb(&self) -> Verb {
        match self.action {
            Action::Insert(_) => Verb::Insert,
            Action::Update { .. } => Verb::Update,
            Action::Delete { .. } => Verb::Delete,
            Action::Truncate => Verb::Truncate,
            Action::Merge(_) => Verb::Merge,
        }
    }

    /// Which of the query's relations is the table whose rows change.
    pub fn target_relation(&self) -> Option<usize> {
        self.query
            .first_relation()
            .filter(|_| self.verb() != Verb::Insert)
    }

    /// How many rows it adds, if it is an `INSERT INTO ... VALUES` that reads no table.
    pub fn given_rows(&self) -> Option<usize> {
        match &self.action {
            Action::Insert(Insert {
                overwrites: false,
                values: Some(rows),
                ..
            }) if self.query.relations.is_empty() => Some(rows.len()),
            _ => None,
        }
    }

    /// Whether it says `WITH SCHEMA EVOLUTION`.
    pub fn evolves(&self) -> bool {
        matches!(&self.action, Action::Merge(merge) if merge.evolves)
    }
}

/// `SELECT items FROM tables`
fn select(
    items: Vec<ast::SelectItem>,
    tables: Vec<ast::TableFactor>,
) -> sandbar_common::Result<Box<ast::Query>> {
    let template = Parser::new(&GenericDialect).try_with_sql("SELECT 1");
    let mut query = template
        .and_then(|mut parser| parser.parse_query())
        .map_err(|cause| sandbar_common::error!(Internal, "{cause}"))?;
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        let alone = |relation| ast::TableWithJoins {
            relation,
            joins: Vec::new(),
        };
        select.projection = items;
        select.from = tables.into_iter().map(alone).collect();
    }
    Ok(query)
}
