//! `--transform 'KEY: SOURCE'`, with kafka-delta-ingest's meaning.
//!
//! Each source sees the message as it came. A value that is null leaves its key as it is, and a key
//! with dots leads into objects, which are made if need be.

mod functions;
mod source;
#[cfg(test)]
mod tests;

use sandbar_common::{Result, bail, error};
use sandbar_engine::ingest::{Computed, Member, Messages, read_members};

use super::chunk::Chunk;
use source::{Scope, Source, bad_json, push_string};

/// The keys of one object that are set.
#[derive(Default)]
pub struct Transforms {
    keys: Vec<String>,
    targets: Vec<Target>,
}

enum Target {
    /// With the transform's text, for messages.
    Value(Source, String),
    Object(Transforms),
}

/// A chunk's messages, with their transforms.
pub struct Transformed<'a>(&'a Transforms, &'a Chunk);

impl Transforms {
    pub fn parse(texts: &[String], topic: &str) -> Result<Self> {
        let mut transforms = Self::default();
        for text in texts {
            let added = transforms.add(text, topic);
            added.map_err(|error| error.context(format!("Transform '{text}'")))?;
        }
        Ok(transforms)
    }

    fn add(&mut self, text: &str, topic: &str) -> Result<()> {
        let malformed = || error!(InvalidArguments, "It must have the form 'KEY: SOURCE'");
        let (path, source) = text.split_once(':').ok_or_else(malformed)?;
        let path = Vec::from_iter(path.trim().split('.'));
        if path.contains(&"") {
            return Err(malformed());
        }
        let source = Source::parse(source.trim(), topic)?;
        self.insert(&path, Target::Value(source, text.to_owned()))
    }

    fn insert(&mut self, path: &[&str], value: Target) -> Result<()> {
        let (key, rest) = (path[0], &path[1..]);
        let known = self.keys.iter().position(|it| it.eq_ignore_ascii_case(key));
        let target = match known.map(|at| &mut self.targets[at]) {
            Some(Target::Object(inner)) if !rest.is_empty() => return inner.insert(rest, value),
            Some(_) => bail!(InvalidArguments, "Another transform sets '{key}' too"),
            None if rest.is_empty() => value,
            None => {
                let mut inner = Self::default();
                inner.insert(rest, value)?;
                Target::Object(inner)
            }
        };
        self.keys.push(key.to_owned());
        self.targets.push(target);
        Ok(())
    }

    pub fn over<'a>(&'a self, chunk: &'a Chunk) -> Transformed<'a> {
        Transformed(self, chunk)
    }

    /// Appends the object that had `members`, or nothing if no key is set.
    fn write_object(
        &self,
        mut members: Vec<Member>,
        scope: &Scope,
        out: &mut String,
    ) -> Result<()> {
        let start = out.len();
        for (key, target) in self.keys.iter().zip(&self.targets) {
            let before = out.len();
            out.push(if before == start { '{' } else { ',' });
            push_string(key, out);
            out.push(':');
            let value_start = out.len();
            target.write(key, &members, scope, out)?;
            match out.len() == value_start {
                true => out.truncate(before),
                false => members.retain(|(other, _)| !other.eq_ignore_ascii_case(key)),
            }
        }
        if out.len() > start {
            for (key, value) in members {
                out.push(',');
                push_string(&key, out);
                out.extend([":", value]);
            }
            out.push('}');
        }
        Ok(())
    }
}

impl Target {
    /// Appends the new value for `key` of an object with these `members`, if there is one.
    fn write(&self, key: &str, members: &[Member], scope: &Scope, out: &mut String) -> Result<()> {
        match self {
            Self::Value(source, text) => {
                let written = source.write(scope, out);
                written.map_err(|error| error.context(format_args!("Transform '{text}'")))
            }
            Self::Object(inner) => {
                let old = members.iter().find(|(it, _)| it.eq_ignore_ascii_case(key));
                let mut members = Vec::new();
                if let Some((_, json)) = old.filter(|(_, json)| json.starts_with('{')) {
                    read_members(json, &mut members).map_err(bad_json)?;
                }
                inner.write_object(members, scope, out)
            }
        }
    }
}

impl Messages for Transformed<'_> {
    fn count(&self) -> usize {
        self.1.messages.len()
    }

    fn payload(&self, message: usize) -> Option<&[u8]> {
        self.1.payload(message)
    }

    fn computed_keys(&self) -> &[String] {
        &self.0.keys
    }

    fn compute(
        &self,
        message: usize,
        json: &str,
        members: &[Member],
        values: &mut Computed,
    ) -> Result<()> {
        let Self(transforms, chunk) = self;
        let scope = Scope::new(&chunk.messages[message], json, members);
        for (key, target) in transforms.keys.iter().zip(&transforms.targets) {
            values.push(|out| target.write(key, members, &scope, out))?;
        }
        Ok(())
    }
}
