//! Reads the fields of a point in time from text, by a pattern.

use sandbar_common::{Error, Result, bail, error};

use super::resolve::Fields;
use super::zone_names::PARSED_NAMES;
use super::{Field, Item, Pattern, abbreviation};
use crate::types::{Zone, Zoned};

impl Pattern {
    /// Refuses what can be printed but not parsed.
    pub fn for_parsing(self) -> Result<Self> {
        let has = |wanted: Field| {
            self.0.iter().any(|item| match item {
                Item::Number { field, .. }
                | Item::TwoDigitYear { field, .. }
                | Item::Name { field, .. } => *field == wanted,
                _ => false,
            })
        };
        let kinds = |fields: &[Field]| fields.iter().filter(|field| has(**field)).count();
        if self.0.contains(&Item::ZoneName { is_full: true }) {
            bail!(
                InvalidFunctionArgument,
                "The full name of a time zone cannot be parsed"
            );
        }
        let years = kinds(&[Field::YearOfEra, Field::Year, Field::WeekYear]);
        if has(Field::Century)
            || (has(Field::Era) && years == 0)
            || years > 1
            || kinds(&[Field::Hour, Field::ClockHour]) > 1
            || kinds(&[Field::HourOfHalfDay, Field::ClockHourOfHalfDay]) > 1
        {
            bail!(
                NotSupported,
                "Parsing a century, an era without a year, or two kinds of year or hour is not supported"
            );
        }
        Ok(self)
    }

    /// Text that names no zone is in `default_zone`.
    pub fn parse(&self, text: &str, default_zone: Zone) -> Result<Zoned> {
        let mut parser = Parser::new(text);
        let plain = parser.plain_items(&self.0);
        if !self.0[plain..]
            .iter()
            .all(|item| parser.item(*item).is_some())
        {
            return Err(parser.malformed());
        }
        parser.finish(default_zone)
    }
}

/// A method that finds no match gives `None`.
#[derive(Clone)]
pub(super) struct Parser<'a> {
    text: &'a str,
    pub rest: &'a str,
    pub fields: Fields,
}

