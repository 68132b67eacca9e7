//! One partition of a join's output.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandbar_common::take_turns;

use super::SharedHashJoinExec;
use super::build::{Build, BuildSide};
use super::leftovers::{Prober, next_leftovers};
use super::probe::ProbeBatch;
use super::spec::{JoinSpec, NullKeys};
use crate::physical::arrays::concat_batches;
use crate::physical::parallel::SharedStep;

/// Small results are joined until a batch has this many rows.
const MIN_BATCH_ROWS: usize = 2048;

/// Joins a stream of probe rows with build rows that are in memory.
pub(super) struct Joiner {
    spec: Arc<JoinSpec>,
    prober: Prober,
    /// How many of these share the build rows.
    partitions: usize,
    stage: Stage,
    current: Option<ProbeBatch>,
    batch_rows: usize,
    min_rows: usize,
    /// `None` unless these probe rows meet other build rows too.
    pass: Option<Pass>,
    time: Time,
}

/// What one pass over the probe rows hands to the next, when the build rows come in chunks.
#[derive(Default)]
pub(super) struct Pass {
    /// For each batch, the rows that have had a match.
    matched: Vec<BooleanBuffer>,
    batch: usize,
    is_last: bool,
}

enum Stage {
    Probing(SendableRecordBatchStream),
    Leftovers,
    Done,
}

/// The right input starts only after the build, so that its scans have their filters from the first row.
pub(super) fn join_stream(
    join: SharedHashJoinExec,
    build: SharedStep<Build>,
    partition: usize,
    context: Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let schema = Arc::clone(&join.spec.output.schema);
    let start = async move {
        let build = build.await.map_err(DataFusionError::Shared)?;
        let baseline = BaselineMetrics::new(&join.metrics, partition);
        let time = baseline.elapsed_compute().clone();
        let batches = match &*build {
            Build::InMemory(build) => in_memory(&join, build, partition, context, time)?,
            Build::Spilled(spilled) => Arc::clone(spilled).join(partition, time).await?,
        };
        let limited = stream::try_unfold(
            (batches, join.fetch.unwrap_or(usize::MAX)),
            |(mut batches, wanted)| async move {
                if wanted == 0 {
                    return Ok::<_, DataFusionError>(None);
                }
                Ok(batches
                    .try_next()
                    .await?
                    .map(|batch| match batch.num_rows() {
                        rows if rows <= wanted => (batch, (batches, wanted - rows)),
                        _ => (batch.slice(0, wanted), (batches, 0)),
                    }))
            },
        );
        Ok::<_, DataFusionError>(limited.map_ok(move |batch| batch.record_output(&baseline)))
    };
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        stream::once(start).try_flatten().fuse(),
    ))
}

fn in_memory(
    join: &SharedHashJoinExec,
    build: &Arc<BuildSide>,
    partition: usize,
    context: Arc<TaskContext>,
    time: Time,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let is_empty = match join.spec.null_keys {
        NullKeys::Unknown => build.has_null_key,
        _ => build.rows == 0 && !join.spec.keeps_unmatched_probe_rows(),
    };
    if is_empty {
        // The joins beneath will not run here, and may on other workers.
        join.right.apply(|node| {
            let join = node.downcast_ref::<SharedHashJoinExec>();
            join.inspect(|join| join.release_scans());
            Ok(TreeNodeRecursion::Continue)
        })?;
        return Ok(stream::empty().boxed());
    }
    let probe = join.right.execute(partition, Arc::clone(&context))?;
    let joiner = Joiner {
        partitions: join.right.output_partitioning().partition_count(),
        min_rows: MIN_BATCH_ROWS.min(join.fetch.unwrap_or(usize::MAX)),
        ..Joiner::new(
            Arc::clone(&join.spec),
            Arc::clone(build),
            probe,
            &context,
            time,
        )
    };
    let batches = stream::try_unfold(joiner, |mut joiner| async move {
        Ok(joiner.next_batch().await?.map(|batch| (batch, joiner)))
    });
    Ok(batches.boxed())
}

impl Joiner {
    /// One that has the build rows to itself.
    pub(super) fn new(
        spec: Arc<JoinSpec>,
        build: Arc<BuildSide>,
        probe: SendableRecordBatchStream,
        context: &TaskContext,
        time: Time,
    ) -> Self {
        Self {
            spec,
            prober: Prober::start(build),
            partitions: 1,
            stage: Stage::Probing(probe),
            current: None,
            batch_rows: context.session_config().batch_size(),
            min_rows: MIN_BATCH_ROWS,
            pass: None,
            time,
        }
    }

    /// `earlier` is from the pass before, over the same batches.
    pub(super) fn in_pass(self, earlier: Pass, is_last: bool) -> Self {
        let pass = Some(Pass {
            batch: 0,
            is_last,
            ..earlier
        });
        Self { pass, ..self }
    }

    pub(super) fn into_pass(self) -> Pass {
        self.pass.unwrap_or_default()
    }

    pub(super) async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut parts, mut rows) = (Vec::new(), 0);
        while rows < self.min_rows && !matches!(self.stage, Stage::Done) {
            // One probe row can have millions of matches, and nothing else would yield meanwhile.
            take_turns().await;
            if let Some(part) = self.step().await? {
                rows += part.num_rows();
                parts.push(part);
            }
        }
        let batch = (rows > 0).then(|| concat_batches(&parts, &self.spec.output.schema));
        batch.transpose()
    }

    async fn step(&mut self) -> Result<Option<RecordBatch>> {
        let (spec, time) = (&self.spec, &self.time);
        if let Some(current) = &mut self.current {
            let _timer = time.timer();
            let joined = current.advance(spec, &self.prober.build, self.batch_rows);
            let done = self.current.take_if(|current| current.is_done());
            if let (Some(done), Some(pass)) = (done, &mut self.pass) {
                match pass.matched.get_mut(pass.batch) {
                    _ if pass.is_last => {}
                    Some(matched) => *matched = done.matched(),
                    None => pass.matched.push(done.matched()),
                }
                pass.batch += 1;
            }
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
            let mut current = ProbeBatch::new(batch, spec, &self.prober.build)?;
            if let Some(pass) = &self.pass {
                current.in_pass(pass.matched.get(pass.batch), pass.is_last);
            }
            self.current = Some(current);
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
