//! Rows that are kept to be read later: in memory while the pool has room, and then on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, stream};

use crate::operator::Batches;

/// Takes the next batch for a file, or with `None` ends the file.
type Append = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

pub(crate) struct KeptRows {
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    files: SpillManager,
    spilled: Option<Arc<dyn SpillFile>>,
}

impl KeptRows {
    pub fn read(&self) -> Result<Batches> {
        Ok(match &self.spilled {
            Some(file) => (self.files.read_spill_as_stream(Arc::clone(file), None)?).boxed(),
            None => stream::iter(self.batches.clone()).map(Ok).boxed(),
        })
    }
}

pub(crate) struct Keeper {
    rows: KeptRows,
    /// Slices of one array count once.
    counter: RecordBatchMemoryCounter,
    /// DataFusion does not export the type of a file that is being written.
    file: Option<Append>,
}

impl Keeper {
    pub fn new(schema: SchemaRef, context: &TaskContext) -> Self {
        let consumer = MemoryConsumer::new("Rows that are read again").with_can_spill(true);
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let rows = KeptRows {
            batches: Vec::new(),
            memory: consumer.register(context.memory_pool()),
            files: SpillManager::new(context.runtime_env(), metrics, schema),
            spilled: None,
        };
        Self {
            rows,
            counter: RecordBatchMemoryCounter::new(),
            file: None,
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = &mut self.rows;
        let size = self
            .file
            .is_none()
            .then(|| self.counter.count_batch(&batch));
        rows.batches.push(batch);
        if size.is_some_and(|size| rows.memory.try_grow(size).is_ok()) {
            return Ok(());
        }
        // All of it goes to disk, as the operators that are still to run need room too.
        let append = match &mut self.file {
            Some(append) => append,
            none => {
                let mut file = rows.files.create_in_progress_file("kept rows")?;
                none.insert(Box::new(move |batch| match batch {
                    Some(batch) => file.append_batch(batch).map(|_| None),
                    None => file.finish(),
                }))
            }
        };
        for batch in rows.batches.drain(..) {
            append(Some(&batch))?;
        }
        rows.memory.free();
        Ok(())
    }

    pub fn finish(mut self) -> Result<KeptRows> {
        if let Some(mut append) = self.file {
            self.rows.spilled = append(None)?;
        }
        Ok(self.rows)
    }
}