impl<'a> Parser<'a> {
    #[inline]
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            rest: text,
            fields: Fields::default(),
        }
    }

    pub fn malformed(&self) -> Error {
        let Self { text, rest, .. } = self;
        match rest.is_empty() {
            true => error!(
                InvalidFunctionArgument,
                "Invalid format: \"{text}\" is too short"
            ),
            false => error!(
                InvalidFunctionArgument,
                "Invalid format: \"{text}\" is malformed at \"{rest}\""
            ),
        }
    }

    pub fn finish(&self, default_zone: Zone) -> Result<Zoned> {
        if !self.rest.is_empty() {
            return Err(self.malformed());
        }
        let resolved = self.fields.resolve(default_zone);
        resolved.map_err(|error| error.context(format_args!("Cannot parse \"{}\"", self.text)))
    }

    /// Takes the leading items that are bare digits or an ASCII separator, as nearly all are, in
    /// one tight loop. Gives their number.
    #[inline]
    fn plain_items(&mut self, items: &[Item]) -> usize {
        /// So many digits cannot overflow.
        const SAFE_DIGITS: usize = 18;
        let (bytes, mut at, mut taken) = (self.rest.as_bytes(), 0, 0);
        for item in items {
            match *item {
                Item::Literal(wanted)
                    if wanted.is_ascii() && bytes.get(at) == Some(&(wanted as u8)) =>
                {
                    at += 1
                }
                Item::Number {
                    field,
                    max_digits: most @ ..=SAFE_DIGITS,
                    ..
                } if bytes.get(at).is_some_and(u8::is_ascii_digit) => {
                    let (mut value, end) = (0, bytes.len().min(at + most));
                    while at < end && bytes[at].is_ascii_digit() {
                        value = value * 10 + i64::from(bytes[at] - b'0');
                        at += 1;
                    }
                    self.fields.set(field, value);
                }
                _ => break,
            }
            taken += 1;
        }
        self.rest = &self.rest[at..];
        taken
    }

    fn item(&mut self, item: Item) -> Option<()> {
        match item {
            Item::Literal(character) => self.literal(character),
            Item::Number {
                field, max_digits, ..
            } => self.number(field, max_digits),
            Item::TwoDigitYear {
                field,
                earliest,
                is_lenient,
            } => self.two_digit_year(field, earliest, is_lenient),
            Item::Name { field, .. } => self.name(field),
            Item::Fraction { max_digits, .. } => self.fraction(1000, max_digits),
            Item::Offset { .. } => self.offset(),
            Item::ZoneId => self.zone_id(),
            Item::ZoneName { .. } => {
                let (name, id) = PARSED_NAMES
                    .iter()
                    .find(|(name, _)| self.rest.starts_with(name))?;
                self.rest = &self.rest[name.len()..];
                self.fields.zone = Zone::parse(id);
                Some(())
            }
        }
    }

    /// Matches in either case.
    pub fn literal(&mut self, expected: char) -> Option<()> {
        let matches =
            |found: char| found == expected || found.to_lowercase().eq(expected.to_lowercase());
        self.rest = self.rest.strip_prefix(matches)?;
        Some(())
    }

    /// Takes from `min` to `max` digits.
    pub fn digits(&mut self, min: usize, max: usize) -> Option<&'a [u8]> {
        let count = self
            .rest
            .bytes()
            .take(max)
            .take_while(u8::is_ascii_digit)
            .count();
        let (digits, rest) = self.rest.split_at(count);
        (count >= min).then(|| {
            self.rest = rest;
            digits.as_bytes()
        })
    }

    pub fn unsigned(&mut self, min_digits: usize, max_digits: usize) -> Option<i64> {
        let append = |value: i64, digit: &u8| {
            value
                .saturating_mul(10)
                .saturating_add((digit - b'0').into())
        };
        Some(self.digits(min_digits, max_digits)?.iter().fold(0, append))
    }

    fn sign(&mut self) -> Option<i64> {
        let sign = if self.rest.starts_with('-') { -1 } else { 1 };
        self.rest = self.rest.strip_prefix(['+', '-'])?;
        Some(sign)
    }

    pub fn number(&mut self, field: Field, max_digits: usize) -> Option<()> {
        let sign = match field {
            Field::Year | Field::WeekYear => self.sign().unwrap_or(1),
            _ => 1,
        };
        let value = sign * self.unsigned(1, max_digits)?;
        self.fields.set(field, value);
        Some(())
    }

    fn two_digit_year(&mut self, field: Field, earliest: i64, is_lenient: bool) -> Option<()> {
        if is_lenient && self.rest.bytes().take_while(u8::is_ascii_digit).count() != 2 {
            return self.number(field, usize::MAX);
        }
        let year = earliest + (self.unsigned(2, 2)? - earliest).rem_euclid(100);
        self.fields.set(field, year);
        Some(())
    }

    /// A name is full or abbreviated, and capitalized or all in one case.
    fn name(&mut self, field: Field) -> Option<()> {
        let (names, first) = field.names();
        let is_next = |name: &&str| {
            self.rest.get(..name.len()).is_some_and(|found| {
                found.eq_ignore_ascii_case(name)
                    && (found == *name
                        || found.bytes().all(|letter| letter.is_ascii_lowercase())
                        || found.bytes().all(|letter| letter.is_ascii_uppercase()))
            })
        };
        let (name, value) = names.iter().zip(first..).find_map(|(name, value)| {
            Some((
                [*name, abbreviation(name)].into_iter().find(is_next)?,
                value,
            ))
        })?;
        self.rest = &self.rest[name.len()..];
        self.fields.set(field, value);
        Some(())
    }

    /// Reads the digits after a decimal point, as whole milliseconds of a unit of `unit_millis`.
    pub fn fraction(&mut self, unit_millis: i64, max_digits: usize) -> Option<()> {
        let mut place = unit_millis * 10;
        let mut tenths = 0;
        for digit in self.digits(1, max_digits)? {
            place /= 10;
            tenths += i64::from(digit - b'0') * place;
        }
        self.fields.set(Field::Millisecond, tenths / 10);
        Some(())
    }

    /// `Z`, or hours with optional minutes and seconds, with colons or without.
    pub fn offset(&mut self) -> Option<()> {
        let mut seconds = 0;
        if self.literal('Z').is_none() {
            let sign = self.sign()?;
            seconds = sign * 3600 * self.unsigned(2, 2).filter(|hours| *hours < 24)?;
            let has_colons = self.rest.starts_with(':');
            for unit in [60, 1] {
                let continues = match has_colons {
                    true => self.literal(':').is_some(),
                    false => self.rest.starts_with(|c: char| c.is_ascii_digit()),
                };
                if continues {
                    seconds += sign * unit * self.unsigned(2, 2).filter(|value| *value < 60)?;
                }
            }
        }
        self.fields.offset_seconds = Some(seconds);
        Some(())
    }

    /// The longest id of a region that comes next.
    pub fn zone_id(&mut self) -> Option<()> {
        const LONGEST_ID: usize = 32;
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
        let rest =
            Some(self.rest).filter(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))?;
        let longest = rest.bytes().take(LONGEST_ID).take_while(is_part).count();
        let (zone, length) = (2..=longest)
            .rev()
            .find_map(|length| Some((Zone::parse(&rest[..length])?, length)))?;
        self.rest = &rest[length..];
        self.fields.zone = Some(zone);
        Some(())
    }
}
