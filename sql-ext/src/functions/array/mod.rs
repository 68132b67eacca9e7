//! Functions on arrays.

mod access;
mod build;
mod order;
mod search;
mod sequence;
mod sets;

use crate::functions::Registry;

pub(super) use access::cardinality;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Array");
    access::define(registry);
    search::define(registry);
    build::define(registry);
    order::define(registry);
    sets::define(registry);
    sequence::define(registry);
}
