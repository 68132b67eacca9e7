//! The replacement text of `regexp_replace`: `$1`, `${name}`, and `\` before a plain character.

use sandbar_common::{Result, error};

use super::matcher::{Match, Pattern};

enum Piece {
    Text(String),
    Group(usize),
}

pub(super) struct Replacement(Vec<Piece>);

impl Replacement {
    pub fn parse(replacement: &str, pattern: &Pattern) -> Result<Self> {
        let invalid = |reason| {
            error!(
                InvalidFunctionArgument,
                "Invalid replacement '{replacement}': {reason}"
            )
        };
        let mut pieces = Vec::new();
        let mut characters = replacement.chars();
        while let Some(mut character) = characters.next() {
            if character == '$' {
                let (group, rest) = group_reference(characters.as_str(), pattern)
                    .ok_or_else(|| invalid("$ must be followed by a group of the pattern"))?;
                pieces.push(Piece::Group(group));
                characters = rest.chars();
                continue;
            }
            if character == '\\' {
                character = characters
                    .next()
                    .ok_or_else(|| invalid("it ends in a backslash"))?;
            }
            match pieces.last_mut() {
                Some(Piece::Text(text)) => text.push(character),
                _ => pieces.push(Piece::Text(character.into())),
            }
        }
        Ok(Self(pieces))
    }

    pub fn last_group(&self) -> usize {
        let group = |piece: &Piece| match piece {
            Piece::Text(_) => 0,
            Piece::Group(group) => *group,
        };
        self.0.iter().map(group).max().unwrap_or(0)
    }

    /// The texts that together replace a match.
    pub fn pieces<'a>(&'a self, found: &'a Match<'a, 'a>) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.as_str(),
            Piece::Group(group) => found.group(*group).unwrap_or_default(),
        })
    }
}

/// A number takes as many digits as still name a group: with one group, `$12` is `$1` and a 2.
fn group_reference<'a>(text: &'a str, pattern: &Pattern) -> Option<(usize, &'a str)> {
    if let Some(text) = text.strip_prefix('{') {
        let (name, rest) = text.split_once('}').unwrap_or((text, ""));
        return Some((pattern.group_named(name)?, rest));
    }
    let mut group = 0;
    let mut reference = None;
    for (index, digit) in text.bytes().take_while(u8::is_ascii_digit).enumerate() {
        group = group * 10 + usize::from(digit - b'0');
        if group > pattern.groups() {
            break;
        }
        reference = Some((group, &text[index + 1..]));
    }
    reference
}
