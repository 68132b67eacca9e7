//! JSON functions and casts. A `json` value is its text, without spaces.

mod cast_from;
mod cast_to;
mod extract;
mod path;
mod reader;
mod standard;
mod tree;
mod writer;

use crate::functions::Registry;

pub(crate) use cast_from::{can_cast_from_json, cast_from_json};
pub(crate) use cast_to::{can_cast_to_json, cast_to_json};

pub(super) fn define(registry: &mut Registry) {
    registry.topic("JSON");
    extract::define(registry);
    standard::define(registry);
}

/// The start of a text, for an error message.
fn excerpt(text: &str) -> String {
    const MAX_BYTES: usize = 200;
    match text.len() > MAX_BYTES {
        true => format!("{}...", &text[..text.floor_char_boundary(MAX_BYTES)]),
        false => text.to_owned(),
    }
}
