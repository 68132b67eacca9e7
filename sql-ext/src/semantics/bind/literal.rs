//! Literals, each of which has the narrowest type that holds it as it is written.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, DataType, ExactNumberInfo, UnaryOperator, Value};
use sandbar_common::{Result, bail, error};

use super::unsupported;
use crate::semantics::Builder;
use crate::types::{MAX_DECIMAL_PRECISION, MAX_TIME_PRECISION, Type, Typed, parse};

pub(super) fn plain(value: &Value) -> Result<Typed> {
    match value {
        Value::Null => Typed::null(Type::Unknown),
        Value::Boolean(value) => Ok(Typed::literal((*value).into(), Type::Boolean)),
        Value::Number(digits, _) => number(digits),
        Value::HexStringLiteral(digits) => {
            let digits: Vec<u8> = digits
                .bytes()
                .filter(|digit| !digit.is_ascii_whitespace())
                .collect();
            match data_encoding::HEXLOWER_PERMISSIVE.decode(&digits) {
                Ok(bytes) => Ok(Typed::literal(
                    ScalarValue::Binary(Some(bytes)),
                    Type::Varbinary,
                )),
                Err(_) => bail!(
                    SyntaxError,
                    "A binary literal must be pairs of hexadecimal digits"
                ),
            }
        }
        other => other.clone().into_string().map_or_else(
            || unsupported("This kind of literal"),
            |text| Ok(Typed::text(&text)),
        ),
    }
}

pub(super) fn number(digits: &str) -> Result<Typed> {
    let digits = digits.replace('_', "");
    let literal = if digits.contains(['e', 'E']) {
        digits
            .parse::<f64>()
            .ok()
            .map(|value| Typed::literal(value.into(), Type::Double))
    } else if let Ok(value) = digits.parse::<i32>() {
        Some(Typed::literal(value.into(), Type::Integer))
    } else if let Ok(value) = digits.parse::<i64>() {
        Some(Typed::literal(value.into(), Type::BigInt))
    } else {
        decimal_literal(&digits)
    };
    literal.ok_or_else(|| {
        error!(
            InvalidLiteral,
            "'{digits}' has more than {MAX_DECIMAL_PRECISION} digits"
        )
    })
}

pub fn decimal_literal(text: &str) -> Option<Typed> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let precision = whole.trim_start_matches(['+', '-', '0']).len() + fraction.len();
    let precision = u8::try_from(precision.max(1))
        .ok()
        .filter(|digits| *digits <= MAX_DECIMAL_PRECISION)?;
    let scale = fraction.len() as u8;
    let value = parse::decimal(text, precision, scale).filter(|_| !text.contains(['e', 'E']))?;
    Some(Typed::literal(
        ScalarValue::Decimal128(Some(value), precision, scale as i8),
        Type::Decimal(precision, scale),
    ))
}

/// Such as `DATE '2024-02-29'`.
pub(super) fn typed(builder: &Builder, literal: &ast::TypedString) -> Result<Typed> {
    let name = literal.data_type.to_string();
    let Some(text) = literal.value.value.clone().into_string() else {
        bail!(SyntaxError, "Expected a string after {name}");
    };
    let invalid = || error!(InvalidLiteral, "'{text}' is not a valid {name} literal");
    let ty = match (&literal.data_type, Type::parse(&name)?) {
        (
            DataType::Decimal(ExactNumberInfo::None) | DataType::Numeric(ExactNumberInfo::None),
            _,
        ) => {
            return decimal_literal(&text).ok_or_else(invalid);
        }
        (_, Type::Json) => {
            let json = builder.call("json_parse", vec![Typed::text(&text)])?;
            return Some(json)
                .filter(|json| json.constant().is_some())
                .ok_or_else(invalid);
        }
        (DataType::Char(None), _) => Type::Char(text.chars().count() as u32),
        (DataType::Time(None, _), declared) => {
            let clock = parse::zoned_time(&text, MAX_TIME_PRECISION).ok_or_else(invalid)?;
            match (clock.zone, declared) {
                (None, Type::Time(_)) => Type::Time(clock.digits),
                _ => Type::TimeTz(clock.digits),
            }
        }
        (DataType::Timestamp(None, _), declared) => {
            let clock = parse::timestamp(&text, MAX_TIME_PRECISION).ok_or_else(invalid)?;
            match (clock.zone, declared) {
                (Some(zone), _) if zone.is_gap(clock.micros) => return Err(invalid()),
                (None, Type::Timestamp(_)) => Type::Timestamp(clock.digits),
                _ => Type::TimestampTz(clock.digits, None),
            }
        }
        (_, declared) => declared,
    };
    let value = builder.explicit_cast(Typed::text(&text), &ty, false)?;
    Some(value)
        .filter(|value| value.constant().is_some())
        .ok_or_else(invalid)
}

