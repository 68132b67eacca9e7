//! Names that repeat. A relation of Trino's may have two columns of one name, and fails only where
//! that name is used. DataFusion needs unique names, so a column may be planned under a numbered one.
//!
//! Where a query becomes a relation, the first column of each name gets it back. A numbered one
//! beside it thus means that the name is ambiguous.

use std::collections::HashSet;

use datafusion::common::{Column, DFSchema};
use sandbar_common::{Result, bail};

/// The names of users are in lower case, so none has this.
const MARK: &str = "#N";
/// The name, before it is numbered, of an item that has none.
pub(crate) const UNNAMED: &str = "_col";

pub(crate) fn numbered(name: &str, number: usize) -> String {
    format!("{name}{MARK}{number}")
}

/// The name without its number.
pub(crate) fn written(planned: &str) -> &str {
    planned.rsplit_once(MARK).map_or(planned, |(name, _)| name)
}

/// Whether `planned` is `name` with a number.
pub(crate) fn stands_for(planned: &str, name: &str) -> bool {
    planned
        .strip_prefix(name)
        .is_some_and(|rest| rest.starts_with(MARK))
}

/// The names that a query's columns have once it is a relation.
pub(crate) fn settled(schema: &DFSchema) -> Vec<String> {
    let mut taken = HashSet::new();
    let names = schema.fields().iter().map(|field| written(field.name()));
    let names =
        names.enumerate().map(
            |(position, name)| match name != UNNAMED && taken.insert(name) {
                true => name.to_owned(),
                false => numbered(name, position),
            },
        );
    names.collect()
}

pub(crate) fn ensure_unambiguous(schema: &DFSchema, column: &Column) -> Result<()> {
    let is_repeated = column.relation.is_some()
        && schema.iter().any(|(table, field)| {
            stands_for(field.name(), &column.name) && table == column.relation.as_ref()
        });
    if is_repeated {
        bail!(AmbiguousName, "Column '{}' is ambiguous", column.name);
    }
    Ok(())
}
