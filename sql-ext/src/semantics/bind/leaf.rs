//! The parts of an expression that DataFusion has resolved: columns, parameters and subqueries.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Projection, Subquery};
use datafusion::sql::sqlparser::ast::{self, Ident};
use sandbar_common::{Result, bail, error};

use super::lift::{Clause, LEAF_QUOTE};
use super::{Binder, Within, unsupported};
use crate::functions::Lowering;
use crate::rewrite::names::{ensure_unambiguous, stands_for};
use crate::semantics::compare::Nan;
use crate::semantics::{Builder, Recipe};
use crate::types::{Type, Typed};

/// A key as DataFusion must see it to match it with the same column elsewhere.
pub(super) fn bare(expr: Expr) -> Expr {
    match Builder::as_held(expr.clone()) {
        column @ Expr::Column(_) => column,
        _ => expr,
    }
}

fn position(leaf: &Ident) -> Option<usize> {
    let position = leaf.value.parse().ok();
    position.filter(|_| leaf.quote_style == Some(LEAF_QUOTE))
}

impl Binder<'_> {
    fn leaf(&self, name: &Ident) -> Option<&Expr> {
        self.leaves.get(position(name)?)
    }

    /// The item that a name means, if that is planned under a numbered one.
    fn numbered_item(&self, leaf: &Ident) -> Result<Option<Column>> {
        let Some(Some(name)) = position(leaf).and_then(|at| self.bare_names.get(at)) else {
            return Ok(None);
        };
        let schema = self.builder.schema;
        let means_item = match self.clause {
            Clause::OrderBy => self.within != Within::Aggregate,
            Clause::Having => !schema.has_column_with_unqualified_name(name),
            _ => false,
        };
        let items = || {
            schema
                .iter()
                .filter(|(table, _)| means_item && table.is_none())
        };
        let Some(item) = items().find(|(_, field)| stands_for(field.name(), name)) else {
            return Ok(None);
        };
        if items().any(|(_, field)| field.name() == name) {
            bail!(AmbiguousName, "Column '{name}' is ambiguous");
        }
        Ok(Some(item.into()))
    }

    pub(super) fn identifier(&self, name: &Ident) -> Result<Typed> {
        if let Some(item) = self.numbered_item(name)? {
            return self.builder.typed(Expr::Column(item));
        }
        match self.leaf(name) {
            None => self.builder.call(&name.value, Vec::new()),
            Some(Expr::Column(column)) => self.column(column),
            Some(Expr::InList(path)) => {
                let mut names = path
                    .list
                    .iter()
                    .filter_map(|name| name.as_literal()?.try_as_str()?);
                if let Expr::Column(column) = path.expr.as_ref() {
                    ensure_unambiguous(self.builder.schema, column)?;
                }
                let row = self.builder.typed(path.expr.as_ref().clone())?;
                names.try_fold(row, |row, name| self.builder.field_named(row, name))
            }
            Some(Expr::Exists(exists)) => self.scalar_subquery(&exists.subquery),
            Some(other) => self.builder.typed(other.clone()),
        }
    }

    /// Where a name is both an item's alias and a column, only `ORDER BY` means the item.
    fn column(&self, column: &Column) -> Result<Typed> {
        let schema = self.builder.schema;
        let mut column = column.clone();
        // Postgres's, which in Trino can be the name of a column.
        let is_user = matches!(column.name(), "user" | "session_user" | "current_role");
        if column.relation.is_none() && is_user && !schema.has_column(&column) {
            return self.builder.call("current_user", Vec::new());
        }
        if column.relation.is_none()
            && (self.clause != Clause::OrderBy || self.within == Within::Aggregate)
        {
            let mut inputs = schema.qualified_fields_with_unqualified_name(&column.name);
            inputs.retain(|(table, _)| table.is_some());
            if let [input] = inputs[..] {
                column = input.into();
            }
        }
        ensure_unambiguous(schema, &column)?;
        self.builder.typed(Expr::Column(column))
    }

    /// The parameter of a lambda, or a field of one.
    pub(super) fn variable(&self, parts: &[Ident]) -> Result<Typed> {
        let found = self
            .variables
            .iter()
            .rev()
            .find(|(name, _)| *name == parts[0].value);
        let (_, value) = found
            .ok_or_else(|| error!(ColumnNotFound, "Column '{}' cannot be resolved", parts[0]))?;
        parts[1..].iter().try_fold(value.clone(), |row, field| {
            self.builder.field_named(row, &field.value)
        })
    }

    /// DataFusion names an aggregate by its arguments, and gives many subqueries the same name.
    pub(super) fn told_apart(&self, value: Typed) -> Typed {
        let is_subquery = |expr: &Expr| {
            matches!(
                expr,
                Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::ScalarSubquery(_)
            )
        };
        let is_one = match &value.expr {
            Expr::ScalarFunction(call) => call.name() == "nullable",
            other => is_subquery(other),
        };
        if !is_one || !matches!(self.within, Within::Aggregate | Within::Window) {
            return value;
        }
        let name = format!(
            "subquery_{:x}",
            BuildHasherDefault::<DefaultHasher>::default().hash_one(&value.expr)
        );
        let mut bound = self
            .builder
            .kernel(name, value.ty.clone(), Recipe::Same)
            .infallible();
        bound.lowering = Lowering::Argument;
        bound.call(vec![value])
    }

    fn subquery(&self, expr: &ast::Expr) -> Option<&Subquery> {
        match expr {
            ast::Expr::Identifier(name) if let Some(Expr::Exists(exists)) = self.leaf(name) => {
                Some(&exists.subquery)
            }
            _ => None,
        }
    }

    pub(super) fn exists(&self, subquery: &ast::Expr) -> Result<Typed> {
        match self.subquery(subquery) {
            Some(subquery) => Ok(Typed::boolean(Expr::Exists(Exists::new(
                subquery.clone(),
                false,
            )))),
            None => unsupported("PRIOR"),
        }
    }

    /// The subquery's column, or the row of its columns.
    fn value_of(&self, schema: &DFSchema) -> Result<Typed> {
        let builder = Builder::new(self.builder.session, schema);
        let columns = schema
            .columns()
            .into_iter()
            .map(|column| builder.typed(Expr::Column(column)));
        let mut columns: Vec<_> = columns.collect::<Result<_>>()?;
        Ok(if columns.len() == 1 {
            columns.remove(0)
        } else {
            builder.row(columns)
        })
    }

    fn scalar_subquery(&self, subquery: &Subquery) -> Result<Typed> {
        let value = self.value_of(subquery.subquery.schema())?;
        let subquery = selecting(subquery, value.expr)?;
        let is_nullable = subquery.subquery.schema().field(0).is_nullable();
        let value = Typed::new(Expr::ScalarSubquery(subquery), value.ty);
        // DataFusion forgets that it is NULL when it has no row.
        Ok(match is_nullable {
            true => value,
            false => self
                .builder
                .kernel("nullable", value.ty.clone(), Recipe::Same)
                .infallible()
                .call(vec![value]),
        })
    }

    /// Both sides of a comparison with each row of a subquery, in one type.
    fn against(
        &self,
        value: Typed,
        subquery: &Subquery,
        is_membership: bool,
    ) -> Result<(Box<Expr>, Subquery)> {
        let (builder, row) = (&self.builder, self.value_of(subquery.subquery.schema())?);
        let mismatch = error!(
            TypeMismatch,
            "A value and a subquery must have a common type, which {} and {} do not",
            value.ty,
            row.ty
        );
        let Some(Ok([value, row])) = builder
            .comparable(vec![value, row])?
            .map(<[Typed; 2]>::try_from)
        else {
            return Err(mismatch);
        };
        let side = |value: Typed, nan| match (value.ty.is_float(), is_membership) {
            (true, false) => builder.cast(value, &Type::Double),
            // Trino finds NaN in a subquery unless that is correlated.
            (true, true) if !subquery.outer_ref_columns.is_empty() => {
                Ok(builder.with_nan(value, nan))
            }
            _ => Ok(builder.key(value)),
        };
        Ok((
            Box::new(side(value, Nan::Highest)?.expr),
            selecting(subquery, side(row, Nan::Lowest)?.expr)?,
        ))
    }

    pub(super) fn in_subquery(
        &self,
        value: Typed,
        subquery: &ast::Expr,
        is_negated: bool,
    ) -> Result<Typed> {
        let Some(subquery) = self.subquery(subquery) else {
            return unsupported("IN UNNEST");
        };
        let (value, subquery) = self.against(value, subquery, true)?;
        Ok(Typed::boolean(Expr::InSubquery(InSubquery::new(
            value, subquery, is_negated,
        ))))
    }

    pub(super) fn quantified(
        &self,
        left: &ast::Expr,
        operator: Option<Operator>,
        quantifier: SetQuantifier,
        right: &ast::Expr,
    ) -> Result<Typed> {
        let value = self.bind(left)?;
        match (operator, quantifier, self.subquery(right)) {
            (Some(Operator::Eq), SetQuantifier::Any, Some(_)) => {
                self.in_subquery(value, right, false)
            }
            (Some(Operator::NotEq), SetQuantifier::All, Some(_)) => {
                self.in_subquery(value, right, true)
            }
            (Some(operator), _, Some(subquery)) => {
                let (expr, subquery) = self.against(value, subquery, false)?;
                Ok(Typed::boolean(Expr::SetComparison(SetComparison {
                    expr,
                    subquery,
                    op: operator,
                    quantifier,
                })))
            }
            // Postgres's way to pass a list as one parameter.
            (Some(Operator::Eq), SetQuantifier::Any, None) => self.contained(value, right),
            (Some(Operator::NotEq), SetQuantifier::All, None) => {
                Ok(Typed::boolean(!self.contained(value, right)?.expr))
            }
            _ => bail!(
                NotSupported,
                "With an array, only = ANY and <> ALL are supported"
            ),
        }
    }

    fn contained(&self, value: Typed, array: &ast::Expr) -> Result<Typed> {
        let mut array = self.bind(array)?;
        if let Some(oids) = self.vector(&array)? {
            array = oids;
        } else if matches!(array.ty, Type::Unknown | Type::Varchar(_)) {
            array = self
                .builder
                .cast(array, &Type::array(value.ty.unbounded()))?;
        }
        self.builder.call("contains", vec![array, value])
    }
}

/// The subquery, with `expr` of its columns as its only one.
fn selecting(subquery: &Subquery, expr: Expr) -> Result<Subquery> {
    if matches!(expr, Expr::Column(_)) {
        return Ok(subquery.clone());
    }
    let projection =
        Projection::try_new(vec![expr.alias("$value")], Arc::clone(&subquery.subquery))?;
    Ok(subquery.with_plan(Arc::new(LogicalPlan::Projection(projection))))
}
