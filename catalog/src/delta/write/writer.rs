//! Sorts one stream of new rows into its partitions' files, in bounded memory.
//!
//! Rows are held until there are enough to be worth a file. So the writers of a small write can
//! pool theirs at the end, and make one file for each partition.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave_record_batch;
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::{HashMap, HashSet};
use sandbar_common::{Result, take_turns};

use super::destination::{Destination, Rows};
use super::file::{compact, size_of_rows};
use super::overflow::Overflow;
use super::partition::{self, Partition, RowIndex};
use super::series::Series;
use super::tasks::Tasks;
use crate::delta::files::DataFile;

const HELD_BYTES: usize = 32 << 20;
/// What an open file is expected to take of the writer's memory.
const BYTES_PER_OPEN_FILE: usize = 8 << 20;
const BATCH_ROWS: usize = 8192;
const FILES_CLOSING_AT_ONCE: usize = 8;
/// When the pool is full, a writer still keeps this much: less would make useless files.
const GUARANTEED_BYTES: usize = 2 << 20;

pub(in crate::delta) struct Writer {
    destination: Arc<Destination>,
    held: Vec<Rows>,
    held_bytes: usize,
    has_written: bool,
    open: HashMap<Partition, Series>,
    overflow: Option<Overflow>,
    closing: Tasks<Vec<Arc<DataFile>>>,
    memory: MemoryReservation,
}

impl Writer {
    pub(in crate::delta) fn new(destination: &Arc<Destination>) -> Self {
        let closing = FILES_CLOSING_AT_ONCE.min(destination.memory / BYTES_PER_OPEN_FILE);
        Self {
            destination: Arc::clone(destination),
            held: Vec::new(),
            held_bytes: 0,
            has_written: false,
            open: HashMap::default(),
            overflow: None,
            closing: Tasks::new(closing),
            memory: destination.reserve_memory(),
        }
    }

    /// Takes all the table's columns.
    pub(in crate::delta) async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let rows = self.destination.accept(columns)?;
        self.hold(rows).await
    }

    /// Ends the writers of one write, and gives their files.
    pub(in crate::delta) async fn finish_all(writers: Vec<Self>) -> Result<Vec<Arc<DataFile>>> {
        let mut finishing = Tasks::new(usize::MAX);
        let mut pooled: Option<Self> = None;
        for writer in writers {
            match &mut pooled {
                _ if writer.has_written => finishing.start(writer.finish()).await?,
                None => pooled = Some(writer),
                Some(pooled) => {
                    writer.memory.free();
                    for rows in writer.held {
                        pooled.hold(rows).await?;
                    }
                }
            }
        }
        if let Some(pooled) = pooled {
            finishing.start(pooled.finish()).await?;
        }
        Ok(finishing.finish().await?.concat())
    }

    async fn hold(&mut self, mut rows: Rows) -> Result<()> {
        let count = rows.stored.num_rows();
        if count == 0 {
            return Ok(());
        }
        let needs_no_sorting = rows.partition_columns.is_empty();
        rows.stored = compact(&rows.stored)?;
        self.held_bytes += size_of_rows(rows.stored.columns());
        if !needs_no_sorting {
            self.held_bytes +=
                size_of_rows(&rows.partition_columns) + count * size_of::<RowIndex>();
        }
        self.held.push(rows);
        if self.held_bytes >= HELD_BYTES.min(self.destination.memory / 4)
            || (needs_no_sorting && self.has_written)
        {
            self.distribute(false).await?;
        }
        self.fit_memory().await
    }

    /// Hands the held rows to their partitions.
    async fn distribute(&mut self, is_last: bool) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        (self.held_bytes, self.has_written) = (0, true);
        let destination = Arc::clone(&self.destination);
        let schema = &destination.schema;
        if schema.partitioned_by.is_empty() {
            let series = self.open.entry(Partition::default());
            let series = series.or_insert_with_key(|all| Series::new(&destination, all.clone()));
            for rows in held {
                series.write(rows.stored).await?;
            }
            return Ok(());
        }
        let keys = Vec::from_iter(held.iter().map(|rows| rows.partition_columns.as_slice()));
        let groups = partition::group(&keys, schema)?;
        let most_open = (destination.memory / BYTES_PER_OPEN_FILE).max(1);
        let most_open = most_open.min(destination.open_partitions);
        // Input that is in the order of its partitions is done with those that it has left.
        if groups.len() <= most_open {
            let busy: HashSet<_> = groups.iter().map(|(partition, _)| partition).collect();
            let new = busy
                .iter()
                .filter(|it| !self.open.contains_key(**it))
                .count();
            if self.open.len() + new > most_open {
                let idle = Vec::from_iter(self.open.extract_if(|it, _| !busy.contains(&it)));
                for (_, series) in idle {
                    self.closing.start(series.finish()).await?;
                }
            }
        }
        let batches: Vec<&RecordBatch> = Vec::from_iter(held.iter().map(|rows| &rows.stored));
        for (partition, rows) in groups {
            let overflows = self
                .overflow
                .as_ref()
                .is_some_and(|it| it.holds(&partition));
            let mut series = self.open.remove(&partition);
            if series.is_none() && !overflows && (is_last || self.open.len() < most_open) {
                series = Some(Series::new(&destination, partition.clone()));
            }
            for rows in rows.chunks(BATCH_ROWS) {
                let batch = interleave_record_batch(&batches, rows)?;
                match (&mut series, &mut self.overflow) {
                    (Some(series), _) => series.write(batch).await?,
                    (None, Some(overflow)) => overflow.add(&partition, &batch)?,
                    (None, none) => {
                        let overflow = none.insert(Overflow::new(&destination.file_schema)?);
                        overflow.add(&partition, &batch)?;
                    }
                }
                take_turns().await;
            }
            match series {
                Some(series) if is_last => self.closing.start(series.finish()).await?,
                Some(series) => drop(self.open.insert(partition, series)),
                None => {}
            }
        }
        Ok(())
    }

    /// Writes out what does not fit in the writer's share, or in what the pool has left.
    async fn fit_memory(&mut self) -> Result<()> {
        loop {
            let needed = self.held_bytes + self.open.values().map(Series::memory).sum::<usize>();
            if needed <= self.destination.memory && self.memory.try_resize(needed).is_ok() {
                return Ok(());
            }
            let largest = self.open.iter().max_by_key(|(_, series)| series.memory());
            let largest = largest.map(|(partition, series)| (partition.clone(), series.memory()));
            match largest {
                _ if self.held_bytes > GUARANTEED_BYTES => self.distribute(false).await?,
                Some((partition, _)) if self.open.len() > 1 && needed > GUARANTEED_BYTES => {
                    if let Some(series) = self.open.remove(&partition) {
                        self.closing.start(series.finish()).await?;
                    }
                }
                _ => {
                    self.memory.resize(needed);
                    return Ok(());
                }
            }
        }
    }

    async fn finish(mut self) -> Result<Vec<Arc<DataFile>>> {
        self.distribute(true).await?;
        for (_, series) in std::mem::take(&mut self.open) {
            self.closing.start(series.finish()).await?;
        }
        if let Some(overflow) = self.overflow.take() {
            let (mut reader, partitions) = overflow.reopen()?;
            for (partition, batches) in partitions {
                let mut series = Series::new(&self.destination, partition);
                for batch in batches {
                    series.write(reader.read(batch)?).await?;
                    self.memory.resize(series.memory());
                    take_turns().await;
                }
                self.closing.start(series.finish()).await?;
            }
        }
        Ok(self.closing.finish().await?.concat())
    }
}
