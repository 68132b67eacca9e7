//! Reads JSON text token by token. As in Trino, a function checks the text only as far as it needs
//! to read, and a number keeps its spelling; `serde_json` offers neither.

use std::borrow::Cow;
use std::cmp::Ordering;

const MAX_DEPTH: usize = 1000;

/// The text is not JSON, or is nested too deeply.
#[derive(Debug)]
pub(super) struct Malformed;

pub(super) type Read<T> = Result<T, Malformed>;

/// A scalar, or the bracket that opens an array or an object.
#[derive(Clone, Copy, Debug)]
pub(super) enum Token<'a> {
    Null,
    Boolean(bool),
    Integer(&'a str),
    Float(&'a str),
    String(Text<'a>),
    Array,
    Object,
}

/// A string, which is unescaped only on demand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Text<'a> {
    raw: &'a str,
    is_escaped: bool,
}

impl<'a> Text<'a> {
    pub fn plain(raw: &'a str) -> Self {
        let is_escaped = false;
        Self { raw, is_escaped }
    }

    pub fn as_plain(self) -> Option<&'a str> {
        (!self.is_escaped).then_some(self.raw)
    }

    /// Half a surrogate pair becomes `?`.
    #[inline]
    pub fn decoded(self) -> Cow<'a, str> {
        match self.as_plain() {
            Some(plain) => Cow::Borrowed(plain),
            None => char::decode_utf16(self.utf16())
                .map(|it| it.unwrap_or('?'))
                .collect(),
        }
    }

    /// Java's order, by UTF-16 units. Against ASCII that is the order of the bytes.
    pub fn compare(self, other: Self) -> Ordering {
        match (self.as_plain(), other.as_plain()) {
            (Some(left), Some(right)) if left.is_ascii() => left.cmp(right),
            _ => self.utf16().cmp(other.utf16()),
        }
    }

    pub fn utf16(self) -> impl Iterator<Item = u16> {
        let mut units = self.raw.encode_utf16();
        std::iter::from_fn(move || {
            let unit = units.next()?;
            if !self.is_escaped || unit != u16::from(b'\\') {
                return Some(unit);
            }
            Some(match units.next()? as u8 {
                b'b' => 0x08,
                b'f' => 0x0C,
                b'n' => 0x0A,
                b'r' => 0x0D,
                b't' => 0x09,
                b'u' => {
                    let digits = units.by_ref().take(4);
                    let digits = digits.filter_map(|digit| char::from(digit as u8).to_digit(16));
                    digits.fold(0, |unit, digit| unit << 4 | digit as u16)
                }
                other => other.into(),
            })
        })
    }
}

