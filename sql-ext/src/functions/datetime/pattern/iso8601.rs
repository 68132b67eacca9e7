//! Parses ISO 8601: calendar, week and ordinal dates, whose smaller fields may be left out.

use sandbar_common::Result;

use super::Field;
use super::parse::Parser;
use crate::types::{Zone, Zoned};

/// `2024-03-05`, `2024-W10-2` or `2024-065`, as midnight in UTC.
pub(in crate::functions) fn parse_iso_date(text: &str) -> Result<Zoned> {
    let parser = Parser::new(text);
    date(&parser)
        .ok_or_else(|| parser.malformed())?
        .finish(Zone::UTC)
}

/// A date, or `T` and a time, or both, and then an optional offset.
pub(in crate::functions) fn parse_iso_timestamp(text: &str, default_zone: Zone) -> Result<Zoned> {
    let start = Parser::new(text);
    let date = date(&start);
    let has_date = date.is_some();
    let mut parser = date.unwrap_or(start);
    if parser.literal('T').is_some() {
        if !optional(&mut parser, time) && !has_date {
            return Err(parser.malformed());
        }
        optional(&mut parser, Parser::offset);
    } else if !has_date {
        return Err(parser.malformed());
    }
    parser.finish(default_zone)
}

/// The stricter form of `java.time`: `2024-03-05T14:07[:09[.123456789]][+01:00['['zone']']]`.
/// The fraction is rounded to microseconds.
pub(in crate::functions) fn parse_precise_iso_timestamp(
    text: &str,
    default_zone: Zone,
) -> Result<Zoned> {
    let mut parser = Parser::new(text);
    let nanos = precise_timestamp(&mut parser).ok_or_else(|| parser.malformed())?;
    let zone = parser.fields.zone;
    let has_offset = parser.fields.offset_seconds.is_some();
    let read = parser.finish(Zone::UTC)?;
    let micros = read.micros + (nanos + 500) / 1000;
    Ok(match has_offset {
        true => Zoned {
            micros,
            zone: zone.unwrap_or(read.zone),
        },
        false => Zoned {
            micros: default_zone.to_instant(micros),
            zone: default_zone,
        },
    })
}

/// Returns the nanoseconds.
fn precise_timestamp(parser: &mut Parser) -> Option<i64> {
    let two_digits = |parser: &mut Parser, separator, field| {
        parser.literal(separator)?;
        parser
            .unsigned(2, 2)
            .map(|value| parser.fields.set(field, value))
    };
    let max_digits = if parser.rest.starts_with(['+', '-']) {
        9
    } else {
        4
    };
    parser.number(Field::Year, max_digits)?;
    two_digits(parser, '-', Field::Month)?;
    two_digits(parser, '-', Field::DayOfMonth)?;
    two_digits(parser, 'T', Field::Hour)?;
    two_digits(parser, ':', Field::Minute)?;
    let mut nanos = 0;
    if optional(parser, |parser| two_digits(parser, ':', Field::Second))
        && parser.literal('.').is_some()
    {
        let digits = parser.digits(0, 9)?.iter().chain(&[b'0'; 9]).take(9);
        nanos = digits.fold(0, |nanos, digit| nanos * 10 + i64::from(digit - b'0'));
    }
    if optional(parser, Parser::offset) && parser.literal('[').is_some() {
        parser.zone_id()?;
        parser.literal(']')?;
    }
    Some(nanos)
}

/// Reads all of a part or none of it.
fn optional<'a>(parser: &mut Parser<'a>, part: impl FnOnce(&mut Parser<'a>) -> Option<()>) -> bool {
    let mut attempt = parser.clone();
    let is_present = part(&mut attempt).is_some();
    if is_present {
        *parser = attempt;
    }
    is_present
}

fn after(parser: &mut Parser, separator: char, field: Field, max_digits: usize) -> Option<()> {
    parser.literal(separator)?;
    parser.number(field, max_digits)
}

/// The kind of date that reads furthest.
fn date<'a>(start: &Parser<'a>) -> Option<Parser<'a>> {
    let kinds = [calendar_date, week_date, ordinal_date].into_iter();
    let readings = kinds.filter_map(|kind| {
        let mut parser = start.clone();
        kind(&mut parser).map(|()| parser)
    });
    readings.min_by_key(|parser| parser.rest.len())
}

fn calendar_date(parser: &mut Parser) -> Option<()> {
    parser.number(Field::Year, 9)?;
    if optional(parser, |parser| after(parser, '-', Field::Month, 2)) {
        optional(parser, |parser| after(parser, '-', Field::DayOfMonth, 2));
    }
    Some(())
}

fn week_date(parser: &mut Parser) -> Option<()> {
    parser.number(Field::WeekYear, 9)?;
    parser.literal('-')?;
    after(parser, 'W', Field::Week, 2)?;
    optional(parser, |parser| after(parser, '-', Field::DayOfWeek, 1));
    Some(())
}

fn ordinal_date(parser: &mut Parser) -> Option<()> {
    parser.number(Field::Year, 9)?;
    after(parser, '-', Field::DayOfYear, 3)
}

/// The last unit that is given may have a fraction.
fn time(parser: &mut Parser) -> Option<()> {
    parser.number(Field::Hour, 2)?;
    let mut unit_millis = 3_600_000;
    for field in [Field::Minute, Field::Second] {
        if optional(parser, |parser| after(parser, ':', field, 2)) {
            unit_millis /= 60;
        }
    }
    optional(parser, |parser| {
        parser.literal('.').or_else(|| parser.literal(','))?;
        parser.fraction(unit_millis, 9)
    });
    Some(())
}
