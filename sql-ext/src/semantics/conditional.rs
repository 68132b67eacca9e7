//! `CASE`, `coalesce` and `nullif`, which evaluate an operand only for the rows that need it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Scalar};
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Case, Expr, Operator};
use sandbar_common::Result;

use super::Builder;
use crate::functions::Call;
use crate::types::{Type, Typed};

impl Builder<'_> {
    /// `CASE WHEN ..`, or with an operand, `CASE operand WHEN ..`.
    pub fn case(
        &self,
        operand: Option<Typed>,
        tests: Vec<Typed>,
        mut results: Vec<Typed>,
        otherwise: Option<Typed>,
    ) -> Result<Typed> {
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

    pub fn coalesce(&self, operands: Vec<Typed>) -> Result<Typed> {
        let (operands, ty) = self.unify(operands, "The operands of COALESCE")?;
        if ty == Type::Unknown {
            return Typed::null(ty);
        }
        let is_free = |operand: &Typed| matches!(operand.expr, Expr::Column(_) | Expr::Literal(..));
        Ok(match operands.iter().skip(1).all(is_free) {
            true => self
                .kernel("first_not_null", ty, first_not_null)
                .infallible()
                .call(operands),
            false => Typed::new(
                coalesce(operands.into_iter().map(|operand| operand.expr).collect()),
                ty,
            ),
        })
    }

    pub fn nullif(&self, value: Typed, other: Typed) -> Result<Typed> {
        let is_equal = self.compare(Operator::Eq, value.clone(), other)?;
        self.case(
            None,
            vec![is_equal],
            vec![Typed::null(value.ty.clone())?],
            Some(value),
        )
    }
}

fn first_not_null(call: &Call) -> Result<ArrayRef> {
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
