//! Compiles the three format languages.

use sandbar_common::{Result, bail};

use super::Field::*;
use super::{Field, Item, Pattern};

fn two_digit_year(earliest: i64) -> Item {
    Item::TwoDigitYear {
        field: Year,
        earliest,
        is_lenient: false,
    }
}

fn number(field: Field, width: usize) -> Item {
    let natural = match field {
        Century | DayOfWeek => 1,
        DayOfYear => 3,
        _ => 2,
    };
    Item::Number {
        field,
        width,
        max_digits: width.max(natural),
    }
}

fn name(field: Field, is_full: bool) -> Item {
    Item::Name { field, is_full }
}

impl Pattern {
    fn new(items: Vec<Item>) -> Result<Self> {
        if items.is_empty() {
            bail!(InvalidFunctionArgument, "A date format cannot be empty");
        }
        Ok(Self(items))
    }

    /// The language of `date_format` and `date_parse`: `%Y-%m-%d %H:%i:%s`.
    pub fn mysql(format: &str) -> Result<Self> {
        let mut items = Vec::new();
        let mut characters = format.chars();
        while let Some(character) = characters.next() {
            if character != '%' {
                items.push(Item::Literal(character));
                continue;
            }
            match characters.next() {
                Some('r') => items.extend(Self::mysql("%h:%i:%s %p")?.0),
                Some('T') => items.extend(Self::mysql("%H:%i:%s")?.0),
                Some(specifier) => items.push(mysql_item(specifier)?),
                None => {}
            }
        }
        Self::new(items)
    }

    /// The language of `format_datetime` and `parse_datetime`: `yyyy-MM-dd'T'HH:mm:ss`.
    pub fn joda(format: &str, current_year: i64) -> Result<Self> {
        let mut items = Vec::new();
        let mut is_quoted = false;
        let mut rest = format;
        while let Some(character) = rest.chars().next() {
            let mut length = character.len_utf8();
            if rest.starts_with("''") {
                items.push(Item::Literal('\''));
                length = 2;
            } else if character == '\'' {
                is_quoted = !is_quoted;
            } else if is_quoted || !character.is_ascii_alphabetic() {
                items.push(Item::Literal(character));
            } else {
                let after = rest.trim_start_matches(character);
                length = rest.len() - after.len();
                items.push(joda_item(
                    character,
                    length,
                    starts_with_number(after),
                    current_year,
                )?);
            }
            rest = &rest[length..];
        }
        Self::new(items)
    }

    /// The language of `to_char`, `to_date` and `to_timestamp`: `yyyy/mm/dd hh24:mi:ss`.
    pub fn teradata(format: &str) -> Result<Self> {
        let specifiers = [
            ("yyyy", number(Year, 4)),
            ("yy", two_digit_year(2000)),
            ("mm", number(Month, 2)),
            ("dd", number(DayOfMonth, 2)),
            ("hh24", number(Hour, 2)),
            ("hh", number(HourOfHalfDay, 2)),
            ("mi", number(Minute, 2)),
            ("ss", number(Second, 2)),
        ];
        let mut items = Vec::new();
        let mut rest = format;
        while let Some(character) = rest.chars().next() {
            let (length, item) = match specifiers.iter().find(|(text, _)| rest.starts_with(text)) {
                Some((text, item)) => (text.len(), *item),
                None if " \r\n\t-/,.;:".contains(character) => (1, Item::Literal(character)),
                None => bail!(
                    InvalidFunctionArgument,
                    "Invalid date format '{format}' at '{rest}'. \
                     Its specifiers are yyyy, yy, mm, dd, hh24, hh, mi and ss"
                ),
            };
            items.push(item);
            rest = &rest[length..];
        }
        Self::new(items)
    }
}

fn mysql_item(specifier: char) -> Result<Item> {
    Ok(match specifier {
        'a' => name(DayOfWeek, false),
        'b' => name(Month, false),
        'c' => number(Month, 1),
        'd' => number(DayOfMonth, 2),
        'e' => number(DayOfMonth, 1),
        'f' => Item::Fraction {
            width: 6,
            max_digits: 9,
        },
        'H' => number(Hour, 2),
        'h' | 'I' => number(ClockHourOfHalfDay, 2),
        'i' => number(Minute, 2),
        'j' => number(DayOfYear, 3),
        'k' => number(Hour, 1),
        'l' => number(ClockHourOfHalfDay, 1),
        'M' => name(Month, true),
        'm' => number(Month, 2),
        'p' => name(HalfDay, true),
        'S' | 's' => number(Second, 2),
        'v' => number(Week, 2),
        'W' => name(DayOfWeek, true),
        'x' => number(WeekYear, 4),
        'Y' => number(Year, 4),
        'y' => two_digit_year(1970),
        'D' | 'U' | 'u' | 'V' | 'w' | 'X' => {
            bail!(
                InvalidFunctionArgument,
                "%{specifier} is not supported in a date format"
            )
        }
        other => Item::Literal(other),
    })
}

/// The item for `count` times `letter`. A year that another number follows leaves it its digits.
fn joda_item(letter: char, count: usize, precedes_number: bool, current_year: i64) -> Result<Item> {
    let year = |field| match count {
        2 => Item::TwoDigitYear {
            field: if field == WeekYear { WeekYear } else { Year },
            earliest: current_year - 80,
            is_lenient: !precedes_number,
        },
        _ => Item::Number {
            field,
            width: count,
            max_digits: if precedes_number { count } else { count.max(9) },
        },
    };
    Ok(match letter {
        'G' => name(Era, true),
        'C' => number(Century, count),
        'Y' => year(YearOfEra),
        'y' => year(Year),
        'x' => year(WeekYear),
        'M' if count >= 3 => name(Month, count > 3),
        'M' => number(Month, count),
        'w' => number(Week, count),
        'D' => number(DayOfYear, count),
        'd' => number(DayOfMonth, count),
        'E' => name(DayOfWeek, count > 3),
        'e' => number(DayOfWeek, count),
        'a' => name(HalfDay, true),
        'H' => number(Hour, count),
        'k' => number(ClockHour, count),
        'K' => number(HourOfHalfDay, count),
        'h' => number(ClockHourOfHalfDay, count),
        'm' => number(Minute, count),
        's' => number(Second, count),
        'S' => Item::Fraction {
            width: count,
            max_digits: count,
        },
        'z' => Item::ZoneName { is_full: count > 3 },
        'Z' if count > 2 => Item::ZoneId,
        'Z' => Item::Offset {
            has_colon: count == 2,
        },
        _ => bail!(
            InvalidFunctionArgument,
            "'{letter}' has no meaning in a date format; put it in single quotes to print it"
        ),
    })
}

fn starts_with_number(format: &str) -> bool {
    format.starts_with(|letter| "CxyYMwDdeHkKhmsS".contains(letter)) && !format.starts_with("MMM")
}
