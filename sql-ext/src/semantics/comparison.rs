//! Comparisons, `IN` and `LIKE`.
//!
//! They stay DataFusion's own operators wherever they can, because joins and scans recognise only
//! those. Its floats are totally ordered, with a NaN at each end; in Trino every comparison with
//! NaN is false. So the operands are arranged for that to come out.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::not;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use sandbar_common::{Result, bail, error};

use super::compare::{Nan, canonical, equal, order};
use super::{Builder, Recipe};
use crate::functions::{Bound, Call, Lowering};
use crate::like::LikeSearch;
use crate::types::{MAX_TIME_PRECISION, Type, Typed, Zone};

/// Whether values are equal just if their bytes are.
pub(super) fn is_plain(ty: &Type) -> bool {
    !ty.is_float() && !ty.is_nested() && !ty.has_zone_per_value() && *ty != Type::Unknown
}

impl Builder<'_> {
    pub fn compare(&self, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
        use Operator::*;
        let (types, is_ordering) = (
            (left.ty.clone(), right.ty.clone()),
            matches!(operator, Lt | LtEq | Gt | GtEq),
        );
        let mismatch = || {
            error!(
                TypeMismatch,
                "Cannot apply operator: {} {operator} {}", types.0, types.1
            )
        };
        let operands = self.comparable(vec![left, right])?.ok_or_else(mismatch)?;
        let [left, right] = operands.try_into().map_err(|_| mismatch())?;
        if is_ordering && !left.ty.is_orderable() {
            return Err(mismatch());
        }
        Ok(match operator {
            IsDistinctFrom | IsNotDistinctFrom => Typed::boolean(binary_expr(
                self.key(left).expr,
                operator,
                self.key(right).expr,
            )),
            _ if left.ty.is_nested() => self
                .kernel(
                    format!("compare[{operator}]"),
                    Type::Boolean,
                    Recipe::CompareNested(operator),
                )
                .call(vec![left, right]),
            _ if left.ty.is_float() => Typed::boolean(self.compare_floats(operator, left, right)?),
            _ => Typed::boolean(binary_expr(left.expr, operator, right.expr)),
        })
    }

    fn compare_floats(&self, operator: Operator, left: Typed, right: Typed) -> Result<Expr> {
        use Operator::*;
        if let Some(swapped) = operator
            .swap()
            .filter(|_| left.constant().is_some() && right.constant().is_none())
        {
            return self.compare_floats(swapped, right, left);
        }
        let is_number = float_of(&right).is_some_and(|value| !value.is_nan());
        if is_number && matches!(operator, Eq | NotEq) {
            return Ok(binary_expr(left.expr, operator, right.expr));
        }
        if is_number && matches!(left.expr, Expr::Column(_)) {
            // A range that is closed at both ends is also the kind that a scan can prune by.
            let (closing, end) = if matches!(operator, Lt | LtEq) {
                (GtEq, f64::NEG_INFINITY)
            } else {
                (LtEq, f64::INFINITY)
            };
            let end = lit(ScalarValue::from(end).cast_to(&left.ty.arrow())?);
            return Ok(binary_expr(left.expr.clone(), operator, right.expr)
                .and(binary_expr(left.expr, closing, end)));
        }
        let (left, right) = self.apart(operator, left, right);
        Ok(binary_expr(left.expr, operator, right.expr))
    }

    /// Puts each side's NaN at the end of the order from which `operator` cannot hold.
    fn apart(&self, operator: Operator, left: Typed, right: Typed) -> (Typed, Typed) {
        let (first, second) = Nan::defeating(operator);
        (self.with_nan(left, first), self.with_nan(right, second))
    }

    pub(super) fn with_nan(&self, value: Typed, nan: Nan) -> Typed {
        if !value.ty.is_float() {
            return value;
        }
        let name = if nan == Nan::Highest {
            "nan_highest"
        } else {
            "nan_lowest"
        };
        self.kernel(name, value.ty.clone(), Recipe::WithNan(nan))
            .infallible()
            .strict()
            .call(vec![value])
    }

    /// The value in a form whose bytes group and sort as Trino's values do. Zones are dropped.
    pub fn key(&self, value: Typed) -> Typed {
        if !super::keys::has_variants(&value.ty) {
            return value;
        }
        let ty = if value.ty.has_zone_per_value() {
            value.ty.in_zone(Zone::UTC)
        } else {
            value.ty.clone()
        };
        self.kernel("key", ty, Recipe::Key)
            .infallible()
            .call(vec![value])
    }

    /// A key to sort by. NaN is the greatest float, or the least where NULLs come first.
    pub fn sort_key(&self, value: Typed, nulls_first: bool) -> Typed {
        match nulls_first && value.ty.is_float() {
            true => self.with_nan(value, Nan::Lowest),
            false => self.key(value),
        }
    }

    /// Converts values that are compared with each other to one type, if they have one.
    pub(super) fn comparable(&self, mut values: Vec<Typed>) -> Result<Option<Vec<Typed>>> {
        self.read_texts_as_the_others(&mut values);
        let has = |wanted: fn(&Type) -> bool| values.iter().any(|value| wanted(&value.ty));
        if has(|ty| matches!(ty, Type::Char(_)))
            && has(|ty| *ty == Type::VARCHAR)
            && !has(|ty| !ty.is_text() && *ty != Type::Unknown)
        {
            let unpadded = values.into_iter().map(|value| {
                Ok(self
                    .kernel("unpad", Type::VARCHAR, Recipe::Unpad)
                    .infallible()
                    .call(vec![self.cast(value, &Type::VARCHAR)?]))
            });
            return unpadded.collect::<Result<_>>().map(Some);
        }
        let Ok(common) = self.common_type(values.iter().map(|value| &value.ty), "") else {
            return Ok(None);
        };
        let column = values
            .iter()
            .find(|value| value.constant().is_none())
            .map(|value| &value.ty);
        // Only instants are compared, so any one zone serves.
        let common = match (common, column) {
            (Type::Unknown, _) => Type::Boolean,
            (common, Some(Type::TimestampTz(_, Some(zone)))) => common.in_zone(*zone),
            (common, _) => common.in_zone(Zone::UTC),
        };
        if let Some(narrowed) = column.and_then(|column| self.narrowed(&values, column, &common)) {
            return Ok(Some(narrowed));
        }
        let converted = values.into_iter().map(|value| {
            let value = self.cast(value, &common)?;
            let Type::TimeTz(digits) = common else {
                return Ok(value);
            };
            let bound = self.kernel("time_in_utc", Type::Time(digits), Recipe::TimeInUtc);
            Ok(bound.infallible().call(vec![value]))
        });
        converted.collect::<Result<_>>().map(Some)
    }

    /// As in Postgres, a string literal or parameter takes the type of what it is compared with.
    fn read_texts_as_the_others(&self, values: &mut [Typed]) {
        let other = values
            .iter()
            .map(|value| &value.ty)
            .find(|ty| !ty.is_text() && **ty != Type::Unknown);
        let target = match other {
            Some(Type::Timestamp(_)) => Type::Timestamp(MAX_TIME_PRECISION),
            Some(Type::Time(_)) => Type::Time(MAX_TIME_PRECISION),
            Some(Type::TimeTz(_)) => Type::TimeTz(MAX_TIME_PRECISION),
            Some(Type::TimestampTz(_, zone)) => Type::TimestampTz(MAX_TIME_PRECISION, *zone),
            Some(ty) if ty.is_integer() => Type::BigInt,
            Some(ty @ Type::Array(_)) => ty.map_children(|_, element| element.unbounded()),
            Some(ty) if !ty.is_nested() && !matches!(ty, Type::Json | Type::Varbinary) => {
                ty.clone()
            }
            _ => return,
        };
        for value in values
            .iter_mut()
            .filter(|value| matches!(value.ty, Type::Varchar(_)))
        {
            let read = match (value.constant().and_then(|it| it.try_as_str()?), &target) {
                // With all of its digits, whatever the other's scale.
                (Some(text), Type::Decimal(..)) => super::bind::decimal_literal(text),
                (None, Type::Decimal(..)) => None,
                _ => self.cast(value.clone(), &target).ok(),
            };
            if let Some(read) = read.filter(|read| is_parameter(value) || read.constant().is_some())
            {
                *value = read;
            }
        }
    }

    /// All values in the type of `column`, if the others are constants that it holds exactly. That
    /// saves converting the column.
    pub(super) fn narrowed(
        &self,
        values: &[Typed],
        column: &Type,
        common: &Type,
    ) -> Option<Vec<Typed>> {
        use Type::*;
        let keeps_values_apart = match (column, common) {
            (_, Decimal(..) | SmallInt | Integer | BigInt) => column.is_numeric(),
            (TinyInt | SmallInt | Integer | Real, Double) | (Date, Timestamp(_)) => true,
            (Date | Timestamp(_), TimestampTz(..)) => {
                self.session.zone.fixed_offset_seconds().is_some()
            }
            _ => false,
        };
        let narrow = |value: &Typed| {
            if value.ty == *column {
                return Some(value.clone());
            }
            let mut wide = self
                .cast(value.constant().map(|_| value.clone())?, common)
                .ok()?;
            if let TimestampTz(..) = common {
                wide = self.cast(wide, &common.in_zone(self.session.zone)).ok()?;
            }
            let narrow = self.cast(wide.clone(), column).ok()?;
            (self.cast(narrow.clone(), &wide.ty).ok()?.constant()? == wide.constant()?)
                .then_some(narrow)
        };
        (keeps_values_apart && column != common).then(|| values.iter().map(narrow).collect())?
    }

    pub fn in_list(&self, value: Typed, mut list: Vec<Typed>) -> Result<Typed> {
        let ty = value.ty.clone();
        list.push(value);
        let mut list = self.comparable(list)?.unwrap_or_default();
        let Some(mut value) = list.pop() else {
            bail!(
                TypeMismatch,
                "The items of an IN list must have a common type with its value, which is {ty}"
            );
        };
        if value.ty.is_nested() {
            let tests = list
                .into_iter()
                .map(|item| Ok(self.compare(Operator::Eq, value.clone(), item)?.expr));
            return Ok(Typed::boolean(any_of(tests.collect::<Result<_>>()?)));
        }
        // A list is searched by the bits of its floats.
        if value.ty.is_float()
            && !list
                .iter()
                .all(|item| float_of(item).is_some_and(|it| it != 0.0 && !it.is_nan()))
        {
            value = self.with_nan(value, Nan::Highest);
            list = list
                .into_iter()
                .map(|item| self.with_nan(item, Nan::Lowest))
                .collect();
        }
        // DataFusion merges lists as if their items were all different values, and none NULL.
        let is_value = |item: &Typed| match item.constant() {
            Some(constant) => !constant.is_null(),
            None => is_parameter(item),
        };
        let (values, others): (Vec<_>, Vec<_>) = list.into_iter().partition(is_value);
        let values: Vec<_> = values.into_iter().map(|item| item.expr).collect();
        let found = (!values.is_empty()).then(|| value.expr.clone().in_list(values, false));
        let others = others
            .into_iter()
            .map(|item| value.expr.clone().eq(item.expr));
        Ok(Typed::boolean(any_of(
            found.into_iter().chain(others).collect(),
        )))
    }

    /// `AND` or `OR`.
    pub fn connect(&self, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
        let [left, right] =
            [left, right].map(|term| self.condition(term, "Logical expression term"));
        let (mut left, right) = (left?, right?);
        // DataFusion would merge two lists of one value, and may then lose the NULL that a NULL
        // gives. This keeps them apart with a term that changes nothing.
        if let Some(value) = listed(&left).filter(|value| Some(*value) == listed(&right)) {
            let is_known = value
                .clone()
                .is_not_null()
                .or(lit(ScalarValue::Boolean(None)));
            left = binary_expr(
                left,
                operator,
                if operator == Operator::And {
                    is_known
                } else {
                    !is_known
                },
            );
        }
        Ok(Typed::boolean(binary_expr(left, operator, right)))
    }

    pub fn like(
        &self,
        value: Typed,
        pattern: Typed,
        escape: Option<Typed>,
        ignores_case: bool,
    ) -> Result<Typed> {
        let text = |value: Typed, what: &str| match value.ty.is_text() || value.ty == Type::Unknown
        {
            true => self.cast(value, &Type::VARCHAR),
            false => bail!(
                TypeMismatch,
                "{what} of LIKE expression must evaluate to a varchar (actual: {})",
                value.ty
            ),
        };
        let value = text(value, "Left side")?;
        let mut operands = vec![text(pattern, "Pattern")?];
        operands.extend(escape.map(|escape| text(escape, "Escape")).transpose()?);
        if let [pattern] = &operands[..]
            && !ignores_case
            && let Some(Some(pattern)) = pattern.constant().and_then(ScalarValue::try_as_str)
            && LikeSearch::new(pattern).is_some()
        {
            let like = self.kernel("like", Type::Boolean, Recipe::Like(pattern.to_owned()));
            operands.insert(0, value);
            return Ok(like.infallible().strict().call(operands));
        }
        let pattern = self
            .kernel("like_pattern", Type::VARCHAR, Recipe::LikePattern)
            .call(operands);
        let like = Like::new(
            false,
            Box::new(value.expr),
            Box::new(pattern.expr),
            None,
            ignores_case,
        );
        Ok(Typed::boolean(Expr::Like(like)))
    }
}

