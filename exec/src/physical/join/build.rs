//! Reads a join's left input into memory and indexes it, or else writes it to disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayRef};
use datafusion::common::{DataFusionError, Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::{MetricBuilder, MetricType, Time};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use sandbar_columnar::compact;
use tokio::sync::watch;

use super::SharedHashJoinExec;
use super::index::{BuildKeys, Index, MAX_PRETENDED_MEMBERS};
use super::leftovers::Probing;
use super::parts::{Side, Split};
use super::publish::publish;
use super::spec::{JoinSpec, NullKeys};
use super::spilled::SpilledJoin;
use crate::physical::arrays::{batch_of, concat, memory_size};
use crate::physical::keys::{KeyColumn, Seed};
use crate::physical::parallel::each;
use crate::spilling::share_of_memory;

/// Below this, joining a column's parts is quicker than handing it to another core.
const MIN_PARALLEL_ROWS: usize = 1 << 16;

/// The rows take at most this fraction of the statement's memory. They are copied once, and then
/// need an index.
const SHARE_OF_MEMORY: usize = 2;

pub(super) enum Build {
    InMemory(Arc<BuildSide>),
    Spilled(Arc<SpilledJoin>),
}

pub(super) struct BuildSide {
    /// One for each of [`JoinSpec::stored`].
    pub(super) columns: Vec<ArrayRef>,
    pub(super) rows: usize,
    /// More than `rows` if this is a chunk of the build side.
    pub(super) all_rows: usize,
    keys: Arc<BuildKeys>,
    pub(super) has_null_key: bool,
    pub(super) index: Arc<Index>,
    /// Which rows have had a match. Empty unless the join's result depends on that.
    pub(super) matched: Box<[AtomicBool]>,
    pub(super) probing: watch::Sender<Probing>,
    /// The first row that no partition has looked at since probing ended.
    pub(super) next_leftover: AtomicUsize,
    _memory: Arc<MemoryReservation>,
}

impl Build {
    pub(super) async fn new(join: SharedHashJoinExec, context: Arc<TaskContext>) -> Result<Self> {
        let consumer = MemoryConsumer::new(join.name()).with_can_spill(true);
        let reader = Arc::new(Reader {
            memory: Arc::new(consumer.register(context.memory_pool())),
            share: share_of_memory(&context, SHARE_OF_MEMORY),
            seed: Seed::random(),
            is_spilling: AtomicBool::new(false),
            join,
            context,
        });
        let partitions = 0..reader.join.left.output_partitioning().partition_count();
        let reads = partitions.map(|partition| Arc::clone(&reader).read(partition));
        let (mut held, mut splits) = (Vec::new(), Vec::new());
        for read in each(reads.collect::<Vec<_>>()).await? {
            match read {
                Read::Held(batches) => held.extend(batches),
                Read::Spilled(split) => splits.push(split),
            }
        }
        if splits.is_empty() {
            let columns = reader.join_parts(held).await?;
            match reader.index(&columns).await {
                Ok(build) => return Ok(Self::InMemory(Arc::new(build))),
                Err(error) if !is_out_of_memory(&error) => return Err(error),
                Err(_) => held = slices(&columns, reader.context.session_config().batch_size()),
            }
            reader.memory.resize(stored_size(&columns));
        }
        splits.push(reader.spill(stream::iter(held).map(Ok)).await?);
        reader.memory.free();
        let (join, context) = (reader.join.clone(), Arc::clone(&reader.context));
        let spilled = SpilledJoin::new(join, context, Split::merge(splits), reader.seed);
        spilled.await.map(Self::Spilled)
    }
}

fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

fn slices(columns: &[ArrayRef], step: usize) -> Vec<Stored> {
    let rows = columns[0].len();
    let slice = |start: usize| {
        let columns = columns.iter();
        columns
            .map(|it| it.slice(start, step.min(rows - start)))
            .collect()
    };
    (0..rows).step_by(step).map(slice).collect()
}

impl BuildSide {
    /// The index draws on `memory`, and `held` is kept for as long as the rows are.
    pub(super) async fn new(
        columns: &[ArrayRef],
        spec: &JoinSpec,
        shares: usize,
        cores: usize,
        memory: &MemoryReservation,
        held: Arc<MemoryReservation>,
    ) -> Result<Self> {
        let rows = columns[0].len();
        if rows >= u32::MAX as usize {
            return resources_err!("A hash table cannot have {rows} rows, which is over 4 billion");
        }
        let key_arrays = spec.keys_among(columns);
        let widened = key_arrays.iter().filter(|key| {
            key.data_type()
                .primitive_width()
                .is_some_and(|width| width != 8)
        });
        memory.try_grow(widened.count() * rows * 8)?;
        let keys = Arc::new(BuildKeys {
            columns: KeyColumn::all_of(&key_arrays)?,
            rows,
            worth: rows.max(MAX_PRETENDED_MEMBERS.min(rows.saturating_mul(shares))),
            nulls_are_equal: spec.null_keys == NullKeys::Equal,
            needs_rows: spec.needs_build_rows(),
        });
        let index = Index::build(Arc::clone(&keys), cores, memory).await?;

        let marked = if spec.emits_leftovers() { rows } else { 0 };
        memory.try_grow(marked)?;
        Ok(Self {
            columns: columns.to_vec(),
            rows,
            all_rows: rows,
            keys,
            has_null_key: key_arrays.iter().any(|key| key.null_count() > 0),
            index,
            matched: (0..marked).map(|_| AtomicBool::new(false)).collect(),
            probing: watch::Sender::default(),
            next_leftover: AtomicUsize::new(0),
            _memory: held,
        })
    }

    /// Takes a row's position. Writing only what is new keeps the cores from fighting over a line.
    #[inline(always)]
    pub(super) fn mark(&self, row: u32) -> bool {
        let matched = &self.matched[row as usize];
        let is_new = !matched.load(Relaxed);
        if is_new {
            matched.store(true, Relaxed);
        }
        is_new
    }
}

/// A batch's columns for [`JoinSpec::stored`].
type Stored = Vec<ArrayRef>;

/// What became of one partition.
enum Read {
    Held(Vec<Stored>),
    Spilled(Split),
}

/// Shared by the partitions of the left input.
struct Reader {
    join: SharedHashJoinExec,
    context: Arc<TaskContext>,
    memory: Arc<MemoryReservation>,
    share: usize,
    seed: Seed,
    is_spilling: AtomicBool,
}

impl Reader {
    async fn read(self: Arc<Self>, partition: usize) -> Result<Read> {
        let input = (self.join.left).execute(partition, Arc::clone(&self.context))?;
        let spec = Arc::clone(&self.join.spec);
        let mut input = input.map(move |batch| {
            let batch = batch?;
            let columns = spec.stored.iter().map(|(expr, _)| {
                expr.evaluate(&batch)?
                    .into_array(batch.num_rows())
                    .map(compact)
            });
            columns.collect::<Result<Stored>>()
        });
        let mut held = Vec::new();
        while let Some(columns) = input.try_next().await? {
            let size = stored_size(&columns);
            if !self.is_spilling.load(Relaxed)
                && self.memory.size() + size <= self.share
                && self.memory.try_grow(size).is_ok()
            {
                held.push(columns);
                continue;
            }
            self.is_spilling.store(true, Relaxed);
            let memory = Arc::clone(&self.memory);
            let release = move |columns: Stored| {
                memory.shrink(stored_size(&columns));
                Ok(columns)
            };
            let all = stream::iter(held)
                .map(release)
                .chain(stream::iter([Ok(columns)]));
            return self.spill(all.chain(input)).await.map(Read::Spilled);
        }
        Ok(Read::Held(held))
    }

    async fn spill(&self, batches: impl Stream<Item = Result<Stored>>) -> Result<Split> {
        let side = Side::build(&self.join, &self.context);
        let schema = Arc::clone(&side.schema);
        let batches = batches.map(move |columns| {
            let columns = columns?;
            let rows = columns[0].len();
            batch_of(&schema, columns, rows)
        });
        side.split(batches, self.seed).await
    }

    async fn join_parts(&self, batches: Vec<Stored>) -> Result<Stored> {
        let (stored, time) = (&self.join.spec.stored, self.build_time());
        let _timer = time.timer();
        let rows: usize = batches.iter().map(|columns| columns[0].len()).sum();
        let mut parts = vec![Vec::new(); stored.len()];
        for batch in batches {
            let columns = parts.iter_mut().zip(batch);
            columns.for_each(|(parts, array)| parts.push(array));
        }
        let jobs = parts
            .into_iter()
            .zip(stored)
            .map(|(parts, (_, data_type))| {
                let data_type = data_type.clone();
                async move { concat(&parts, &data_type) }
            });
        let jobs: Vec<_> = jobs.collect();
        let columns = match rows < MIN_PARALLEL_ROWS {
            true => futures::future::try_join_all(jobs).await?,
            false => each(jobs).await?,
        };
        self.memory.resize(stored_size(&columns));
        Ok(columns)
    }

    async fn index(&self, columns: &[ArrayRef]) -> Result<BuildSide> {
        let (join, memory, time) = (&self.join, &self.memory, self.build_time());
        let _timer = time.timer();
        let cores = self.context.session_config().target_partitions();
        let (spec, held) = (&join.spec, Arc::clone(memory));
        let build = BuildSide::new(columns, spec, spec.shares, cores, memory, held).await?;
        let keys = join.spec.keys_among(columns);
        match publish(
            &join.filters,
            &keys,
            &build.keys,
            &build.index,
            cores,
            memory,
        )
        .await
        {
            // The scans can do without a filter that there is no room for.
            Err(error) if !is_out_of_memory(&error) => Err(error),
            _ => Ok(build),
        }
    }

    fn build_time(&self) -> Time {
        let metric = MetricBuilder::new(&self.join.metrics).with_type(MetricType::Summary);
        metric.subset_time("build_time", 0)
    }
}

fn stored_size(columns: &[ArrayRef]) -> usize {
    columns.iter().map(memory_size).sum()
}
