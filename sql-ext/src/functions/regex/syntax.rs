//! Translates Trino's regular expressions (Java's syntax, as its Joni engine reads it) into the
//! syntax of Rust's engines.
//!
//! Flags are resolved here, so every atom of the output stands alone and can take a quantifier.

use std::fmt::Write;

use sandbar_common::{Error, Result, bail, error};

const MAX_DEPTH: usize = 50;
const MAX_GROUPS: usize = 1000;
const MAX_REPETITIONS: u32 = 100_000;

/// Pairs of letters that equal one character when case is ignored.
const LIGATURES: [([char; 2], char); 5] = [
    (['s', 's'], 'ß'),
    (['f', 'f'], 'ﬀ'),
    (['f', 'i'], 'ﬁ'),
    (['f', 'l'], 'ﬂ'),
    (['s', 't'], 'ﬆ'),
];

/// Which texts a translation has to be right for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Texts {
    All,
    /// All but those that [`Translation`] names. This spares most patterns any look-around.
    Ordinary,
}

#[derive(Default)]
pub(super) struct Translation {
    pub regex: String,
    /// The name of each capturing group, from group 1 on.
    pub groups: Vec<Option<String>>,
    pub needs_backtracking: bool,
    /// A text that ends in a line feed is not ordinary.
    pub minds_final_line_feed: bool,
    /// A text that is not ASCII is not ordinary.
    pub minds_non_ascii: bool,
    /// As in `(a*)+`. Engines agree on whether such a loop matches, but not on what.
    pub repeats_empty_match: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub ignore_case: bool,
    /// Inside a look-behind, which has to be of one length.
    pub looks_behind: bool,
    multiline: bool,
    dot_all: bool,
    comments: bool,
}

pub(super) struct Translator<'a> {
    pub rest: &'a str,
    pub out: Translation,
    pub texts: Texts,
    pub flags: Flags,
    depth: usize,
}

pub(super) fn translate(pattern: &str, texts: Texts) -> Result<Translation> {
    let mut translator = Translator {
        rest: pattern,
        out: Translation::default(),
        texts,
        flags: Flags::default(),
        depth: 0,
    };
    translator.alternatives()?;
    if !translator.rest.is_empty() {
        return Err(invalid("a closing parenthesis has no opening one"));
    }
    Ok(translator.out)
}

pub(super) fn invalid(reason: &str) -> Error {
    error!(
        InvalidFunctionArgument,
        "Invalid regular expression: {reason}"
    )
}

/// The methods that translate a part of the pattern return whether it can match the empty string.
impl<'a> Translator<'a> {
    pub fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// Takes the text before `end`, and `end` too.
    pub fn until(&mut self, end: &str) -> Option<&'a str> {
        let (text, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(text)
    }

