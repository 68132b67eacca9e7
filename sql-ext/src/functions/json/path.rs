//! The simple paths of `json_extract`: `$.store.book[0]["first name"]`.

use sandbar_common::{Result, error};

use super::reader::{Read, Reader, Token};

pub(super) struct Path(Vec<Step>);

/// However it is spelled, a step is a key in an object and an index in an array.
struct Step {
    key: String,
    index: Option<usize>,
}

impl Path {
    pub fn parse(path: &str) -> Result<Self> {
        let invalid = || error!(InvalidFunctionArgument, "Invalid JSON path: '{path}'");
        let mut rest = path.strip_prefix('$').ok_or_else(invalid)?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let key;
            (key, rest) = step(rest).ok_or_else(invalid)?;
            let index = key.parse().ok();
            steps.push(Step { key, index });
        }
        Ok(Self(steps))
    }

    /// A reader that stands before the value, if there is one.
    #[inline]
    pub fn find<'a>(&self, json: &'a str) -> Option<Reader<'a>> {
        let mut reader = Reader::new(json);
        let is_found = self
            .0
            .iter()
            .all(|step| matches!(step.enter(&mut reader), Ok(true)));
        is_found.then_some(reader)
    }
}

impl Step {
    #[inline]
    fn enter(&self, reader: &mut Reader) -> Read<bool> {
        match (reader.token()?, self.index) {
            (Token::Object, _) => {
                while let Some(key) = reader.key()? {
                    if key.decoded() == self.key {
                        return Ok(true);
                    }
                    reader.skip_value()?;
                }
                Ok(false)
            }
            (Token::Array, Some(index)) => {
                for _ in 0..index {
                    if !reader.has_element()? {
                        return Ok(false);
                    }
                    reader.skip_value()?;
                }
                reader.has_element()
            }
            _ => Ok(false),
        }
    }
}

/// The first step's key, and the rest of the path.
fn step(path: &str) -> Option<(String, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        return name(rest, &['_', ':']);
    }
    let (key, rest) = match path.strip_prefix("[\"") {
        Some(rest) => quoted(rest)?,
        None => name(path.strip_prefix('[')?, &['_'])?,
    };
    Some((key, rest.strip_prefix(']')?))
}

fn name<'a>(path: &'a str, signs: &[char]) -> Option<(String, &'a str)> {
    let rest = path.trim_start_matches(|it: char| it.is_alphanumeric() || signs.contains(&it));
    let name = &path[..path.len() - rest.len()];
    (!name.is_empty()).then(|| (name.to_owned(), rest))
}

fn quoted(path: &str) -> Option<(String, &str)> {
    let (mut key, mut characters) = (String::new(), path.chars());
    loop {
        match characters.next()? {
            '"' => return Some((key, characters.as_str())),
            '\\' => key.push(characters.next().filter(|it| matches!(it, '"' | '\\'))?),
            other => key.push(other),
        }
    }
}
