//! Our functions, in terms of Spark's.

use datafusion::sql::sqlparser::ast::{BinaryOperator, CeilFloorKind, DateTimeField, Expr, Value};
use sandbar_common::{Result, bail};

use super::{Level, Speller, Text, atom, call, string_of};
use crate::semantics::trim_function;
use crate::stored::parse::quote_text;
use crate::stored::{patterns, plain_call, unspellable};
use crate::types::Type;

/// Our name, Spark's, and the number of arguments, of those that take the same ones.
const SAME: [(&str, &str, usize); 19] = [
    ("abs", "abs", 1),
    ("sqrt", "sqrt", 1),
    ("round", "round", 1),
    ("length", "length", 1),
    ("upper", "upper", 1),
    ("lower", "lower", 1),
    ("starts_with", "startswith", 2),
    ("strpos", "instr", 2),
    ("cardinality", "size", 1),
    ("year", "year", 1),
    ("quarter", "quarter", 1),
    ("month", "month", 1),
    ("week", "weekofyear", 1),
    ("day", "day", 1),
    ("day_of_month", "day", 1),
    ("day_of_year", "dayofyear", 1),
    ("hour", "hour", 1),
    ("minute", "minute", 1),
    ("second", "second", 1),
];

/// What our `trim` removes. Spark's removes only spaces.
const WHITE_SPACE: &str = " \t\n\u{b}\u{c}\r\u{1c}\u{1d}\u{1e}\u{1f}\u{1680}\u{2000}\u{2001}\
    \u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2008}\u{2009}\u{200a}\u{2028}\u{2029}\u{205f}\u{3000}";

pub(super) fn is_niladic(name: &str) -> bool {
    matches!(
        name,
        "current_date" | "current_timestamp" | "localtimestamp" | "current_user"
    )
}

fn literal(text: &str) -> Text {
    atom(quote_text(text))
}

fn count_of(expr: &Expr) -> Option<u32> {
    match expr {
        Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
            digits.parse().ok()
        }
        _ => None,
    }
}

