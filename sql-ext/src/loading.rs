//! What reading files needs of SQL's types, and of the query around the call.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, SelectItem, SetExpr, TableFactor};
use sandbar_common::Result;

pub use crate::parser::parse_columns;
use crate::semantics::cast_array;
use crate::types::Type;
use crate::types::layout::conform;
use crate::{Query, Relation, Session};

/// The columns that a query passes on unchanged from all the rows of its one table function.
#[derive(Clone, Debug)]
pub enum Copied {
    All,
    /// For each column of the query, the name of the function's column that it is, if it is one.
    Listed(Vec<Option<String>>),
}

impl Query {
    pub fn copied_columns(&self) -> Option<Copied> {
        let (SetExpr::Select(select), [Relation::Function(_)]) =
            (self.tree.body.as_ref(), self.relations.as_slice())
        else {
            return None;
        };
        let [from] = select.from.as_slice() else {
            return None;
        };
        let TableFactor::Table { alias, sample, .. } = &from.relation else {
            return None;
        };
        let query = &self.tree;
        let is_plain = from.joins.is_empty()
            && sample.is_none()
            && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
            && select.selection.is_none()
            && select.distinct.is_none()
            && select.qualify.is_none()
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && query.with.is_none()
            && query.order_by.is_none()
            && query.limit_clause.is_none()
            && query.fetch.is_none();
        if !is_plain {
            return None;
        }
        let (mut listed, mut computed) = (Vec::new(), Vec::new());
        for item in &select.projection {
            let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item
            else {
                return (select.projection.len() == 1).then_some(Copied::All);
            };
            let name = match expr {
                Expr::Identifier(name) => Some(name),
                Expr::CompoundIdentifier(parts) => match (parts.as_slice(), alias) {
                    ([table, name], Some(alias)) if table.value == alias.name.value => Some(name),
                    _ => None,
                },
                _ => None,
            };
            computed.extend(name.is_none().then(|| expr.to_string()));
            listed.push(name.map(|name| name.value.clone()));
        }
        // A column keeps its own type if anything else may read it, since the type is its meaning.
        let is_shared = |name: &String| {
            computed.iter().any(|text| text.contains(name.as_str()))
                || listed.iter().flatten().filter(|it| *it == name).count() > 1
        };
        let own = listed
            .iter()
            .map(|it| it.clone().filter(|it| !is_shared(it)));
        Some(Copied::Listed(own.collect()))
    }
}

/// The field in our layout for the type of `field`.
pub fn in_own_layout(field: &Field) -> Field {
    Type::of(field).field(field.name())
}

/// The type that holds the values of both, if they are the same or are numbers.
pub fn common_field(a: &Field, b: &Field) -> Option<Field> {
    let (first, second) = (Type::of(a), Type::of(b));
    let is_loose = |ty: &Type| ty.is_numeric() || *ty == Type::Unknown;
    let has_common = first == second
        || (is_loose(&first) && is_loose(&second))
        || [&first, &second].contains(&&Type::Unknown);
    let common = first.common(&second).filter(|_| has_common)?;
    Some(common.field(a.name()))
}

/// `CAST` from the type of one field to that of another. The values may be in any layout.
pub fn cast(values: &ArrayRef, from: &Field, to: &Field, session: &Session) -> Result<ArrayRef> {
    let (source, target) = (Type::of(from), Type::of(to));
    let values = conform(values, &source.arrow())?;
    let values = cast_array(&values, &source, &target, session)?;
    conform(&values, to.data_type())
}
