//! Builds typed expressions: columns, conversions and calls.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, ExprSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use itertools::Itertools;
use sandbar_common::names::TYPE_KEY;
use sandbar_common::{Result, bail, error};

use super::{Recipe, Session};
use crate::functions::{
    Argument, Bound, Clauses, Function, Implementation, Lambda, Lowering, Site, find, resolve,
};
use crate::types::pattern::{Family, Pattern};
use crate::types::pg::{PG_TYPE_KEY, Reg};
use crate::types::{Type, Typed};

const LAYOUT: &str = "layout";

#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub session: &'a Arc<Session>,
    /// The columns that the expressions refer to.
    pub schema: &'a DFSchema,
}

impl<'a> Builder<'a> {
    pub fn new(session: &'a Arc<Session>, schema: &'a DFSchema) -> Self {
        Self { session, schema }
    }

    pub(super) fn kernel(&self, name: impl Into<String>, returns: Type, recipe: Recipe) -> Bound {
        Bound::new(name, returns, self.session, recipe)
    }

    /// A column, or anything else whose field gives its type.
    pub fn typed(&self, expr: Expr) -> Result<Typed> {
        let field = match &expr {
            Expr::Column(column) => Arc::clone(self.schema.field_from_column(column)?),
            _ => expr.to_field(self.schema)?.1,
        };
        let expr = match (Bound::of(&expr).map(|bound| bound.lowering), expr) {
            (Some(Lowering::Argument), Expr::ScalarFunction(mut call)) => call.args.swap_remove(0),
            (_, expr) => expr,
        };
        Ok(self.in_layout(expr, field.data_type(), Type::of(&field)))
    }

    /// Converts values that are `held` in some layout of `ty` to the one that kernels expect.
    pub(super) fn in_layout(&self, expr: Expr, held: &DataType, ty: Type) -> Typed {
        if *held == ty.arrow() {
            return Typed::new(expr, ty);
        }
        let mut bound = self.kernel(LAYOUT, ty.clone(), Recipe::Layout).infallible();
        if !bound.field.data_type().is_nested() {
            bound.lowering = Lowering::Cast;
        }
        bound.call(vec![Typed::new(expr, ty)])
    }

    /// Undoes [`Self::in_layout`], for what takes any layout.
    pub(super) fn as_held(expr: Expr) -> Expr {
        match expr {
            Expr::ScalarFunction(mut call) if call.name() == LAYOUT => call.args.swap_remove(0),
            expr => expr,
        }
    }

    /// The expression of a column that later clauses read, and whose field thus has to give its type.
    pub fn output(&self, value: Typed) -> Expr {
        let inner = match &value.expr {
            Expr::ScalarFunction(call) if call.name() == LAYOUT => &call.args[0],
            expr => expr,
        };
        match inner {
            Expr::Column(column) if self.is_of_type(column, &value.ty) => inner.clone(),
            _ => self.output_in_layout(value),
        }
    }

    fn is_of_type(&self, column: &Column, ty: &Type) -> bool {
        self.schema
            .field_from_column(column)
            .is_ok_and(|field| Type::of(field) == *ty)
    }

    /// As [`Self::output`], where a column cannot stay in the layout that it came in.
    pub fn output_in_layout(&self, value: Typed) -> Expr {
        let is_evident = match &value.expr {
            Expr::Column(column) => self.is_of_type(column, &value.ty),
            expr if expr.as_literal().is_some() || Bound::of(expr).is_some() => {
                value.ty.field("").metadata().is_empty()
            }
            // Any other expression may inherit the metadata of an operand.
            _ => {
                value.ty.is_numeric()
                    || matches!(value.ty, Type::Unknown | Type::Boolean | Type::Date)
            }
        };
        if is_evident {
            return value.expr;
        }
        self.marked(&format!("as_{}", value.ty), value).expr
    }

    /// A column of a result. Its field names its type, even where the values are sent as text.
    pub fn output_for_clients(&self, value: Typed) -> Result<Expr> {
        let (own, sent) = (value.ty.clone(), value.ty.as_sent(self.session.zone));
        let value = self.cast(value, &sent)?;
        let (key, name) = match &own {
            Type::Reg(Reg::Oid) => (PG_TYPE_KEY, "oid".to_owned()),
            Type::Array(it) if **it == Type::Reg(Reg::Oid) => (PG_TYPE_KEY, "_oid".to_owned()),
            _ if own.contains(&Type::is_sent_as_text) => (TYPE_KEY, own.to_string()),
            _ => return Ok(self.output(value)),
        };
        let metadata = HashMap::from([(key.to_owned(), name)]);
        let field = Field::new("", sent.arrow(), true).with_metadata(metadata);
        Ok(self.marker("as_text", field).call(vec![value]).expr)
    }

    /// A call that does nothing but give its argument this field.
    pub(super) fn marker(&self, name: &str, field: Field) -> Bound {
        let mut bound = self
            .kernel(name, Type::of(&field), Recipe::Same)
            .infallible();
        (bound.lowering, bound.field) = (Lowering::Argument, Arc::new(field));
        bound
    }

    /// Wraps a value in a call that does nothing but give it its type and show in its name.
    pub(super) fn marked(&self, name: &str, value: Typed) -> Typed {
        let ty = value.ty.clone();
        Typed::new(self.marker(name, ty.field("")).call(vec![value]).expr, ty)
    }

