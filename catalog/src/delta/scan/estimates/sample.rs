//! Estimates from a sample that consists of runs of neighbouring rows.
//!
//! Neighbours are often alike, so a run is the unit of sampling, and not a row. A column that the
//! table is sorted by is seen at only a few places, and its filters are judged by bounds instead.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat, max, min};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use foldhash::HashMap;
use itertools::Itertools;
use sandbar_columnar::{Predicate, Sample};

use super::memo;
use crate::delta::scan::plan::ScanPlan;

/// A column is clustered if its runs span, on average, less than this share of its range.
const CLUSTERED: f64 = 0.3;
/// With fewer passing rows than this, a partial sample does not tell how they are spread.
const FEW_ROWS: usize = 16;

#[derive(Debug)]
pub(super) struct SampledColumn {
    key: u64,
    values: ArrayRef,
    run_lengths: Vec<usize>,
    is_clustered: bool,
}

impl SampledColumn {
    pub fn new(key: u64, runs: &[&dyn Array]) -> Result<Self> {
        let mut values = concat(runs)?;
        // Views would keep whole pages alive.
        if let Some(text) = values.as_string_view_opt() {
            values = Arc::new(text.gc());
        }
        let span = |array: &dyn Array| {
            let integers = integers(array)?;
            Some(max(&integers)? as f64 - min(&integers)? as f64)
        };
        let spans: f64 = runs.iter().filter_map(|run| span(*run)).sum();
        Ok(Self {
            key,
            run_lengths: runs.iter().map(|run| run.len()).collect(),
            is_clustered: span(&values)
                .is_some_and(|all| spans < CLUSTERED * all * runs.len() as f64),
            values,
        })
    }

    pub fn size(&self) -> usize {
        self.values.get_array_memory_size()
    }
}

fn integers(values: &dyn Array) -> Option<Int64Array> {
    let data_type = values.data_type();
    let is_held_so =
        data_type.is_integer() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
    let integers = is_held_so.then(|| cast(values, &DataType::Int64))?.ok()?;
    integers.as_primitive_opt::<Int64Type>().cloned()
}

/// The sampled columns of one scan.
#[derive(Debug)]
pub(super) struct BlockSample {
    columns: Vec<Option<Arc<SampledColumn>>>,
    rows: usize,
    /// Of the table's rows.
    share: f64,
    /// The rows that pass those filters that some rows pass.
    passing: Option<BooleanBuffer>,
    /// The keys of those filters in the memo.
    applied: Vec<u64>,
    /// The product of all the filters' shares, and of those that no row passes.
    independent_share: f64,
    unseen_share: f64,
}

impl BlockSample {
    pub fn new(columns: Vec<Option<Arc<SampledColumn>>>, table_rows: u64) -> Option<Self> {
        let rows = columns.iter().flatten().next()?.values.len();
        (rows > 0).then(|| Self {
            columns,
            rows,
            share: (rows as f64 / table_rows as f64).min(1.0),
            passing: None,
            applied: Vec::new(),
            independent_share: 1.0,
            unseen_share: 1.0,
        })
    }

    fn column(&self, at: usize) -> Option<&SampledColumn> {
        self.columns.get(at)?.as_deref()
    }

    fn all(&self, positions: &[usize]) -> Option<Vec<&SampledColumn>> {
        positions.iter().map(|at| self.column(*at)).collect()
    }

    /// Applies `filters`, which read the columns `used`, and returns the share that they keep.
    /// `None` if the sample cannot tell.
    pub fn filter(
        &mut self,
        plan: &ScanPlan,
        used: &[usize],
        filters: &[PhysicalExprRef],
    ) -> Option<f64> {
        let columns = self.all(used)?;
        let has_all_rows = self.share >= 1.0 && plan.totals.files == plan.files.totals().files;
        if !has_all_rows && matches!(columns[..], [column] if column.is_clustered) {
            return None;
        }
        let key = memo::key((
            columns.iter().map(|column| column.key).collect_vec(),
            self.rows,
            filters,
        ));
        let verdicts = memo::get::<Option<BooleanBuffer>>(key).unwrap_or_else(|| {
            let values = |at| {
                let values = self.column(at).map(|column| Arc::clone(&column.values));
                values.ok_or_else(|| internal_datafusion_err!("The column is not sampled"))
            };
            // A filter may fail on rows that another would have removed.
            let verdicts = Predicate::new(filters, &plan.schema).evaluate(self.rows, values);
            memo::insert(key, verdicts.ok(), self.rows / 8)
        });
        let verdicts = Option::as_ref(&verdicts)?;
        let mut share = verdicts.count_set_bits() as f64 / self.rows as f64;
        if share > 0.0 {
            let passing = self.passing.as_ref().map(|passing| passing & verdicts);
            self.passing = Some(passing.unwrap_or_else(|| verdicts.clone()));
            self.applied.push(key);
        } else {
            // The value is either rare, or as common as any but stored elsewhere.
            let distinct = self.distinct(used).filter(|_| self.share < 1.0);
            share = 1.0 / (distinct.unwrap_or(self.rows as f64) * self.rows as f64).sqrt();
            self.unseen_share *= share;
        }
        self.independent_share *= share;
        Some(share)
    }

