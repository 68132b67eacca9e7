//! Finds the [`Shape`] of each conjunct.

use std::cmp::Ordering;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::{collect_columns, split_disjunction};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};

use super::term::Term;
use super::{Predicate, Shape, Test};
use crate::integer_set::IntegerSet;
use crate::integers::integer_of;
use crate::key_filter::MayBeKey;

impl Predicate {
    /// Passes the rows for which every one of `filters` holds.
    pub fn new(filters: &[PhysicalExprRef], schema: &SchemaRef) -> Self {
        Self::with_hints(filters, &[], schema)
    }

    /// As [`Self::new`], and may also drop rows for which one of `hints` does not hold.
    pub fn with_hints(
        filters: &[PhysicalExprRef],
        hints: &[PhysicalExprRef],
        schema: &SchemaRef,
    ) -> Self {
        let mut tests = analyze_all(filters, schema);
        // DataFusion takes the bounds of rows and arrays in one order and tests them in another.
        let is_sound = |test: &Test| {
            let is_nested = |at: &usize| schema.field(*at).data_type().is_nested();
            test.shape.term().is_some() || !test.columns.iter().any(is_nested)
        };
        let hints = analyze_all(hints, schema).into_iter().filter(is_sound);
        tests.extend(hints.map(|test| Test {
            is_hint: true,
            ..test
        }));
        tests.sort_by_key(|test| !test.shape.is_infallible());
        let schema = Arc::clone(schema);
        Self { schema, tests }
    }
}

fn analyze_all(filters: &[PhysicalExprRef], schema: &SchemaRef) -> Vec<Test> {
    let mut tests: Vec<Test> = Vec::new();
    for expr in filters.iter().flat_map(split_conjunction) {
        if literal(expr) == Some(&ScalarValue::Boolean(Some(true))) {
            continue;
        }
        let shape = shape_of(expr, schema).unwrap_or(Shape::Opaque);
        if !tests.iter_mut().any(|test| test.absorb(expr, &shape)) {
            tests.push(Test {
                expr: Arc::clone(expr),
                columns: collect_columns(expr).iter().map(Column::index).collect(),
                shape,
                is_hint: false,
                input_schema: OnceLock::new(),
            });
        }
    }
    tests
}

impl Test {
    /// Joins the two halves of a `BETWEEN` into one range, which takes one pass.
    fn absorb(&mut self, expr: &PhysicalExprRef, shape: &Shape) -> bool {
        let (
            Shape::Range { term, lower, upper },
            Shape::Range {
                term: other,
                lower: other_lower,
                upper: other_upper,
            },
        ) = (&mut self.shape, shape)
        else {
            return false;
        };
        if term != other || !term.casts.is_empty() {
            return false;
        }
        match (&*lower, &*upper, other_lower, other_upper) {
            (Unbounded, _, _, Unbounded) => *lower = other_lower.clone(),
            (_, Unbounded, Unbounded, _) => *upper = other_upper.clone(),
            _ => return false,
        }
        self.expr = binary(&self.expr, Operator::And, expr);
        true
    }
}

impl Shape {
    fn is_infallible(&self) -> bool {
        match self {
            Self::Any(branches) => {
                let mut tests = branches.iter().flat_map(|branch| &branch.tests);
                tests.all(|test| test.shape.is_infallible())
            }
            Self::MayBeKey { .. } | Self::Compare { .. } | Self::Never => true,
            shape => shape.term().is_some_and(|term| term.casts.is_empty()),
        }
    }
}

fn shape_of(expr: &PhysicalExprRef, schema: &SchemaRef) -> Option<Shape> {
    let term = |expr| Term::of(expr, schema);
    if let Some(value) = literal(expr) {
        return (*value != ScalarValue::Boolean(Some(true))).then_some(Shape::Never);
    }
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return match (binary.op(), literal(binary.left())) {
            (Operator::Or, _) => Some(any_of(split_disjunction(expr), schema)),
            (op, Some(_)) => comparison(binary.right(), op.swap()?, binary.left(), schema),
            (op, None) => comparison(binary.left(), *op, binary.right(), schema),
        };
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>() {
        return one_of(term(list.expr()).filter(|_| !list.negated())?, list.list());
    }
    if let Some(test) = expr.downcast_ref::<MayBeKey>() {
        let (column, filter) = (term(&test.column)?.as_column()?, test.filter.clone());
        return Some(Shape::MayBeKey { column, filter });
    }
    if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        return prefix_range(term(like.expr())?, like);
    }
    // A cast can make a NULL, so only the column's own NULLs are known.
    let uncast = |expr| term(expr).filter(|term| term.casts.is_empty());
    if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
        return uncast(test.arg()).map(Shape::IsNull);
    }
    if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
        return uncast(test.arg()).map(Shape::IsNotNull);
    }
    let (flag, wanted) = match expr.downcast_ref::<NotExpr>() {
        Some(not) => (not.arg(), false),
        None => (expr, true),
    };
    let wanted = || Included(ScalarValue::from(wanted));
    Some(range(term(flag)?, wanted(), wanted()))
}

