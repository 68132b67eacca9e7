//! Every function that SQL can name, by family. None of DataFusion's is reachable by its own name:
//! one that gives Trino's answer is called from a definition here.

mod address;
mod aggregate;
mod approx;
mod array;
mod binary;
mod bitwise;
mod comparison;
mod datetime;
mod foreign;
mod format;
mod framework;
pub(crate) mod json;
mod kernel;
mod lambda;
mod map;
mod math;
mod nested;
mod postgres;
mod reference;
mod refused;
mod regex;
mod session;
mod string;
mod teradata;
mod types;
mod url;
mod window;

use std::sync::LazyLock;

pub(crate) use crate::Session;
pub(crate) use aggregate::Aggregate;
pub(crate) use datetime::Clock;
pub(crate) use framework::*;
pub(crate) use postgres::{POSTGRES, find_object, object_name};
pub use reference::{FunctionSummary, listing, postgres_listing};
pub(crate) use window::{Edge, Filtered, Framed, Pattern, Positional, VaryingFrame};

/// One of Trino's functions, or of Postgres's. No name is in both.
pub(crate) fn find(name: &str) -> sandbar_common::Result<&'static Function> {
    match POSTGRES.functions.get(name) {
        Some(function) => Ok(function),
        None => REGISTRY
            .find(name)
            .map_err(|error| foreign::advise(name, error)),
    }
}

pub(crate) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    let families = [
        comparison::define,
        types::define,
        math::define,
        bitwise::define,
        string::define,
        format::define,
        regex::define,
        url::define,
        binary::define,
        datetime::define,
        array::define,
        map::define,
        lambda::define,
        json::define,
        address::define,
        aggregate::define,
        approx::define,
        window::define,
        teradata::define,
        session::define,
        crate::stored::define_view_functions,
        refused::define,
    ];
    families.iter().for_each(|define| define(&mut registry));
    registry.index()
});
