//! The first phase: each partition of the input is aggregated in a table of its own, for as long
//! as that table is worth growing.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Execution;
use super::merge::Work;
use super::partitions::Partitions;
use super::spec::{Grouping, Rows};
use super::table::Table;
use crate::physical::arrays::{batch_of, concat_batches};
use crate::physical::parallel::each;

/// A table this small stays in the processor's cache, and is never given up.
const MIN_GROUPS: usize = 1 << 16;
/// By this size, it shows whether the keys of states are dense enough for an array.
const MIN_MERGED_GROUPS: usize = 1 << 18;
/// The groups that all tables together may grow to, if most rows keep finding theirs.
const GROUP_BUDGET: usize = 1 << 23;
/// A table's growth is judged after this many rows.
const SAMPLE_ROWS: usize = 1 << 12;
/// After a table that hardly reduced its rows, this many times as many go by without one.
const BYPASS_FACTOR: usize = 16;
/// Tables up to this size are merged by one thread.
const SERIAL_GROUPS: usize = 1 << 13;
const MIN_PARTITIONS: usize = 64;

/// Reads the whole input. Returns what is left to do, for the output's partitions to share.
/// A reader that has an outlet sends there what it gives up before the end.
pub(super) async fn read_all(
    input: Arc<dyn ExecutionPlan>,
    execution: Execution,
    outlets: Vec<mpsc::Sender<RecordBatch>>,
) -> Result<Mutex<Vec<Work>>> {
    let readers = input.output_partitioning().partition_count();
    let partitions = Arc::new(Partitions::new(&execution, MIN_PARTITIONS.max(readers * 4)));
    let mut outlets = outlets.into_iter();
    let reads = (0..readers).map(|partition| {
        let outlet = outlets.next();
        let (input, execution, partitions) = (
            Arc::clone(&input),
            execution.clone(),
            Arc::clone(&partitions),
        );
        async move {
            Reader::new(&execution, &execution.spec.grouping, &partitions, readers)?
                .read(input, partition, outlet)
                .await
        }
    });
    let mut tables = each(reads.collect::<Vec<_>>()).await?;
    tables.retain(|(table, _)| table.groups.len() > 0);

    let work = if !partitions.is_empty() {
        for (mut table, _) in tables {
            partitions.add(&table.take_states(false)?)?;
        }
        partitions
            .take_parts(1)?
            .into_iter()
            .map(Work::Merge)
            .collect()
    } else if let Some((mut all, memory)) = tables.pop() {
        for (mut table, _) in tables {
            all.add(&execution.spec.states(&table.take_states(false)?))?;
        }
        vec![Work::Emit(all.finish()?, memory)]
    } else if let Some(plan) = &execution.spec.without_input {
        let batches = collect(Arc::clone(plan), Arc::clone(&execution.context)).await?;
        let emit = |batch: RecordBatch| {
            let (schema, rows) = (execution.spec.output_schema(), batch.num_rows());
            let batch = batch_of(schema, batch.columns().to_vec(), rows)?;
            Ok(Work::Emit(batch, execution.reservation()))
        };
        batches.into_iter().map(emit).collect::<Result<_>>()?
    } else {
        Vec::new()
    };
    Ok(Mutex::new(work))
}

struct Reader {
    execution: Execution,
    table: Table,
    memory: MemoryReservation,
    partitions: Arc<Partitions>,
    /// States on their way to an outlet, in place of the partitions.
    leaving: Option<Vec<RecordBatch>>,
    is_result: bool,
    /// The grouping sets that take every state which leaves this reader, with their keys.
    coarser: Vec<(Vec<PhysicalExprRef>, Reader)>,
    is_alone: bool,
    max_groups: usize,
    /// The rows that the table has taken.
    rows: usize,
    /// The latest rows, and how many of them went to a group that an earlier batch had made.
    sample: (usize, usize),
    rows_to_bypass: usize,
    bypassed: Vec<RecordBatch>,
    bypassed_rows: usize,
}

impl Reader {
    fn new(
        execution: &Execution,
        grouping: &Grouping,
        partitions: &Arc<Partitions>,
        readers: usize,
    ) -> Result<Self> {
        let coarser = grouping.coarser.iter().map(|(keys, set)| {
            Ok((
                keys.clone(),
                Self::new(execution, set, partitions, readers)?,
            ))
        });
        Ok(Self {
            execution: execution.clone(),
            table: Table::new(&execution.spec)?,
            memory: execution.reservation(),
            partitions: Arc::clone(partitions),
            leaving: None,
            is_result: grouping.is_result,
            coarser: coarser.collect::<Result<_>>()?,
            is_alone: readers == 1,
            max_groups: (GROUP_BUDGET / readers.max(2)).max(MIN_GROUPS),
            rows: 0,
            sample: (0, 0),
            rows_to_bypass: 0,
            bypassed: Vec::new(),
            bypassed_rows: 0,
        })
    }

    async fn read(
        mut self,
        input: Arc<dyn ExecutionPlan>,
        partition: usize,
        outlet: Option<mpsc::Sender<RecordBatch>>,
    ) -> Result<(Table, MemoryReservation)> {
        let mut has_sent = false;
        self.leaving = outlet.as_ref().map(|_| Vec::new());
        let time = MetricBuilder::new(&self.execution.metrics).elapsed_compute(partition);
        let mut input = input.execute(partition, Arc::clone(&self.execution.context))?;
        while let Some(batch) = input.try_next().await? {
            let timer = time.timer();
            for rows in self.execution.spec.evaluate(&batch)? {
                self.add(rows)?;
            }
            timer.done();
            has_sent |= self.send(outlet.as_ref()).await;
        }
        // Only tables that have paid to the end are worth merging with each other first.
        if has_sent {
            self.hand_over_bypassed()?;
            self.hand_over_table(false)?;
            self.send(outlet.as_ref()).await;
        }
        self.leaving = None;
        let _timer = time.timer();
        self.finish()
    }

