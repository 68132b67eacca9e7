//! Translates character classes and escaped characters.

use regex_automata::meta::Regex;
use sandbar_common::{Result, bail};

use super::syntax::{Translator, invalid};

/// Complements are spelled out, because Joni ignores case after it negates and Rust before.
const SHORTHANDS: [(&str, &str); 6] = [
    ("d", "0-9"),
    ("D", r"\x00-\x2F\x3A-\x{10FFFF}"),
    ("s", r"\t-\r\x20"),
    ("S", r"\x00-\x08\x0E-\x1F\x21-\x{10FFFF}"),
    ("w", "0-9A-Z_a-z"),
    ("W", r"\x00-\x2F\x3A-\x40\x5B-\x5E\x60\x7B-\x{10FFFF}"),
];

/// Unlike Java's, Trino's POSIX classes cover all of Unicode.
fn posix_class(name: &str) -> Option<&'static str> {
    Some(match name {
        "alnum" => r"\p{Alphabetic}\p{Nd}",
        "alpha" => r"\p{Alphabetic}",
        "ascii" => r"\x00-\x7F",
        "blank" => r"\t\p{Zs}",
        "cntrl" => r"\p{Cc}",
        "digit" => r"\p{Nd}",
        "graph" => r"[^\p{White_Space}\p{Cc}\p{Cn}]",
        "lower" => r"\p{Lowercase}",
        "print" => r"[^\p{White_Space}\p{Cc}\p{Cn}]\p{Zs}",
        "punct" => r"\p{P}",
        "space" => r"\p{White_Space}",
        "upper" => r"\p{Uppercase}",
        "word" => r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}",
        "xdigit" => "0-9A-Fa-f",
        _ => return None,
    })
}

fn complement_if(is_negated: bool, members: &str) -> String {
    match is_negated {
        true => format!("[^{members}]"),
        false => members.to_owned(),
    }
}

enum Member {
    Character(char),
    Set,
}

