//! Takes a few fields out of many JSON objects, in one pass over each and without building it.

use std::borrow::Cow;
use std::fmt;

use arrow::array::{StringArray, StringBuilder};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// For each of `paths`, the text of its value in each object: NULL if that is absent or unreadable.
/// No path may be the start of another.
pub(super) fn extract<'a>(
    objects: impl Iterator<Item = &'a str>,
    paths: &[Vec<&str>],
) -> Vec<StringArray> {
    let mut wanted = Wanted::default();
    for (slot, path) in paths.iter().enumerate() {
        let leaf = path.iter().fold(&mut wanted, |at, name| at.add(name));
        leaf.slots.push(slot);
    }
    let mut texts: Vec<_> = paths.iter().map(|_| StringBuilder::new()).collect();
    let mut found = vec![None; paths.len()];
    for object in objects {
        let mut json = serde_json::Deserializer::from_str(object);
        if Finder(&wanted, &mut found).deserialize(&mut json).is_err() {
            found.fill(None);
        }
        for (text, value) in texts.iter_mut().zip(&mut found) {
            text.append_option(value.take().and_then(unquote));
        }
    }
    texts.iter_mut().map(StringBuilder::finish).collect()
}

fn unquote(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        "null" => None,
        text if text.starts_with('"') => serde_json::from_str(text).ok().map(|Text(text)| text),
        text => Some(text.into()),
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default)]
struct Wanted<'a> {
    /// The paths that end here.
    slots: Vec<usize>,
    /// So few that a search beats hashing.
    fields: Vec<(&'a str, Wanted<'a>)>,
}

impl<'a> Wanted<'a> {
    fn position(&self, name: &str) -> Option<usize> {
        // Names that differ mostly do so in their length or last byte, which spares a call.
        let end = |name: &str| (name.len(), name.bytes().next_back());
        let is_same = |other: &str| end(other) == end(name) && other == name;
        self.fields.iter().position(|(other, _)| is_same(other))
    }

    fn add(&mut self, name: &'a str) -> &mut Self {
        let position = self.position(name).unwrap_or_else(|| {
            self.fields.push((name, Self::default()));
            self.fields.len() - 1
        });
        &mut self.fields[position].1
    }
}

struct Finder<'a, 'j>(&'a Wanted<'a>, &'a mut [Option<&'j RawValue>]);

impl<'j> DeserializeSeed<'j> for Finder<'_, 'j> {
    type Value = ();

    fn deserialize<D: Deserializer<'j>>(self, json: D) -> Result<(), D::Error> {
        if self.0.slots.is_empty() {
            return json.deserialize_any(self);
        }
        let value = <&RawValue>::deserialize(json)?;
        for slot in &self.0.slots {
            self.1[*slot] = Some(value);
        }
        Ok(())
    }
}

impl<'j> Visitor<'j> for Finder<'_, 'j> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(Text(name)) = object.next_key()? {
            match self.0.position(&name) {
                Some(at) => object.next_value_seed(Finder(&self.0.fields[at].1, self.1))?,
                None => object.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    /// Some writers count the NULLs of a struct as a whole.
    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }
}
