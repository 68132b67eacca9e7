//! String functions. Positions and lengths count code points, from 1.

mod case;
mod concat;
mod search;
mod similarity;
mod slice;
mod split;
mod trim;
mod unicode;

pub(super) use slice::{ensure_padding, substring_range};

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("String");
    case::define(registry);
    concat::define(registry);
    search::define(registry);
    similarity::define(registry);
    slice::define(registry);
    split::define(registry);
    trim::define(registry);
    unicode::define(registry);
}

#[inline]
pub(super) fn length(text: &str) -> usize {
    if text.is_ascii() {
        text.len()
    } else {
        text.chars().count()
    }
}

/// The bytes of the first `count` characters, or of all if there are fewer.
#[inline]
pub(super) fn prefix_bytes(text: &str, count: usize) -> usize {
    let bytes = count.min(text.len());
    if text.as_bytes()[..bytes].is_ascii() {
        return bytes;
    }
    text.char_indices()
        .nth(count)
        .map_or(text.len(), |(offset, _)| offset)
}
