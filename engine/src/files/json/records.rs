//! Finds the objects of a file, and takes JSON values apart one level at a time.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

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
    Object(Vec<(Text<'a>, &'a RawValue)>),
}

impl<'a> Value<'a> {
    /// Fails for a string that is not Unicode, such as half of a surrogate pair.
    pub fn of(json: &'a str) -> serde_json::Result<Self> {
        Ok(match json.as_bytes().first() {
            Some(b'n') | None => Self::Null,
            Some(b'"') => Self::String(serde_json::from_str::<Text>(json)?.0),
            Some(b'[') => Self::Array(serde_json::from_str(json)?),
            Some(b'{') => {
                let mut reader = serde_json::Deserializer::from_str(json);
                Self::Object(reader.deserialize_map(Members)?)
            }
            Some(_) => Self::Bare(json),
        })
    }
}

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Keeps an object's members in order, and those whose keys repeat.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(Text<'a>, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}
