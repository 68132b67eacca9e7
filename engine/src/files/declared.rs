//! The types that columns are given, by the call or by the table that they are loaded into.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{Field, FieldRef};
use sandbar_common::{Result, bail};
use sandbar_sql_ext::ddl::storable_field;
use sandbar_sql_ext::loading::Copied;

use super::{Input, partitions};

/// An `INSERT` that copies columns of the files straight into `target`.
pub(crate) struct Load<'a> {
    pub copied: Copied,
    /// In the order in which the query's columns fill them, unless they go by name.
    pub target: &'a [FieldRef],
    pub is_by_name: bool,
}

pub(super) struct Declarations<'a> {
    given: &'a [Field],
    load: Option<&'a Load<'a>>,
    /// The names of the columns that folders give.
    partitions: Vec<String>,
}

impl<'a> Declarations<'a> {
    pub fn new(input: &'a Input, load: Option<&'a Load<'a>>) -> Self {
        let mut names = Vec::new();
        for (name, _) in input.files.iter().flat_map(|file| partitions(file)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Self {
            given: &input.options.types,
            load,
            partitions: names,
        }
    }

    /// One for each of the files' own columns.
    pub fn of_files(&self, names: &[String]) -> Result<Vec<Option<Field>>> {
        let columns = self.all(names)?.into_iter().take(names.len());
        Ok(columns.map(|(_, declared)| declared).collect())
    }

    /// The columns that folders add to those.
    pub fn of_folders(&self, names: &[String]) -> Result<Vec<(String, Option<Field>)>> {
        Ok(self.all(names)?.split_off(names.len()))
    }

    /// A declared field has the column's name, and is not nullable if NULL is an error.
    fn all(&self, own: &[String]) -> Result<Vec<(String, Option<Field>)>> {
        let added = self.partitions.iter().filter(|name| !own.contains(name));
        let names = Vec::from_iter(own.iter().chain(added));
        let mut declared = HashMap::new();
        for (name, target) in self.targets(&names)? {
            if let Ok(field) = storable_field(name, target) {
                declared.insert(name, field.with_nullable(target.is_nullable()));
            }
        }
        for field in self.given {
            let name = field.name();
            if !names.contains(&name) {
                bail!(
                    ColumnNotFound,
                    "Column '{name}' of argument 'types' is not among those found: {}",
                    listed(names.iter().copied())
                );
            }
            let is_nullable = declared.get(name).is_none_or(Field::is_nullable);
            declared.insert(name, field.clone().with_nullable(is_nullable));
        }
        let column = |name: &&String| ((*name).clone(), declared.get(*name).cloned());
        Ok(names.iter().map(column).collect())
    }

    /// The table's column that each of the files' columns goes to.
    fn targets<'b>(&'b self, names: &[&'b String]) -> Result<Vec<(&'b String, &'b FieldRef)>> {
        let Some(load) = self.load else {
            return Ok(Vec::new());
        };
        let target = &load.target;
        match &load.copied {
            // An alias may send a column elsewhere.
            Copied::Listed(_) if load.is_by_name => Ok(Vec::new()),
            Copied::All if load.is_by_name => {
                let fields = target.iter().filter(|it| names.contains(&it.name()));
                Ok(fields.map(|field| (field.name(), field)).collect())
            }
            Copied::Listed(listed) => {
                let pairs = listed.iter().zip(*target);
                let named = pairs.filter_map(|(name, field)| Some((name.as_ref()?, field)));
                Ok(named.collect())
            }
            Copied::All => {
                let pairs = Vec::from_iter(names.iter().copied().zip(*target));
                let is_misplaced = |(name, field): &&(&String, &FieldRef)| {
                    *name != field.name() && target.iter().any(|other| other.name() == *name)
                };
                let misplaced = pairs.iter().find(is_misplaced);
                if names.len() != target.len() || misplaced.is_some() {
                    bail!(
                        TypeMismatch,
                        "SELECT * goes by position, but the file has the columns ({}) and the \
                         INSERT has ({}). Name the columns, or INSERT ... BY NAME",
                        listed(names.iter().copied()),
                        listed(target.iter().map(|field| field.name()))
                    );
                }
                Ok(pairs)
            }
        }
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    const MOST_SHOWN: usize = 50;
    let mut names = Vec::from_iter(names.take(MOST_SHOWN + 1).map(String::as_str));
    if let Some(last) = names.get_mut(MOST_SHOWN) {
        *last = "...";
    }
    names.join(", ")
}
