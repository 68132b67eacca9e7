//! Functions of binary strings.

mod bytes;
mod encodings;
mod hashes;
mod numbers;
mod spooky;

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Binary");
    bytes::define(registry);
    encodings::define(registry);
    hashes::define(registry);
    numbers::define(registry);
}