impl Speller<'_> {
    /// A call, or one of the forms that the standard spells with keywords.
    pub(super) fn function(&self, expr: &Expr) -> Result<Text> {
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments): (String, Vec<&Expr>) = match expr {
            Expr::Function(call) => plain_call(call).ok_or_else(|| unspellable(expr))?,
            Expr::Ceil { expr, field } if *field == PLAIN => ("ceil".into(), vec![expr]),
            Expr::Floor { expr, field } if *field == PLAIN => ("floor".into(), vec![expr]),
            Expr::Position { expr, r#in } => ("strpos".into(), vec![r#in, expr]),
            Expr::Extract { field, expr, .. } => (field.to_string().to_lowercase(), vec![expr]),
            Expr::Substring {
                expr,
                substring_from: Some(from),
                substring_for,
                ..
            } => {
                let arguments = [expr, from].into_iter().chain(substring_for);
                ("substring".into(), arguments.map(Box::as_ref).collect())
            }
            Expr::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let name = trim_function(trim_where.as_ref());
                let arguments = [expr].into_iter().chain(trim_what).map(Box::as_ref);
                let arguments = arguments.chain(trim_characters.iter().flatten());
                (name.into(), arguments.collect())
            }
            _ => return Err(unspellable(expr)),
        };
        self.call(&name, &arguments)
    }

    pub(super) fn call(&self, name: &str, arguments: &[&Expr]) -> Result<Text> {
        let all = || -> Result<Vec<Text>> { arguments.iter().map(|it| self.text(it)).collect() };
        let is_same =
            |(ours, _, count): &&(&str, &str, usize)| (*ours, *count) == (name, arguments.len());
        Ok(match (name, arguments) {
            _ if let Some((_, theirs, _)) = SAME.iter().find(is_same) => call(theirs, all()?),
            (_, []) if is_niladic(name) || name == "now" => {
                if !self.may_use_session {
                    bail!(NotSupported, "A generated column cannot use {name}");
                }
                call(name, [])
            }
            ("if", [test, results @ ..]) if matches!(results.len(), 1 | 2) => {
                self.case(vec![self.text(test)?], results.iter().copied())?
            }
            ("coalesce", _) => call(name, self.unified(arguments.iter().copied())?.0),
            ("nullif", [value, other]) => {
                let is_equal = self.compare(value, &BinaryOperator::Eq, other)?;
                call("if", [is_equal, atom("NULL".into()), self.text(value)?])
            }
            ("is_nan", [value]) => {
                let value = self.text(value)?.at(Level::Sum);
                atom(format!("if({value} IS NULL, NULL, isnan({value}))"))
            }
            ("mod", [a, b]) => self.arithmetic(a, &BinaryOperator::Modulo, b)?,
            ("floor" | "ceil" | "ceiling", [value]) => {
                let (text, ty) = (self.text(value)?, self.ty(value)?);
                let whole = call(name, [text.clone()]);
                if !ty.is_float() {
                    return Ok(whole);
                }
                // Spark's gives a bigint. The doubles that are beyond that are whole.
                let fits = Text(format!("abs({}) < 1e18", text.0), Level::Comparison);
                call("if", [fits, whole.cast(&ty)?, text])
            }
            ("round", [value, digits]) if count_of(digits).is_some() => {
                let (rounded, ty) = (call(name, all()?), self.ty(value)?);
                match ty {
                    // Ours keeps the scale.
                    Type::Decimal(precision, scale) => {
                        rounded.cast(&Type::Decimal((precision + 1).min(38), scale))?
                    }
                    _ if ty.is_integer() => rounded,
                    _ => return Err(unspellable(format_args!("Rounding a {ty} to some digits"))),
                }
            }
            ("concat", _) => call(name, all()?),
            ("substring" | "substr", [_, from, ..]) if count_of(from).is_some_and(|it| it > 0) => {
                call("substring", all()?)
            }
            ("replace", [_, sought, ..]) if string_of(sought).is_some_and(|it| !it.is_empty()) => {
                call(name, all()?)
            }
            ("trim" | "ltrim" | "rtrim", [text, unwanted @ ..]) => {
                let side = match name {
                    "ltrim" => "LEADING",
                    "rtrim" => "TRAILING",
                    _ => "BOTH",
                };
                let unwanted = match unwanted.first() {
                    Some(unwanted) => self.text(unwanted)?.0,
                    None => quote_text(WHITE_SPACE),
                };
                atom(format!(
                    "trim({side} {unwanted} FROM {})",
                    self.text(text)?.0
                ))
            }
            ("regexp_like", [text, pattern]) if let Some(pattern) = string_of(pattern) => {
                let pattern = patterns::regex_to_java(&pattern).map_err(|part| {
                    unspellable(format_args!("A regular expression with {part}"))
                })?;
                call(name, [self.text(text)?, literal(&pattern)])
            }
            ("date", [value]) => self.cast(value, &Type::Date)?,
            ("date_trunc", [unit, value]) if let Some(unit) = string_of(unit) => {
                self.date_trunc(&unit.to_lowercase(), value)?
            }
            ("format_datetime", [value, pattern])
                if string_of(pattern).is_some_and(|it| patterns::is_common_date_format(&it)) =>
            {
                call("date_format", [self.text(value)?, self.text(pattern)?])
            }
            ("date_format", [value, pattern]) => {
                let pattern = string_of(pattern).unwrap_or_else(|| "%".into());
                let Some(pattern) = patterns::date_format_from_mysql(&pattern) else {
                    return Err(unspellable(
                        "A date_format with fields other than %Y, %y, %m, %d, %H, %i and %s \
                         (format_datetime takes patterns such as 'yyyy-MM')",
                    ));
                };
                call(name, [self.text(value)?, literal(&pattern)])
            }
            _ => return Err(unspellable(format_args!("This call of {name}"))),
        })
    }

    /// Spark's `date_trunc` is only for instants.
    fn date_trunc(&self, unit: &str, value: &Expr) -> Result<Text> {
        let (text, ty) = (self.text(value)?, self.ty(value)?);
        let day = match ty {
            Type::TimestampTz(..) => return Ok(call("date_trunc", [literal(unit), text])),
            Type::Date => text,
            _ => text.cast(&Type::Date)?,
        };
        let start = match unit {
            "day" => day,
            "year" | "quarter" | "month" | "week" => call("trunc", [day, literal(unit)]),
            _ => return Err(unspellable(format_args!("date_trunc('{unit}') of a {ty}"))),
        };
        match ty {
            Type::Date => Ok(start),
            _ => start.cast(&ty),
        }
    }
}
