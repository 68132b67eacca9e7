//! Binds Spark's SQL with Spark's meaning. Where its ANSI mode fails and its other mode gives NULL
//! or wraps around, we fail.

mod functions;
mod numbers;

use chrono::NaiveDate;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Subscript, UnaryOperator, Value,
};
use sandbar_columnar::Operation;
use sandbar_common::{Result, bail};

use super::{parse, unreadable};
use crate::parser::limits::{MAX_DEPTH, too_deep};
use crate::semantics::Builder;
use crate::types::{MAX_TIME_PRECISION, Type, Typed};
pub use numbers::spark_divide;

pub(super) fn bind(builder: &Builder, spark: &str) -> Result<Typed> {
    bind_with(builder, spark, &[])
}

/// In the text, `?0` stands for the first of `arguments`.
pub(super) fn bind_with(builder: &Builder, spark: &str, arguments: &[Typed]) -> Result<Typed> {
    bind_tree(builder, &parse::expression(spark)?, arguments)
}

pub(super) fn bind_tree(builder: &Builder, tree: &ast::Expr, arguments: &[Typed]) -> Result<Typed> {
    let reader = Reader {
        builder: *builder,
        arguments,
        depth: 0,
    };
    reader.bind(tree)
}

/// Spark's `CAST`.
pub(super) fn cast(builder: &Builder, value: Typed, to: &Type) -> Result<Typed> {
    use Type::*;
    let is_time = |ty: &Type| matches!(ty, Date | Timestamp(_) | TimestampTz(..));
    let is_number = |ty: &Type| ty.is_numeric() || *ty == Boolean;
    let value = match (&value.ty, to) {
        (from, _) if *from == Unknown || from.arrow() == to.arrow() => value,
        (Real, Decimal(..)) | (Decimal(..), Real) => builder.cast(value, &Double)?,
        (Real | Double, _) if to.is_integer() => {
            builder.call("truncate", vec![builder.cast(value, &Double)?])?
        }
        (Decimal(..), _) if to.is_integer() => builder.call("truncate", vec![value])?,
        (from, _) if (is_number(from) && is_number(to)) || (is_time(from) && is_time(to)) => value,
        (from, Varchar(_)) if (is_number(from) && !from.is_float()) || *from == Date => value,
        // Spark reads more spellings than we do, and for those we fail.
        (Varchar(_), _) if is_number(to) || is_time(to) => builder.call("trim", vec![value])?,
        (from, _) => return Err(unreadable(format_args!("A cast from {from} to {to}"))),
    };
    builder.explicit_cast(value, to, false)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    builder: Builder<'a>,
    arguments: &'a [Typed],
    depth: usize,
}

