//! The subqueries in expressions: scalar, `EXISTS`, `IN`, `ANY` and `ALL`.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit, when,
};
use sandbar_common::bail;

use super::open::constant_count;
use super::rows::{Count, Rows, Scope};
use super::{Names, any_expression, any_node, any_part, columns, outer_references, replace};
use crate::functions::{Bound, Call};
use crate::semantics::comparison::any_of;
use crate::semantics::{Builder, Recipe, Session};
use crate::types::{Type, Typed};

/// DataFusion checks a plan in a time that doubles with each level of the subqueries that it keeps.
const MAX_KEPT_LEVELS: usize = 3;

/// Whether DataFusion can run the subquery as it is.
fn can_be_kept(subquery: &LogicalPlan) -> bool {
    outer_references(subquery).is_empty() && !nests(subquery, MAX_KEPT_LEVELS)
}

/// Whether the plan has so many levels of subqueries inside it.
fn nests(plan: &LogicalPlan, levels: usize) -> bool {
    levels == 0
        || any_node(plan, |node| {
            any_expression(node, |part| match part {
                Expr::ScalarSubquery(subquery) | Expr::InSubquery(InSubquery { subquery, .. }) => {
                    nests(&subquery.subquery, levels - 1)
                }
                _ => false,
            })
        })
}

/// The plan of a subquery that has to become a join.
pub(super) fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(subquery) if !can_be_kept(&subquery.subquery) => {
            Some(&subquery.subquery)
        }
        Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(&subquery.subquery),
        _ => None,
    }
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| subquery_of(part).is_some())
}

/// Joins one subquery after another to a plan, which keeps its rows unless it is filtered.
pub(super) struct Joiner<'a> {
    outer: &'a LogicalPlan,
    names: &'a Names,
    pub plan: LogicalPlan,
}

impl<'a> Joiner<'a> {
    pub fn new(outer: &'a LogicalPlan, names: &'a Names) -> Self {
        Self {
            outer,
            names,
            plan: outer.clone(),
        }
    }

