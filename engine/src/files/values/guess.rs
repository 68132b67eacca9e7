//! What the sampled values of a column have in common.

use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Result, bail};
use sandbar_sql_ext::time::{UTC, timestamp_type};

use super::moments::{FORMATS, Moment};
use super::numbers::{Extent, Numbers};

const MAX_EXAMPLE_BYTES: usize = 60;

#[derive(Clone, Default)]
pub(in crate::files) struct Guess {
    has_values: bool,
    has_non_boolean: bool,
    /// For each of [`Numbers::ALL`].
    numbers: [Extent; 3],
    moments: Moments,
    /// A value with a separator, or a date that is not ISO's, to show in a message.
    example: String,
}

#[derive(Clone, Default)]
struct Moments {
    is_ruled_out: bool,
    /// The formats that read every date which is not ISO's. `None` until there is such a date.
    formats: Option<Vec<&'static str>>,
    has_time: bool,
    has_zone: bool,
    has_time_without_zone: bool,
    is_finer_than_micros: bool,
}

impl Guess {
    pub fn observe(&mut self, text: &str, date_format: Option<&str>) {
        let text = text.trim_ascii();
        if text.is_empty() {
            return;
        }
        self.has_values = true;
        self.has_non_boolean |= !is_boolean(text);
        let mut buffer = String::new();
        for (style, extent) in Numbers::ALL.into_iter().zip(&mut self.numbers) {
            if !extent.is_ruled_out {
                extent.observe(style.plain(text, &mut buffer));
            }
        }
        if !self.moments.is_ruled_out {
            self.moments.observe(text, date_format);
        }
        let is_odd = self.moments.formats.is_some() || text.contains([',', '.']);
        if is_odd && self.example.is_empty() {
            self.example = text[..text.floor_char_boundary(MAX_EXAMPLE_BYTES)].to_owned();
        }
    }

    /// Whether every value is a boolean, a number or a date, in some spelling.
    pub fn is_typed(&self) -> bool {
        let is_number = self.numbers.iter().any(|it| it.data_type().is_some());
        self.has_values && (!self.has_non_boolean || is_number || !self.moments.is_ruled_out)
    }

    /// The decimal separator that the values prove, if they do.
    pub fn separator(&self) -> Option<Numbers> {
        let [_, point, comma] = &self.numbers;
        match (point.is_ruled_out, comma.is_ruled_out) {
            (false, true) if point.has_point => Some(Numbers::Point),
            (true, false) if comma.has_point => Some(Numbers::Comma),
            _ => None,
        }
    }

    /// How the numbers are spelled, where the call and the other columns do not say.
    pub(super) fn numbers(&self, column: &str, may_have_comma: bool) -> Result<Numbers> {
        let has_point = self.numbers[Numbers::Plain as usize].has_point;
        let mark = match self.numbers.map(|extent| !extent.is_ruled_out) {
            [false, true, true] => "comma",
            [true, _, true] if has_point && may_have_comma => "point",
            [false, true, false] => return Ok(Numbers::Point),
            _ => return Ok(Numbers::Plain),
        };
        bail!(
            BadFile,
            "In column '{column}', the {mark} of '{}' may mark thousands or decimals. Pass \
             decimal_separator => '.' or ',', or types => '{column} varchar'",
            self.example
        )
    }

    /// The format of the dates that are not ISO's.
    pub(super) fn date_format(&self, column: &str) -> Result<Option<&'static str>> {
        let moments = &self.moments;
        let formats = moments.formats.as_deref().filter(|_| !moments.is_ruled_out);
        let problem = match formats.unwrap_or_default() {
            [] => return Ok(None),
            [_, _, ..] => "the day or the month may come first",
            [format, ..] if format.ends_with("%y") => "the year has two digits",
            [format, ..] => return Ok(Some(format)),
        };
        bail!(
            BadFile,
            "In column '{column}', '{}' is ambiguous: {problem}. Pass date_format => '{}', or \
             types => '{column} varchar'",
            self.example,
            formats.unwrap_or_default().join("' or '")
        )
    }

    /// Whether the column is one of dates or timestamps, however it may also be read.
    pub(super) fn moment_type(&self) -> Option<DataType> {
        let moments = &self.moments;
        if !self.has_values || moments.is_ruled_out || moments.is_finer_than_micros {
            return None;
        }
        match (moments.has_time, moments.has_zone) {
            (false, _) => Some(DataType::Date32),
            (true, false) => Some(timestamp_type(None)),
            (true, true) => (!moments.has_time_without_zone).then(|| timestamp_type(Some(UTC))),
        }
    }

    pub(super) fn is_boolean(&self) -> bool {
        self.has_values && !self.has_non_boolean
    }

    pub(super) fn number_type(&self, style: Numbers) -> Option<DataType> {
        self.numbers[style as usize].data_type()
    }

    /// JSON says itself whether a value is a string, and a string of digits stays one.
    pub fn keep_only_moments(&mut self) {
        self.has_non_boolean = true;
        for extent in &mut self.numbers {
            extent.is_ruled_out = true;
        }
    }
}

impl Moments {
    fn observe(&mut self, text: &str, date_format: Option<&str>) {
        let found = match Moment::parse(text, date_format) {
            None if date_format.is_none() => self.narrow(text),
            found => found,
        };
        let Some(moment) = found else {
            self.is_ruled_out = true;
            return;
        };
        self.has_time |= moment.has_time();
        self.has_zone |= moment.has_zone();
        self.has_time_without_zone |= moment.has_time() && !moment.has_zone();
        self.is_finer_than_micros |= moment.is_finer_than_micros();
    }

    fn narrow<'a>(&mut self, text: &'a str) -> Option<Moment<'a>> {
        let mut first: Option<Moment<'a>> = None;
        let formats = self.formats.get_or_insert_with(|| FORMATS.into());
        formats.retain(|format| {
            let Some(moment) = Moment::parse(text, Some(format)) else {
                return false;
            };
            first.get_or_insert(moment);
            true
        });
        first
    }
}

pub(super) fn is_boolean(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}
