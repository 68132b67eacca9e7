//! `CASE`, `coalesce` and `nullif`, which evaluate an operand only for the rows that need it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Scalar};
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Case, Expr, Operator};
use sandbar_common::Result;

use super::{Builder, Recipe};
use crate::functions::{Call, Lambda};
use crate::types::{Type, Typed};

impl Builder<'_> {
    /// Builds an expression that mentions `value` several times, and evaluates it once if it cannot
    /// be copied.
    pub fn once(&self, value: Typed, build: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
        if can_be_copied(&value) {
            return build(value);
        }
        let variable = Lambda::variable(usize::MAX, &value.ty);
        let body = build(variable.clone())?;
        let lambda = Arc::new(Lambda::new(&[variable.expr], body.expr, self.schema)?);
        let bound = self.kernel("let", body.ty, Recipe::Let);
        Ok(bound.with_lambda(1, lambda).call(vec![value]))
    }

    /// `CASE WHEN ..`, or with an operand, `CASE operand WHEN ..`.
    pub fn case(
        &self,
        operand: Option<Typed>,
        tests: Vec<Typed>,
        mut results: Vec<Typed>,
        otherwise: Option<Typed>,
    ) -> Result<Typed> {
        if let Some(operand) = operand.clone().filter(|operand| !can_be_copied(operand)) {
            return self.once(operand, |operand| {
                self.case(Some(operand), tests, results, otherwise)
            });
        }
        let has_else = otherwise.is_some();
        results.extend(otherwise);
        let (mut results, ty) = self.unify(results, "The results of a CASE")?;
        let otherwise = results
            .pop_if(|_| has_else)
            .map(|result| Box::new(result.expr));
        let (operand, tests) = match operand {
            Some(operand)
                if super::comparison::is_plain(&operand.ty)
                    && tests.iter().all(|test| test.ty.coerces_to(&operand.ty)) =>
            {
                let tests = tests
                    .into_iter()
                    .map(|test| Ok(self.cast(test, &operand.ty)?.expr));
                let tests = tests.collect::<Result<Vec<_>>>()?;
                (Some(Box::new(operand.expr)), tests)
            }
            operand => {
                let tests = tests.into_iter().map(|test| match &operand {
                    Some(operand) => Ok(self.compare(Operator::Eq, operand.clone(), test)?.expr),
                    None => self.condition(test, "A condition"),
                });
                (None, tests.collect::<Result<_>>()?)
            }
        };
        if ty == Type::Unknown {
            return Typed::null(ty);
        }
        let branches = tests
            .into_iter()
            .zip(results)
            .map(|(test, result)| (Box::new(test), Box::new(result.expr)));
        Ok(Typed::new(
            Expr::Case(Case::new(operand, branches.collect(), otherwise)),
            ty,
        ))
    }

    pub fn coalesce(&self, mut operands: Vec<Typed>) -> Result<Typed> {
        // An operand is evaluated to test it, and again for its value.
        if let Some(position) = operands[..operands.len() - 1]
            .iter()
            .position(|it| !can_be_copied(it))
        {
            let mut later = operands.split_off(position);
            let rest = self.once(later[0].clone(), |value| {
                later[0] = value;
                self.coalesce(later)
            })?;
            operands.push(rest);
        }
        let (mut operands, ty) = self.unify(operands, "The operands of COALESCE")?;
        if ty == Type::Unknown {
            return Typed::null(ty);
        }
        let is_free = |operand: &Typed| matches!(operand.expr, Expr::Column(_) | Expr::Literal(..));
        if operands.iter().skip(1).all(is_free) {
            return Ok(self
                .kernel("first_not_null", ty, Recipe::FirstNotNull)
                .infallible()
                .call(operands));
        }
        let last = operands.pop();
        let tests = operands
            .iter()
            .map(|operand| Typed::boolean(operand.expr.clone().is_not_null()));
        self.case(None, tests.collect(), operands, last)
    }

    pub fn nullif(&self, value: Typed, other: Typed) -> Result<Typed> {
        self.once(value, |value| {
            let is_equal = self.compare(Operator::Eq, value.clone(), other)?;
            self.case(
                None,
                vec![is_equal],
                vec![Typed::null(value.ty.clone())?],
                Some(value),
            )
        })
    }
}

/// Two evaluations must agree, and copies of copies must not grow without bound.
fn can_be_copied(value: &Typed) -> bool {
    const MAX_NODES: usize = 64;
    let mut nodes = 0;
    let is_obstacle = |part: &Expr| {
        nodes += 1;
        Ok(nodes > MAX_NODES || part.is_volatile_node())
    };
    matches!(value.expr.exists(is_obstacle), Ok(false))
}

pub(super) fn first_not_null(call: &Call) -> Result<ArrayRef> {
    let mut result = call.array(0)?;
    for index in 1..call.args.len() {
        if result.null_count() > 0 {
            let (is_settled, next) = (is_not_null(&result)?, call.values(index)?);
            result = match next.len() == call.rows {
                true => zip(&is_settled, &result, next)?,
                false => zip(&is_settled, &result, &Scalar::new(Arc::clone(next)))?,
            };
        }
    }
    Ok(result)
}
