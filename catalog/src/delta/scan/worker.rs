//! One partition of a scan: takes work from the queue and turns it into batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use sandbar_columnar::{BLOCK_ROWS, RowFilter};
use sandbar_common::{error, take_turns};

use super::file::{ColumnBlocks, FileColumn};
use super::load::{Reading, load};
use super::queue::{Next, Work, WorkQueue};
use super::selection::Selection;

/// Small results of selective filters are joined until a batch has this many rows.
const MIN_BATCH_ROWS: usize = BLOCK_ROWS / 2;
/// Row groups are read ahead until this many, or this many bytes, are on their way. A local disk
/// has no delay to hide, and a row group that one partition takes early is lost to an idle one.
const MAX_LOADS: usize = 16;
const LOCAL_READ_AHEAD: usize = 256 << 10;
const REMOTE_READ_AHEAD: usize = 64 << 20;

pub(super) struct Worker {
    queue: Arc<WorkQueue>,
    reading: Reading,
    filter: RowFilter,
    current: Option<Selection>,
    /// Each ends with its result and the bytes that it stood for.
    loads: FuturesOrdered<BoxFuture<'static, (Result<Selection>, usize)>>,
    loading_bytes: usize,
    loaded: usize,
    pending: Vec<RecordBatch>,
    pending_rows: usize,
    memory: MemoryReservation,
    baseline: BaselineMetrics,
}

impl Worker {
    pub(super) fn new(queue: Arc<WorkQueue>, partition: usize, context: &TaskContext) -> Self {
        let consumer = MemoryConsumer::new(format!("DeltaScanExec[{partition}]"));
        Self {
            baseline: BaselineMetrics::new(&queue.metrics.set, partition),
            memory: consumer.register(context.memory_pool()),
            queue,
            reading: Reading::of(context),
            filter: RowFilter::default(),
            current: None,
            loads: FuturesOrdered::new(),
            loading_bytes: 0,
            loaded: 0,
            pending: Vec::new(),
            pending_rows: 0,
        }
    }

    pub(super) fn into_stream(self) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.queue.plan.output);
        let batches = futures::stream::try_unfold(self, |mut worker| async move {
            let batch = worker.next_batch().await?;
            Ok(batch.map(|batch| (batch.record_output(&worker.baseline), worker)))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches.fuse()))
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let enough = MIN_BATCH_ROWS.min(self.queue.plan.limit.unwrap_or(usize::MAX).max(1));
        while self.pending_rows < enough {
            take_turns().await;
            let Some(current) = &mut self.current else {
                self.current = self.next_selection().await?;
                match self.current {
                    Some(_) => continue,
                    None => break,
                }
            };
            let _timer = self.baseline.elapsed_compute().timer();
            match current.next_batch()? {
                Some(batch) => {
                    self.pending_rows += batch.num_rows();
                    self.pending.push(batch);
                }
                None => self.current = None,
            }
        }
        self.pending_rows = 0;
        if self.pending.len() <= 1 {
            return Ok(self.pending.pop());
        }
        let parts = std::mem::take(&mut self.pending);
        Ok(Some(concat_batches(&self.queue.plan.output, &parts)?))
    }

    async fn next_selection(&mut self) -> Result<Option<Selection>> {
        let queue = Arc::clone(&self.queue);
        loop {
            let changed = queue.changed.notified();
            let next = if self.may_load_more() {
                queue.next()?
            } else {
                Next::NotYet
            };
            match next {
                Next::Work(work) if work.slice.is_some() => return self.select(work).map(Some),
                Next::Work(work) => self.start_loading(work)?,
                Next::NotYet if self.loads.is_empty() => changed.await,
                Next::NotYet | Next::Done => {
                    let Some((selection, bytes)) = self.loads.next().await else {
                        return Ok(None);
                    };
                    self.loading_bytes -= bytes;
                    self.loaded += 1;
                    return selection.map(Some);
                }
            }
        }
    }

    fn may_load_more(&self) -> bool {
        let plan = &self.queue.plan;
        let is_local = plan.table.storage.root().scheme() == "file";
        let bytes = if is_local {
            LOCAL_READ_AHEAD
        } else {
            REMOTE_READ_AHEAD
        };
        let loads = plan
            .limit
            .map_or(MAX_LOADS, |_| self.loaded.clamp(1, MAX_LOADS));
        self.loads.len() < loads && self.loading_bytes < bytes
    }

    fn select(&mut self, work: Work) -> Result<Selection> {
        let _timer = self.baseline.elapsed_compute().timer();
        let predicate = self.queue.predicate_for(&work.row_group.file)?;
        let blocks = work.slice.unwrap_or_default();
        let mut selection = Selection::new(work.row_group, work.columns, blocks.clone());
        for position in 0..blocks.len() {
            selection.filter(position, &predicate, &mut self.filter)?;
        }
        Ok(selection)
    }

    fn start_loading(
        &mut self,
        Work {
            row_group, columns, ..
        }: Work,
    ) -> Result<()> {
        let file = &row_group.file;
        let bytes = columns
            .iter()
            .zip(&file.columns)
            .map(|column| match column {
                (ColumnBlocks::Decoded(_), FileColumn::Stored(wanted)) => {
                    file.footer.stored_bytes(row_group.index, wanted.field)
                }
                _ => 0,
            });
        let bytes: usize = bytes.sum();
        let (predicate, memory) = (self.queue.predicate_for(file)?, self.memory.new_empty());
        let reading = self.reading;
        let task = SpawnedTask::spawn(async move {
            load(row_group, columns, &predicate, memory, reading).await
        });
        let finished = task.join_unwind().map(move |joined| {
            let stopped = |_| Err(error!(ServerShuttingDown, "The scan was stopped").into());
            (joined.unwrap_or_else(stopped), bytes)
        });
        self.loads.push_back(finished.boxed());
        self.loading_bytes += bytes;
        Ok(())
    }
}
