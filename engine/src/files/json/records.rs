//! Finds the objects of a file, and takes JSON values apart one level at a time.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::plain_members;
use crate::files::text::Fault;

/// The objects may stand on lines of their own, run over several, or be the elements of an array.
#[derive(Clone, Copy, Default)]
pub(super) struct Splitter {
    is_in_array: bool,
}

impl Splitter {
    /// Appends where up to `most` whole objects are, and gives the offset after them.
    pub fn split(
        &mut self,
        text: &str,
        is_all: bool,
        most: usize,
        objects: &mut Vec<Range<usize>>,
    ) -> Result<usize, Fault> {
        let mut offset = 0;
        while objects.len() < most {
            let fault = |problem: &str| Fault {
                offset,
                problem: problem.to_owned(),
            };
            let length = match (text.as_bytes().get(offset), self.is_in_array) {
                (None, true) if is_all => Err(fault("the file ends before its array does")),
                (None, _) => break,
                // A CR at the very end may be half of a CRLF, which is one line break.
                (Some(b'\r'), _) if offset + 1 == text.len() && !is_all => break,
                (Some(b' ' | b'\t' | b'\r' | b'\n' | b','), _) => Ok(1),
                (Some(b'['), false) | (Some(b']'), true) => {
                    self.is_in_array = !self.is_in_array;
                    Ok(1)
                }
                (Some(b'{'), _) => object_length(text, offset)
                    .inspect(|length| objects.push(offset..offset + length)),
                _ => Err(fault("a row must be a JSON object, which starts with {")),
            };
            match length {
                Ok(length) => offset += length,
                Err(fault) if offset == 0 => return Err(fault),
                Err(_) => break,
            }
        }
        Ok(offset)
    }
}

fn object_length(text: &str, start: usize) -> Result<usize, Fault> {
    let text = &text[start..];
    let mut reader = serde_json::Deserializer::from_str(text);
    let cause = match <&RawValue>::deserialize(&mut reader) {
        Ok(object) => return Ok(object.get().len()),
        Err(cause) => cause,
    };
    let message = cause.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    let later = match cause.line() {
        0 | 1 => format!("at character {}", cause.column()),
        line => format!("on its line {line}"),
    };
    Err(Fault {
        offset: start,
        problem: format!("the object that starts here is not valid JSON: {problem}, {later}"),
    })
}

/// Valid JSON, one level deep.
pub(super) enum Value<'a> {
    Null,
    /// A number or a boolean, as it is written.
    Bare(&'a str),
    String(Cow<'a, str>),
    Array(Vec<&'a RawValue>),
    Object(Vec<Member<'a>>),
}

impl<'a> Value<'a> {
    /// Fails for a string that is not Unicode, such as half of a surrogate pair.
    pub fn of(json: &'a str) -> serde_json::Result<Self> {
        Ok(match json.as_bytes().first() {
            Some(b'n') | None => Self::Null,
            Some(b'"') => Self::String(unquoted(json)?),
            Some(b'[') => Self::Array(serde_json::from_str(json)?),
            Some(b'{') => {
                let mut members = Vec::new();
                read_members(json, &mut members)?;
                Self::Object(members)
            }
            Some(_) => Self::Bare(json),
        })
    }
}

/// A key, and the JSON of its value.
pub type Member<'a> = (Cow<'a, str>, &'a str);

/// Makes `members` those of an object, in order and with any whose keys repeat. Fails unless all
/// of `json` is one valid object.
pub fn read_members<'a>(json: &'a str, members: &mut Vec<Member<'a>>) -> serde_json::Result<()> {
    members.clear();
    match plain_members::read(json, members) {
        Some(()) => Ok(()),
        None => read_any_members(json, members),
    }
}

pub(super) fn read_any_members<'a>(
    json: &'a str,
    members: &mut Vec<Member<'a>>,
) -> serde_json::Result<()> {
    members.clear();
    let mut reader = serde_json::Deserializer::from_str(json);
    reader.deserialize_map(Members(members))?;
    reader.end()
}

/// The text of a valid JSON string.
#[inline]
pub fn unquoted(json: &str) -> serde_json::Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(text) if !text.bytes().any(|byte| byte == b'\\') => Ok(text.into()),
        _ => serde_json::from_str::<Text>(json).map(|text| text.0),
    }
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'m, 'a>(&'m mut Vec<Member<'a>>);

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<Text, &RawValue>()? {
            self.0.push((key.0, value.get()));
        }
        Ok(())
    }
}