impl Reader<'_> {
    fn bind(&self, expr: &ast::Expr) -> Result<Typed> {
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let inner = Self {
            depth: self.depth + 1,
            ..*self
        };
        let mut value = inner.bind_here(expr)?;
        // Spark's instants have no zone of their own.
        if let Type::TimestampTz(..) = value.ty {
            value = self.builder.cast(value, &self.instant_type())?;
        }
        self.builder.shortened(value)
    }

    fn bind_all<'e>(&self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn instant_type(&self) -> Type {
        Type::TimestampTz(MAX_TIME_PRECISION, Some(self.builder.session.zone))
    }

    fn bind_here(&self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        let builder = &self.builder;
        let truth = |operand, test: fn(Expr) -> Expr| {
            let operand = builder.condition(self.bind(operand)?, "The operand")?;
            Ok(Typed::boolean(test(operand)))
        };
        match expr {
            Nested(inner) => self.bind(inner),
            Identifier(name) => self.column(name),
            CompoundIdentifier(parts) => parts[1..]
                .iter()
                .try_fold(self.column(&parts[0])?, |row, field| {
                    builder.field_named(row, &field.value)
                }),
            CompoundFieldAccess { root, access_chain } => access_chain
                .iter()
                .try_fold(self.bind(root)?, |value, access| self.access(value, access)),
            Value(literal) => self.literal(&literal.value),
            TypedString(typed) => {
                let ty = self.data_type(&typed.data_type)?;
                cast(builder, self.literal(&typed.value.value)?, &ty)
            }
            Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                ..
            } => cast(builder, self.bind(expr)?, &self.data_type(data_type)?),
            UnaryOp { op, expr } => match (op, expr.as_ref()) {
                (UnaryOperator::Not | UnaryOperator::BangNot, _) => truth(expr, |test| !test),
                (UnaryOperator::Minus, Value(literal))
                    if let ast::Value::Number(digits, _) = &literal.value =>
                {
                    numbers::literal(builder, &format!("-{digits}"))
                }
                (UnaryOperator::Minus, _) => builder.negate(self.bind(expr)?),
                (UnaryOperator::Plus, _) => builder.negate(builder.negate(self.bind(expr)?)?),
                _ => Err(unreadable(format_args!("Operator {op}"))),
            },
            BinaryOp { left, op, right } => self.binary(self.bind(left)?, op, self.bind(right)?),
            IsNull(operand) => Ok(Typed::boolean(self.bind(operand)?.expr.is_null())),
            IsNotNull(operand) => Ok(Typed::boolean(self.bind(operand)?.expr.is_not_null())),
            IsTrue(operand) => truth(operand, Expr::is_true),
            IsNotTrue(operand) => truth(operand, Expr::is_not_true),
            IsFalse(operand) => truth(operand, Expr::is_false),
            IsNotFalse(operand) => truth(operand, Expr::is_not_false),
            IsDistinctFrom(left, right) => self.compare(
                Operator::IsDistinctFrom,
                self.bind(left)?,
                self.bind(right)?,
            ),
            IsNotDistinctFrom(left, right) => {
                let same = Operator::IsNotDistinctFrom;
                self.compare(same, self.bind(left)?, self.bind(right)?)
            }
            Between {
                expr,
                negated,
                low,
                high,
            } => builder.once(self.bind(expr)?, |value| {
                let above = self.compare(Operator::GtEq, value.clone(), self.bind(low)?)?;
                let below = self.compare(Operator::LtEq, value, self.bind(high)?)?;
                Ok(negated_if(*negated, above.expr.and(below.expr)))
            }),
            InList {
                expr,
                list,
                negated,
            } => builder.once(self.bind(expr)?, |value| {
                let found = self.in_list(value, self.bind_all(list)?)?;
                Ok(negated_if(*negated, found))
            }),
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
                let escape = match escape_char {
                    Some(escape) => self.literal(&escape.value)?,
                    None => Typed::text("\\"),
                };
                let mut operands = self.bind_all([value.as_ref(), pattern])?;
                if matches!(expr, ILike { .. }) {
                    let lower = |text| self.call("lower", vec![text]);
                    operands = operands.into_iter().map(lower).collect::<Result<_>>()?;
                }
                let (pattern, value) = (operands.remove(1), operands.remove(0));
                let test = builder.like(value, pattern, Some(escape), false)?;
                Ok(negated_if(*negated, test.expr))
            }
            RLike {
                negated,
                expr,
                pattern,
                ..
            } => {
                let test = self.call("rlike", self.bind_all([expr.as_ref(), pattern])?)?;
                Ok(negated_if(*negated, test.expr))
            }
            Case {
                operand,
                conditions,
                else_result,
                ..
            } => {
                let results = conditions.iter().map(|branch| &branch.result);
                let results = self.bind_all(results.chain(else_result.as_deref()))?;
                let tests = self.bind_all(conditions.iter().map(|branch| &branch.condition))?;
                let Some(operand) = operand else {
                    return self.case(tests, results);
                };
                builder.once(self.bind(operand)?, |operand| {
                    let equals = |test| self.compare(Operator::Eq, operand.clone(), test);
                    self.case(
                        tests.into_iter().map(equals).collect::<Result<_>>()?,
                        results,
                    )
                })
            }
            _ => self.function(expr),
        }
    }

    fn column(&self, name: &ast::Ident) -> Result<Typed> {
        let schema = self.builder.schema;
        match schema.qualified_field_with_unqualified_name(&name.value) {
            Ok(found) => self.builder.typed(Expr::Column(Column::from(found))),
            Err(_) if name.quote_style.is_none() && name.value.starts_with("current_") => {
                self.call(&name.value, Vec::new())
            }
            Err(_) => bail!(ColumnNotFound, "Column '{}' cannot be resolved", name.value),
        }
    }

    fn access(&self, value: Typed, access: &AccessExpr) -> Result<Typed> {
        let builder = &self.builder;
        let index = match access {
            AccessExpr::Dot(ast::Expr::Identifier(field)) => {
                return builder.field_named(value, &field.value);
            }
            AccessExpr::Subscript(Subscript::Index { index }) => self.bind(index)?,
            other => return Err(unreadable(other)),
        };
        match value.ty {
            Type::Array(_) => {
                let one = Typed::literal(1_i64.into(), Type::BigInt);
                let position = builder.arithmetic(Operation::Add, index, one)?;
                builder.call("$subscript", vec![value, position])
            }
            _ => builder.call("element_at", vec![value, index]),
        }
    }

    fn literal(&self, literal: &Value) -> Result<Typed> {
        match literal {
            Value::Placeholder(marker)
                if let Some(Ok(position)) = marker.strip_prefix('?').map(str::parse::<usize>)
                    && let Some(argument) = self.arguments.get(position) =>
            {
                Ok(argument.clone())
            }
            Value::Null => Typed::null(Type::Unknown),
            Value::Boolean(value) => Ok(Typed::literal((*value).into(), Type::Boolean)),
            Value::Number(digits, _) => numbers::literal(&self.builder, digits),
            Value::SingleQuotedString(text) => self.builder.cast(Typed::text(text), &Type::VARCHAR),
            Value::HexStringLiteral(digits) if digits.len() % 2 == 0 => {
                self.builder.call("from_hex", vec![Typed::text(digits)])
            }
            other => Err(unreadable(format_args!("The literal {other}"))),
        }
    }

    fn data_type(&self, written: &ast::DataType) -> Result<Type> {
        let name = written.to_string().to_lowercase();
        Ok(match name.as_str() {
            "boolean" => Type::Boolean,
            "tinyint" | "byte" => Type::TinyInt,
            "smallint" | "short" => Type::SmallInt,
            "int" | "integer" => Type::Integer,
            "bigint" | "long" => Type::BigInt,
            "float" | "real" => Type::Real,
            "double" => Type::Double,
            "decimal" | "dec" | "numeric" => Type::Decimal(10, 0),
            "string" => Type::VARCHAR,
            "binary" => Type::Varbinary,
            "date" => Type::Date,
            "timestamp" | "timestamp_ltz" => self.instant_type(),
            "timestamp_ntz" => Type::Timestamp(MAX_TIME_PRECISION),
            _ if name.starts_with("decimal(") || name.starts_with("numeric(") => {
                Type::parse(&name)?
            }
            _ => return Err(unreadable(format_args!("Type {name}"))),
        })
    }

    fn binary(&self, left: Typed, operator: &BinaryOperator, right: Typed) -> Result<Typed> {
        use BinaryOperator::*;
        let builder = &self.builder;
        match operator {
            And => builder.connect(Operator::And, left, right),
            Or => builder.connect(Operator::Or, left, right),
            Eq => self.compare(Operator::Eq, left, right),
            NotEq => self.compare(Operator::NotEq, left, right),
            Lt => self.compare(Operator::Lt, left, right),
            LtEq => self.compare(Operator::LtEq, left, right),
            Gt => self.compare(Operator::Gt, left, right),
            GtEq => self.compare(Operator::GtEq, left, right),
            Spaceship => self.compare(Operator::IsNotDistinctFrom, left, right),
            Plus => numbers::arithmetic(builder, Operation::Add, left, right),
            Minus => numbers::arithmetic(builder, Operation::Subtract, left, right),
            Multiply => numbers::arithmetic(builder, Operation::Multiply, left, right),
            Divide => numbers::arithmetic(builder, Operation::Divide, left, right),
            Modulo => numbers::arithmetic(builder, Operation::Modulus, left, right),
            MyIntegerDivide if left.ty.is_integer() && right.ty.is_integer() => {
                let left = builder.cast(left, &Type::BigInt)?;
                builder.arithmetic(Operation::Divide, left, right)
            }
            StringConcat => self.call("concat", vec![left, right]),
            _ => Err(unreadable(format_args!(
                "{} {operator} {}",
                left.ty, right.ty
            ))),
        }
    }

    /// To Spark, NaN equals itself and is above all numbers. That is the order of our keys.
    fn compare(&self, operator: Operator, left: Typed, right: Typed) -> Result<Typed> {
        let builder = &self.builder;
        if left.ty.is_nested() || right.ty.is_nested() {
            return Err(unreadable(format_args!("Comparing {}", left.ty)));
        }
        let mut operands = numbers::widened(builder, vec![left, right])?;
        if !operands.iter().any(|operand| operand.ty.is_float()) {
            let (right, left) = (operands.remove(1), operands.remove(0));
            return builder.compare(operator, left, right);
        }
        let mut operands = builder.unify(operands, "The operands")?.0;
        let [right, left] = [1, 0].map(|side| builder.key(operands.remove(side)).expr);
        Ok(Typed::boolean(binary_expr(left, operator, right)))
    }

    fn in_list(&self, value: Typed, mut list: Vec<Typed>) -> Result<Expr> {
        if let Some(item) = list.iter().find(|item| depends_on_mode(&value.ty, item)) {
            let (value, item) = (&value.ty, &item.ty);
            return Err(unreadable(format_args!(
                "An IN list with {item}, for a value of type {value},"
            )));
        }
        list.push(value);
        let mut list = numbers::widened(&self.builder, list)?;
        let value = list.remove(list.len() - 1);
        if !value.ty.is_float() && !value.ty.is_nested() {
            return Ok(self.builder.in_list(value, list)?.expr);
        }
        let none = Expr::Literal(ScalarValue::Boolean(Some(false)), None);
        list.into_iter().try_fold(none, |found, item| {
            Ok(found.or(self.compare(Operator::Eq, value.clone(), item)?.expr))
        })
    }

    /// `results` may have one more than `tests`.
    fn case(&self, tests: Vec<Typed>, results: Vec<Typed>) -> Result<Typed> {
        let mut results = numbers::widened(&self.builder, results)?;
        let otherwise = results.split_off(tests.len()).pop();
        self.builder.case(None, tests, results, otherwise)
    }
}

fn negated_if(is_negated: bool, test: Expr) -> Typed {
    Typed::boolean(if is_negated { !test } else { test })
}

/// Unless it is in ANSI mode, Spark compares a value with a list that mixes strings and other types
/// as a string. Both ways agree if the strings are spelled as values of the type print.
fn depends_on_mode(value: &Type, item: &Typed) -> bool {
    if value.is_text() == item.ty.is_text() || [value, &item.ty].contains(&&Type::Unknown) {
        return false;
    }
    let Some(text) = item.expr.as_literal().and_then(|it| it.try_as_str()?) else {
        return true;
    };
    let printed = match value {
        Type::Date => text.parse::<NaiveDate>().ok().map(|it| it.to_string()),
        _ if value.is_integer() => text.parse::<i64>().ok().map(|it| it.to_string()),
        _ => None,
    };
    printed.as_deref() != Some(text)
}
