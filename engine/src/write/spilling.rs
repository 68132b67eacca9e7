//! The pipeline for a write whose hash join does not fit in memory.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{self, resources_err};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use sandbar_common::Result;

/// The fewest for which DataFusion plans a join that sorts. Each has a sort for either side.
const PARTITIONS: usize = 2;

/// Makes the state plan joins that sort their inputs, and gives the context to run those in.
pub(crate) fn sort_joins(state: &mut SessionState) -> Result<Arc<TaskContext>> {
    let environment = Arc::clone(state.runtime_env());
    let pool = Arc::clone(&environment.memory_pool);
    let limit = match pool.memory_limit() {
        MemoryLimit::Finite(limit) => limit,
        _ => usize::MAX,
    };
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = false;
    let execution = &mut options.execution;
    execution.target_partitions = PARTITIONS;
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(limit / 64);
    let environment = RuntimeEnvBuilder::from_runtime_env(&environment)
        .with_memory_pool(Arc::new(Shares { pool, limit }))
        .build_arc()?;
    Ok(Arc::new(
        TaskContext::from(&*state).with_runtime(environment),
    ))
}

/// Has each operator spill beyond its share. Left alone, the first sort takes the whole pool, and
/// keeps it while the join waits for the others.
#[derive(Debug)]
struct Shares {
    pool: Arc<dyn MemoryPool>,
    limit: usize,
}

impl MemoryPool for Shares {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, freed: usize) {
        self.pool.shrink(reservation, freed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> common::Result<()> {
        let (consumer, held) = (reservation.consumer(), reservation.size());
        let share = if consumer.name().starts_with("ExternalSorterMerge") {
            self.limit / 8
        } else if consumer.can_spill() {
            self.limit / 16
        } else {
            self.limit
        };
        // One that holds next to nothing has nothing to spill.
        if held >= additional && held.saturating_add(additional) > share {
            return resources_err!("{} has used its share", consumer.name());
        }
        self.pool.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}