impl Translator<'_> {
    /// Translates a class whose opening bracket has been read.
    pub fn class(&mut self) -> Result<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.emit(opening);
        let mut is_first = true;
        // A closing bracket in first place is a member.
        while std::mem::take(&mut is_first) || !self.eat("]") {
            if self.eat("&&") {
                if self.out.regex.ends_with(['[', '^', '&']) || self.rest.starts_with(']') {
                    bail!(
                        NotSupported,
                        "In a regular expression, && needs a class on each side"
                    );
                }
                self.emit("&&");
            } else if let Member::Character(first) = self.member()? {
                self.range_from(first)?;
            }
        }
        self.emit("]");
        Ok(())
    }

    /// Ignores case in the class that the output has from `start` on. Unlike Rust, Joni keeps `ß` and
    /// `ẞ` apart, and lets a class that has a ligature match its letters.
    pub fn apply_case_to_class(&mut self, start: usize) {
        let class = self.out.regex[start..].to_owned();
        let members = self.flags.ignore_case.then(|| Regex::new(&class).ok());
        let Some(members) = members.flatten() else {
            return self.apply_case(start);
        };
        let has = |letter: &&str| members.is_match(*letter);
        let mut choices = match ["ß", "ẞ"].into_iter().filter(has).collect::<Vec<_>>()[..] {
            [only] => format!("[{class}--ß]|(?-i:{only})"),
            _ => class.clone(),
        };
        if !class.starts_with("[^") && !self.flags.looks_behind {
            for ligature in ["ß", "ﬀ", "ﬁ", "ﬂ", "ﬃ", "ﬄ", "ﬆ"].into_iter().filter(has)
            {
                choices = format!("{choices}|{}", ligature.to_uppercase());
            }
        }
        self.out.regex.replace_range(start.., &choices);
        self.apply_case(start);
    }

    fn range_from(&mut self, first: char) -> Result<()> {
        if ["-]", "-&&"].iter().any(|end| self.rest.starts_with(end)) || !self.eat("-") {
            return Ok(());
        }
        self.emit("-");
        match self.member()? {
            Member::Character(last) if first <= last => Ok(()),
            _ => Err(invalid(
                "a range must end in a character that is not before its first",
            )),
        }
    }

    fn member(&mut self) -> Result<Member> {
        let character = match self.next() {
            None => return Err(invalid("a character class is not closed")),
            Some('[') => {
                match self.posix_bracket() {
                    Some(members) => self.emit(&members),
                    None => self.nested(Self::class)?,
                }
                return Ok(Member::Set);
            }
            Some('\\') if self.eat("b") => '\x08',
            Some('\\') => match self.named_class()? {
                Some(members) => {
                    self.emit(&members);
                    return Ok(Member::Set);
                }
                None => self.escaped_character()?,
            },
            Some(character) => character,
        };
        self.emit_character(character);
        Ok(Member::Character(character))
    }

    /// The members of `[:alpha:]` and its like.
    fn posix_bracket(&mut self) -> Option<String> {
        let (name, rest) = self.rest.strip_prefix(':')?.split_once(':')?;
        let members = posix_class(name.strip_prefix('^').unwrap_or(name))?;
        self.rest = rest.strip_prefix(']')?;
        Some(complement_if(name.starts_with('^'), members))
    }

    /// The members of `\d`, `\p{L}` and their like, after the backslash.
    pub fn named_class(&mut self) -> Result<Option<String>> {
        if let Some((_, members)) = SHORTHANDS.iter().find(|(letter, _)| self.eat(letter)) {
            return Ok(Some((*members).to_owned()));
        }
        let is_negated = self.eat("P");
        if !is_negated && !self.eat("p") {
            return Ok(None);
        }
        let name = match self.eat("{") {
            true => self.until("}").map(str::to_owned),
            false => self.next().map(String::from),
        };
        let name = name.ok_or_else(|| invalid("a character property has no name"))?;
        let key = name.replace([' ', '_', '-'], "").to_ascii_lowercase();
        let property = format!(r"\p{{{key}}}");
        let is_known = key.chars().all(|c| c.is_ascii_alphabetic())
            && regex_automata::util::syntax::parse(&property).is_ok();
        let members = match posix_class(&key) {
            Some(members) => members,
            None if is_known => &property,
            None if name.starts_with("In") || name.starts_with("java") => bail!(
                NotSupported,
                "The character property {name} is not supported in regular expressions; \
                 use a script, a general category or a range"
            ),
            None => return Err(invalid(&format!("unknown character property {name}"))),
        };
        Ok(Some(complement_if(is_negated, members)))
    }

    /// The character that an escape stands for, after the backslash.
    pub fn escaped_character(&mut self) -> Result<char> {
        let code = if self.rest.starts_with(|c: char| c.is_digit(8)) {
            byte(self.number(8, 3))?
        } else {
            match self
                .next()
                .ok_or_else(|| invalid("it ends in a backslash"))?
            {
                'a' => 0x07,
                't' => 0x09,
                'n' => 0x0A,
                'v' => 0x0B,
                'f' => 0x0C,
                'r' => 0x0D,
                'e' => 0x1B,
                'c' => match self.next() {
                    Some('?') => 0x7F,
                    Some(letter) if letter.is_ascii() => u32::from(letter) & 0x1F,
                    _ => return Err(invalid(r"\c needs a letter")),
                },
                'u' => self.number(16, 4),
                'x' if self.eat("{") => {
                    let code = self.number(16, 8);
                    if !self.eat("}") {
                        return Err(invalid(r"\x{ is not closed"));
                    }
                    code
                }
                'x' => byte(self.number(16, 2))?,
                other => other.into(),
            }
        };
        match char::from_u32(code) {
            Some(character) => Ok(character),
            None => bail!(
                NotSupported,
                r"{code:X} in a regular expression is not a whole character; write \x{{code point}}"
            ),
        }
    }

    fn number(&mut self, radix: u32, max_digits: usize) -> u32 {
        let digits = self
            .rest
            .chars()
            .take(max_digits)
            .map_while(|c| c.to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, value), digit| {
            (count + 1, value * radix + digit)
        });
        self.rest = &self.rest[count..];
        value
    }
}

/// Joni matches such an escape with one byte of UTF-8, which need not be a character.
fn byte(code: u32) -> Result<u32> {
    if code > 0x7F {
        bail!(
            NotSupported,
            r"The byte {code:X} is not supported in a regular expression; write \u{code:04X} for the character"
        );
    }
    Ok(code)
}