/// A field of an interval: its name, what comes before it in a literal that has an earlier one, and
/// its size in months or else in milliseconds.
type Field = (&'static str, char, i64);

const YEAR_TO_MONTH: [Field; 2] = [("year", ' ', 12), ("month", '-', 1)];
const DAY_TO_SECOND: [Field; 6] = [
    ("week", ' ', 7 * 86_400_000),
    ("day", ' ', 86_400_000),
    ("hour", ' ', 3_600_000),
    ("minute", ':', 60_000),
    ("second", ':', 1000),
    ("millisecond", '.', 1),
];

pub(super) fn interval(interval: &ast::Interval) -> Result<Typed> {
    let (sign, value) = match interval.value.as_ref() {
        ast::Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => (-1, expr.as_ref()),
        ast::Expr::UnaryOp {
            op: UnaryOperator::Plus,
            expr,
        } => (1, expr.as_ref()),
        value => (1, value),
    };
    let text = match value {
        ast::Expr::Value(literal)
            if let Value::Number(text, _) | Value::SingleQuotedString(text) = &literal.value =>
        {
            text
        }
        _ => bail!(
            SyntaxError,
            "INTERVAL takes a literal. Multiply one, as in n * INTERVAL '1' DAY"
        ),
    };
    let amount = |fields: &[Field]| {
        let total = match &interval.leading_field {
            Some(first) => amount(
                fields,
                text,
                &first.to_string(),
                &interval.last_field.as_ref().unwrap_or(first).to_string(),
            ),
            // Postgres's spelling, as in '1 hour 30 minutes'.
            None => {
                let words: Vec<_> = text.split_whitespace().collect();
                let mut terms = words
                    .chunks(2)
                    .map(|term| amount(fields, term[0], term.get(1)?, term[1]));
                terms
                    .try_fold(0_i64, |sum, term| sum.checked_add(term?))
                    .filter(|_| !words.is_empty())
            }
        };
        total?.checked_mul(sign)
    };
    match (
        amount(&YEAR_TO_MONTH).and_then(|months| months.try_into().ok()),
        amount(&DAY_TO_SECOND),
    ) {
        (Some(months), _) => Ok(Typed::literal(
            ScalarValue::IntervalYearMonth(Some(months)),
            Type::IntervalYearMonth,
        )),
        (_, Some(millis)) => Ok(Typed::literal(
            ScalarValue::DurationMillisecond(Some(millis)),
            Type::IntervalDaySecond,
        )),
        _ => bail!(InvalidLiteral, "'{text}' is not a valid INTERVAL literal"),
    }
}

/// Reads the fields from `first` to at most `last`, if they are among `fields`.
fn amount(fields: &[Field], text: &str, first: &str, last: &str) -> Option<i64> {
    let position = |name: &str| {
        fields.iter().position(|field| {
            field
                .0
                .eq_ignore_ascii_case(name.trim_end_matches(['s', 'S']))
        })
    };
    let fields = fields
        .get(position(first)?..=position(last)?)
        .filter(|fields| !fields.is_empty())?;
    let (sign, mut rest) = text
        .strip_prefix('-')
        .map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| {
            (-1, rest)
        });
    let mut total: i64 = 0;
    for (index, (name, separator, size)) in fields.iter().enumerate() {
        if index > 0 {
            if rest.is_empty() {
                break;
            }
            rest = rest.strip_prefix(*separator)?;
        }
        let digits;
        (digits, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        total = total.checked_add(digits.parse::<i64>().ok()?.checked_mul(*size)?)?;
        if let Some(fraction) = rest
            .strip_prefix('.')
            .filter(|it| *name == "second" && it.bytes().all(|byte| byte.is_ascii_digit()))
        {
            (total, rest) = (
                total.checked_add(format!("{fraction:0<3.3}").parse().ok()?)?,
                "",
            );
        }
    }
    rest.is_empty().then_some(sign * total)
}
