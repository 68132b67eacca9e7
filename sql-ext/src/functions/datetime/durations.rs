//! Lengths of time as text and as numbers.

use std::fmt::Write;

use sandbar_common::{Result, bail, error};

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "parse_duration",
            "Reads a number and a unit: ns, us, ms, s, m, h or d.",
        )
        .scalar("(varchar) -> interval day to second", |call| {
            call.map(parse_duration)
        });
    registry
        .function(
            "to_milliseconds",
            "The length of an interval in milliseconds.",
        )
        .infallible()
        .scalar("(interval day to second) -> bigint", |call| {
            call.map(|millis: i64| Ok(millis))
        });
    registry
        .function(
            "human_readable_seconds",
            "Seconds as weeks, days, hours, minutes and seconds.",
        )
        .scalar("(double) -> varchar", |call| call.write(write_seconds));
}

fn parse_duration(text: &str) -> Result<i64> {
    let invalid = || {
        error!(
            InvalidFunctionArgument,
            "'{text}' is not a duration such as 1.5h; the units are ns, us, ms, s, m, h and d"
        )
    };
    let text = text.trim_ascii();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - unit.len()];
    let unit_millis = match unit.trim_ascii_start() {
        _ if number.starts_with('.') || number.ends_with('.') => return Err(invalid()),
        "ns" => 1e-6,
        "us" => 1e-3,
        "ms" => 1.0,
        "s" => 1e3,
        "m" => 6e4,
        "h" => 3.6e6,
        "d" => 8.64e7,
        _ => return Err(invalid()),
    };
    let millis = number.parse::<f64>().map_err(|_| invalid())? * unit_millis;
    if millis > i64::MAX as f64 {
        bail!(InvalidFunctionArgument, "The duration '{text}' is too long");
    }
    Ok((millis + 0.5) as i64)
}

fn write_seconds(out: &mut String, seconds: f64) -> Result<()> {
    const UNITS: [(&str, i64); 5] = [
        ("week", 604_800),
        ("day", 86_400),
        ("hour", 3600),
        ("minute", 60),
        ("second", 1),
    ];
    if !seconds.is_finite() {
        bail!(
            InvalidFunctionArgument,
            "A number of seconds must be finite"
        );
    }
    let mut rest = seconds.abs().round() as i64;
    if rest == 0 {
        out.push_str("0 seconds");
    }
    for (name, length) in UNITS {
        let count = rest / length;
        rest %= length;
        if count > 0 {
            let plural = if count > 1 { "s" } else { "" };
            let separator = if rest > 0 { ", " } else { "" };
            let _ = write!(out, "{count} {name}{plural}{separator}");
        }
    }
    Ok(())
}