pub(super) fn compare_nested(call: &Call, operator: Operator) -> Result<ArrayRef> {
    let (left, right) = (call.array(0)?, call.array(1)?);
    Ok(Arc::new(match operator {
        Operator::Eq => equal(&left, &right)?,
        Operator::NotEq => not(&equal(&left, &right)?)?,
        _ => order(operator, &left, &right)?,
    }))
}

pub(super) fn key(call: &Call) -> Result<ArrayRef> {
    let (values, ty) = (call.values(0)?, &call.types[0]);
    canonical(&super::cast_array(values, ty, call.returns, call.session)?)
}

/// The value that an `IN` or a `NOT IN` looks for in its list.
fn listed(test: &Expr) -> Option<&Expr> {
    match test {
        Expr::InList(list) => Some(&list.expr),
        Expr::Not(test) => listed(test),
        _ => None,
    }
}

fn is_parameter(value: &Typed) -> bool {
    let mut expr = &value.expr;
    while let Expr::ScalarFunction(call) = expr
        && Bound::of(expr).is_some_and(|bound| bound.lowering == Lowering::Cast)
    {
        expr = &call.args[0];
    }
    matches!(expr, Expr::Placeholder(_))
}

fn float_of(value: &Typed) -> Option<f64> {
    match value.constant()? {
        ScalarValue::Float32(value) => value.map(f64::from),
        ScalarValue::Float64(value) => *value,
        _ => None,
    }
}

/// Their disjunction, as a balanced tree, which stays shallow.
pub(super) fn any_of(mut tests: Vec<Expr>) -> Expr {
    if tests.len() <= 1 {
        return tests.pop().unwrap_or(lit(false));
    }
    let later = tests.split_off(tests.len() / 2);
    any_of(tests).or(any_of(later))
}
