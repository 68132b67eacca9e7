//! What the operators take, in nanoseconds of one core. Only the ratios matter.

use arrow::datatypes::DataType;

use crate::logical::columns::{Columns, Id};

/// A scan stops applying a runtime filter that keeps more than this share of its rows.
pub(in crate::logical) const USEFUL_FILTER: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
pub(in crate::logical) struct Rows {
    pub count: f64,
    /// In columns of integers.
    pub width: f64,
}

pub(in crate::logical) fn width(ids: impl IntoIterator<Item = Id>, columns: &Columns) -> f64 {
    let widths = ids.into_iter().map(|id| match columns.type_of(id) {
        DataType::Decimal128(..) => 1.5,
        fixed if fixed.is_primitive() || *fixed == DataType::Boolean => 1.0,
        nested if nested.is_nested() => 8.0,
        _ => 2.5,
    });
    widths.sum()
}

/// The share of lookups in a table of this many rows that miss the processor's caches.
fn misses(rows: f64) -> f64 {
    rows / (rows + 500_000.0)
}

/// Without building the rows that pass.
pub(super) fn scan(rows: f64, filters: usize) -> f64 {
    rows * (0.6 + 0.4 * filters as f64)
}

pub(in crate::logical) fn runtime_filter(rows: f64) -> f64 {
    rows * 0.4
}

pub(super) fn evaluate(rows: f64, exprs: usize) -> f64 {
    rows * 2.0 * exprs as f64
}

pub(super) fn sort(rows: f64) -> f64 {
    rows * 80.0
}

pub(super) fn aggregate(rows: f64, groups: Rows, calls: usize) -> f64 {
    let (calls, misses) = (calls as f64, misses(groups.count));
    let per_row = 3.0 * groups.width + (1.5 + 3.0 * misses) * calls + 15.0 * misses;
    rows * per_row + groups.count * (8.0 * groups.width + 5.0 * calls)
}

pub(in crate::logical) fn hash_join(build: Rows, probe_rows: f64, output: Rows) -> f64 {
    let misses = misses(build.count);
    build.count * (10.0 + 2.0 * build.width)
        + probe_rows * (2.0 + 11.0 * misses)
        + output.count * output.width * (1.0 + 3.0 * misses)
}

/// A join without keys, which holds one input and tries every pair.
pub(in crate::logical) fn loop_join(build: Rows, probe_rows: f64, output: Rows) -> f64 {
    build.count * (10.0 + 2.0 * build.width + 3.0 * probe_rows) + output.count * output.width
}

/// Keeping rows for several readers.
pub(in crate::logical) fn store(rows: Rows) -> f64 {
    rows.count * rows.width * (1.0 + 5.0 * misses(rows.count))
}
