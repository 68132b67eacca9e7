//! Splits text into records and fields.
//!
//! The usual libraries forgive a quote that is never closed, and so take the rest of the file for
//! one field. This does not.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memchr3, memrchr2};

use crate::files::text::Fault;

const QUOTE_ADVICE: &str = "If the file's quotes are plain characters, pass quote => ''. If it \
                            escapes them, pass escape => '\\'";

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Inside quotes, it makes the next quote, or the next of itself, a plain character.
    pub escape: Option<u8>,
}

impl Dialect {
    /// The end of the last whole record of a text that may go on.
    pub fn boundary(self, text: &str, is_all: bool) -> Result<usize, Fault> {
        let lines = whole_lines(text, is_all);
        let has_quote = |quote| memchr(quote, lines.as_bytes()).is_some();
        if is_all || !self.quote.is_some_and(has_quote) {
            return Ok(lines.len());
        }
        let (mut records, mut fields) = (Records::new(lines, self), Vec::new());
        loop {
            let start = records.offset;
            fields.clear();
            match records.next(&mut fields) {
                Ok(true) => {}
                Ok(false) => return Ok(lines.len()),
                Err(fault) if start == 0 => return Err(fault),
                Err(_) => return Ok(start),
            }
        }
    }
}

pub(super) fn whole_lines(text: &str, is_all: bool) -> &str {
    if is_all {
        return text;
    }
    // A CR at the very end may be half of a CRLF.
    let searched = text.strip_suffix('\r').unwrap_or(text);
    let last = memrchr2(b'\n', b'\r', searched.as_bytes());
    &text[..last.map_or(0, |at| at + 1)]
}

/// The offset after the line break at `at`.
pub(super) fn after_break(text: &str, at: usize) -> usize {
    at + 1 + usize::from(text[at..].starts_with("\r\n"))
}

pub(super) struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where the next record starts.
    pub offset: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self {
            text,
            dialect,
            offset: 0,
        }
    }

    /// Appends the next record's fields, if there is a record.
    pub fn next(&mut self, fields: &mut Vec<Cow<'a, str>>) -> Result<bool, Fault> {
        let (bytes, delimiter) = (self.text.as_bytes(), self.dialect.delimiter);
        if self.offset == bytes.len() {
            return Ok(false);
        }
        loop {
            let (start, opening) = (self.offset, self.after_spaces(self.offset));
            let end = match self.dialect.quote {
                Some(quote) if bytes.get(opening) == Some(&quote) => {
                    let (field, end) = self.quoted(opening, quote)?;
                    fields.push(field);
                    end
                }
                _ => {
                    let length = memchr3(delimiter, b'\n', b'\r', &bytes[start..]);
                    let end = length.map_or(bytes.len(), |length| start + length);
                    fields.push(Cow::Borrowed(&self.text[start..end]));
                    end
                }
            };
            match bytes.get(end) {
                Some(byte) if *byte == delimiter => self.offset = end + 1,
                Some(b'\n' | b'\r') => {
                    self.offset = after_break(self.text, end);
                    return Ok(true);
                }
                None => {
                    self.offset = end;
                    return Ok(true);
                }
                Some(_) => {
                    let problem = format!("a quoted field goes on after its quote. {QUOTE_ADVICE}");
                    let offset = opening;
                    return Err(Fault { offset, problem });
                }
            }
        }
    }

    pub fn starts_with_quote(&self, offset: usize) -> bool {
        let first = self.text.as_bytes().get(offset).copied();
        first.is_some() && first == self.dialect.quote
    }

    fn after_spaces(&self, offset: usize) -> usize {
        let is_padding = |byte: &&u8| **byte == b' ' && self.dialect.delimiter != b' ';
        let rest = self.text.as_bytes()[offset..].iter();
        offset + rest.take_while(is_padding).count()
    }

    /// The field's value, and the offset after it.
    fn quoted(&self, opening: usize, quote: u8) -> Result<(Cow<'a, str>, usize), Fault> {
        let (bytes, escape) = (self.text.as_bytes(), self.dialect.escape.unwrap_or(quote));
        let (mut unescaped, mut start, mut from) = (String::new(), opening + 1, opening + 1);
        while let Some(at) = memchr2(quote, escape, &bytes[from..]).map(|it| from + it) {
            let next = bytes.get(at + 1).copied();
            if next == Some(quote) || (bytes[at] == escape && next == Some(escape)) {
                unescaped += &self.text[start..at];
                (start, from) = (at + 1, at + 2);
            } else if bytes[at] == quote {
                let last = &self.text[start..at];
                let value = match start == opening + 1 {
                    true => Cow::Borrowed(last),
                    false => Cow::Owned(unescaped + last),
                };
                return Ok((value, self.after_spaces(at + 1)));
            } else {
                from = at + 1;
            }
        }
        Err(Fault {
            offset: opening,
            problem: format!("a quote is never closed. {QUOTE_ADVICE}"),
        })
    }
}

pub(super) fn is_blank(field: &str) -> bool {
    field.trim_ascii().is_empty()
}
