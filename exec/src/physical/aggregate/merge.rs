//! The second phase: the output's partitions take parts as they come, merge them and return them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sandbar_common::take_turns;
use tokio::sync::mpsc;

use super::Execution;
use super::partitions::{Part, Partitions};
use super::table::Table;
use crate::physical::parallel::SharedStep;

/// A part that does not fit in memory is split again, this many ways and at most this often.
const SPLIT_WAYS: usize = 16;
const MAX_DEPTH: usize = 4;
/// A part that cannot be split again gets this much even while other tasks hold all the memory.
const GUARANTEED_BYTES: usize = 256 << 10;
/// Many of a larger part's rows are likely to share their keys.
const MAX_EXPECTED_GROUPS: usize = 1 << 20;

pub(super) enum Work {
    Merge(Part),
    Emit(RecordBatch, MemoryReservation),
}

struct Merger {
    execution: Execution,
    shared: Arc<Mutex<Vec<Work>>>,
    /// What this partition has split off or has half returned.
    own: Vec<Work>,
    baseline: BaselineMetrics,
}

pub(super) fn merged_stream(
    work: SharedStep<Mutex<Vec<Work>>>,
    outlet: Option<mpsc::Receiver<RecordBatch>>,
    execution: Execution,
    partition: usize,
) -> SendableRecordBatchStream {
    let schema = Arc::clone(execution.spec.output_schema());
    let early = outlet.map(|mut outlet| {
        let baseline = BaselineMetrics::new(&execution.metrics, partition);
        let states = stream::poll_fn(move |waker| outlet.poll_recv(waker));
        states.map(move |states| Ok(states.record_output(&baseline)))
    });
    let start = async move {
        let merger = Merger {
            shared: work.await.map_err(DataFusionError::Shared)?,
            own: Vec::new(),
            baseline: BaselineMetrics::new(&execution.metrics, partition),
            execution,
        };
        Ok::<_, DataFusionError>(stream::try_unfold(merger, |mut merger| async move {
            let batch = merger.next_batch().await?;
            Ok(batch.map(|batch| (batch.record_output(&merger.baseline), merger)))
        }))
    };
    let merged = stream::once(start).try_flatten();
    let batches = stream::select(stream::iter(early).flatten(), merged);
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.fuse()))
}

impl Merger {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let limit = self.execution.context.session_config().batch_size();
        loop {
            take_turns().await;
            let work = self.own.pop().or_else(|| self.shared.lock().pop());
            match work {
                None => return Ok(None),
                Some(Work::Merge(part)) => self.merge(part).await?,
                Some(Work::Emit(batch, _)) if batch.num_rows() <= limit => return Ok(Some(batch)),
                Some(Work::Emit(batch, memory)) => {
                    self.own.push(Work::Emit(
                        batch.slice(limit, batch.num_rows() - limit),
                        memory,
                    ));
                    return Ok(Some(batch.slice(0, limit)));
                }
            }
        }
    }

    async fn merge(&mut self, mut part: Part) -> Result<()> {
        let (execution, time) = (&self.execution, self.baseline.elapsed_compute());
        let (mut table, memory) = (Table::new(&execution.spec)?, execution.reservation());
        table
            .groups
            .expect_scattered(part.rows_in_memory().min(MAX_EXPECTED_GROUPS));
        let mut overflow: Option<Partitions> = None;
        let spilled = stream::iter(part.spilled.take()).flatten();
        let mut batches = stream::iter(part.in_memory().map(Ok)).chain(spilled);
        while let Some(states) = batches.try_next().await? {
            take_turns().await;
            let _timer = time.timer();
            table.add(&execution.spec.states(&states))?;
            match memory.try_resize(table.size()) {
                Ok(()) => {}
                Err(_) if part.depth == MAX_DEPTH && table.size() <= GUARANTEED_BYTES => {
                    memory.resize(table.size());
                }
                Err(error) if part.depth == MAX_DEPTH => return Err(error),
                Err(_) => {
                    let overflow =
                        overflow.get_or_insert_with(|| Partitions::new(execution, SPLIT_WAYS));
                    memory.free();
                    overflow.add(&table.take_states(false)?)?;
                    overflow.spill()?;
                }
            }
        }
        let _timer = time.timer();
        if let Some(overflow) = overflow {
            memory.free();
            overflow.add(&table.take_states(false)?)?;
            self.own.extend(
                overflow
                    .take_parts(part.depth + 1)?
                    .into_iter()
                    .map(Work::Merge),
            );
        } else if table.groups.len() > 0 {
            self.own.push(Work::Emit(table.finish()?, memory));
        }
        Ok(())
    }
}
