//! Functions on maps.

mod build;
mod read;

use crate::functions::Registry;

pub(super) use build::check_keys;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Map");
    build::define(registry);
    read::define(registry);
}