fn comparison(
    left: &PhysicalExprRef,
    op: Operator,
    right: &PhysicalExprRef,
    schema: &SchemaRef,
) -> Option<Shape> {
    let accepts: fn(Ordering) -> bool = match op {
        Operator::Eq => Ordering::is_eq,
        Operator::NotEq => Ordering::is_ne,
        Operator::Lt => Ordering::is_lt,
        Operator::LtEq => Ordering::is_le,
        Operator::Gt => Ordering::is_gt,
        Operator::GtEq => Ordering::is_ge,
        _ => return None,
    };
    let term = Term::of(left, schema)?;
    let Some(value) = literal(right) else {
        let other = Term::of(right, schema).filter(|t| t.data_type() == term.data_type())?;
        let (left, right) = (term.as_column()?, other.as_column()?);
        return Some(Shape::Compare {
            left,
            right,
            accepts,
        });
    };
    if value.is_null() {
        return Some(Shape::Never);
    }
    let value = is_comparable(&term, value).then(|| value.clone())?;
    Some(match op {
        Operator::Eq => range(term, Included(value.clone()), Included(value)),
        Operator::Lt => range(term, Unbounded, Excluded(value)),
        Operator::LtEq => range(term, Unbounded, Included(value)),
        Operator::Gt => range(term, Excluded(value), Unbounded),
        Operator::GtEq => range(term, Included(value), Unbounded),
        _ => {
            let sides = [Operator::Lt, Operator::Gt].map(|op| binary(left, op, right));
            any_of(&sides, schema)
        }
    })
}

fn one_of(term: Term, list: &[PhysicalExprRef]) -> Option<Shape> {
    let mut values = Vec::with_capacity(list.len());
    for item in list {
        let value = literal(item)?;
        if !value.is_null() {
            values.push(is_comparable(&term, value).then(|| value.clone())?);
        }
    }
    if values.is_empty() {
        return Some(Shape::Never);
    }
    values.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    let integers: Option<Vec<i64>> = values
        .iter()
        .map(|value| integer_of(value)?.try_into().ok())
        .collect();
    let integers = integers.map(|members| Arc::new(IntegerSet::new(&members)));
    Some(Shape::OneOf {
        term,
        values,
        integers,
    })
}

/// A string that is `LIKE 'abc%'` lies between `abc` and `abc` followed by a byte that UTF-8 lacks.
fn prefix_range(term: Term, like: &LikeExpr) -> Option<Shape> {
    let pattern = literal(like.pattern())?.try_as_str()??;
    let prefix = pattern.split(['%', '_', '\\']).next()?.as_bytes();
    if like.negated() || like.case_insensitive() || prefix.is_empty() {
        return None;
    }
    let [lower, upper] = [prefix.to_vec(), [prefix, &[0xFF]].concat()]
        .map(|bytes| Included(ScalarValue::Binary(Some(bytes))));
    Some(range(term, lower, upper))
}

fn any_of<'a>(exprs: impl IntoIterator<Item = &'a PhysicalExprRef>, schema: &SchemaRef) -> Shape {
    let branch = |expr| Predicate::new(std::slice::from_ref(expr), schema);
    Shape::Any(exprs.into_iter().map(branch).collect())
}

fn range(term: Term, lower: Bound<ScalarValue>, upper: Bound<ScalarValue>) -> Shape {
    Shape::Range { term, lower, upper }
}

fn is_comparable(term: &Term, value: &ScalarValue) -> bool {
    let data_type = term.data_type();
    *data_type == value.data_type() && !data_type.is_nested()
}

fn literal(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

fn binary(left: &PhysicalExprRef, op: Operator, right: &PhysicalExprRef) -> PhysicalExprRef {
    Arc::new(BinaryExpr::new(Arc::clone(left), op, Arc::clone(right)))
}
