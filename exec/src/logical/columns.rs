//! All the columns of a statement. Each has a name that no other has, and no qualifier.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ExprSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable};
use foldhash::HashMap;

use super::estimate::Facts;

/// DataFusion gives these names to columns of its own making.
const RESERVED: [&str; 2] = ["mark", Aggregate::INTERNAL_GROUPING_ID];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(usize);

pub(super) type ColumnSet = BTreeSet<Id>;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub field: FieldRef,
    pub facts: Facts,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Columns {
    entries: Vec<Entry>,
    /// With each name, how many columns have asked for it.
    names: HashMap<Arc<str>, (Id, usize)>,
}

impl Columns {
    /// A new column, named `wanted` unless that is taken.
    pub fn add(&mut self, wanted: &str, data_type: &DataType) -> Id {
        let mut name = wanted.to_owned();
        if RESERVED.contains(&wanted) {
            name.push('_');
        }
        while let Some((_, requests)) = self.names.get_mut(name.as_str()) {
            *requests += 1;
            name = format!("{name}_{requests}");
        }
        let id = Id(self.entries.len());
        self.names.insert(name.as_str().into(), (id, 1));
        self.entries.push(Entry {
            field: Arc::new(Field::new(name, data_type.clone(), true)),
            facts: Facts::default(),
        });
        id
    }

    /// A new column of the type of `expr`.
    pub fn add_for(&mut self, wanted: &str, expr: &Expr) -> Result<Id> {
        let data_type = expr.get_type(&*self)?;
        Ok(self.add(wanted, &data_type))
    }

    pub fn name(&self, id: Id) -> &str {
        self[id].field.name()
    }

    pub fn type_of(&self, id: Id) -> &DataType {
        self[id].field.data_type()
    }

    /// Whether values that are equal are the same, so that one may stand for another.
    pub fn is_plain(&self, id: Id) -> bool {
        let data_type = self.type_of(id);
        !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
    }

    pub fn column(&self, id: Id) -> Column {
        Column::new_unqualified(self.name(id))
    }

    pub fn expr(&self, id: Id) -> Expr {
        Expr::Column(self.column(id))
    }

    /// The column that `expr` is, if it is no more than that.
    pub fn id(&self, expr: &Expr) -> Option<Id> {
        Some(self.names.get(expr.try_as_col()?.name())?.0)
    }

    pub fn used_by<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
        let mut used = ColumnSet::new();
        for expr in exprs {
            // The visitor cannot fail.
            let _ = expr.apply(|part| {
                used.extend(self.id(part));
                Ok(TreeNodeRecursion::Continue)
            });
        }
        used
    }

    pub fn replace(&self, expr: &Expr, replacement: impl Fn(Id) -> Option<Expr>) -> Result<Expr> {
        let replaced = expr.clone().transform_up(|part| {
            let new = self.id(&part).and_then(&replacement);
            Ok(new.map_or_else(|| Transformed::no(part), Transformed::yes))
        });
        Ok(replaced?.data)
    }
}

impl Index<Id> for Columns {
    type Output = Entry;

    fn index(&self, id: Id) -> &Entry {
        &self.entries[id.0]
    }
}

impl IndexMut<Id> for Columns {
    fn index_mut(&mut self, id: Id) -> &mut Entry {
        &mut self.entries[id.0]
    }
}

impl ExprSchema for Columns {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        let found = self.names.get(column.name());
        let (id, _) = found.ok_or_else(|| internal_datafusion_err!("No column {column}"))?;
        Ok(&self[*id].field)
    }
}