    fn scope(&self, subquery: &LogicalPlan) -> Scope<'a> {
        Scope::new(self.outer, subquery, self.names)
    }

    /// Filters by `test`. Returns what is left to do of that.
    pub fn filter(&mut self, test: Expr) -> Result<Option<Expr>> {
        let (mut inner, mut is_negated) = (&test, false);
        while let Expr::Not(operand) = inner {
            (inner, is_negated) = (operand, !is_negated);
        }
        let join_type = |negated: bool| {
            if negated == is_negated {
                JoinType::LeftSemi
            } else {
                JoinType::LeftAnti
            }
        };
        match inner {
            Expr::Exists(Exists { subquery, negated }) => {
                self.probe(
                    without_limit(&subquery.subquery),
                    join_type(*negated),
                    |_| None,
                )?;
            }
            Expr::InSubquery(InSubquery {
                expr,
                subquery,
                negated,
            }) => {
                let (value, plan) = (
                    self.value(expr.as_ref().clone())?,
                    subquery.subquery.as_ref(),
                );
                let ty = Type::of_arrow(&value.get_type(self.plan.schema())?);
                if *negated == is_negated {
                    self.probe(plan, JoinType::LeftSemi, |row| {
                        Some(value.clone().eq(row[0].clone()))
                    })?;
                    // A row that holds a NULL equals none. Nor does NaN, though only here does Trino say so.
                    let (session, value) = (Session::none(), Typed::new(value, ty));
                    let builder = Builder::new(&session, self.plan.schema());
                    let test = (value.ty.is_nested() || value.ty.is_float())
                        .then(|| builder.compare(Operator::Eq, value.clone(), value));
                    return Ok(test.transpose()?.map(|test| test.expr));
                }
                if !self.scope(plan).references.is_empty() {
                    self.probe(plan, JoinType::LeftAnti, |row| {
                        Some(value.eq(row[0].clone()).is_not_false())
                    })?;
                    return Ok(None);
                }
                let is_closed = !value.contains_outer()
                    && can_be_kept(plan)
                    && outer_references(&self.plan).is_empty();
                if is_closed && value.any_column_refs() && !ty.is_nested() && ty != Type::Unknown {
                    return Ok(Some(Expr::InSubquery(InSubquery::new(
                        Box::new(value),
                        subquery.clone(),
                        true,
                    ))));
                }
                return self.value(test).map(Some);
            }
            _ => return self.test(test).map(Some),
        }
        Ok(None)
    }

    /// Like [`Self::value`], where NULL is as good as false.
    fn test(&mut self, test: Expr) -> Result<Expr> {
        match test {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => Ok(binary_expr(self.test(*left)?, op, self.test(*right)?)),
            Expr::InSubquery(InSubquery {
                expr,
                subquery,
                negated: false,
            }) => {
                let value = self.value(*expr)?;
                self.mark(&subquery.subquery, |row| Some(value.eq(row[0].clone())))
            }
            other => self.value(other),
        }
    }

    /// The expression with the columns of joins in place of its subqueries.
    pub fn value(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| {
            let Some(plan) = subquery_of(&part) else {
                return Ok(Transformed::no(part));
            };
            let (value, is_negated) = match &part {
                Expr::Exists(exists) => (self.mark(without_limit(plan), |_| None)?, exists.negated),
                Expr::InSubquery(test) => (
                    self.any(&test.expr, Operator::Eq, false, plan)?,
                    test.negated,
                ),
                // `ALL` holds unless the comparison fails for any row.
                Expr::SetComparison(test) => {
                    let is_all = test.quantifier == SetQuantifier::All;
                    (self.any(&test.expr, test.op, is_all, plan)?, is_all)
                }
                _ => (self.scalar(plan)?, false),
            };
            Ok(Transformed::yes(if is_negated { !value } else { value }))
        });
        Ok(replaced?.data)
    }

    fn probe(
        &mut self,
        subquery: &LogicalPlan,
        join_type: JoinType,
        test: impl FnOnce(&[Expr]) -> Option<Expr>,
    ) -> Result<()> {
        let scope = self.scope(subquery);
        let rows = scope.real(scope.open(subquery)?)?;
        let mut conditions = scope.all_joined(rows.conditions)?;
        conditions.extend(test(&scope.all_joined(rows.values)?));
        self.plan = scope.probe(
            std::mem::take(&mut self.plan),
            rows.plan,
            join_type,
            conditions,
        )?;
        Ok(())
    }

    /// Whether the subquery has a row that passes `test`.
    fn mark(
        &mut self,
        subquery: &LogicalPlan,
        test: impl FnOnce(&[Expr]) -> Option<Expr>,
    ) -> Result<Expr> {
        self.probe(subquery, JoinType::LeftMark, test)?;
        Ok(columns(&self.plan).pop().unwrap_or_default())
    }

    fn attach(&mut self, scope: &Scope, rows: Rows) -> Result<Vec<Expr>> {
        let values;
        (self.plan, values) = scope.attach(std::mem::take(&mut self.plan), rows)?;
        Ok(values)
    }

    /// Whether `value operator row` holds, or else fails, for any row, in three-valued logic.
    fn any(
        &mut self,
        value: &Expr,
        operator: Operator,
        seeks_failure: bool,
        subquery: &LogicalPlan,
    ) -> Result<Expr> {
        let (session, ty) = (Session::none(), Type::of(subquery.schema().field(0)));
        let typed = |expr: &Expr| Typed::new(expr.clone(), ty.clone());
        let negated = |test: Expr| if seeks_failure { !test } else { test };
        let seeks_equal = operator
            == if seeks_failure {
                Operator::NotEq
            } else {
                Operator::Eq
            };
        // If any row is above, below or beside a value, so is the least or the greatest.
        let extremes_decide = !seeks_equal && !ty.is_nested() && ty != Type::Unknown;

        let scope = self.scope(subquery);
        let mut rows = scope.open(subquery)?;
        let row = rows.values.remove(0);
        let is_null = when(row.clone().is_null(), lit(true)).end()?;
        rows.values = vec![count(lit(true)), count(is_null)];
        if extremes_decide && ty.is_float() {
            // As in Trino, NaN counts only if there is nothing else.
            let builder = Builder::new(&session, rows.plan.schema());
            for extreme in ["min", "max"] {
                rows.values
                    .push(builder.call(extreme, vec![typed(&row)])?.expr);
            }
        } else if extremes_decide {
            rows.values.extend([min(row.clone()), max(row)]);
        }
        let summary = self.attach(&scope, scope.aggregate(rows)?)?;
        let is_decided = match &summary[2..] {
            [least, greatest] => {
                let builder = Builder::new(&session, self.plan.schema());
                let mut pairs = vec![(value, least), (value, greatest)];
                // To Trino, not even NULL can equal all of two values that differ.
                if matches!(operator, Operator::Eq | Operator::NotEq) {
                    pairs.push((least, greatest));
                }
                let tests = pairs.into_iter().map(|(left, right)| match ty.is_float() {
                    true => Ok(builder.compare(operator, typed(left), typed(right))?.expr),
                    false => Ok(binary_expr(left.clone(), operator, right.clone())),
                });
                let tests = tests.collect::<Result<Vec<_>>>()?;
                any_of(tests.into_iter().map(negated).collect())
            }
            _ => self.mark(subquery, |row| {
                Some(negated(binary_expr(
                    value.clone(),
                    operator,
                    row[0].clone(),
                )))
            })?,
        };
        let has = |position: usize| summary[position].clone().gt(lit(0_i64));
        let is_unknown = has(1).or(has(0).and(value.clone().is_null()));
        when(is_decided, lit(true))
            .when(is_unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let scope = self.scope(subquery);
        let mut rows = scope.open(subquery)?;
        if rows.count != Count::Any {
            return Ok(self.attach(&scope, rows)?.remove(0));
        }
        // The value is computed after the join, so only for the rows that an outer row asks for.
        let value = rows.values.remove(0);
        let used: Vec<_> = columns(&rows.plan)
            .into_iter()
            .filter(|own| any_part(&value, |part| part == own))
            .collect();
        let samples = used.iter().map(|own| first_value(own.clone(), Vec::new()));
        rows.values = [count(lit(true))].into_iter().chain(samples).collect();
        let found = self.attach(&scope, scope.aggregate(rows)?)?;
        let value = replace(value, |part| {
            Some(found[1 + used.iter().position(|own| own == part)?].clone())
        })?;
        when(is_single(found[0].clone()), scope.joined(value)?).end()
    }
}

/// Whether a scalar subquery has a row. It must not have more.
fn is_single(row_count: Expr) -> Expr {
    Bound::new(
        "is_single_row",
        Type::Boolean,
        &Session::none(),
        Recipe::IsSingleRow,
    )
    .call(vec![Typed::new(row_count, Type::BigInt)])
    .expr
}

pub fn is_single_row(call: &Call) -> sandbar_common::Result<ArrayRef> {
    let counts = call.array(0)?;
    let mut counts = counts.as_primitive::<Int64Type>().iter().flatten();
    if counts.any(|rows| rows > 1) {
        bail!(
            SubqueryMultipleRows,
            "Scalar sub-query has returned multiple rows"
        );
    }
    call.map(|rows: i64| Ok(rows == 1))
}

/// A limit does not change whether there are rows.
fn without_limit(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Limit(limit)
            if limit.skip.is_none()
                && limit.fetch.as_deref().and_then(constant_count) > Some(0) =>
        {
            &limit.input
        }
        _ => plan,
    }
}
