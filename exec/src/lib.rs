//! How a plan runs fast: optimizer rules, operators and tuning. Knows nothing of Delta.

use datafusion::execution::SessionStateBuilder;

/// Adds our rules and tuning to a session that already has its configuration.
pub fn configure(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    // Scans choose their own number of partitions, and balance the work among them.
    options.optimizer.enable_round_robin_repartition = false;
    builder
}
