//! The fields of dates, times and intervals, which `EXTRACT` reads too.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{Date32Type, Int64Type};
use datafusion::logical_expr::Expr;
use sandbar_common::Result;

use super::civil::{date, day_of_week, day_of_year, iso_week};
use super::clock::Clock;
use super::preimage;
use crate::functions::{Call, Function, Registry, Site};
use crate::types::Type;
use crate::types::calendar::{MICROS_PER_DAY, civil_from_days, days_in_month};

const OF_DATE: [&str; 3] = [
    "(date) -> bigint",
    "(timestamp(p)) -> bigint",
    "(timestamp(p) with time zone) -> bigint",
];

const OF_TIME: [&str; 4] = [
    "(time(p)) -> bigint",
    "(timestamp(p)) -> bigint",
    "(timestamp(p) with time zone) -> bigint",
    "(interval day to second) -> bigint",
];

pub(super) fn define(registry: &mut Registry) {
    date_field(registry.function("year", "The year."), |days| {
        civil_from_days(days).0
    })
    .preimage(preimage::of_year)
    .scalar("(interval year to month) -> bigint", |call| {
        call.map(|months: i32| Ok(i64::from(months / 12)))
    });
    date_field(
        registry.function("quarter", "The quarter of the year, from 1 to 4."),
        |days| civil_from_days(days).1.div_ceil(3).into(),
    );
    date_field(
        registry.function("month", "The month of the year."),
        |days| civil_from_days(days).1.into(),
    )
    .scalar("(interval year to month) -> bigint", |call| {
        call.map(|months: i32| Ok(i64::from(months % 12)))
    });
    date_field(
        registry.function("week", "The ISO week of the year, from 1 to 53."),
        |days| iso_week(days).1,
    )
    .alias("week_of_year");
    date_field(
        registry.function("year_of_week", "The year of the ISO week."),
        |days| iso_week(days).0,
    )
    .alias("yow");
    date_field(registry.function("day", "The day of the month."), |days| {
        civil_from_days(days).2.into()
    })
    .scalar("(interval day to second) -> bigint", |call| {
        call.map(|millis: i64| Ok(millis / (MICROS_PER_DAY / 1000)))
    })
    .alias("day_of_month");
    date_field(
        registry.function(
            "day_of_week",
            "The day of the week, from 1 for Monday to 7 for Sunday.",
        ),
        day_of_week,
    )
    .alias("dow");
    date_field(
        registry.function("day_of_year", "The day of the year, from 1 to 366."),
        day_of_year,
    )
    .alias("doy");
    time_field(
        registry.function("hour", "The hour of the day, from 0 to 23."),
        |millis| millis / 3_600_000 % 24,
    );
    time_field(
        registry.function("minute", "The minute of the hour."),
        |millis| millis / 60_000 % 60,
    );
    time_field(
        registry.function("second", "The whole second of the minute."),
        |millis| millis / 1000 % 60,
    );
    time_field(
        registry.function("millisecond", "The millisecond of the second."),
        |millis| millis % 1000,
    );
    registry
        .function("last_day_of_month", "The last day of the month.")
        .scalar("(date) -> date", |call| {
            call.map(|days: i32| last_day_of_month(days.into()))
        })
        .scalar("(timestamp(p)) -> date", last_day_of_timestamps_month)
        .scalar(
            "(timestamp(p) with time zone) -> date",
            last_day_of_timestamps_month,
        );
    registry
        .function("date", "Casts to a date.")
        .rewrite("(varchar) -> date", cast_to_date)
        .rewrite("(date) -> date", cast_to_date)
        .rewrite("(timestamp(p)) -> date", cast_to_date)
        .rewrite("(timestamp(p) with time zone) -> date", cast_to_date);
}

fn cast_to_date(site: &Site) -> Result<Expr> {
    Ok(site.cast(site.args[0].clone(), &Type::Date)?.expr)
}

/// `field` takes days since 1970.
fn date_field(
    function: &mut Function,
    field: impl Fn(i64) -> i64 + Copy + Send + Sync + 'static,
) -> &mut Function {
    let kernel = move |call: &Call| {
        let clock = Clock::of(call, 0);
        match call.types[0] {
            Type::Date => of_dates(call, field),
            _ => call.map(|time: i64| Ok(field(clock.local(time).div_euclid(MICROS_PER_DAY)))),
        }
    };
    OF_DATE
        .into_iter()
        .fold(function.infallible(), |function, signature| {
            function.scalar(signature, kernel)
        })
}

/// Every number is a date, so the loop need not step around NULLs.
fn of_dates(call: &Call, field: impl Fn(i64) -> i64) -> Result<ArrayRef> {
    let dates = call.array(0)?;
    let dates = dates.as_primitive::<Date32Type>();
    let fields = dates.unary::<_, Int64Type>(|days| field(days.into()));
    Ok(Arc::new(fields))
}

/// `field` takes milliseconds, which are negative only for a negative interval.
fn time_field(
    function: &mut Function,
    field: impl Fn(i64) -> i64 + Copy + Send + Sync + 'static,
) -> &mut Function {
    let kernel = move |call: &Call| {
        let clock = Clock::of(call, 0);
        match call.types[0] {
            Type::IntervalDaySecond => call.map(|millis: i64| Ok(field(millis))),
            _ => {
                call.map(|time: i64| Ok(field(clock.local(time).rem_euclid(MICROS_PER_DAY) / 1000)))
            }
        }
    };
    OF_TIME
        .into_iter()
        .fold(function.infallible(), |function, signature| {
            function.scalar(signature, kernel)
        })
}

fn last_day_of_month(days: i64) -> Result<i32> {
    let (year, month, day) = civil_from_days(days);
    date(Some(days + i64::from(days_in_month(year, month) - day)))
}

fn last_day_of_timestamps_month(call: &Call) -> Result<ArrayRef> {
    let clock = Clock::of(call, 0);
    call.map(|time: i64| last_day_of_month(clock.local(time).div_euclid(MICROS_PER_DAY)))
}
