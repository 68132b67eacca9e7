//! Translates anchors, and what follows a backslash outside a class.

use sandbar_common::Result;

use super::syntax::{Texts, Translator, invalid};

/// What `\b` takes for a letter. `\w` itself is ASCII.
const WORD: &str = r"[\w²³¹¼½¾--\x{200C}\x{200D}]";

impl Translator<'_> {
    /// A final line feed ends the last line, and starts no new one.
    pub fn line_anchor(&mut self, anchor: char, multiline: bool) {
        let (ordinary, exact) = match (anchor, multiline) {
            ('^', false) => (r"\A", r"\A"),
            ('^', true) => ("(?m:^)", r"(?:\A|(?<=\n)(?!\z))"),
            (_, false) => (r"\z", r"(?=\n?\z)"),
            (_, true) => ("(?m:$)", "(?m:$)"),
        };
        self.out.minds_final_line_feed |= ordinary != exact;
        self.emit(if self.texts == Texts::All {
            exact
        } else {
            ordinary
        });
    }

    fn word_boundary(&mut self, is_boundary: bool) {
        self.out.minds_non_ascii = true;
        let regex = match (self.texts, is_boundary) {
            (Texts::Ordinary, true) => r"\b".to_owned(),
            (Texts::Ordinary, false) => r"\B".to_owned(),
            (Texts::All, true) => format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))"),
            (Texts::All, false) => format!("(?:(?<={WORD})(?={WORD})|(?<!{WORD})(?!{WORD}))"),
        };
        self.emit(&regex);
    }

    pub fn escape(&mut self) -> Result<bool> {
        if self.eat("A") {
            self.emit(r"\A");
        } else if self.eat("z") {
            self.emit(r"\z");
        } else if self.eat("Z") {
            self.line_anchor('$', false);
        } else if self.eat("b") {
            self.word_boundary(true);
        } else if self.eat("B") {
            self.word_boundary(false);
        } else if self.eat("G") {
            self.out.needs_backtracking = true;
            self.emit(r"\G");
        } else if let Some(group) = self.back_reference()? {
            self.out.needs_backtracking = true;
            let flag = if self.flags.ignore_case { "i" } else { "" };
            self.emit(&format!(r"(?{flag}:\{group})"));
            // Repeating it is exact, even where the group is empty.
            return Ok(false);
        } else {
            match self.named_class()? {
                Some(members) => self.emit(&format!("[{members}]")),
                None => {
                    let character = self.escaped_character()?;
                    self.literal(character);
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    fn back_reference(&mut self) -> Result<Option<usize>> {
        let groups = self.out.groups.len();
        let group = if self.eat("k<") {
            let name = self
                .until(">")
                .ok_or_else(|| invalid("a group name is not closed"))?;
            let is_named = |group: &Option<String>| group.as_deref() == Some(name);
            let position = self.out.groups.iter().position(is_named);
            position.map(|index| index + 1).or(name.parse().ok())
        } else {
            let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &self.rest[..self.rest.len() - rest.len()];
            // Any other number is a character in octal.
            let is_group = |number: &usize| !digits.starts_with('0') && *number <= groups.max(9);
            let Some(number) = digits.parse().ok().filter(is_group) else {
                return Ok(None);
            };
            self.rest = rest;
            Some(number)
        };
        match group {
            Some(group) if (1..=groups).contains(&group) => Ok(Some(group)),
            _ => Err(invalid("a back reference names no earlier group")),
        }
    }
}
