//! Mathematical functions.

mod buckets;
mod elementary;
mod probability;
mod random;
mod rounding;
mod sign;
mod text;

pub(super) use rounding::{precision_and_scale, round_off_digits};

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Mathematics");
    buckets::define(registry);
    elementary::define(registry);
    probability::define(registry);
    random::define(registry);
    rounding::define(registry);
    sign::define(registry);
    text::define(registry);
}
