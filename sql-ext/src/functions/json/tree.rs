//! A whole JSON value in memory. Clones share their children.

use std::fmt::Write;
use std::rc::Rc;

use super::reader::{Malformed, Read, Reader, Text, Token};
use super::writer::{write_comma, write_float, write_java_decimal, write_key, write_string};

#[derive(Clone, Debug)]
pub(super) enum Json<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    /// Text that has no SQL value, such as an integer too large for a `bigint`.
    Opaque(&'a str),
    String(Text<'a>),
    Array(Rc<[Json<'a>]>),
    Object(Rc<[(Text<'a>, Json<'a>)]>),
}

/// A number with its SQL type. Only a path's literals and parameters are decimals.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i32),
    BigInt(i64),
    Decimal(i128, u8),
    Double(f64),
}

impl Number {
    pub fn narrowest(value: i64) -> Self {
        i32::try_from(value).map_or(Self::BigInt(value), Self::Integer)
    }

    pub fn write(self, out: &mut String) {
        match self {
            Self::Integer(value) => _ = write!(out, "{value}"),
            Self::BigInt(value) => _ = write!(out, "{value}"),
            Self::Decimal(unscaled, scale) => write_java_decimal(out, unscaled, scale),
            Self::Double(value) => write_float(out, value),
        }
    }
}

/// The order of an object's members. Either way, a repeated key has its last value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Members {
    AsWritten,
    ByKey,
}

impl<'a> Json<'a> {
    pub fn read(reader: &mut Reader<'a>, order: Members) -> Read<Self> {
        Ok(match reader.token()? {
            Token::Null => Self::Null,
            Token::Boolean(value) => Self::Boolean(value),
            Token::Integer(digits) => {
                let number = digits.parse().map(Number::narrowest);
                number.map_or(Self::Opaque(digits), Self::Number)
            }
            Token::Float(number) => {
                Self::Number(Number::Double(number.parse().or(Err(Malformed))?))
            }
            Token::String(text) => Self::String(text),
            Token::Array => {
                let mut elements = Vec::new();
                while reader.has_element()? {
                    elements.push(Self::read(reader, order)?);
                }
                Self::Array(elements.into())
            }
            Token::Object => {
                let mut members = Vec::new();
                while let Some(key) = reader.key()? {
                    members.push((members.len(), key, Self::read(reader, order)?));
                }
                Self::object(members, order)
            }
        })
    }

    /// The input of a SQL/JSON function. Blank text is no error, and is written as `null`.
    pub fn from_input(text: &'a str) -> Read<Self> {
        match Reader::new(text).end() {
            Ok(()) => Ok(Self::Opaque("null")),
            Err(_) => Self::read(&mut Reader::new(text), Members::AsWritten),
        }
    }

    /// Each member comes with its place in the text.
    fn object(mut members: Vec<(usize, Text<'a>, Self)>, order: Members) -> Self {
        members.sort_by(|left, right| left.1.compare(right.1));
        members.dedup_by(|later, first| {
            let is_repeat = later.1.compare(first.1).is_eq();
            if is_repeat {
                std::mem::swap(&mut later.2, &mut first.2);
            }
            is_repeat
        });
        if order == Members::AsWritten {
            members.sort_unstable_by_key(|(place, ..)| *place);
        }
        Self::Object(
            members
                .into_iter()
                .map(|(_, key, value)| (key, value))
                .collect(),
        )
    }

    pub fn write(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Boolean(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Number(number) => number.write(out),
            Self::Opaque(text) => out.push_str(text),
            Self::String(text) => write_string(out, *text),
            Self::Array(elements) => {
                out.push('[');
                for element in elements.iter() {
                    write_comma(out);
                    element.write(out);
                }
                out.push(']');
            }
            Self::Object(members) => {
                out.push('{');
                for (key, value) in members.iter() {
                    write_key(out, *key);
                    value.write(out);
                }
                out.push('}');
            }
        }
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }
}