    /// The share of rows that pass all the filters that were applied.
    pub fn passing_share(&self) -> f64 {
        match self
            .passing
            .as_ref()
            .map_or(self.rows, BooleanBuffer::count_set_bits)
        {
            0 => self.independent_share.min(0.5 / self.rows as f64),
            passing => self.unseen_share * passing as f64 / self.rows as f64,
        }
    }

    /// `rows` are either all or the passing ones.
    fn distinct_among(&self, positions: &[usize], rows: Option<&BooleanBuffer>) -> Option<f64> {
        let columns = self.all(positions)?;
        let keys = columns.iter().map(|column| column.key).sorted();
        let key = memo::key((keys.collect_vec(), rows.map(|_| &self.applied)));
        if let Some(counts) = memo::get::<RunCounts>(key) {
            return Some(counts.distinct_in_all(self.share));
        }
        let mut hashes = vec![0; self.rows];
        let arrays = columns.iter().map(|column| &column.values);
        create_hashes(arrays, &RandomState::default(), &mut hashes).ok()?;
        let counts = RunCounts::of(&hashes, &columns.first()?.run_lengths, rows);
        Some(memo::insert(key, counts, 0).distinct_in_all(self.share))
    }

    pub fn null_share(&self, at: usize) -> f64 {
        let nulls = self
            .column(at)
            .map_or(0, |column| column.values.null_count());
        nulls as f64 / self.rows as f64
    }
}

impl Sample for BlockSample {
    fn distinct(&self, positions: &[usize]) -> Option<f64> {
        self.distinct_among(positions, None)
    }

    fn distinct_passing(&self, positions: &[usize]) -> Option<f64> {
        self.distinct_among(positions, self.passing.as_ref())
    }

    fn share_within(&self, at: usize, low: f64, high: f64) -> Option<f64> {
        let (column, passing) = (self.column(at)?, self.passing.as_ref()?);
        let rows = passing.count_set_bits();
        if rows == 0 || (self.share < 1.0 && (column.is_clustered || rows < FEW_ROWS)) {
            return None;
        }
        let values = integers(&column.values)?;
        let is_within = |row: &usize| (low..=high).contains(&(values.value(*row) as f64));
        Some((passing.set_indices().filter(is_within).count() as f64).max(0.5) / rows as f64)
    }
}

/// How many distinct values a sample has, and how many of them are in just one run, or in two.
#[derive(Debug)]
pub(super) struct RunCounts {
    runs: usize,
    distinct: usize,
    in_one: usize,
    in_two: usize,
}

impl RunCounts {
    pub fn of(hashes: &[u64], run_lengths: &[usize], rows: Option<&BooleanBuffer>) -> Self {
        // For each value, the last run that had it, and how many did.
        let mut seen: HashMap<u64, (u32, u32)> = HashMap::default();
        let runs = run_lengths.iter().zip(1..);
        let runs = runs.flat_map(|(length, run)| std::iter::repeat_n(run, *length));
        let all = hashes.iter().zip(runs).enumerate();
        for (_, (hash, run)) in all.filter(|(row, _)| rows.is_none_or(|rows| rows.value(*row))) {
            let (last, count) = seen.entry(*hash).or_default();
            *count += u32::from(std::mem::replace(last, run) != run);
        }
        let in_runs = |runs| seen.values().filter(|(_, count)| *count == runs).count();
        Self {
            runs: run_lengths.len(),
            distinct: seen.len(),
            in_one: in_runs(1),
            in_two: in_runs(2),
        }
    }

    /// Chao and Lin's estimate for sampling without replacement, where the runs are `share` of all.
    /// The fewer values recur, the more there must be that were missed.
    pub fn distinct_in_all(&self, share: f64) -> f64 {
        let [runs, seen, one, two] =
            [self.runs, self.distinct, self.in_one, self.in_two].map(|n| n as f64);
        if share >= 1.0 || one == 0.0 {
            return seen;
        }
        seen + one * one / (2.0 * two * runs / (runs - 1.0).max(1.0) + one * share / (1.0 - share))
    }
}
