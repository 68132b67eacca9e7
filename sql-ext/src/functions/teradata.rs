//! The functions that Trino has for Teradata's users.

use std::fmt::Write;

use super::datetime::pattern::Pattern;
use crate::functions::Registry;
use crate::types::Zone;
use crate::types::calendar::MICROS_PER_DAY;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Teradata");
    registry
        .function(
            "char2hexint",
            "The UTF-16 code units of a string, in hexadecimal.",
        )
        .scalar("(varchar) -> varchar", |call| {
            call.write(|out, text: &str| {
                text.encode_utf16()
                    .for_each(|unit| _ = write!(out, "{unit:04X}"));
                Ok(())
            })
        });
    registry
        .function("index", "The same as `strpos`.")
        .rewrite("(varchar, varchar) -> bigint", |site| {
            Ok(site.call("strpos", site.args.clone())?.expr)
        });
    registry
        .function(
            "to_char",
            "Formats by the specifiers yyyy, yy, mm, dd, hh24, hh, mi and ss.",
        )
        .scalar(
            "(timestamp(p) with time zone, varchar) -> varchar",
            |call| {
                let (mut patterns, zone) = (call.cache(Pattern::teradata), call.zone(0));
                call.write(|out, (instant, format): (i64, &str)| {
                    patterns.get(format)?.print(out, instant, zone)
                })
            },
        );
    registry
        .function("to_date", "Parses a date by the specifiers of `to_char`.")
        .scalar("(varchar, varchar) -> date", |call| {
            let mut patterns = call.cache(Pattern::teradata);
            call.map(|(text, format): (&str, &str)| {
                Ok(patterns
                    .get(format)?
                    .parse(text, Zone::UTC)?
                    .micros
                    .div_euclid(MICROS_PER_DAY) as i32)
            })
        });
    registry
        .function(
            "to_timestamp",
            "Parses a timestamp by the specifiers of `to_char`.",
        )
        .scalar("(varchar, varchar) -> timestamp(3)", |call| {
            let mut patterns = call.cache(Pattern::teradata);
            call.map(|(text, format): (&str, &str)| {
                Ok(patterns.get(format)?.parse(text, Zone::UTC)?.micros)
            })
        });
}
