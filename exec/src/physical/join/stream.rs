//! One partition of a join's output.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::SharedHashJoinExec;
use super::build::BuildSide;
use super::leftovers::{Prober, next_leftovers};
use super::probe::ProbeBatch;
use super::spec::{JoinSpec, NullKeys};
use crate::physical::arrays::concat_batches;
use crate::physical::parallel::SharedStep;

/// Small results are joined until a batch has this many rows.
const MIN_BATCH_ROWS: usize = 2048;

struct JoinStream {
    spec: Arc<JoinSpec>,
    prober: Prober,
    partitions: usize,
    stage: Stage,
    current: Option<ProbeBatch>,
    batch_rows: usize,
    /// How many more rows a limit lets this partition return.
    wanted: usize,
    baseline: BaselineMetrics,
}

enum Stage {
    Probing(SendableRecordBatchStream),
    Leftovers,
    Done,
}

/// The right input starts only after the build, so that its scans have their filters from the first row.
pub(super) fn join_stream(
    join: SharedHashJoinExec,
    build: SharedStep<BuildSide>,
    partition: usize,
    context: Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let schema = Arc::clone(&join.spec.output.schema);
    let start = async move {
        let build = build.await.map_err(DataFusionError::Shared)?;
        let (spec, batch_rows) = (join.spec, context.session_config().batch_size());
        let is_empty = match spec.null_keys {
            NullKeys::Unknown => build.has_null_key,
            _ => build.rows == 0 && !spec.keeps_unmatched_probe_rows(),
        };
        let state = JoinStream {
            stage: match is_empty {
                true => Stage::Done,
                false => Stage::Probing(join.right.execute(partition, context)?),
            },
            spec,
            prober: Prober::start(build),
            partitions: join.right.output_partitioning().partition_count(),
            current: None,
            batch_rows,
            wanted: join.fetch.unwrap_or(usize::MAX),
            baseline: BaselineMetrics::new(&join.metrics, partition),
        };
        Ok::<_, DataFusionError>(stream::try_unfold(state, |mut state| async move {
            let batch = state.next_batch().await?;
            Ok(batch.map(|batch| (batch.record_output(&state.baseline), state)))
        }))
    };
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        stream::once(start).try_flatten().fuse(),
    ))
}

impl JoinStream {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut parts, mut rows) = (Vec::new(), 0);
        while rows < MIN_BATCH_ROWS.min(self.wanted) && !matches!(self.stage, Stage::Done) {
            // One probe row can have millions of matches, and nothing else would yield meanwhile.
            tokio::task::consume_budget().await;
            if let Some(part) = self.step().await? {
                rows += part.num_rows();
                parts.push(part);
            }
        }
        if rows == 0 {
            return Ok(None);
        }
        let batch = concat_batches(&parts, &self.spec.output.schema)?;
        let rows = rows.min(self.wanted);
        self.wanted -= rows;
        Ok(Some(if rows < batch.num_rows() {
            batch.slice(0, rows)
        } else {
            batch
        }))
    }

    async fn step(&mut self) -> Result<Option<RecordBatch>> {
        let (spec, time) = (&self.spec, self.baseline.elapsed_compute());
        if let Some(current) = &mut self.current {
            let _timer = time.timer();
            let joined = current.advance(spec, &self.prober.build, self.batch_rows);
            self.current.take_if(|current| current.is_done());
            return joined;
        }
        let Stage::Probing(input) = &mut self.stage else {
            let _timer = time.timer();
            let leftovers = next_leftovers(&self.prober.build, spec, self.batch_rows)?;
            if leftovers.is_none() {
                self.stage = Stage::Done;
            }
            return Ok(leftovers);
        };
        if let Some(batch) = input.try_next().await? {
            let _timer = time.timer();
            self.current = Some(ProbeBatch::new(batch, spec, &self.prober.build)?);
            return Ok(None);
        }
        // Frees what the operators below hold.
        self.stage = Stage::Done;
        if spec.emits_leftovers() && self.prober.finish(self.partitions).await {
            self.stage = Stage::Leftovers;
        }
        Ok(None)
    }
}
