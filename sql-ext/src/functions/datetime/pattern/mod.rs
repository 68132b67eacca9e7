//! Patterns that print and parse points in time. MySQL's, Joda's and Teradata's format languages
//! all compile to one list of items, which behaves as Joda-Time does, in English.

mod iso8601;
mod languages;
mod parse;
mod print;
mod resolve;
mod zone_names;

pub(in crate::functions) use iso8601::{
    parse_iso_date, parse_iso_timestamp, parse_precise_iso_timestamp,
};
pub(in crate::functions) use print::write_offset;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

const WEEKDAYS: [&str; 7] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
];

/// A number that describes a point in time, largest first.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Era,
    Century,
    YearOfEra,
    Year,
    WeekYear,
    Month,
    Week,
    DayOfYear,
    DayOfMonth,
    DayOfWeek,
    HalfDay,
    /// 0 to 23.
    Hour,
    /// 1 to 24.
    ClockHour,
    /// 0 to 11.
    HourOfHalfDay,
    /// 1 to 12.
    ClockHourOfHalfDay,
    Minute,
    Second,
    Millisecond,
}

impl Field {
    const COUNT: usize = Self::Millisecond as usize + 1;

    /// The names of the field's values, and the value that has the first.
    fn names(self) -> (&'static [&'static str], i64) {
        match self {
            Self::Era => (&["BC", "AD"], 0),
            Self::HalfDay => (&["AM", "PM"], 0),
            Self::Month => (&MONTHS, 1),
            _ => (&WEEKDAYS, 1),
        }
    }
}

fn abbreviation(name: &str) -> &str {
    name.get(..3).unwrap_or(name)
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Literal(char),
    /// Printed with at least `width` digits, and parsed from at most `max_digits`.
    Number {
        field: Field,
        width: usize,
        max_digits: usize,
    },
    /// Two digits are a year of the hundred from `earliest` on. If `is_lenient`, other lengths
    /// are parsed as they stand.
    TwoDigitYear {
        field: Field,
        earliest: i64,
        is_lenient: bool,
    },
    Name {
        field: Field,
        is_full: bool,
    },
    /// Of a second. Digits past the millisecond are printed as zeros and dropped when parsed.
    Fraction {
        width: usize,
        max_digits: usize,
    },
    Offset {
        has_colon: bool,
    },
    ZoneId,
    ZoneName {
        is_full: bool,
    },
}

pub(in crate::functions) struct Pattern(Vec<Item>);

impl Pattern {
    pub fn has_zone(&self) -> bool {
        let is_zone = |item: &Item| {
            matches!(
                item,
                Item::Offset { .. } | Item::ZoneId | Item::ZoneName { .. }
            )
        };
        self.0.iter().any(is_zone)
    }
}
