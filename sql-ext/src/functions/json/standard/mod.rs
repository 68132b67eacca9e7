//! The SQL standard's JSON functions. The parser turns their clauses into arguments.

mod construct;
mod evaluate;
mod numbers;
mod path;
mod query;

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    query::define(registry);
    construct::define(registry);
}