    /// One call without arguments that evaluates all of `value`.
    pub(super) fn sealed(&self, value: Typed) -> Result<Bound> {
        let body = Arc::new(Lambda::new(&[], value.expr, self.schema)?);
        let bound = self.kernel("all", value.ty, Recipe::Sealed);
        Ok(bound.with_lambda(0, body))
    }

    /// DataFusion takes cubic time over a chain of calls, so a long one is hidden from it in pieces.
    pub fn shortened(&self, value: Typed) -> Result<Typed> {
        const MAX_HEIGHT: usize = 20;
        match Bound::of(&value.expr).is_some_and(|bound| bound.height > MAX_HEIGHT) {
            true => Ok(self.sealed(value)?.call(Vec::new())),
            false => Ok(value),
        }
    }

    /// The type to which all of `types` convert implicitly. `what` names them in the error.
    pub fn common_type<'t>(
        &self,
        types: impl IntoIterator<Item = &'t Type>,
        what: &str,
    ) -> Result<Type> {
        types.into_iter().try_fold(Type::Unknown, |common, ty| {
            let mismatch = || {
                error!(
                    TypeMismatch,
                    "{what} must have a common type, which {common} and {ty} do not"
                )
            };
            common.common_in(ty, self.session.zone).ok_or_else(mismatch)
        })
    }

    /// Converts `values` to their common type.
    pub fn unify(&self, values: Vec<Typed>, what: &str) -> Result<(Vec<Typed>, Type)> {
        let common = self.common_type(values.iter().map(|value| &value.ty), what)?;
        let values = values.into_iter().map(|value| self.cast(value, &common));
        Ok((values.collect::<Result<_>>()?, common))
    }

    pub fn condition(&self, value: Typed, what: &str) -> Result<Expr> {
        if !value.ty.coerces_to(&Type::Boolean) {
            bail!(
                TypeMismatch,
                "{what} must evaluate to a boolean (actual: {})",
                value.ty
            );
        }
        Ok(self.cast(value, &Type::Boolean)?.expr)
    }

    /// A call of a scalar function.
    pub fn call(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let arguments = arguments.into_iter().map(Argument::Value).collect();
        self.call_with(find(name)?, arguments, &Clauses::default(), 0)
    }

    /// The parameters of lambdas are numbered from `first_variable`.
    pub(super) fn call_with(
        &self,
        function: &Function,
        arguments: Vec<Argument>,
        clauses: &Clauses,
        first_variable: usize,
    ) -> Result<Typed> {
        let resolved = resolve(function, &arguments, self.session.zone)?;
        let (overload, targets) = (resolved.overload, resolved.targets);
        let mut lambdas = Vec::new();
        for (index, parameters, body) in resolved.lambdas {
            let variables = parameters.iter().zip(first_variable..);
            let variables: Vec<_> = variables
                .map(|(ty, number)| Lambda::variable(number, ty).expr)
                .collect();
            let body = self.cast(body, &targets[index])?.expr;
            lambdas.push((index, Arc::new(Lambda::new(&variables, body, self.schema)?)));
        }
        let args = arguments
            .into_iter()
            .zip(&targets)
            .map(|(argument, target)| match argument {
                Argument::Value(value) => self.cast(value, target),
                Argument::Lambda { .. } => Typed::null(target.clone()),
            });
        let args = args.collect::<Result<_>>()?;
        let mut site = Site {
            args,
            returns: resolved.returns,
            builder: *self,
            clauses,
            lambdas,
        };
        if let Some(returning) = &overload.returning {
            site.returns = returning(&site)?;
        }
        match &overload.implementation {
            Implementation::Scalar(_) => {
                let recipe = Recipe::Defined(function.name.into(), overload.position);
                let name = call_name(function.name, &targets);
                let preimage = function.preimage.and_then(|preimage| preimage(&site));
                let mut bound = self
                    .kernel(name, site.returns, recipe)
                    .volatile(function.is_volatile);
                bound.preimage = preimage;
                bound.can_fail = !function.infallible.contains(&overload.description);
                let is_split = |index: &usize| {
                    matches!(targets[*index], Type::TimestampTz(_, None))
                        && matches!(
                            overload.parameter(*index),
                            Pattern::Sized(Family::TimestampTz, _)
                        )
                };
                bound.split_by_zone = (0..targets.len()).filter(is_split).collect();
                for (index, lambda) in site.lambdas {
                    bound = bound.with_lambda(index, lambda);
                }
                Ok(super::constructors::with_known_zone(bound.call(site.args)))
            }
            Implementation::Rewrite(build)
            | Implementation::Aggregate(build)
            | Implementation::Window(build) => {
                let expr = build(&site)?;
                let held = expr.get_type(self.schema)?;
                Ok(self.in_layout(expr, &held, site.returns))
            }
        }
    }
}

/// DataFusion takes calls with the same name and arguments for one, so the name includes the types
/// that Arrow does not tell apart. No kernel depends on the length of a `varchar`.
fn call_name(function: &str, types: &[Type]) -> String {
    use Type::*;
    let is_hidden = |ty: &Type| {
        matches!(
            ty,
            Char(_)
                | Json
                | Uuid
                | IpAddress
                | Reg(_)
                | Time(_)
                | TimeTz(_)
                | Timestamp(_)
                | TimestampTz(..)
                | Row(_)
        )
    };
    let name = function.trim_start_matches('$');
    match types.iter().any(|ty| ty.contains(&is_hidden)) {
        true => format!("{name}[{}]", types.iter().format(", ")),
        false => name.to_owned(),
    }
}
