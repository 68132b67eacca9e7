//! Date and time functions and operators.

mod civil;
mod clock;
mod current;
mod durations;
mod fields;
mod fixed_units;
mod operators;
pub(super) mod pattern;
mod preimage;
mod text;
mod unit;
mod units;
mod unix_time;
mod zoned_time;
mod zones;

pub(super) use civil::add_months;
pub(crate) use clock::Clock;

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Date and time");
    current::define(registry);
    durations::define(registry);
    fields::define(registry);
    operators::define(registry);
    text::define(registry);
    units::define(registry);
    unix_time::define(registry);
    zones::define(registry);
    zoned_time::define(registry);
}
