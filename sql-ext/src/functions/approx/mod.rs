//! Approximate aggregates.

mod distinct;
mod histograms;
mod percentile;
mod tdigest;

use crate::functions::Registry;
pub(super) use distinct::HyperLogLog;
pub(super) use histograms::{MostFrequent, Numeric};
pub(super) use percentile::Digest;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Approximate aggregate");
    distinct::define(registry);
    percentile::define(registry);
    histograms::define(registry);
    registry.refuse(
        "there are no sketch types. Use approx_distinct or approx_percentile",
        &[
            "approx_set",
            "empty_approx_set",
            "hash_counts",
            "intersection_cardinality",
            "jaccard_index",
            "make_set_digest",
            "merge",
            "merge_set_digest",
            "qdigest_agg",
            "quantile_at_value",
            "tdigest_agg",
            "value_at_quantile",
            "values_at_quantiles",
        ],
    );
}
