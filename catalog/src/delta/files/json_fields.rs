//! Takes a few fields out of many JSON objects, in one pass over each and without building it.

use std::borrow::Cow;
use std::fmt;

use arrow::array::{StringArray, StringBuilder};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json_template::Template;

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
    let (mut found, mut gaps) = (vec![None; paths.len()], Vec::new());
    // That of the last object that was parsed, and which of its gaps is each path's.
    let mut known: Option<(Template, Vec<Option<usize>>)> = None;
    for object in objects {
        if let Some((template, places)) = &known
            && template.fits(object, &mut gaps)
        {
            for (text, place) in texts.iter_mut().zip(places) {
                text.append_option(place.and_then(|gap| unquote(&object[gaps[gap].clone()])));
            }
            continue;
        }
        let mut json = serde_json::Deserializer::from_str(object);
        match Finder(&wanted, &mut found).deserialize(&mut json) {
            Ok(()) if json.end().is_ok() => known = learn(object, &found),
            Ok(()) => {}
            Err(_) => found.fill(None),
        }
        for (text, value) in texts.iter_mut().zip(&mut found) {
            text.append_option(value.take().and_then(|value| unquote(value.get())));
        }
    }
    texts.iter_mut().map(StringBuilder::finish).collect()
}

/// `None` unless each value that was `found` in `object` is a gap of its template.
fn learn<'a>(
    object: &'a str,
    found: &[Option<&RawValue>],
) -> Option<(Template<'a>, Vec<Option<usize>>)> {
    let (template, mut gaps) = (Template::of(object), Vec::new());
    template.fits(object, &mut gaps).then_some(())?;
    let places = found.iter().map(|value| {
        let Some(value) = value else {
            return Some(None);
        };
        let start = value.get().as_ptr().addr() - object.as_ptr().addr();
        gaps.binary_search_by_key(&start, |gap| gap.start)
            .ok()
            .map(Some)
    });
    let places = places.collect::<Option<_>>()?;
    Some((template, places))
}

fn unquote(value: &str) -> Option<Cow<'_, str>> {
    match value {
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

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::extract;

    /// Alone, an object is always parsed. After others, it may be matched against one of them.
    #[test]
    fn an_object_gives_the_same_alone_and_after_others() {
        let values = [
            "0",
            "-12.5e+3",
            "null",
            "true",
            r#""""#,
            r#""é,\":1""#,
            r#""\u00e9\\""#,
            "[1,\"a\"]",
            r#"{"a":7}"#,
            r#""\x""#,
            "NaN",
            "\"open",
            "",
        ];
        let paths = [vec!["min", "a"], vec!["min", "b:"], vec!["max", "a"]];
        let rng = &mut StdRng::seed_from_u64(0);
        let objects = (0..3000).map(|_| {
            let usable = if rng.random_bool(0.8) {
                7
            } else {
                values.len()
            };
            let [a, b, c, d] = [(); 4].map(|()| values[..usable].choose(rng).unwrap());
            let [name, space] =
                [["a", "other"], ["", " "]].map(|of| of[usize::from(rng.random_bool(0.05))]);
            format!(r#"{{"n":{a},"min":{{"{name}":{space}{b},"b:":{c}}},"max":{{"a":{d}}}}}"#)
        });
        let objects: Vec<_> = objects.collect();
        let together = extract(objects.iter().map(String::as_str), &paths);
        for (row, object) in objects.iter().enumerate() {
            let alone = extract([object.as_str()].into_iter(), &paths);
            let among_others: Vec<_> = together.iter().map(|texts| texts.slice(row, 1)).collect();
            assert_eq!(among_others, alone, "{object}");
        }
        assert!(together[1].iter().any(|text| text == Some("é,\":1")));
    }
}