    fn rest_or_until(&mut self, end: &str) -> &'a str {
        self.until(end)
            .unwrap_or_else(|| std::mem::take(&mut self.rest))
    }

    pub fn emit(&mut self, regex: &str) {
        self.out.regex.push_str(regex);
    }

    pub fn emit_character(&mut self, character: char) {
        if character.is_ascii_alphanumeric() {
            self.out.regex.push(character);
        } else {
            let _ = write!(self.out.regex, r"\x{{{:X}}}", u32::from(character));
        }
    }

    pub fn nested<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        ensure_shallow(self.depth)?;
        let result = part(self);
        self.depth -= 1;
        result
    }

    fn alternatives(&mut self) -> Result<bool> {
        let mut can_be_empty = self.sequence()?;
        while self.eat("|") {
            self.emit("|");
            can_be_empty |= self.sequence()?;
        }
        Ok(can_be_empty)
    }

    fn sequence(&mut self) -> Result<bool> {
        let mut can_be_empty = true;
        loop {
            self.skip_comments()?;
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                return Ok(can_be_empty);
            }
            if self.eat(r"\Q") {
                let mut quoted = self.rest_or_until(r"\E").chars();
                let Some(last) = quoted.next_back() else {
                    continue;
                };
                can_be_empty &= quoted.as_str().is_empty();
                quoted.for_each(|character| self.literal(character));
                let start = self.out.regex.len();
                self.literal(last);
                can_be_empty &= self.quantifiers(start, false)?;
            } else {
                let start = self.out.regex.len();
                let atom_can_be_empty = self.atom()?;
                can_be_empty &= self.quantifiers(start, atom_can_be_empty)?;
            }
        }
    }

    fn skip_comments(&mut self) -> Result<()> {
        loop {
            if self.flags.comments {
                self.rest = self
                    .rest
                    .trim_start_matches([' ', '\t', '\n', '\r', '\x0C']);
            }
            if self.flags.comments && self.eat("#") {
                self.rest_or_until("\n");
            } else if self.eat("(?#") {
                self.until(")")
                    .ok_or_else(|| invalid("a comment is not closed"))?;
            } else {
                return Ok(());
            }
        }
    }

    /// Applies the quantifiers that follow to the output from `start` on.
    fn quantifiers(&mut self, start: usize, mut can_be_empty: bool) -> Result<bool> {
        for stacked in 0.. {
            self.skip_comments()?;
            let Some((min, max, rest)) = quantifier(self.rest) else {
                break;
            };
            self.rest = rest;
            ensure_shallow(stacked)?;
            if max.unwrap_or(min) > MAX_REPETITIONS {
                return Err(invalid("a repetition count is too large"));
            }
            if max.is_some_and(|max| max < min) {
                return Err(invalid(
                    "a repetition's upper bound is below its lower bound",
                ));
            }
            self.out.repeats_empty_match |= can_be_empty && max.is_none_or(|max| max > 1);
            if stacked > 0 || can_be_empty {
                self.out.regex.insert_str(start, "(?:");
                self.emit(")");
            }
            let max = max.map_or_else(String::new, |max| max.to_string());
            self.emit(&format!("{{{min},{max}}}"));
            if self.eat("?") {
                self.emit("?");
            } else if self.eat("+") {
                self.out.needs_backtracking = true;
                self.out.regex.insert_str(start, "(?>");
                self.emit(")");
            }
            can_be_empty |= min == 0;
        }
        Ok(can_be_empty)
    }

    fn atom(&mut self) -> Result<bool> {
        if quantifier(self.rest).is_some() {
            return Err(invalid("a quantifier has nothing to repeat"));
        }
        let start = self.out.regex.len();
        match self.next() {
            None => return Ok(true),
            Some('(') => return self.nested(Self::group),
            Some('\\') => return self.escape(),
            Some(anchor @ ('^' | '$')) => {
                self.line_anchor(anchor, self.flags.multiline);
                return Ok(true);
            }
            Some('.') if self.flags.dot_all => self.emit("(?s:.)"),
            Some('.') => self.emit("."),
            Some('[') => {
                self.class()?;
                self.apply_case_to_class(start);
            }
            Some(character) => match self.ligature(character) {
                Some(regex) => self.emit(&regex),
                None => self.literal(character),
            },
        }
        Ok(false)
    }

    pub fn apply_case(&mut self, start: usize) {
        if self.flags.ignore_case {
            self.out.regex.insert_str(start, "(?i:");
            self.emit(")");
        }
    }

    pub fn literal(&mut self, character: char) {
        let start = self.out.regex.len();
        self.emit_character(character);
        // Joni does not take these two for cases of one letter.
        match character {
            'ß' if self.flags.ignore_case => {
                self.out.regex.insert_str(start, "(?:");
                return self.emit("|(?i:ss))");
            }
            'ẞ' => return,
            _ => {}
        }
        let upper = character.to_uppercase();
        if self.flags.ignore_case && upper.len() > 1 {
            self.emit("|");
            upper.for_each(|letter| self.emit_character(letter));
        }
        self.apply_case(start);
    }

    /// Takes the next letter too if the two can be written as one.
    fn ligature(&mut self, first: char) -> Option<String> {
        let mut after = self.rest.chars();
        let pair = [first, after.next()?].map(|letter| letter.to_ascii_lowercase());
        let (_, ligature) = LIGATURES.iter().find(|(letters, _)| *letters == pair)?;
        if !self.flags.ignore_case || quantifier(after.as_str()).is_some() {
            return None;
        }
        self.out.minds_non_ascii = true;
        (self.texts == Texts::All).then(|| {
            self.rest = after.as_str();
            let flag = if *ligature == 'ß' { "-i" } else { "i" };
            format!("(?i:{}{}|(?{flag}:{ligature}))", pair[0], pair[1])
        })
    }

    fn group(&mut self) -> Result<bool> {
        let outer_flags = self.flags;
        let special = ["?=", "?!", "?<=", "?<!", "?>"]
            .into_iter()
            .find(|kind| self.eat(kind));
        let mut is_closed = true;
        if let Some(kind) = special {
            self.out.needs_backtracking = true;
            self.flags.looks_behind |= kind.starts_with("?<");
            self.emit(&format!("({kind}"));
        } else if self.eat("?<") {
            self.named_group(">")?;
        } else if self.eat("?'") {
            self.named_group("'")?;
        } else if self.eat("?") {
            // Flags with no colon make a group of all that follows them, alternatives included.
            is_closed = self.set_flags()? == ':';
            self.emit("(?:");
        } else {
            self.capture(None)?;
        }
        let can_be_empty = self.alternatives()?;
        if is_closed && !self.eat(")") {
            return Err(invalid("a parenthesis is not closed"));
        }
        self.emit(")");
        self.flags = outer_flags;
        Ok(can_be_empty || special.is_some_and(|kind| kind != "?>"))
    }

    fn named_group(&mut self, end: &str) -> Result<()> {
        let is_name = |name: &&str| name.starts_with(|c: char| c.is_alphabetic() || c == '_');
        let name = self.until(end).filter(is_name);
        let name = Some(
            name.ok_or_else(|| invalid("a group has no valid name"))?
                .to_owned(),
        );
        if self.out.groups.contains(&name) {
            return Err(invalid("two groups have the same name"));
        }
        self.capture(name)
    }

    fn capture(&mut self, name: Option<String>) -> Result<()> {
        if self.out.groups.len() == MAX_GROUPS {
            bail!(
                NotSupported,
                "A regular expression can capture at most {MAX_GROUPS} groups"
            );
        }
        self.out.groups.push(name);
        self.emit("(");
        Ok(())
    }

    /// Returns the character that ends the flags.
    fn set_flags(&mut self) -> Result<char> {
        let mut is_on = true;
        loop {
            match self.next() {
                Some(end @ (':' | ')')) => return Ok(end),
                Some('-') => is_on = false,
                Some('i') => self.flags.ignore_case = is_on,
                Some('m') => self.flags.multiline = is_on,
                Some('s') => self.flags.dot_all = is_on,
                Some('x') => self.flags.comments = is_on,
                _ => return Err(invalid("the flags of a group must be among i, m, s and x")),
            }
        }
    }
}

fn ensure_shallow(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(
            NotSupported,
            "A regular expression can nest at most {MAX_DEPTH} levels deep"
        );
    }
    Ok(())
}

/// The bounds of the quantifier that starts `text`, and the text after it. A brace that starts no
/// quantifier is an ordinary character.
fn quantifier(text: &str) -> Option<(u32, Option<u32>, &str)> {
    let number = |digits: &str| (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX));
    let rest = text.get(1..)?;
    match text.as_bytes()[0] {
        b'*' => Some((0, None, rest)),
        b'+' => Some((1, None, rest)),
        b'?' => Some((0, Some(1), rest)),
        b'{' => {
            let (bounds, rest) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ',')?);
            let (min, max) = bounds.split_once(',').unwrap_or((bounds, bounds));
            let rest = rest.strip_prefix('}').filter(|_| !max.contains(','))?;
            Some((number(min)?, number(max), rest))
        }
        _ => None,
    }
}
