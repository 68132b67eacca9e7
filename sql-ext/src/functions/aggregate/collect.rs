//! The accumulators that run a [`Collector`], with `DISTINCT` and `ORDER BY`.
//!
//! Rows are sorted here, at the end, so that each aggregate of a query may have its own order.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, new_empty_array,
};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use sandbar_common::Result;

use super::collected::{Collected, Collector, admitted};
use crate::functions::kernel::any_null;
use crate::functions::nested::{Key, KeyMap, Keys, Lists, Picked, chain, map_leaves};
use crate::types::Type;

/// Fewer rows than this are not worth reducing.
const MIN_ROWS_TO_REDUCE: usize = 1 << 15;
const ROWS_PER_GROUP_TO_REDUCE: usize = 8;

/// One use of a collector in a query.
#[derive(Debug)]
pub(super) struct Collection {
    pub collector: Arc<dyn Collector>,
    pub returns: Type,
    pub is_distinct: bool,
    /// The arguments, then the keys of `ORDER BY`.
    pub columns: Vec<DataType>,
    pub order: Vec<SortOptions>,
}

impl Collection {
    fn argument_count(&self) -> usize {
        self.columns.len() - self.order.len()
    }

    /// The rows of a batch that count.
    fn admit(&self, rows: Collected, filter: Option<&BooleanArray>) -> Result<Collected> {
        let required = self.collector.required().iter();
        let required: Vec<_> = required.map(|index| rows.columns[*index].clone()).collect();
        match admitted(any_null(&required), filter) {
            Some(kept) => rows.pick(&Vec::from_iter(kept.valid_indices().map(|row| row as u32))),
            None => Ok(rows),
        }
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        match (self.is_distinct, self.order.is_empty()) {
            (true, _) => self.distinct(rows),
            (false, true) => self.collector.reduce(rows),
            (false, false) => Ok(rows),
        }
    }

    fn distinct(&self, rows: Collected) -> Result<Collected> {
        // Each argument in turn splits the classes of equal rows.
        let mut classes = rows.groups.clone();
        for argument in &rows.columns[..self.argument_count()] {
            let keys = Keys::new(argument)?;
            let mut first_rows = KeyMap::default();
            for (row, class) in classes.iter_mut().enumerate() {
                let first = first_rows.entry((*class, keys.get(row)));
                *class = *first.or_insert(row as u32);
            }
        }
        let firsts = (0..classes.len() as u32).filter(|row| classes[*row as usize] == *row);
        rows.pick(&firsts.collect::<Vec<_>>())
    }

