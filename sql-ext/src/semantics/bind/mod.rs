//! From the syntax tree of an expression to a typed one of DataFusion's.

mod call;
mod double_colon;
mod frame;
mod group_keys;
mod leaf;
mod lift;
mod literal;
mod operators;
mod positions;
mod postgres;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::Field;
use datafusion::common::{self, Column, DFSchema, TableReference};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Spanned};
use datafusion::sql::sqlparser::tokenizer::Location;
use sandbar_common::{Error, Result, bail};

use super::{Builder, Session};
use crate::types::Typed;
use lift::{Clause, Lifted, Lifter};

use crate::walk::WalkMut;
pub(super) use frame::check_offsets;
pub(crate) use literal::decimal_literal;
pub(crate) use operators::trim_function;

/// The expressions of one statement, which it binds as DataFusion comes to them.
#[derive(Debug)]
pub struct Expressions {
    pub session: Arc<Session>,
    lifted: Vec<Lifted>,
    /// The columns that each `SELECT` with keys reads. DataFusion offers its keys the items too.
    inputs: Mutex<HashMap<Location, DFSchema>>,
}

impl Expressions {
    fn new(lifter: Lifter, session: &Arc<Session>) -> Self {
        Self {
            session: Arc::clone(session),
            lifted: lifter.lifted,
            inputs: Mutex::default(),
        }
    }

    pub fn lift(query: &mut ast::Query, session: &Arc<Session>) -> Result<Self> {
        let mut lifter = Lifter::default();
        match query.walk(&mut lifter) {
            ControlFlow::Continue(()) => Ok(Self::new(lifter, session)),
            ControlFlow::Break(error) => Err(error),
        }
    }

    /// For an expression that is in no query.
    pub fn lift_alone(expr: &mut ast::Expr, session: &Arc<Session>) -> Result<Self> {
        let mut lifter = Lifter::default();
        lifter.lift(expr, Clause::Select, &[])?;
        Ok(Self::new(lifter, session))
    }

    fn bind(
        &self,
        Lifted {
            tree,
            clause,
            select,
            group_keys,
            bare_names,
        }: &Lifted,
        leaves: &[Expr],
        schema: &DFSchema,
    ) -> Result<Expr> {
        let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        let schema = match (clause, select) {
            (Clause::Select, Some(select)) => {
                inputs.insert(*select, schema.clone());
                schema
            }
            (Clause::GroupBy, Some(select)) => inputs.get(select).unwrap_or(schema),
            _ => schema,
        };
        let builder = Builder::new(&self.session, schema);
        let value = Binder {
            builder,
            leaves,
            clause: *clause,
            within: Within::Nothing,
            variables: &[],
            bare_names,
            group_keys: &[],
            is_in_try: false,
        }
        .bind_grouped(tree, group_keys)?;
        let condition = |value, what| {
            builder
                .condition(value, what)
                .map_err(|error| located(error, tree))
        };
        match clause {
            Clause::Select | Clause::Other => Ok(builder.output(value)),
            Clause::Where => condition(value, "WHERE clause"),
            Clause::Having => condition(value, "HAVING clause"),
            Clause::Join => condition(value, "JOIN ON clause"),
            Clause::GroupBy | Clause::OrderBy => Ok(leaf::bare(value.expr)),
        }
    }
}

impl ExprPlanner for Expressions {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> common::Result<PlannerResult<RawBinaryExpr>> {
        if let (BinaryOperator::Custom(number), Expr::InList(leaves)) = (&expr.op, &expr.left)
            && let Some(lifted) = number
                .parse()
                .ok()
                .and_then(|number: usize| self.lifted.get(number))
        {
            return Ok(PlannerResult::Planned(self.bind(
                lifted,
                &leaves.list,
                schema,
            )?));
        }
        Ok(PlannerResult::Original(expr))
    }

    /// Hands the column and the names of the fields on as they are.
    fn plan_compound_identifier(
        &self,
        column: &Field,
        table: Option<&TableReference>,
        fields: &[String],
    ) -> common::Result<PlannerResult<Vec<Expr>>> {
        let column = Expr::Column(Column::from((table, column)));
        Ok(PlannerResult::Planned(
            column.in_list(fields.iter().map(lit).collect(), false),
        ))
    }
}

/// The innermost call around the part that is being bound, of those that restrict it.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Nothing,
    Window,
    Aggregate,
    Lambda,
}

#[derive(Clone, Copy)]
struct Binder<'a> {
    builder: Builder<'a>,
    leaves: &'a [Expr],
    clause: Clause,
    within: Within,
    /// The parameters of the lambdas around, outermost first.
    variables: &'a [(String, Typed)],
    /// See [`Lifted::bare_names`].
    bare_names: &'a [Option<String>],
    /// Those that a lambda or `TRY` is to capture.
    group_keys: &'a [Expr],
    is_in_try: bool,
}

impl Binder<'_> {
    fn bind(&self, expr: &ast::Expr) -> Result<Typed> {
        let value = self.bind_here(expr).map_err(|error| located(error, expr))?;
        self.builder.shortened(self.told_apart(value))
    }

    fn bind_all<'e>(&self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn call<'e>(
        &self,
        name: &str,
        arguments: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Typed> {
        self.builder.call(name, self.bind_all(arguments)?)
    }
}

/// Says where an error is, unless a part of `expr` has.
fn located(error: Error, expr: &ast::Expr) -> Error {
    if error.message().starts_with("line ") {
        return error;
    }
    match expr.span().start {
        start if start.line == 0 => error,
        start => error.context(format_args!("line {}:{}", start.line, start.column)),
    }
}

fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    bail!(NotSupported, "{what} is not supported")
}
