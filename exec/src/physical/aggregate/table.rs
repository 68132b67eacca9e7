//! Groups and the states of their aggregates, in the hands of one thread.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::groups::Groups;
use super::spec::{Aggregate, AggregateSpec, Input, Rows};
use crate::physical::arrays::batch_of;

/// With so few groups, a batch's rows are counted once for all the counts that see every row.
const FEW_GROUPS: usize = 256;

pub(super) struct Table {
    spec: Arc<AggregateSpec>,
    pub(super) groups: Groups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row of the last batch.
    assigned: Vec<usize>,
}

impl Table {
    pub(super) fn new(spec: &Arc<AggregateSpec>) -> Result<Self> {
        let keys = spec.state_schema.fields().iter().take(spec.key_count());
        Ok(Self {
            spec: Arc::clone(spec),
            groups: Groups::new(keys.map(|field| field.data_type())),
            accumulators: accumulators(spec)?,
            assigned: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, rows: &Rows) -> Result<()> {
        self.assigned.resize(rows.len, 0);
        self.groups.assign(&rows.keys, &mut self.assigned)?;
        let (assigned, total) = (self.assigned.as_slice(), self.groups.len());
        let mut counted = None;
        let aggregates = self.spec.aggregates.iter().zip(&mut self.accumulators);
        for ((aggregate, accumulator), input) in aggregates.zip(&rows.inputs) {
            match input {
                Input::States(states) => accumulator.merge_batch(states, assigned, total)?,
                Input::Arguments(values, None)
                    if total <= FEW_GROUPS
                        && aggregate.is_count()
                        && values.iter().all(|it| it.logical_null_count() == 0) =>
                {
                    let (counts, groups) = counted.get_or_insert_with(|| {
                        ([count_rows(assigned, total)], Vec::from_iter(0..total))
                    });
                    accumulator.merge_batch(counts, groups, total)?;
                }
                Input::Arguments(values, filter) => {
                    accumulator.update_batch(values, assigned, filter.as_ref(), total)?
                }
            }
        }
        Ok(())
    }

    /// How many rows of the last batch went to one of the first `groups` groups.
    pub(super) fn rows_within(&self, groups: usize) -> usize {
        self.assigned
            .iter()
            .filter(|group| **group < groups)
            .count()
    }

    /// The rows in the state schema, each as a group of its own.
    pub(super) fn pass_through(&self, rows: Rows) -> Result<RecordBatch> {
        let mut columns = rows.keys;
        for (accumulator, input) in self.accumulators.iter().zip(rows.inputs) {
            columns.extend(match input {
                Input::States(states) => states,
                Input::Arguments(values, filter) => {
                    accumulator.convert_to_state(&values, filter.as_ref())?
                }
            });
        }
        batch_of(&self.spec.state_schema, columns, rows.len)
    }

    /// Leaves the table empty, and ready for as many groups again if `is_like_the_next`.
    pub(super) fn take_states(&mut self, is_like_the_next: bool) -> Result<RecordBatch> {
        let rows = self.groups.len();
        if rows == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.spec.state_schema)));
        }
        let mut columns = self.groups.take(is_like_the_next)?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, accumulators(&self.spec)?)
        {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        batch_of(&self.spec.state_schema, columns, rows)
    }

    /// Takes a table that has groups.
    pub(super) fn finish(mut self) -> Result<RecordBatch> {
        let Some(schema) = &self.spec.result_schema else {
            return self.take_states(false);
        };
        let (rows, mut columns) = (self.groups.len(), self.groups.take(false)?);
        for accumulator in &mut self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        batch_of(schema, columns, rows)
    }

    pub(super) fn size(&self) -> usize {
        self.groups.size() + self.accumulators.iter().map(|it| it.size()).sum::<usize>()
    }
}

fn accumulators(spec: &AggregateSpec) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
    spec.aggregates.iter().map(Aggregate::accumulator).collect()
}

/// Four counters for each group, so that a row need not wait for the one before it.
fn count_rows(assigned: &[usize], groups: usize) -> ArrayRef {
    let mut counts = [[0u32; 4]; FEW_GROUPS];
    for rows in assigned.chunks(4) {
        for (lane, group) in rows.iter().enumerate() {
            counts[group % FEW_GROUPS][lane % 4] += 1;
        }
    }
    let totals = counts[..groups]
        .iter()
        .map(|lanes| i64::from(lanes.iter().sum::<u32>()));
    Arc::new(Int64Array::from_iter_values(totals))
}
