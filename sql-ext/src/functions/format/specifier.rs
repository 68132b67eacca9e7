//! Reads a format string: text and `%[argument$][flags][width][.precision]conversion`.

use sandbar_common::{Error, Result, error};

use super::write_field;
use crate::functions::kernel::limit_growth;

pub(super) enum Piece {
    Text(String),
    /// The argument's index, from 0.
    Argument(usize, Specifier),
}

pub(super) struct Specifier {
    flags: String,
    pub width: usize,
    pub precision: Option<usize>,
    /// In lower case.
    pub conversion: char,
    pub is_upper_case: bool,
    /// The letter after `%t`.
    pub time_field: char,
}

pub(super) fn invalid(reason: &str) -> Error {
    error!(InvalidFunctionArgument, "Invalid format string: {reason}")
}

pub(super) fn parse(format: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let (mut next_argument, mut previous_argument) = (0, None);
    let (mut rest, mut padding) = (format, 0usize);
    while let Some((text, after)) = rest.split_once('%') {
        pieces.push(Piece::Text(text.to_owned()));
        rest = after;
        let position = argument_position(&mut rest);
        let specifier =
            Specifier::read(&mut rest).ok_or_else(|| invalid("it ends inside a specifier"))?;
        if !specifier.is_valid() || position == Some(0) {
            return Err(invalid(&format!(
                "%{} is not a valid specifier",
                &after[..after.len() - rest.len()]
            )));
        }
        padding = padding.saturating_add(specifier.width.max(specifier.precision.unwrap_or(0)));
        limit_growth(padding)?;
        if matches!(specifier.conversion, '%' | 'n') {
            let mut text = String::new();
            write_field(
                &mut text,
                &specifier,
                if specifier.conversion == 'n' {
                    "\n"
                } else {
                    "%"
                },
            );
            pieces.push(Piece::Text(text));
            continue;
        }
        let argument = if specifier.has('<') {
            previous_argument.ok_or_else(|| invalid("%< has no argument before it"))?
        } else {
            next_argument += usize::from(position.is_none());
            position.unwrap_or(next_argument) - 1
        };
        previous_argument = Some(argument);
        pieces.push(Piece::Argument(argument, specifier));
    }
    pieces.push(Piece::Text(rest.to_owned()));
    Ok(pieces)
}

fn take_while<'a>(rest: &mut &'a str, is_wanted: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !is_wanted(c)).unwrap_or(rest.len()));
    taken
}

fn number(rest: &mut &str) -> Option<usize> {
    let digits = take_while(rest, |c| c.is_ascii_digit());
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn argument_position(rest: &mut &str) -> Option<usize> {
    let mut after = *rest;
    let position = number(&mut after)?;
    *rest = after.strip_prefix('$')?;
    Some(position)
}

impl Specifier {
    fn read(rest: &mut &str) -> Option<Self> {
        let flags = take_while(rest, |c| "-#+ 0,(<".contains(c)).to_owned();
        let width = number(rest).unwrap_or(0);
        let mut precision = None;
        if let Some(mut after) = rest.strip_prefix('.') {
            precision = Some(number(&mut after)?);
            *rest = after;
        }
        let mut letters = rest.chars();
        let letter = letters.next()?;
        let conversion = letter.to_ascii_lowercase();
        let time_field = if conversion == 't' {
            letters.next()?
        } else {
            ' '
        };
        *rest = letters.as_str();
        Some(Self {
            flags,
            width,
            precision,
            conversion,
            is_upper_case: letter != conversion,
            time_field,
        })
    }

    pub fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn is_valid(&self) -> bool {
        let (allowed_flags, has_precision, has_upper_case) = match self.conversion {
            'b' | 'h' | 's' => ("-<", true, true),
            'c' | 't' => ("-<", false, true),
            'd' => ("-+ 0,(<", false, false),
            'o' => ("-#0<", false, false),
            'x' => ("-#0<", false, true),
            'a' => ("-#+ 0<", true, true),
            'e' => ("-#+ 0(<", true, true),
            'f' => ("-#+ 0,(<", true, false),
            'g' => ("-+ 0,(<", true, true),
            '%' => ("-", false, false),
            'n' if self.width == 0 => ("", false, false),
            _ => return false,
        };
        let excludes = |one, other| !(self.has(one) && self.has(other));
        self.flags
            .chars()
            .all(|flag| allowed_flags.contains(flag) && self.flags.matches(flag).count() == 1)
            && (has_precision || self.precision.is_none())
            && (has_upper_case || !self.is_upper_case)
            && (self.width > 0 || !self.flags.contains(['-', '0']))
            && excludes('+', ' ')
            && excludes('-', '0')
    }
}