    fn sorted(&self, mut rows: Collected) -> Result<Collected> {
        let keys = rows.columns.split_off(self.argument_count());
        // In Trino, NULLS FIRST also makes NaN the least number.
        let keys = keys
            .iter()
            .zip(&self.order)
            .map(|(key, options)| match options.nulls_first {
                true => Keys::with_nan_first(key),
                false => Keys::new(key),
            });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let compare = |left: &u32, right: &u32| {
            let mut orders = keys.iter().zip(&self.order).map(|(keys, options)| {
                let (left, right) = (keys.get(*left as usize), keys.get(*right as usize));
                let reversed = match left == Key::Null || right == Key::Null {
                    true => options.nulls_first,
                    false => options.descending,
                };
                match reversed {
                    true => right.cmp(&left),
                    false => left.cmp(&right),
                }
            });
            orders
                .find(|order| order.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        let mut groups = rows.by_group()?;
        for group in 0..groups.rows() {
            let range = groups.range(group);
            groups.positions[range].sort_by(compare);
        }
        rows.pick(&groups.positions)
    }

    fn finish(&self, mut rows: Collected) -> Result<ArrayRef> {
        if self.is_distinct {
            rows = self.distinct(rows)?;
        }
        if !self.order.is_empty() {
            rows = self.sorted(rows)?;
        }
        let rows = self.collector.reduce(rows)?;
        self.collector.finish(rows, &self.returns)
    }

    /// The partial state: for each column, a list for each group.
    fn save(rows: &Collected) -> Result<Vec<ArrayRef>> {
        let groups = rows.by_group()?;
        let lists = rows.columns.iter().map(|column| {
            let item = Arc::new(Field::new_list_field(column.data_type().clone(), true));
            let values = groups.elements(column)?;
            Ok(Arc::new(ListArray::try_new(
                item,
                groups.offsets.clone(),
                values,
                None,
            )?) as _)
        });
        lists.collect()
    }
}

/// The rows of every group.
#[derive(Debug)]
pub(super) struct Buffer {
    collection: Collection,
    batches: VecDeque<Collected>,
    group_count: usize,
    rows: usize,
    bytes: usize,
    /// Reducing waits until the rows have doubled, which keeps its cost in proportion to them.
    reduce_at: usize,
    /// The frame's first rows will be retracted, so none may be reduced away.
    is_sliding: bool,
}

impl Buffer {
    pub fn new(collection: Collection, is_sliding: bool) -> Self {
        Self {
            collection,
            batches: VecDeque::new(),
            group_count: 0,
            rows: 0,
            bytes: 0,
            reduce_at: MIN_ROWS_TO_REDUCE,
            is_sliding,
        }
    }

    fn batch(columns: &[ArrayRef], groups: impl Iterator<Item = usize>, count: usize) -> Collected {
        Collected {
            groups: groups.map(|group| group as u32).collect(),
            group_count: count,
            columns: columns.to_vec(),
        }
    }

    fn admit_ungrouped(&self, columns: &[ArrayRef]) -> Result<Collected> {
        let groups = std::iter::repeat_n(0, columns[0].len());
        self.collection.admit(Self::batch(columns, groups, 1), None)
    }

    fn push(&mut self, mut rows: Collected) -> Result<()> {
        self.group_count = rows.group_count;
        if rows.groups.is_empty() {
            return Ok(());
        }
        let text_bytes = Cell::new(0);
        for column in &mut rows.columns {
            // A view would keep all the text of its batch alive.
            *column = map_leaves(column, &|leaf| match leaf.as_string_view_opt() {
                Some(text) if !text.data_buffers().is_empty() => {
                    text_bytes.update(|bytes| bytes + text.total_buffer_bytes_used());
                    Arc::new(text.gc())
                }
                _ => leaf.clone(),
            })?;
            self.bytes += column.to_data().get_slice_memory_size()?;
        }
        self.bytes += text_bytes.get();
        self.rows += rows.groups.len();
        self.batches.push_back(rows);
        Ok(())
    }

    fn add(&mut self, mut rows: Collected) -> Result<()> {
        // With few groups, most rows need not even be copied.
        if rows.groups.len() >= ROWS_PER_GROUP_TO_REDUCE * rows.group_count && !self.is_sliding {
            rows = self.collection.reduce(rows)?;
        }
        self.push(rows)?;
        if self.rows >= self.reduce_at && !self.is_sliding {
            self.reduce()?;
        }
        Ok(())
    }

    fn add_saved(&mut self, saved: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let lists = saved.iter().map(Lists::new).collect::<Result<Vec<_>>>()?;
        let all = Picked::all(&lists[0], groups.len())?;
        let columns = lists.iter().map(|lists| all.elements(&lists.values));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let groups = all
            .row_numbers()
            .into_iter()
            .map(|row| groups[row as usize]);
        self.add(Self::batch(&columns, groups, count))
    }

    fn reduce(&mut self) -> Result<()> {
        let rows = self.drain()?;
        self.push(self.collection.reduce(rows)?)?;
        self.reduce_at = MIN_ROWS_TO_REDUCE.max(2 * self.rows);
        Ok(())
    }

    fn all(&self) -> Result<Collected> {
        let columns = self.collection.columns.iter().enumerate();
        let columns = columns.map(|(index, data_type)| match self.batches.is_empty() {
            true => Ok(new_empty_array(data_type)),
            false => chain(self.batches.iter().map(|batch| &batch.columns[index])),
        });
        let groups = self.batches.iter().map(|batch| batch.groups.as_slice());
        Ok(Collected {
            groups: groups.collect::<Vec<_>>().concat(),
            group_count: self.group_count,
            columns: columns.collect::<Result<_>>()?,
        })
    }

    fn drain(&mut self) -> Result<Collected> {
        let all = self.all()?;
        self.batches.clear();
        (self.rows, self.bytes) = (0, 0);
        Ok(all)
    }

    fn emit(&mut self, emit_to: EmitTo) -> Result<Collected> {
        let all = self.drain()?;
        let EmitTo::First(count) = emit_to else {
            self.group_count = 0;
            return Ok(all);
        };
        let (first, rest): (Vec<u32>, Vec<u32>) =
            (0..all.groups.len() as u32).partition(|row| all.groups[*row as usize] < count as u32);
        let (mut first, mut rest) = (all.pick(&first)?, all.pick(&rest)?);
        (first.group_count, rest.group_count) = (count, all.group_count - count);
        rest.groups
            .iter_mut()
            .for_each(|group| *group -= count as u32);
        self.push(rest)?;
        Ok(first)
    }
}

impl GroupsAccumulator for Buffer {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> common::Result<()> {
        let rows = Self::batch(columns, groups.iter().copied(), group_count);
        Ok(self.add(self.collection.admit(rows, filter)?)?)
    }

    fn merge_batch(
        &mut self,
        saved: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> common::Result<()> {
        Ok(self.add_saved(saved, groups, group_count)?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> common::Result<ArrayRef> {
        let rows = self.emit(emit_to)?;
        Ok(self.collection.finish(rows)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> common::Result<Vec<ArrayRef>> {
        let rows = self.emit(emit_to)?;
        Ok(Collection::save(&self.collection.reduce(rows)?)?)
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> common::Result<Vec<ArrayRef>> {
        let count = columns[0].len();
        let rows = Self::batch(columns, 0..count, count);
        Ok(Collection::save(&self.collection.admit(rows, filter)?)?)
    }

    fn size(&self) -> usize {
        self.bytes + self.rows * size_of::<u32>()
    }
}

/// The buffer of one group: an input without groups, or a window frame.
impl Accumulator for Buffer {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> common::Result<()> {
        Ok(self.add(self.admit_ungrouped(columns)?)?)
    }

    fn merge_batch(&mut self, saved: &[ArrayRef]) -> common::Result<()> {
        Ok(self.add_saved(saved, &vec![0; saved[0].len()], 1)?)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> common::Result<()> {
        let leaving = self.admit_ungrouped(columns)?.groups.len();
        let frame = self.drain()?;
        let staying: Vec<_> = (leaving as u32..frame.groups.len() as u32).collect();
        Ok(self.push(frame.pick(&staying)?)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.is_sliding
    }

    fn evaluate(&mut self) -> common::Result<ScalarValue> {
        self.group_count = 1;
        if !self.is_sliding {
            self.reduce()?;
        }
        ScalarValue::try_from_array(&self.collection.finish(self.all()?)?, 0)
    }

    fn state(&mut self) -> common::Result<Vec<ScalarValue>> {
        self.group_count = 1;
        let saved = GroupsAccumulator::state(self, EmitTo::All)?;
        let saved = saved.iter();
        saved
            .map(|list| ScalarValue::try_from_array(list, 0))
            .collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
