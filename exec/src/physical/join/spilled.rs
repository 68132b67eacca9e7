//! A join whose build side does not fit in memory.
//!
//! Both sides go to disk in [`parts`](super::parts), and each pair of parts is joined on its own. A
//! pair that is still too large is split again. If that does not help, as when one key has most of
//! the rows, its build rows are taken a chunk at a time, and all its probe rows are read for each.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::SharedHashJoinExec;
use super::build::BuildSide;
use super::parts::{Part, Side, Split};
use super::spec::{JoinSpec, NullKeys};
use super::stream::{Joiner, Pass};
use crate::compact::compacted;
use crate::physical::arrays::{batch_of, batch_size, compact_batch, concat_batches};
use crate::physical::keys::Seed;
use crate::physical::parallel::each;
use crate::spilling::{as_plan, share_of_memory};

/// The chunks of all partitions together take at most this fraction of the statement's memory.
const SHARE_OF_MEMORY: usize = 4;
/// The most that an index takes.
const INDEX_BYTES_PER_ROW: usize = 64;
const MAX_DEPTH: usize = 4;

pub(super) struct SpilledJoin {
    join: SharedHashJoinExec,
    context: Arc<TaskContext>,
    /// For the probe rows as they are on disk.
    spec: Arc<JoinSpec>,
    /// The keys that are not columns of the probe side. They are stored after those.
    computed_keys: Vec<PhysicalExprRef>,
    /// Each probe row has its number as its last column, and so has each row of the result.
    is_numbered: bool,
    build_side: Side,
    probe_side: Side,
    seed: Seed,
    build: Vec<Part>,
    build_rows: usize,
    /// The pairs that any partition may take. `None` if each joins the probe rows of its own.
    shared: Option<Mutex<Vec<Pair>>>,
    chunk_bytes: usize,
}

struct Pair {
    build: Part,
    probe: Part,
    /// How many more times it may be split.
    splits: usize,
}

impl SpilledJoin {
    pub async fn new(
        join: SharedHashJoinExec,
        context: Arc<TaskContext>,
        build: Split,
        seed: Seed,
    ) -> Result<Arc<Self>> {
        // The plan above counts on these joins to leave each probe row in its partition, and in
        // order. It may do so by a column that the join's own input no longer has.
        let below = |test: fn(&dyn ExecutionPlan) -> bool| {
            let found = join.right.exists(|node| Ok(test(node.as_ref())))?;
            Ok::<_, DataFusionError>(found && !join.spec.emits_leftovers())
        };
        let is_numbered = below(|node| node.output_ordering().is_some())?;
        let is_arranged = is_numbered
            || below(|node| matches!(node.output_partitioning(), Partitioning::Hash(..)))?;

        let input = join.right.schema();
        let mut types = Vec::from_iter(input.fields().iter().map(|it| it.data_type().clone()));
        let (mut keys, mut computed_keys) = (Vec::new(), Vec::new());
        for (_, key) in &join.spec.on {
            keys.push(key.downcast_ref().map_or(types.len(), Column::index));
            if !key.is::<Column>() {
                types.push(key.data_type(&input)?);
                computed_keys.push(Arc::clone(key));
            }
        }
        let spec = (join.spec).with_probe_columns(&keys, is_numbered.then_some(types.len()));
        types.extend(is_numbered.then_some(DataType::UInt64));

        let partitions = join.right.output_partitioning().partition_count();
        let is_empty = join.spec.null_keys == NullKeys::Unknown && build.has_null_key;
        let spilled = Arc::new(Self {
            spec: Arc::new(spec),
            computed_keys,
            is_numbered: is_numbered && !is_empty,
            build_side: Side::build(&join, &context),
            probe_side: Side::new(&join, types.into_iter(), keys, &context),
            seed,
            build_rows: build.rows(),
            build: build.parts,
            shared: (is_empty || !is_arranged).then(Mutex::default),
            chunk_bytes: share_of_memory(&context, SHARE_OF_MEMORY * partitions),
            join,
            context,
        });
        if let Some(shared) = spilled.shared.as_ref().filter(|_| !is_empty) {
            let splits =
                (0..partitions).map(|partition| Arc::clone(&spilled).split_probe(partition));
            let probe = Split::merge(each(splits.collect::<Vec<_>>()).await?);
            *shared.lock() = pairs(spilled.build.clone(), probe.parts, MAX_DEPTH);
        }
        Ok(spilled)
    }

    async fn split_probe(self: Arc<Self>, partition: usize) -> Result<Split> {
        let input = (self.join.right).execute(partition, Arc::clone(&self.context))?;
        let mut numbered = 0;
        let stored = input.map(|batch| {
            let batch = batch?;
            let (mut columns, rows) = (batch.columns().to_vec(), batch.num_rows());
            columns.extend(evaluate_expressions_to_arrays(&self.computed_keys, &batch)?);
            if self.is_numbered {
                let numbers = UInt64Array::from_iter_values(numbered..numbered + rows as u64);
                columns.push(Arc::new(numbers) as ArrayRef);
                numbered += rows as u64;
            }
            batch_of(&self.probe_side.schema, columns, rows)
        });
        self.probe_side.split(stored, self.seed).await
    }

