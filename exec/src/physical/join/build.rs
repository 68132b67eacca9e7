//! Reads a join's left input into memory, and indexes it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayRef};
use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::{MetricBuilder, MetricType};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use sandbar_columnar::compact;
use tokio::sync::watch;

use super::SharedHashJoinExec;
use super::index::{BuildKeys, Index};
use super::leftovers::Probing;
use super::publish::publish;
use super::spec::{JoinSpec, NullKeys};
use crate::physical::arrays::{concat, memory_size};
use crate::physical::keys::KeyColumn;
use crate::physical::parallel::each;

/// Below this, joining a column's parts is quicker than handing it to another core.
const MIN_PARALLEL_ROWS: usize = 1 << 16;

pub(super) struct BuildSide {
    /// One for each of [`JoinSpec::stored`].
    pub(super) columns: Vec<ArrayRef>,
    pub(super) rows: usize,
    pub(super) has_null_key: bool,
    pub(super) index: Arc<Index>,
    /// Which rows have had a match. Empty unless the join's result depends on that.
    pub(super) matched: Box<[AtomicBool]>,
    pub(super) probing: watch::Sender<Probing>,
    /// The first row that no partition has looked at since probing ended.
    pub(super) next_leftover: AtomicUsize,
    _memory: Arc<MemoryReservation>,
}

impl BuildSide {
    pub(super) async fn new(join: SharedHashJoinExec, context: Arc<TaskContext>) -> Result<Self> {
        let (spec, cores) = (&join.spec, context.session_config().target_partitions());
        let memory = Arc::new(MemoryConsumer::new(join.name()).register(context.memory_pool()));
        let partitions = 0..join.left.output_partitioning().partition_count();
        let reads = partitions.map(|partition| {
            let (left, spec) = (Arc::clone(&join.left), Arc::clone(spec));
            read(
                left,
                partition,
                spec,
                Arc::clone(&context),
                Arc::clone(&memory),
            )
        });
        let batches = each(reads.collect::<Vec<_>>()).await?;

        let metric = |name| {
            MetricBuilder::new(&join.metrics)
                .with_type(MetricType::Summary)
                .subset_time(name, 0)
        };
        let build_time = metric("build_time");
        let _timer = build_time.timer();
        let mut parts = vec![Vec::new(); spec.stored.len()];
        for batch in batches.into_iter().flatten() {
            parts
                .iter_mut()
                .zip(batch)
                .for_each(|(parts, array)| parts.push(array));
        }
        let rows: usize = parts[0].iter().map(|part| part.len()).sum();
        if rows >= u32::MAX as usize {
            return resources_err!(
                "The build side of a join has {rows} rows, which is over 4 billion"
            );
        }
        let columns = join_parts(parts, spec, rows, &memory).await?;

        let key_arrays: Vec<_> = spec
            .build_keys
            .iter()
            .map(|at| Arc::clone(&columns[*at]))
            .collect();
        let widened = key_arrays.iter().filter(|key| {
            key.data_type()
                .primitive_width()
                .is_some_and(|width| width != 8)
        });
        memory.try_grow(widened.count() * rows * 8)?;
        let keys = Arc::new(BuildKeys {
            columns: KeyColumn::all_of(&key_arrays)?,
            rows,
            nulls_are_equal: spec.null_keys == NullKeys::Equal,
            needs_rows: spec.needs_build_rows(),
        });
        let index = Index::build(Arc::clone(&keys), cores, &memory).await?;
        publish(&join.filters, &key_arrays, &keys, &index, cores, &memory).await?;

        let marked = if spec.emits_leftovers() { rows } else { 0 };
        memory.try_grow(marked)?;
        Ok(Self {
            columns,
            rows,
            has_null_key: key_arrays.iter().any(|key| key.null_count() > 0),
            index,
            matched: (0..marked).map(|_| AtomicBool::new(false)).collect(),
            probing: watch::Sender::default(),
            next_leftover: AtomicUsize::new(0),
            _memory: memory,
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

/// The stored columns of each batch of one partition.
async fn read(
    left: Arc<dyn ExecutionPlan>,
    partition: usize,
    spec: Arc<JoinSpec>,
    context: Arc<TaskContext>,
    memory: Arc<MemoryReservation>,
) -> Result<Vec<Vec<ArrayRef>>> {
    let (mut input, mut batches) = (left.execute(partition, context)?, Vec::new());
    while let Some(batch) = input.try_next().await? {
        let columns = spec.stored.iter().map(|(expr, _)| {
            expr.evaluate(&batch)?
                .into_array(batch.num_rows())
                .map(compact)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        memory.try_grow(columns.iter().map(memory_size).sum())?;
        batches.push(columns);
    }
    Ok(batches)
}

async fn join_parts(
    parts: Vec<Vec<ArrayRef>>,
    spec: &JoinSpec,
    rows: usize,
    memory: &Arc<MemoryReservation>,
) -> Result<Vec<ArrayRef>> {
    let jobs = parts
        .into_iter()
        .zip(&spec.stored)
        .map(|(parts, (_, data_type))| {
            let (data_type, memory) = (data_type.clone(), Arc::clone(memory));
            async move {
                let column = concat(&parts, &data_type)?;
                let freed = parts.iter().map(memory_size).sum();
                drop(parts);
                memory.shrink(freed);
                memory.try_grow(memory_size(&column))?;
                Ok(column)
            }
        });
    let jobs: Vec<_> = jobs.collect();
    match rows < MIN_PARALLEL_ROWS {
        true => futures::future::try_join_all(jobs).await,
        false => each(jobs).await,
    }
}
