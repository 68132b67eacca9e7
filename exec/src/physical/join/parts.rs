//! The rows of one side of a join on disk, split by the hash of their keys.

use std::pin::pin;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{MetricBuilder, SpillMetrics, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use sandbar_common::take_turns;

use super::SharedHashJoinExec;
use crate::physical::arrays::{batch_size, compact_batch, concat_batches};
use crate::physical::keys::{KeyColumn, Seed, hash_rows};
use crate::spilling::share_of_memory;

const WAYS: usize = 32;
/// Batches are gathered up to this size before they are split, or their pieces would be tiny.
const BUFFER_BYTES: usize = 4 << 20;

/// All of a side's rows that have some keys. It can be read any number of times.
#[derive(Clone, Default)]
pub(super) struct Part {
    files: Vec<Arc<dyn SpillFile>>,
    pub rows: usize,
    pub bytes: usize,
}

pub(super) struct Split {
    pub parts: Vec<Part>,
    pub has_null_key: bool,
}

impl Split {
    /// All must have been split with one seed.
    pub fn merge(splits: impl IntoIterator<Item = Self>) -> Self {
        let (mut parts, mut has_null_key) = (vec![Part::default(); WAYS], false);
        for split in splits {
            has_null_key |= split.has_null_key;
            for (all, some) in parts.iter_mut().zip(split.parts) {
                all.files.extend(some.files);
                all.rows += some.rows;
                all.bytes += some.bytes;
            }
        }
        Self {
            parts,
            has_null_key,
        }
    }

    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }
}

/// Writes and reads the parts of one side.
#[derive(Clone)]
pub(super) struct Side {
    pub schema: SchemaRef,
    /// Positions in `schema`.
    keys: Vec<usize>,
    files: SpillManager,
    context: Arc<TaskContext>,
    time: Time,
}

impl Side {
    pub fn new(
        join: &SharedHashJoinExec,
        types: impl Iterator<Item = DataType>,
        keys: Vec<usize>,
        context: &Arc<TaskContext>,
    ) -> Self {
        let fields = types.map(|data_type| Field::new("", data_type, true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let metrics = SpillMetrics::new(&join.metrics, 0);
        Self {
            files: SpillManager::new(context.runtime_env(), metrics, Arc::clone(&schema)),
            schema,
            keys,
            context: Arc::clone(context),
            time: MetricBuilder::new(&join.metrics).elapsed_compute(0),
        }
    }

    /// For the rows of [`super::JoinSpec::stored`].
    pub fn build(join: &SharedHashJoinExec, context: &Arc<TaskContext>) -> Self {
        let types = join.spec.stored.iter().map(|(_, it)| it.clone());
        Self::new(join, types, join.spec.build_keys.clone(), context)
    }

    pub async fn split(
        &self,
        batches: impl Stream<Item = Result<RecordBatch>>,
        seed: Seed,
    ) -> Result<Split> {
        let consumer = MemoryConsumer::new("SharedHashJoinExec").with_can_spill(true);
        let memory = consumer.register(self.context.memory_pool());
        let tasks = self.context.session_config().target_partitions();
        let buffer_bytes = BUFFER_BYTES.min(share_of_memory(&self.context, 8 * tasks));
        let open = |_| self.files.create_in_progress_file("a join");
        let mut files = (0..WAYS).map(open).collect::<Result<Vec<_>>>()?;
        let (mut split, mut buffer) = (Split::merge([]), Vec::new());
        let (mut batches, mut has_more) = (pin!(batches), true);
        while has_more {
            take_turns().await;
            let batch = batches.try_next().await?;
            let _timer = self.time.timer();
            has_more = batch.is_some();
            if let Some(batch) = batch {
                let batch = compact_batch(&batch)?;
                let has_room = memory.try_grow(batch_size(&batch)).is_ok();
                buffer.push(batch);
                if has_room && memory.size() < buffer_bytes {
                    continue;
                }
            }
            let rows = concat_batches(&std::mem::take(&mut buffer), &self.schema)?;
            let has_null = |key: &usize| rows.column(*key).null_count() > 0;
            split.has_null_key |= self.keys.iter().any(has_null);
            for (at, positions) in self.deal(&rows, seed)?.into_iter().enumerate() {
                // A skewed key fills one part, which must still come back in batches of a usual size.
                for positions in positions.chunks(self.context.session_config().batch_size()) {
                    let piece = take_record_batch(&rows, &UInt32Array::from(positions.to_vec()))?;
                    split.parts[at].bytes += files[at].append_batch(&piece)?;
                    split.parts[at].rows += piece.num_rows();
                }
            }
            memory.free();
        }
        for (part, file) in split.parts.iter_mut().zip(&mut files) {
            part.files.extend(file.finish()?);
        }
        Ok(split)
    }

    /// The positions of each part's rows.
    fn deal(&self, rows: &RecordBatch, seed: Seed) -> Result<Vec<Vec<u32>>> {
        let keys = KeyColumn::all_of(rows.project(&self.keys)?.columns())?;
        let (mut hashes, mut parts) = (Vec::new(), vec![Vec::new(); WAYS]);
        hash_rows(
            &KeyColumn::slices(&keys),
            rows.num_rows(),
            seed,
            &mut hashes,
        );
        for (hash, row) in hashes.iter().zip(0..) {
            parts[(hash >> 32) as usize % WAYS].push(row);
        }
        Ok(parts)
    }

    /// Gives the same batches each time.
    pub fn read(&self, part: &Part) -> SendableRecordBatchStream {
        let files = self.files.clone();
        let open = move |file| files.read_spill_as_stream_unbuffered(file, None);
        let batches = stream::iter(part.files.clone()).map(open).try_flatten();
        let schema = Arc::clone(&self.schema);
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}
