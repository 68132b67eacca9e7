//! What the sampled values at one place in the objects have in common.

use std::collections::HashMap;

use super::records::Value;
use crate::files::values::Guess;

/// An object that is deeper than this, or has more keys, is kept as text.
const MAX_DEPTH: usize = 30;
const MAX_FIELDS: usize = 1000;

#[derive(Default)]
pub(super) enum Shape {
    #[default]
    Unknown,
    Bare(Guess),
    String(Guess),
    Array(Box<Shape>),
    Object(Object),
    /// Only text can hold them all.
    Mixed,
}

#[derive(Default)]
pub(super) struct Object {
    /// In order of appearance, and in lower case.
    pub fields: Vec<(String, Shape)>,
    pub keys: Keys,
}

/// Finds a field by its key, in any case.
#[derive(Default)]
pub(super) struct Keys(HashMap<String, usize>);

impl Keys {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_owned).zip(0..).collect())
    }

    pub fn position(&self, key: &str) -> Option<usize> {
        let found = self.0.get(key).or_else(|| self.0.get(&name_of(key)));
        found.copied()
    }
}

pub(super) fn name_of(key: &str) -> String {
    match key {
        "" => "_".to_owned(),
        _ => key.to_lowercase(),
    }
}

impl Shape {
    pub fn observe(&mut self, json: &str, depth: usize, date_format: Option<&str>) {
        if matches!(self, Self::Mixed) {
            return;
        }
        // What cannot be read is reported by the scan, with its line.
        let Ok(value) = Value::of(json) else { return };
        if matches!(self, Self::Unknown) {
            *self = match value {
                Value::Null => return,
                Value::Bare(_) => Self::Bare(Guess::default()),
                Value::String(_) => {
                    let mut guess = Guess::default();
                    guess.keep_only_moments();
                    Self::String(guess)
                }
                Value::Array(_) => Self::Array(Box::default()),
                Value::Object(_) => Self::Object(Object::default()),
            };
        }
        match (&mut *self, value) {
            (_, Value::Null) => {}
            (Self::Bare(guess), Value::Bare(text)) => guess.observe(text, None),
            (Self::String(guess), Value::String(text)) => guess.observe(&text, date_format),
            (Self::Array(element), Value::Array(elements)) if depth < MAX_DEPTH => {
                for value in elements {
                    element.observe(value.get(), depth + 1, date_format);
                }
            }
            (Self::Object(object), Value::Object(members)) if depth < MAX_DEPTH => {
                for (key, value) in members {
                    let field = object.field(&key);
                    field.observe(value, depth + 1, date_format);
                }
                if object.fields.len() > MAX_FIELDS {
                    *self = Self::Mixed;
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    /// The shape of the field with this name, in lower case.
    pub fn field(&self, name: &str) -> &Self {
        match self {
            Self::Object(object) if let Some(at) = object.keys.position(name) => {
                &object.fields[at].1
            }
            _ => &Self::Unknown,
        }
    }
}

impl Object {
    pub fn field(&mut self, key: &str) -> &mut Shape {
        let position = self.keys.position(key).unwrap_or_else(|| {
            let (name, position) = (name_of(key), self.fields.len());
            self.keys.0.insert(name.clone(), position);
            self.fields.push((name, Shape::Unknown));
            position
        });
        &mut self.fields[position].1
    }
}