    /// One partition of the join's result.
    pub async fn join(
        self: Arc<Self>,
        partition: usize,
        time: Time,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let mut own = Vec::new();
        if self.shared.is_none() {
            let probe = Arc::clone(&self).split_probe(partition).await?;
            own = pairs(self.build.clone(), probe.parts, MAX_DEPTH);
        }
        let worker = Worker {
            spilled: Arc::clone(&self),
            own,
            current: None,
            time,
        };
        let batches = stream::try_unfold(worker, |mut worker| async move {
            Ok(worker.next_batch().await?.map(|batch| (batch, worker)))
        });
        if !self.is_numbered {
            return Ok(batches.boxed());
        }
        let batches = compacted(batches, self.context.session_config().batch_size());
        let number = self.spec.output.sources.len() - 1;
        let order = PhysicalSortExpr::new_default(Arc::new(Column::new("", number)));
        let input = as_plan(Arc::clone(&self.spec.output.schema), batches.boxed())?;
        let sorted = SortExec::new([order].into(), input).execute(0, Arc::clone(&self.context))?;
        let schema = self.join.schema();
        let unnumbered = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            batch_of(
                &schema,
                batch.columns()[..number].to_vec(),
                batch.num_rows(),
            )
        };
        Ok(sorted.map(unnumbered).boxed())
    }

    /// Indexes as many of the build rows as there is room for, and at least one batch.
    async fn load(&self, chunks: &mut Chunks, time: &Time) -> Result<Arc<BuildSide>> {
        let consumer = MemoryConsumer::new(self.join.name()).with_can_spill(true);
        let memory = consumer.register(self.context.memory_pool());
        let mut batches = Vec::new();
        while let Some(batch) = &chunks.next {
            let batch = compact_batch(batch)?;
            let size = batch_size(&batch) + batch.num_rows() * INDEX_BYTES_PER_ROW;
            if batches.is_empty() {
                memory.try_grow(size)?;
            } else if memory.size() + size > self.chunk_bytes || memory.try_grow(size).is_err() {
                break;
            }
            batches.push(batch);
            chunks.next = chunks.build.try_next().await?;
        }
        let _timer = time.timer();
        let rows = concat_batches(&batches, &self.build_side.schema)?;
        drop(batches);
        // `memory` has room for the index already.
        let free: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let free = MemoryConsumer::new("").register(&free);
        let mut build =
            BuildSide::new(rows.columns(), &self.spec, 1, 1, &free, memory.into()).await?;
        build.all_rows = self.build_rows;
        Ok(Arc::new(build))
    }
}

fn pairs(build: Vec<Part>, probe: Vec<Part>, splits: usize) -> Vec<Pair> {
    let rows: usize = build.iter().map(|part| part.rows).sum();
    let pair = |(build, probe): (Part, Part)| Pair {
        // One that got nearly all the rows has them under one key.
        splits: if build.rows > rows / 8 * 7 { 0 } else { splits },
        build,
        probe,
    };
    build.into_iter().zip(probe).map(pair).collect()
}

/// Joins pairs for one partition.
struct Worker {
    spilled: Arc<SpilledJoin>,
    own: Vec<Pair>,
    current: Option<(Chunks, Joiner)>,
    time: Time,
}

/// What is left of a pair.
struct Chunks {
    build: SendableRecordBatchStream,
    /// The first batch of the next chunk. `None` if there is none.
    next: Option<RecordBatch>,
    probe: Part,
}

impl Worker {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some((_, joiner)) = &mut self.current
                && let Some(batch) = joiner.next_batch().await?
            {
                return Ok(Some(batch));
            }
            let ended = self.current.take();
            let unfinished = ended.filter(|(chunks, _)| chunks.next.is_some());
            let next = match unfinished.map(|(chunks, joiner)| (chunks, joiner.into_pass())) {
                Some(next) => Some(next),
                None => self.next_pair().await?.map(|it| (it, Pass::default())),
            };
            let Some((mut chunks, pass)) = next else {
                return Ok(None);
            };
            let spilled = &self.spilled;
            let build = spilled.load(&mut chunks, &self.time).await?;
            let probe = spilled.probe_side.read(&chunks.probe);
            let spec = Arc::clone(&spilled.spec);
            let joiner = Joiner::new(spec, build, probe, &spilled.context, self.time.clone());
            let joiner = joiner.in_pass(pass, chunks.next.is_none());
            self.current = Some((chunks, joiner));
        }
    }

    async fn next_pair(&mut self) -> Result<Option<Chunks>> {
        let SpilledJoin {
            spec,
            build_side,
            probe_side,
            shared,
            chunk_bytes,
            ..
        } = &*self.spilled;
        loop {
            let Some(pair) = self.own.pop().or_else(|| shared.as_ref()?.lock().pop()) else {
                return Ok(None);
            };
            if (pair.build.rows == 0 && !spec.keeps_unmatched_probe_rows())
                || (pair.probe.rows == 0 && !spec.emits_leftovers())
            {
                continue;
            }
            let mut build = build_side.read(&pair.build);
            // Reading the probe rows twice costs less than writing both sides again.
            let size = pair.build.bytes + pair.build.rows * INDEX_BYTES_PER_ROW;
            if pair.splits == 0 || size / 2 <= *chunk_bytes {
                let (next, probe) = (build.try_next().await?, pair.probe);
                return Ok(Some(Chunks { build, next, probe }));
            }
            let seed = Seed::random();
            let build = build_side.split(build, seed).await?;
            let probe = probe_side.split(probe_side.read(&pair.probe), seed).await?;
            (self.own).extend(pairs(build.parts, probe.parts, pair.splits - 1));
        }
    }
}
