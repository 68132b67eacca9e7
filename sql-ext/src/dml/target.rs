//! The table that a statement writes to, and what it asks of new rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use sandbar_common::names::near_miss;
use sandbar_common::{Error, Result, error};

/// Gives so many new values for the identity column of this name.
pub type IdentityValues = Arc<dyn Fn(&str, usize) -> Result<Vec<i64>> + Send + Sync>;

pub struct Target {
    /// For messages.
    pub name: String,
    pub schema: SchemaRef,
    pub partition_columns: Vec<String>,
    pub rules: Vec<Rule>,
    pub codes: RowCodes,
    /// The columns of its scan that an update passes on, after the new values.
    pub carried_columns: Vec<String>,
    pub identity_values: IdentityValues,
    /// Whether the statement may add columns and fields.
    pub evolves: bool,
    /// Whether `INSERT OVERWRITE` replaces only the partitions that it has rows for.
    pub overwrites_dynamically: bool,
}

/// How the storage layer names a row, and what is to become of it.
#[derive(Clone, Copy)]
pub struct RowCodes {
    pub id_column: &'static str,
    pub insert: i8,
    pub delete: i8,
    pub update: i8,
}

pub struct Rule {
    pub kind: RuleKind,
    /// Of the constraint, or else of the column.
    pub name: String,
    /// In Spark's SQL.
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RuleKind {
    Constraint,
    Invariant,
    Generated,
    Default,
    /// A type with `char(n)` or `varchar(n)` in it.
    CharType,
    /// An identity column. Its rule has no text.
    Identity,
    /// Goes with [`Self::Identity`] if the column takes no values but its own.
    NoExplicitValues,
}

impl Target {
    pub(super) fn columns(&self) -> &[FieldRef] {
        self.schema.fields()
    }

    pub(super) fn position(&self, column: &str) -> Option<usize> {
        self.columns().iter().position(|it| it.name() == column)
    }

    /// The rule of this kind for the column at `position`.
    pub(super) fn rule(&self, kind: RuleKind, position: usize) -> Option<&Rule> {
        let column = self.columns()[position].name();
        let mut rules = self.rules.iter();
        rules.find(|rule| rule.kind == kind && rule.name == *column)
    }

    pub(super) fn column_not_found(&self, column: &str) -> Error {
        let names = self.columns().iter().map(|field| field.name().as_str());
        let hint = near_miss(column, names).map(|name| format!(". Did you mean '{name}'?"));
        error!(
            ColumnNotFound,
            "Column '{column}' does not exist in table '{}'{}",
            self.name,
            hint.unwrap_or_default()
        )
    }
}

impl Rule {
    /// Says which rule an error in translating it is about.
    pub(super) fn cannot_apply(&self, error: Error) -> Error {
        error.context(format_args!("Cannot apply {self}"))
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = match self.kind {
            RuleKind::Constraint => "CHECK constraint",
            RuleKind::Invariant => "the invariant of column",
            RuleKind::Generated => "the expression of generated column",
            RuleKind::Default => "the default of column",
            RuleKind::CharType => "the type of column",
            RuleKind::Identity | RuleKind::NoExplicitValues => "identity column",
        };
        write!(f, "{what} {} ({})", self.name, self.text)
    }
}
