//! Keys and values as text, each with the place that it came from.

use std::fmt::Display;
use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::declare::Key;
use super::value::Value;
use crate::{Error, Result, bail, error};

/// One `key=value`. It has no `Debug`, since the value may be a secret.
#[derive(Clone)]
pub(super) struct Property {
    pub key: String,
    /// As written, with any `${ENV:NAME}` still in it.
    pub text: String,
    /// `file:line`, or the option that set it.
    pub origin: String,
}

impl Property {
    pub fn new(key: &str, text: &str, origin: impl Into<String>) -> Self {
        Self {
            key: key.trim().to_owned(),
            text: text.trim().to_owned(),
            origin: origin.into(),
        }
    }

    /// The text with each `${ENV:NAME}` replaced. What a variable holds is not searched again.
    pub fn value(&self) -> Result<String> {
        if self.text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.invalid("the value is not UTF-8"));
        }
        let mut pieces = self.text.split("${ENV:");
        let mut value = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let Some((name, rest)) = piece.split_once('}') else {
                return Err(self.invalid("'${ENV:' has no closing '}'"));
            };
            // The error of `var` is dropped because it can quote the variable's value.
            let Ok(variable) = std::env::var(name) else {
                return Err(self.invalid(format!("environment variable {name} is not set")));
            };
            value.push_str(&variable);
            value.push_str(rest);
        }
        Ok(value.trim().to_owned())
    }

    pub fn invalid(&self, problem: impl Display) -> Error {
        error!(
            ConfigurationInvalid,
            "{}: {}: {problem}", self.origin, self.key
        )
    }
}

/// Properties in rising precedence: the last one of a key holds.
#[derive(Clone, Default)]
pub(super) struct Properties(pub Vec<Property>);

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display();
        let bytes = std::fs::read(path)
            .map_err(|cause| error!(ConfigurationInvalid, "Cannot read {file}: {cause}"))?;
        // Without the newline, the parser drops a last line that ends in a backslash.
        let text = UTF_8.decode(&bytes).0 + "\n";
        let mut properties = Vec::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let line = line.map_err(|cause| error!(ConfigurationInvalid, "{file}: {cause}"))?;
            if let LineContent::KVPair(key, text) = line.content() {
                let origin = format!("{file}:{}", line.line_number());
                properties.push(Property::new(key, text, origin));
            }
        }
        Ok(Self(properties))
    }

    /// The property that holds among those with one of these names.
    pub fn find(&self, names: &[&str]) -> Option<&Property> {
        self.0
            .iter()
            .rfind(|property| names.contains(&&*property.key))
    }

    pub fn get<T: Value>(&self, key: &Key) -> Result<T> {
        if let Some(property) = self.find(key.names) {
            return T::parse(&property.value()?).map_err(|problem| property.invalid(problem));
        }
        match key
            .default
            .map_or_else(T::unset, |text| T::parse(text).ok())
        {
            Some(value) => Ok(value),
            None => bail!(ConfigurationInvalid, "{} must be set", key.names[0]),
        }
    }

    /// Fails unless `holds`, blaming the line that sets `name` under any of its names in `keys`.
    pub fn ensure(&self, holds: bool, keys: &[Key], name: &str, problem: &str) -> Result<()> {
        if holds {
            return Ok(());
        }
        let key = keys.iter().find(|key| key.names[0] == name);
        Err(match key.and_then(|key| self.find(key.names)) {
            Some(property) => property.invalid(problem),
            None => error!(ConfigurationInvalid, "{name}: {problem}"),
        })
    }
}
