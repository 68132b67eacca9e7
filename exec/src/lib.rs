//! How a plan runs fast: optimizer rules, operators and tuning. Knows nothing of Delta.

mod compact;
mod distribute;
mod extract_join_keys;
mod logical;
mod operator;
mod physical;
mod push_down_filters;
mod rule;
mod shared;
mod spilling;
mod stock_rules;
mod window;
pub mod wire;
mod yield_after_fan_out;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub use distribute::{Board, Bounds, Layout, Reports, ScanSize, ShareBounds, Tables, distribute};
pub use logical::{Host, Sizes, create_physical_plan};
pub use operator::{Plan, unordered};
pub use push_down_filters::CanFail;
pub use rule::{Rule, Rules};
pub use sandbar_columnar::ScanEstimate;
use yield_after_fan_out::YieldAfterFanOut;

/// Adds our rules and tuning to a session that already has its configuration.
pub fn configure(
    mut builder: SessionStateBuilder,
    rules: &Rules,
    can_fail: CanFail,
) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    // Scans choose their own number of partitions, and balance the work among them.
    options.optimizer.enable_round_robin_repartition = false;
    // One shared hash table spares repartitioning the larger side, and gives its scan a runtime
    // filter that is cheap to test. Past this size, building it on one thread costs more.
    options.optimizer.hash_join_single_partition_threshold = 32 << 20;
    // This filter keeps only the rows that could change some of the aggregates, so it gives wrong
    // answers for `min(a), max(a + b)`, and where a column has so far been all NULL.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    options.optimizer.max_passes = 1;

    *builder.optimizer() = Some(stock_rules::optimizer(can_fail));
    let builder = window::configure(builder, rules);
    physical::configure(builder, rules)
        // Last, so that no other rule has to look through the nodes that they add.
        .with_physical_optimizer_rule(Arc::new(compact::CompactHeldInputs))
        .with_physical_optimizer_rule(Arc::new(YieldAfterFanOut))
}
