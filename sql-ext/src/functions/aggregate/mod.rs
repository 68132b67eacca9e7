//! Aggregate functions. Each is written once, in one of two ways, and then serves `GROUP BY`,
//! whole inputs and window frames, with `DISTINCT` and `ORDER BY`:
//!
//! - a [`Fold`] keeps a small state for each group;
//! - a [`Collector`] keeps the rows themselves, or those of them that can still matter.
//!
//! Either is listed as an [`Algorithm`], which is how it travels to a worker.

mod algorithm;
mod checksum;
mod collect;
mod collected;
mod containers;
mod extremes;
mod fold;
mod listagg;
mod logic;
mod partial;
mod reduce;
mod statistics;
mod sum;
mod udaf;

use crate::functions::Registry;
pub(super) use listagg::listagg;

use algorithm::Algorithm;
pub(super) use checksum::hashes;
pub(super) use collected::{Collected, Collector};
pub(super) use containers::{Histogram, values_by_key};
pub(super) use extremes::arbitrary;
pub(super) use fold::Fold;
pub(super) use partial::{Partial, native};
pub(crate) use udaf::Aggregate;
pub(super) use udaf::call_of;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Aggregate");
    sum::define(registry);
    extremes::define(registry);
    logic::define(registry);
    containers::define(registry);
    listagg::define(registry);
    statistics::define(registry);
    checksum::define(registry);
    reduce::define(registry);
}