pub(super) struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// No comma is due, for a bracket has just opened.
    is_first: bool,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            at: 0,
            depth: 0,
            is_first: false,
        }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn eat(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let is_there = self.byte().is_some_and(wanted);
        self.at += usize::from(is_there);
        is_there
    }

    #[inline]
    fn skip_spaces(&mut self) {
        while self.eat(is_space) {}
    }

    #[inline]
    fn expect(&mut self, wanted: u8) -> Read<()> {
        self.skip_spaces();
        self.eat(|byte| byte == wanted)
            .then_some(())
            .ok_or(Malformed)
    }

    /// Checks that nothing follows.
    pub fn end(&mut self) -> Read<()> {
        self.skip_spaces();
        self.byte().map_or(Ok(()), |_| Err(Malformed))
    }

    /// The first token of the next value.
    #[inline]
    pub fn token(&mut self) -> Read<Token<'a>> {
        self.skip_spaces();
        match self.byte().ok_or(Malformed)? {
            b'"' => self.string().map(Token::String),
            b'[' => self.open(Token::Array),
            b'{' => self.open(Token::Object),
            b't' => self.word("true", Token::Boolean(true)),
            b'f' => self.word("false", Token::Boolean(false)),
            b'n' => self.word("null", Token::Null),
            _ => self.number(),
        }
    }

    /// Whether the array has another element. If not, it is closed.
    #[inline]
    pub fn has_element(&mut self) -> Read<bool> {
        self.has_next(b']')
    }

    /// The key of the object's next member. If there is none, the object is closed.
    #[inline]
    pub fn key(&mut self) -> Read<Option<Text<'a>>> {
        if !self.has_next(b'}')? {
            return Ok(None);
        }
        let key = self.string()?;
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// Reads the rest of the value that began with `token`, and counts its elements or members.
    #[inline]
    pub fn skip(&mut self, token: Token) -> Read<usize> {
        match token {
            Token::Array => self.skip_children(Self::has_element),
            Token::Object => self.skip_children(|reader| Ok(reader.key()?.is_some())),
            _ => Ok(0),
        }
    }

    fn skip_children(&mut self, has_child: impl Fn(&mut Self) -> Read<bool>) -> Read<usize> {
        let mut count = 0;
        while has_child(self)? {
            self.skip_value()?;
            count += 1;
        }
        Ok(count)
    }

    #[inline]
    pub fn skip_value(&mut self) -> Read<()> {
        let token = self.token()?;
        self.skip(token).map(drop)
    }

    /// The text of the whole next value.
    pub fn raw_value(&mut self) -> Read<&'a str> {
        self.skip_spaces();
        let start = self.at;
        self.skip_value()?;
        Ok(&self.text[start..self.at])
    }

    fn open(&mut self, token: Token<'a>) -> Read<Token<'a>> {
        self.at += 1;
        self.depth += 1;
        self.is_first = true;
        (self.depth <= MAX_DEPTH).then_some(token).ok_or(Malformed)
    }

    #[inline]
    fn has_next(&mut self, closing: u8) -> Read<bool> {
        let is_first = std::mem::take(&mut self.is_first);
        self.skip_spaces();
        if self.eat(|byte| byte == closing) {
            self.depth -= 1;
            return Ok(false);
        }
        if !is_first {
            self.expect(b',')?;
        }
        Ok(true)
    }

    fn word(&mut self, word: &str, token: Token<'a>) -> Read<Token<'a>> {
        let rest = self.text[self.at..].strip_prefix(word).ok_or(Malformed)?;
        self.at += word.len();
        let goes_on = rest.starts_with(|next: char| next.is_alphanumeric() || next == '_');
        (!goes_on).then_some(token).ok_or(Malformed)
    }

    #[inline]
    fn digits(&mut self) -> Read<usize> {
        let start = self.at;
        while self.eat(|byte| byte.is_ascii_digit()) {}
        (self.at > start)
            .then_some(self.at - start)
            .ok_or(Malformed)
    }

    #[inline]
    fn number(&mut self) -> Read<Token<'a>> {
        let start = self.at;
        self.eat(|byte| byte == b'-');
        let starts_with_zero = self.byte() == Some(b'0');
        if self.digits()? > 1 && starts_with_zero {
            return Err(Malformed);
        }
        let integer_end = self.at;
        if self.eat(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.eat(|byte| matches!(byte, b'e' | b'E')) {
            self.eat(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        if self.depth == 0 && !self.byte().is_none_or(is_space) {
            return Err(Malformed);
        }
        let number = &self.text[start..self.at];
        Ok(match self.at == integer_end {
            true => Token::Integer(number),
            false => Token::Float(number),
        })
    }

    #[inline]
    fn string(&mut self) -> Read<Text<'a>> {
        self.expect(b'"')?;
        let (start, mut is_escaped) = (self.at, false);
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            let plain = rest
                .iter()
                .position(|byte| matches!(byte, b'"' | b'\\' | ..0x20));
            let plain = plain.ok_or(Malformed)?;
            self.at += plain
                + match &rest[plain..] {
                    [b'"', ..] => {
                        let raw = &self.text[start..self.at + plain];
                        self.at += plain + 1;
                        return Ok(Text { raw, is_escaped });
                    }
                    [
                        b'\\',
                        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                        ..,
                    ] => 2,
                    [b'\\', b'u', a, b, c, d, ..]
                        if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) =>
                    {
                        6
                    }
                    _ => return Err(Malformed),
                };
            is_escaped = true;
        }
    }
}

#[inline]
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}
