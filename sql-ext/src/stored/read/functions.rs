//! Spark's functions, in terms of ours.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, CeilFloorKind, DateTimeField};
use itertools::Itertools;
use sandbar_columnar::Operation;
use sandbar_common::Result;

use super::{Reader, cast, numbers};
use crate::functions::Bound;
use crate::semantics::{Recipe, trim_function};
use crate::stored::{patterns, plain_call, unreadable};
use crate::types::{MAX_TIME_PRECISION, Type, Typed};

/// The functions of one argument that differ from ours only in giving an `integer`.
const COUNTS: [(&str, &str); 15] = [
    ("length", "length"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("size", "cardinality"),
    ("cardinality", "cardinality"),
    ("year", "year"),
    ("quarter", "quarter"),
    ("month", "month"),
    ("weekofyear", "week"),
    ("day", "day"),
    ("dayofmonth", "day"),
    ("dayofyear", "day_of_year"),
    ("hour", "hour"),
    ("minute", "minute"),
    ("second", "second"),
];

fn integer(value: i32) -> Typed {
    Typed::literal(value.into(), Type::Integer)
}

fn text_of(value: &Typed) -> Option<&str> {
    value.constant()?.try_as_str()?
}

fn integer_of(value: &Typed) -> Option<i32> {
    match value.constant()? {
        ScalarValue::Int32(value) => *value,
        _ => None,
    }
}

impl Reader<'_> {
    /// A call, or one of the forms that the standard spells with keywords.
    pub(super) fn function(&self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments): (String, Vec<&ast::Expr>) = match expr {
            Function(call) => plain_call(call).ok_or_else(|| unreadable(expr))?,
            Ceil { expr, field } if *field == PLAIN => ("ceil".into(), vec![expr]),
            Floor { expr, field } if *field == PLAIN => ("floor".into(), vec![expr]),
            Position { expr, r#in } => ("instr".into(), vec![r#in, expr]),
            Extract {
                field:
                    field @ (DateTimeField::Year
                    | DateTimeField::Quarter
                    | DateTimeField::Month
                    | DateTimeField::Day
                    | DateTimeField::Hour
                    | DateTimeField::Minute),
                expr,
                ..
            } => (field.to_string().to_lowercase(), vec![expr]),
            Substring {
                expr,
                substring_from: Some(from),
                substring_for,
                ..
            } => {
                let arguments = [expr, from].into_iter().chain(substring_for);
                ("substring".into(), arguments.map(Box::as_ref).collect())
            }
            Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters: None,
            } => {
                let name = trim_function(trim_where.as_ref());
                // As functions, they take the characters first.
                let arguments = trim_what.iter().chain([expr]);
                (name.into(), arguments.map(Box::as_ref).collect())
            }
            _ => return Err(unreadable(expr)),
        };
        self.call(&name, self.bind_all(arguments)?)
    }

    pub(super) fn call(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let found = match self.general(name, &arguments)? {
            Some(value) => Some(value),
            None => match self.of_text(name, &arguments)? {
                Some(value) => Some(value),
                None => self.of_time(name, &arguments)?,
            },
        };
        let types = arguments.iter().map(|argument| &argument.ty).format(", ");
        found.ok_or_else(|| unreadable(format_args!("This call of {name}({types})")))
    }

    fn ours(&self, name: &str, arguments: &[&Typed]) -> Result<Typed> {
        let arguments = arguments.iter().copied().cloned();
        self.builder.call(name, arguments.collect())
    }

    fn as_integer(&self, count: Typed) -> Result<Typed> {
        self.builder.cast(count, &Type::Integer)
    }

    fn general(&self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let builder = &self.builder;
        let is_exact = |value: &Typed| value.ty.as_decimal().is_some();
        Ok(Some(match (name, arguments) {
            (_, [value]) if let Some((_, ours)) = COUNTS.iter().find(|(it, _)| *it == name) => {
                self.as_integer(self.ours(ours, &[value])?)?
            }
            ("if", [test, results @ ..]) if results.len() == 2 => {
                self.case(vec![test.clone()], results.to_vec())?
            }
            ("coalesce", [_, ..]) | ("nvl" | "ifnull", [_, _]) => {
                builder.coalesce(numbers::widened(builder, arguments.to_vec())?)?
            }
            ("nullif", [value, other]) => builder.once(value.clone(), |value| {
                let is_equal = self.compare(Operator::Eq, value.clone(), other.clone())?;
                self.case(vec![is_equal], vec![Typed::null(value.ty.clone())?, value])
            })?,
            ("isnull", [value]) => Typed::boolean(value.expr.clone().is_null()),
            ("isnotnull", [value]) => Typed::boolean(value.expr.clone().is_not_null()),
            ("isnan", [value]) => Typed::boolean(self.ours("is_nan", &[value])?.expr.is_true()),
            ("abs" | "sqrt", [value]) => self.ours(name, &[value])?,
            ("mod", [a, b]) => {
                numbers::arithmetic(builder, Operation::Modulus, a.clone(), b.clone())?
            }
            ("floor" | "ceil" | "ceiling", [value]) => match self.ours(name, &[value])? {
                whole if matches!(whole.ty, Type::Decimal(..)) => whole,
                whole => cast(builder, whole, &Type::BigInt)?,
            },
            ("round", [value]) => self.ours(name, &[value])?,
            // Spark rounds the decimal digits of a double, and we round its binary value.
            ("round", [value, digits]) if let Some(count) = integer_of(digits) => {
                match (self.ours(name, &[value, digits])?, &value.ty) {
                    (rounded, Type::Decimal(precision, scale)) => {
                        let kept = count.clamp(0, i32::from(*scale)) as u8;
                        let precision = (precision - scale + 1 + kept).min(38);
                        builder.cast(rounded, &Type::Decimal(precision, kept))?
                    }
                    (rounded, _) if is_exact(value) || count == 0 => rounded,
                    _ => return Ok(None),
                }
            }
            ("array_contains", [array, value]) if !value.ty.is_float() => {
                self.ours("contains", &[array, value])?
            }
            ("current_user" | "session_user" | "user", []) => self.ours("current_user", &[])?,
            _ => return Ok(None),
        }))
    }

    fn of_text(&self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let builder = &self.builder;
        let as_text = |value: &Typed| cast(builder, value.clone(), &Type::VARCHAR);
        let as_bytes = |value: &Typed| match value.ty {
            Type::Varbinary => Ok(value.clone()),
            _ => self.ours("to_utf8", &[value]),
        };
        let in_hex = |hash, value| {
            let digits = self.ours("to_hex", &[&self.ours(hash, &[&as_bytes(value)?])?])?;
            self.ours("lower", &[&digits])
        };
        // Unlike ours, these may turn one letter into several.
        let in_case = |name, value, recipe| -> Result<Typed> {
            let bound = Bound::new(name, Type::VARCHAR, builder.session, recipe);
            Ok(bound.infallible().call(vec![as_text(value)?]))
        };
        Ok(Some(match (name, arguments) {
            ("upper" | "ucase", [text]) => in_case("spark_upper", text, Recipe::SparkUpper)?,
            ("lower" | "lcase", [text]) => in_case("spark_lower", text, Recipe::SparkLower)?,
            ("trim" | "ltrim" | "rtrim", [text]) => self.ours(name, &[text, &Typed::text(" ")])?,
            ("trim" | "ltrim" | "rtrim", [unwanted, text]) => self.ours(name, &[text, unwanted])?,
            ("concat", [text]) => as_text(text)?,
            ("concat", [_, _, ..]) => {
                builder.call(name, arguments.iter().map(as_text).collect::<Result<_>>()?)?
            }
            // From the end, Spark counts on past the start of a short string.
            ("substring" | "substr", [text, from, length @ ..])
                if let Some(from @ 0..) = integer_of(from) =>
            {
                let from = integer(from.max(1));
                let arguments: Vec<_> = [text, &from].into_iter().chain(length).collect();
                self.ours("substring", &arguments)?
            }
            ("left", [text, length]) => self.ours("substring", &[text, &integer(1), length])?,
            ("replace", [_, sought, ..]) if text_of(sought).is_some_and(|it| !it.is_empty()) => {
                builder.call(name, arguments.to_vec())?
            }
            ("instr", [text, sought]) => self.as_integer(self.ours("strpos", &[text, sought])?)?,
            ("contains", [text, sought]) => {
                let position = self.ours("strpos", &[text, sought])?;
                self.compare(Operator::Gt, position, integer(0))?
            }
            ("startswith", [text, start]) => self.ours("starts_with", &[text, start])?,
            ("endswith", [text, end]) => {
                let (text, end) = (
                    self.ours("reverse", &[text])?,
                    self.ours("reverse", &[end])?,
                );
                self.ours("starts_with", &[&text, &end])?
            }
            ("rlike" | "regexp" | "regexp_like", [text, pattern])
                if let Some(pattern) = text_of(pattern) =>
            {
                let pattern = patterns::regex_from_java(pattern)
                    .map_err(|part| unreadable(format_args!("A regular expression with {part}")))?;
                self.ours("regexp_like", &[text, &Typed::text(&pattern)])?
            }
            ("md5", [value]) => in_hex("md5", value)?,
            ("sha1" | "sha", [value]) => in_hex("sha1", value)?,
            ("sha2", [value, bits]) if integer_of(bits) == Some(256) => in_hex("sha256", value)?,
            _ => return Ok(None),
        }))
    }

    fn of_time(&self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let builder = &self.builder;
        let as_date = |value: &Typed| cast(builder, value.clone(), &Type::Date);
        let as_instant = |value: &Typed| cast(builder, value.clone(), &self.instant_type());
        let now = || {
            let zone = Some(builder.session.zone.to_string().into());
            let micros = Some(builder.session.start_micros);
            Typed::literal(
                ScalarValue::TimestampMicrosecond(micros, zone),
                self.instant_type(),
            )
        };
        let unit = |unit: &Typed| match text_of(unit)?.to_lowercase().as_str() {
            "year" | "yyyy" | "yy" => Some("year"),
            "quarter" => Some("quarter"),
            "month" | "mm" | "mon" => Some("month"),
            "week" => Some("week"),
            "day" | "dd" => Some("day"),
            "hour" => Some("hour"),
            "minute" => Some("minute"),
            "second" => Some("second"),
            _ => None,
        };
        Ok(Some(match (name, arguments) {
            ("current_timestamp" | "now", []) => now(),
            ("current_date" | "curdate", []) => as_date(&now())?,
            ("localtimestamp", []) => cast(builder, now(), &Type::Timestamp(MAX_TIME_PRECISION))?,
            ("date" | "to_date", [value]) => as_date(value)?,
            // Sunday is 1.
            ("dayofweek", [value]) => {
                let day = self.ours("day_of_week", &[value])?;
                let day = builder.arithmetic(Operation::Modulus, day, integer(7))?;
                self.as_integer(builder.arithmetic(Operation::Add, day, integer(1))?)?
            }
            ("date_add", [date, days]) => {
                numbers::arithmetic(builder, Operation::Add, as_date(date)?, days.clone())?
            }
            ("date_sub", [date, days]) => {
                numbers::arithmetic(builder, Operation::Subtract, as_date(date)?, days.clone())?
            }
            ("datediff", [end, start]) => {
                let arguments = [&Typed::text("day"), &as_date(start)?, &as_date(end)?];
                self.as_integer(self.ours("date_diff", &arguments)?)?
            }
            ("date_trunc", [written, value]) if let Some(unit) = unit(written) => {
                self.ours(name, &[&Typed::text(unit), &as_instant(value)?])?
            }
            ("trunc", [value, written])
                if let Some(unit @ ("year" | "quarter" | "month" | "week")) = unit(written) =>
            {
                self.ours("date_trunc", &[&Typed::text(unit), &as_date(value)?])?
            }
            ("date_format", [value, pattern])
                if text_of(pattern).is_some_and(patterns::is_common_date_format) =>
            {
                let value = match value.ty {
                    Type::Timestamp(_) => value.clone(),
                    _ => as_instant(value)?,
                };
                self.ours("format_datetime", &[&value, pattern])?
            }
            _ => return Ok(None),
        }))
    }
}