    /// Gives whether any states were waiting.
    async fn send(&mut self, outlet: Option<&mpsc::Sender<RecordBatch>>) -> bool {
        let (Some(outlet), Some(leaving)) = (outlet, &mut self.leaving) else {
            return false;
        };
        let has_any = !leaving.is_empty();
        for states in leaving.drain(..) {
            for start in (0..states.num_rows()).step_by(MIN_GROUPS) {
                let some = states.slice(start, MIN_GROUPS.min(states.num_rows() - start));
                // If that fails, nothing reads this partition any more.
                outlet.send(some).await.ok();
            }
        }
        has_any
    }

    fn add(&mut self, rows: Rows) -> Result<()> {
        match self.rows_to_bypass {
            0 => self.aggregate(&rows),
            _ => self.bypass(rows),
        }
    }

    /// The table that is left has the groups of the coarser sets too, told apart by their last key.
    fn finish(mut self) -> Result<(Table, MemoryReservation)> {
        self.hand_over_bypassed()?;
        if !self.coarser.is_empty() {
            let own = self.table.take_states(false)?;
            self.feed_coarser(&own)?;
            let mut all = Vec::from_iter(self.is_result.then_some(own));
            for (_, reader) in std::mem::take(&mut self.coarser) {
                all.push(reader.finish()?.0.take_states(false)?);
            }
            self.is_result = true;
            for states in all {
                match states.num_rows() {
                    0 => {}
                    1..=SERIAL_GROUPS => self.table.add(&self.execution.spec.states(&states))?,
                    _ => self.partitions.add(&states)?,
                }
            }
        }
        if self.table.groups.len() > SERIAL_GROUPS && !(self.is_alone && self.partitions.is_empty())
        {
            self.hand_over_table(false)?;
        }
        Ok((self.table, self.memory))
    }

    fn aggregate(&mut self, rows: &Rows) -> Result<()> {
        let known = self.table.groups.len();
        self.table.add(rows)?;
        self.rows += rows.len;
        if self.memory.try_resize(self.table.size()).is_err() {
            self.hand_over_table(false)?;
            return self.partitions.spill();
        }
        if known < MIN_GROUPS || self.awaits_other_senders(known) {
            return Ok(());
        }
        self.sample = (
            self.sample.0 + rows.len,
            self.sample.1 + self.table.rows_within(known),
        );
        if self.sample.0 < SAMPLE_ROWS {
            return Ok(());
        }
        // If a share of the rows find their group, the table holds about that share of all groups.
        let ((sampled, found), groups) =
            (std::mem::take(&mut self.sample), self.table.groups.len());
        if groups * sampled > self.max_groups * found {
            if self.rows < groups + groups / 3 {
                self.rows_to_bypass = self.rows * BYPASS_FACTOR;
            }
            self.hand_over_table(true)?;
        }
        Ok(())
    }

    /// One sender's states are all of different groups, so the first rows of a merge say nothing
    /// of the rest. Its table stays for as long as that is cheap.
    fn awaits_other_senders(&self, groups: usize) -> bool {
        let most = match self.table.groups.is_direct() {
            true => self.max_groups,
            false => MIN_MERGED_GROUPS,
        };
        groups < most && self.execution.spec.aggregates.iter().any(|it| it.merges)
    }

    fn hand_over_table(&mut self, is_like_the_next: bool) -> Result<()> {
        let states = self.table.take_states(is_like_the_next)?;
        (self.rows, self.sample) = (0, (0, 0));
        self.memory.free();
        self.hand_over(&states)
    }

    fn hand_over(&mut self, states: &RecordBatch) -> Result<()> {
        match &mut self.leaving {
            _ if !self.is_result => {}
            Some(leaving) => leaving.push(states.clone()),
            None => self.partitions.add(states)?,
        }
        self.feed_coarser(states)
    }

    fn feed_coarser(&mut self, states: &RecordBatch) -> Result<()> {
        let (rows, batch_rows) = (
            states.num_rows(),
            self.execution.context.session_config().batch_size(),
        );
        for (keys, reader) in &mut self.coarser {
            for start in (0..rows).step_by(batch_rows) {
                let batch = states.slice(start, batch_rows.min(rows - start));
                let keys = evaluate_expressions_to_arrays(keys.iter(), &batch)?;
                reader.add(Rows {
                    keys,
                    ..self.execution.spec.states(&batch)
                })?;
            }
        }
        Ok(())
    }

    fn bypass(&mut self, rows: Rows) -> Result<()> {
        self.rows_to_bypass = self.rows_to_bypass.saturating_sub(rows.len);
        self.bypassed_rows += rows.len;
        self.bypassed.push(self.table.pass_through(rows)?);
        let is_due = self.bypassed_rows >= MIN_GROUPS || self.leaving.is_some();
        match is_due || self.rows_to_bypass == 0 {
            true => self.hand_over_bypassed(),
            false => Ok(()),
        }
    }

    fn hand_over_bypassed(&mut self) -> Result<()> {
        if std::mem::take(&mut self.bypassed_rows) == 0 {
            return Ok(());
        }
        let batches = std::mem::take(&mut self.bypassed);
        self.hand_over(&concat_batches(
            &batches,
            &self.execution.spec.state_schema,
        )?)
    }
}
