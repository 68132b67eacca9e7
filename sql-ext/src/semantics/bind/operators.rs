//! Operators, and the other expressions that have a syntax of their own.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Subscript,
    TrimWhereField, UnaryOperator, Value,
};
use sandbar_columnar::Operation;
use sandbar_common::{Result, bail};

use super::{Binder, Within, literal, unsupported};
use crate::semantics::Builder;
use crate::semantics::comparison::any_of;
use crate::types::{Type, Typed};

fn negated_if(is_negated: bool, test: Typed) -> Typed {
    if is_negated {
        Typed::boolean(!test.expr)
    } else {
        test
    }
}

fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn bind_here(&self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        let builder = &self.builder;
        let truth = |operand, test: fn(Expr) -> Expr| {
            Ok(Typed::boolean(test(
                builder.condition(self.bind(operand)?, "The operand of IS")?,
            )))
        };
        let held = |operand| self.bind(operand).map(|value| Builder::as_held(value.expr));
        match expr {
            Nested(inner) => self
                .bind(inner)
                .map(|value| match (self.within, &value.expr) {
                    // DataFusion names an aggregate after its arguments, and leaves parentheses out.
                    (Within::Aggregate | Within::Window, Expr::BinaryExpr(_) | Expr::Not(_)) => {
                        builder.marked("", value)
                    }
                    _ => value,
                }),
            Identifier(name) => self.identifier(name),
            CompoundIdentifier(parts) => self.variable(parts),
            Value(value) => literal::plain(&value.value),
            TypedString(typed) => literal::typed(builder, typed),
            Interval(interval) => literal::interval(interval),
            Function(function) => self.function(function),
            BinaryOp { left, op, right } => self.binary(left, op, right),
            UnaryOp { op, expr } => self.unary(*op, expr),
            IsNull(operand) => Ok(Typed::boolean(held(operand)?.is_null())),
            IsNotNull(operand) => Ok(Typed::boolean(held(operand)?.is_not_null())),
            IsTrue(operand) => truth(operand, Expr::is_true),
            IsNotTrue(operand) => truth(operand, Expr::is_not_true),
            IsFalse(operand) => truth(operand, Expr::is_false),
            IsNotFalse(operand) => truth(operand, Expr::is_not_false),
            IsUnknown(operand) => truth(operand, Expr::is_null),
            IsNotUnknown(operand) => truth(operand, Expr::is_not_null),
            IsDistinctFrom(left, right) => self.compare(Operator::IsDistinctFrom, left, right),
            IsNotDistinctFrom(left, right) => {
                self.compare(Operator::IsNotDistinctFrom, left, right)
            }
            Between {
                expr,
                negated,
                low,
                high,
            } => builder.once(self.bind(expr)?, |value| {
                let above = builder.compare(Operator::GtEq, value.clone(), self.bind(low)?)?;
                let below = builder.compare(Operator::LtEq, value, self.bind(high)?)?;
                Ok(negated_if(
                    *negated,
                    Typed::boolean(above.expr.and(below.expr)),
                ))
            }),
            InList {
                expr,
                list,
                negated,
            } => Ok(negated_if(*negated, self.in_list(expr, list)?)),
            InUnnest {
                expr,
                array_expr,
                negated,
            } => self.in_subquery(self.bind(expr)?, array_expr, *negated),
            Prior(subquery) => self.exists(subquery),
            AnyOp {
                left,
                compare_op,
                right,
                ..
            } => self.quantified(left, comparison(compare_op), SetQuantifier::Any, right),
            AllOp {
                left,
                compare_op,
                right,
            } => self.quantified(left, comparison(compare_op), SetQuantifier::All, right),
            Like {
                negated,
                any: false,
                expr: value,
                pattern,
                escape_char,
            }
            | ILike {
                negated,
                any: false,
                expr: value,
                pattern,
                escape_char,
            } => {
                let escape = escape_char
                    .as_ref()
                    .map(|escape| literal::plain(&escape.value))
                    .transpose()?;
                let value = self.bind(value)?;
                let escape = escape.or_else(|| self.default_escape(&value));
                let test = builder.like(
                    value,
                    self.bind(pattern)?,
                    escape,
                    matches!(expr, ILike { .. }),
                )?;
                Ok(negated_if(*negated, test))
            }
            Case {
                operand,
                conditions,
                else_result,
                ..
            } => builder.case(
                self.bind_all(operand.as_deref())?.pop(),
                self.bind_all(conditions.iter().map(|branch| &branch.condition))?,
                self.bind_all(conditions.iter().map(|branch| &branch.result))?,
                self.bind_all(else_result.as_deref())?.pop(),
            ),
            Cast {
                kind,
                expr,
                data_type,
                array: false,
                format: None,
            } => {
                let is_try = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                let written = data_type.to_string();
                let (mut value, mut target) = (self.bind(expr)?, Type::parse(&written)?);
                if *kind == CastKind::DoubleColon {
                    (value, target) = self.as_in_postgres(value, target, &written)?;
                }
                let vector = self.vector(&value)?.filter(|_| target.is_nested());
                builder.explicit_cast(vector.unwrap_or(value), &target, is_try)
            }
            Array(array) => builder.array(self.bind_all(&array.elem)?),
            Tuple(fields) if !fields.is_empty() => Ok(builder.row(self.bind_all(fields)?)),
            CompoundFieldAccess { root, access_chain } => access_chain
                .iter()
                .try_fold(self.bind(root)?, |value, access| self.access(value, access)),
            _ => self.spelled_call(expr),
        }
    }

    /// The functions that the standard spells with keywords.
    fn spelled_call(&self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match expr {
            AtTimeZone {
                timestamp,
                time_zone,
            } => self.call("at_timezone", [timestamp.as_ref(), time_zone]),
            Extract { field, expr, .. } => self.extract(field, self.bind(expr)?),
            Ceil { expr, field } if *field == PLAIN => self.call("ceil", [expr.as_ref()]),
            Floor { expr, field } if *field == PLAIN => self.call("floor", [expr.as_ref()]),
            Position { expr, r#in } => self.call("strpos", [r#in.as_ref(), expr]),
            Substring {
                expr,
                substring_from,
                substring_for,
                ..
            } => {
                let first = ast::Expr::value(ast::Value::Number("1".into(), false));
                let from = substring_from
                    .as_deref()
                    .or(substring_for.as_ref().map(|_| &first));
                self.call(
                    "substring",
                    [Some(expr.as_ref()), from, substring_for.as_deref()]
                        .into_iter()
                        .flatten(),
                )
            }
            Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let name = trim_function(trim_where.as_ref());
                self.call(
                    name,
                    [expr.as_ref()]
                        .into_iter()
                        .chain(trim_what.as_deref())
                        .chain(trim_characters.iter().flatten()),
                )
            }
            Lambda(_) => bail!(
                TypeMismatch,
                "A lambda can only be the argument of a function"
            ),
            SimilarTo { .. } => unsupported("SIMILAR TO"),
            Overlay { .. } => unsupported("OVERLAY"),
            _ => unsupported("This kind of expression"),
        }
    }

    fn extract(&self, field: &DateTimeField, value: Typed) -> Result<Typed> {
        const FIELDS: [&str; 17] = [
            "year",
            "quarter",
            "month",
            "week",
            "day",
            "day_of_month",
            "day_of_week",
            "dow",
            "day_of_year",
            "doy",
            "year_of_week",
            "yow",
            "hour",
            "minute",
            "second",
            "timezone_hour",
            "timezone_minute",
        ];
        let field = field.to_string().to_lowercase();
        let function = match field.as_str() {
            // Postgres's.
            "epoch" => "to_unixtime",
            "isodow" => "dow",
            "isoyear" => "yow",
            known if FIELDS.contains(&known) => known,
            _ => bail!(SyntaxError, "Invalid EXTRACT field: {field}"),
        };
        let described = format!("EXTRACT({field} FROM {})", value.ty);
        self.builder.operator(function, vec![value], &described)
    }

    fn unary(&self, operator: UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (operator, operand) {
            // The sign belongs to the literal, or the least integer would be a bigint.
            (UnaryOperator::Minus, ast::Expr::Value(literal))
                if let Value::Number(digits, _) = &literal.value =>
            {
                literal::number(&format!("-{digits}"))
            }
            (UnaryOperator::Minus, _) => self.builder.negate(self.bind(operand)?),
            (UnaryOperator::Plus, _) => self
                .bind(operand)
                .and_then(|value| self.builder.negate(value.clone()).map(|_| value)),
            (UnaryOperator::Not, _) => Ok(Typed::boolean(
                !self
                    .builder
                    .condition(self.bind(operand)?, "The operand of NOT")?,
            )),
            _ => unsupported(format_args!("Operator {operator}")),
        }
    }

    fn binary(
        &self,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        use BinaryOperator::*;
        if let Some(operator) = comparison(operator) {
            return self.compare(operator, left, right);
        }
        let (builder, left, right) = (&self.builder, self.bind(left)?, self.bind(right)?);
        match operator {
            And => builder.connect(Operator::And, left, right),
            Or => builder.connect(Operator::Or, left, right),
            Plus => builder.arithmetic(Operation::Add, left, right),
            Minus => builder.arithmetic(Operation::Subtract, left, right),
            Multiply => builder.arithmetic(Operation::Multiply, left, right),
            Divide => builder.arithmetic(Operation::Divide, left, right),
            Modulo => builder.arithmetic(Operation::Modulus, left, right),
            StringConcat => builder.concatenate(left, right),
            BitwiseAnd => builder.call("bitwise_and", vec![left, right]),
            BitwiseOr => builder.call("bitwise_or", vec![left, right]),
            PGRegexMatch | PGRegexNotMatch | PGRegexIMatch | PGRegexNotIMatch => {
                let pattern = match operator {
                    PGRegexIMatch | PGRegexNotIMatch => {
                        builder.concatenate(Typed::text("(?i)"), right)?
                    }
                    _ => right,
                };
                let is_negated = matches!(operator, PGRegexNotMatch | PGRegexNotIMatch);
                Ok(negated_if(
                    is_negated,
                    builder.call("regexp_like", vec![left, pattern])?,
                ))
            }
            _ => unsupported(format_args!("Operator {operator}")),
        }
    }

    fn compare(&self, operator: Operator, left: &ast::Expr, right: &ast::Expr) -> Result<Typed> {
        // Field by field, two rows are keys that a join or a scan can use.
        if let (Operator::Eq, ast::Expr::Tuple(left), ast::Expr::Tuple(right)) =
            (operator, left, right)
            && left.len() == right.len()
        {
            let tests = left
                .iter()
                .zip(right)
                .map(|(left, right)| Ok(!self.compare(operator, left, right)?.expr));
            return Ok(Typed::boolean(!any_of(tests.collect::<Result<_>>()?)));
        }
        let (left, right) = (self.bind(left)?, self.bind(right)?);
        // Trino's conversion of a column can fail unless the other is a constant, which `TRY` shows.
        let saturated =
            |value: Typed, other: &Typed| match self.is_in_try && other.constant().is_none() {
                true => Ok(value),
                false => self.builder.saturated(value, other),
            };
        let left = saturated(left, &right)?;
        let right = saturated(right, &left)?;
        self.builder.compare(operator, left, right)
    }

    fn in_list(&self, value: &ast::Expr, list: &[ast::Expr]) -> Result<Typed> {
        if matches!(value, ast::Expr::Tuple(_)) {
            let tests = list
                .iter()
                .map(|item| Ok(self.compare(Operator::Eq, value, item)?.expr));
            return Ok(Typed::boolean(any_of(tests.collect::<Result<_>>()?)));
        }
        self.builder.once(self.bind(value)?, |value| {
            self.builder.in_list(value, self.bind_all(list)?)
        })
    }

    fn access(&self, value: Typed, access: &AccessExpr) -> Result<Typed> {
        let index = match access {
            AccessExpr::Dot(ast::Expr::Value(field))
                if let Value::SingleQuotedString(name) = &field.value =>
            {
                return self.builder.field_named(value, name);
            }
            AccessExpr::Subscript(Subscript::Index { index }) => self.bind(index)?,
            _ => return unsupported("A slice or a method call"),
        };
        if let Some(vector) = self.vector(&value)? {
            return self.vector_element(vector, index);
        }
        match (&value.ty, index.constant()) {
            (Type::Row(_), Some(ScalarValue::Int32(Some(position @ 1..)))) => {
                self.builder.field(value, *position as usize - 1)
            }
            (Type::Row(_), Some(ScalarValue::Int32(_))) => bail!(
                InvalidFunctionArgument,
                "The fields of a row are numbered from 1"
            ),
            (Type::Row(_), _) => bail!(
                ExpressionNotConstant,
                "The subscript of a row must be an integer literal"
            ),
            _ => {
                let described = format!("{}[{}]", value.ty, index.ty);
                self.builder
                    .operator("$subscript", vec![value, index], &described)
            }
        }
    }
}

/// The function that `TRIM(side FROM ..)` stands for.
pub fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        _ => "trim",
    }
}
