//! Dates and timestamps to and from text.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::{Result, bail};

use super::civil::date;
use super::clock::Clock;
use super::pattern::{
    Pattern, parse_iso_date, parse_iso_timestamp, parse_precise_iso_timestamp, write_offset,
};
use super::units::precision;
use crate::functions::{Call, Registry, Site};
use crate::types::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days};
use crate::types::text::{write_date, write_time};
use crate::types::{Type, Zone};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "date_format",
            "Formats by MySQL's specifiers, such as `%Y-%m-%d %H:%i:%s`.",
        )
        .scalar("(timestamp(p), varchar) -> varchar", |call| {
            print(call, Pattern::mysql)
        })
        .scalar(
            "(timestamp(p) with time zone, varchar) -> varchar",
            |call| print(call, Pattern::mysql),
        );
    registry
        .function("date_parse", "Parses by the specifiers of `date_format`.")
        .scalar("(varchar, varchar) -> timestamp(3)", date_parse);
    registry
        .function(
            "format_datetime",
            "Formats by a Joda-Time pattern, such as `yyyy-MM-dd HH:mm:ss`.",
        )
        .scalar("(timestamp(p), varchar) -> varchar", format_datetime)
        .scalar(
            "(timestamp(p) with time zone, varchar) -> varchar",
            format_datetime,
        );
    registry
        .function(
            "parse_datetime",
            "Parses by the patterns of `format_datetime`.",
        )
        .scalar(
            "(varchar, varchar) -> timestamp(3) with time zone",
            parse_datetime,
        )
        .returning(parsed_type);
    registry
        .function("to_iso8601", "Formats as ISO 8601.")
        .scalar("(date) -> varchar(16)", |call| call.write(write_iso_date))
        .scalar("(timestamp(p)) -> varchar", to_iso8601)
        .returning(iso_type)
        .scalar("(timestamp(p) with time zone) -> varchar", to_iso8601)
        .returning(iso_type);
    registry
        .function(
            "from_iso8601_date",
            "Parses an ISO 8601 calendar, week or ordinal date.",
        )
        .scalar("(varchar) -> date", |call| {
            call.map(|text: &str| date(Some(parse_iso_date(text)?.micros / MICROS_PER_DAY)))
        });
    registry
        .function(
            "from_iso8601_timestamp",
            "Parses an ISO 8601 date with an optional time and offset.",
        )
        .scalar("(varchar) -> timestamp(3) with time zone", |call| {
            call.map(|text: &str| parse_iso_timestamp(text, call.session.zone))
        })
        .returning(|site| {
            let constant = site
                .text(0)
                .and_then(|text| parse_iso_timestamp(text, site.builder.session.zone).ok());
            Ok(Type::TimestampTz(3, constant.map(|value| value.zone)))
        });
    registry
        .function(
            "from_iso8601_timestamp_nanos",
            "Parses an ISO 8601 date and time, rounded to microseconds.",
        )
        .scalar("(varchar) -> timestamp(6) with time zone", |call| {
            call.map(|text: &str| parse_precise_iso_timestamp(text, call.session.zone))
        })
        .returning(|_| Ok(Type::TimestampTz(6, None)));
}

/// Trino rounds to the millisecond first, which can change any field.
fn print(call: &Call, compile: impl Fn(&str) -> Result<Pattern>) -> Result<ArrayRef> {
    let zone = Clock::of(call, 0).zone;
    let mut patterns = call.cache(compile);
    call.write(|out, (instant, format): (i64, &str)| {
        patterns
            .get(format)?
            .print(out, instant.saturating_add(500), zone)
    })
}

fn year_of(instant: i64) -> i64 {
    civil_from_days(instant.div_euclid(MICROS_PER_DAY)).0
}

fn format_datetime(call: &Call) -> Result<ArrayRef> {
    print(call, |format| {
        let pattern = Pattern::joda(format, year_of(call.session.start_micros))?;
        if pattern.has_zone() && matches!(call.types[0], Type::Timestamp(_)) {
            bail!(
                InvalidFunctionArgument,
                "A timestamp with no time zone cannot be formatted with 'Z' or 'z'"
            );
        }
        Ok(pattern)
    })
}

fn date_parse(call: &Call) -> Result<ArrayRef> {
    let mut patterns = call.cache(|format| match format {
        // Trino reads this one as it does a date, whose year can be longer.
        "%Y-%m-%d" => Pattern::joda("yyyy-MM-dd", 0),
        _ => Pattern::mysql(format)?.for_parsing(),
    });
    call.map(|(text, format): (&str, &str)| {
        Ok(patterns.get(format)?.parse(text, Zone::UTC)?.micros)
    })
}

fn parse_datetime(call: &Call) -> Result<ArrayRef> {
    let year = year_of(call.session.start_micros);
    let mut patterns = call.cache(|format| Pattern::joda(format, year)?.for_parsing());
    call.map(|(text, format): (&str, &str)| patterns.get(format)?.parse(text, call.session.zone))
}

/// A pattern that reads no zone gives values in the session's.
fn parsed_type(site: &Site) -> Result<Type> {
    let pattern = site
        .text(1)
        .and_then(|format| Pattern::joda(format, 0).ok());
    let zone = pattern
        .filter(|pattern| !pattern.has_zone())
        .map(|_| site.builder.session.zone);
    Ok(Type::TimestampTz(3, zone))
}

/// Unlike a timestamp, a date after the year 9999 has no plus sign.
fn write_iso_date(out: &mut String, days: i32) -> Result<()> {
    write_date(out, days);
    if out.starts_with('+') {
        out.remove(0);
    }
    Ok(())
}

fn iso_type(site: &Site) -> Result<Type> {
    let ty = &site.args[0].ty;
    let fraction = u32::from(precision(ty)) + u32::from(precision(ty) > 0);
    let offset = if matches!(ty, Type::TimestampTz(..)) {
        6
    } else {
        0
    };
    Ok(Type::Varchar(Some(22 + fraction + offset)))
}

fn to_iso8601(call: &Call) -> Result<ArrayRef> {
    let (clock, precision) = (Clock::of(call, 0), precision(&call.types[0]));
    let has_zone = matches!(call.types[0], Type::TimestampTz(..));
    call.write(|out, instant: i64| {
        let local = clock.local(instant);
        write_date(out, local.div_euclid(MICROS_PER_DAY) as i32);
        out.push('T');
        write_time(out, local.rem_euclid(MICROS_PER_DAY), precision);
        match clock.offset(instant) / MICROS_PER_SECOND {
            0 => out.extend(has_zone.then_some('Z')),
            seconds if seconds % 60 == 0 => write_offset(out, seconds, true),
            _ => bail!(
                InvalidArguments,
                "ISO 8601 cannot show the offset of {} at that time, which has seconds",
                clock.zone
            ),
        }
        Ok(())
    })
}
