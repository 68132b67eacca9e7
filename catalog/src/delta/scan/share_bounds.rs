//! Finds the values of a column that each worker may read, and those that more than one may.
//!
//! The log's bounds enclose a file's values. So if the bounds of only one worker's files cover a
//! value, that worker has all the rows with it. A file that is cut counts for each of its workers,
//! unless it is [cut at values](super::value_cuts).

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use sandbar_columnar::ColumnPath;

use super::exec::DeltaScanExec;
use super::plan::ScanPlan;
use crate::delta::files::{Placement, Totals};

/// More ranges make a slow filter.
const MAX_RANGES: usize = 128;
const MAX_CONTESTED_SHARE: f64 = 0.1;
/// Every task's plan has the bounds of all shares.
const MAX_SENT_RANGES: usize = 1 << 14;

pub(super) type Values = RangeInclusive<i64>;

/// A few closed ranges, outside which all the rows with one value of an output `column` are in one
/// worker's share. This says nothing of NULL.
///
/// `None` unless the column is an integer or a date with bounds in every file, and the ranges hold
/// few of the rows.
pub fn contested_ranges(
    plan: &dyn ExecutionPlan,
    workers: &[String],
    column: usize,
) -> Result<Option<Vec<(ScalarValue, ScalarValue)>>> {
    let plan = &DeltaScanExec::of(plan)?.plan;
    let Some(Spans { by_worker, files }) = Spans::of(plan, workers, column, false)? else {
        return Ok(None);
    };
    let contested = shared_values(by_worker.into_iter().flatten());
    if contested.len() > MAX_RANGES
        || rows_within(&contested, &files) > plan.totals.rows as f64 * MAX_CONTESTED_SHARE
    {
        return Ok(None);
    }
    let scalar = |value: &i64| scalar_of(*value, plan.output.field(column).data_type());
    let ranges = contested.iter();
    let ranges = ranges.map(|range| Ok((scalar(range.start())?, scalar(range.end())?)));
    ranges.collect::<Result<_>>().map(Some)
}

/// Each worker's ranges of an output `column`, and how many workers' have a row's value on average.
/// `None` unless it is an integer or a date with bounds in every file.
///
/// With `may_guess`, a cut file that hardly overlaps the others is taken to be sorted too.
pub fn share_bounds(
    plan: &dyn ExecutionPlan,
    workers: &[String],
    column: usize,
    may_guess: bool,
) -> Result<Option<(Vec<Vec<Values>>, f64)>> {
    let plan = &DeltaScanExec::of(plan)?.plan;
    let spans = Spans::of(plan, workers, column, may_guess)?;
    let spans = spans.filter(|it| it.by_worker.iter().flatten().count() <= MAX_SENT_RANGES);
    Ok(spans.map(|Spans { by_worker, files }| {
        let rows = by_worker.iter().map(|ranges| rows_within(ranges, &files));
        let copies = (rows.sum::<f64>() / plan.totals.rows as f64).max(1.0);
        (by_worker, copies)
    }))
}

struct Spans {
    /// In order, and apart.
    by_worker: Vec<Vec<Values>>,
    /// With their rows.
    files: Vec<(Values, u64)>,
}

impl Spans {
    fn of(
        plan: &ScanPlan,
        workers: &[String],
        column: usize,
        may_guess: bool,
    ) -> Result<Option<Self>> {
        let Some(bounds) = FileBounds::of(plan, column, &plan.selected)? else {
            return Ok(None);
        };
        let assignment = plan.assignment(workers)?;
        let mut by_value = plan.value_cuts(&assignment)?;
        by_value.retain(|_, cut| cut.column == column);
        let mut sorted = BTreeSet::from_iter(by_value.into_keys());
        if may_guess {
            sorted.extend(bounds.apart().map(|(position, _)| position));
        }
        let (mut by_worker, mut files) = (vec![Vec::new(); workers.len()], Vec::new());
        for (position, values) in bounds.0 {
            match assignment.of(position) {
                Placement::Whole(worker) => by_worker[*worker].push(values.clone()),
                Placement::Cut(cuts) => {
                    for (worker, cut) in cuts {
                        match sorted.contains(&position) {
                            true => by_worker[*worker].extend(cut.parts_of(&values)),
                            false => by_worker[*worker].push(values.clone()),
                        }
                    }
                }
            }
            files.push((values, Totals::of([plan.file(position)]).rows));
        }
        let by_worker = by_worker.into_iter().map(merged).collect();
        Ok(Some(Self { by_worker, files }))
    }
}

/// By position: an output column's bounds in the files that have any value of it.
pub(super) struct FileBounds(Vec<(u32, Values)>);

impl FileBounds {
    /// `None` unless it is an integer or a date with bounds in all those `files`.
    pub(super) fn of(plan: &ScanPlan, column: usize, files: &UInt32Array) -> Result<Option<Self>> {
        let is_whole = |it: &DataType| it.is_signed_integer() || *it == DataType::Date32;
        if !(plan.output.fields().get(column)).is_some_and(|it| is_whole(it.data_type())) {
            return Ok(None);
        }
        let path = ColumnPath::column(column);
        let Some(bounds) = plan.zones([&path], files)?.remove(&path) else {
            return Ok(None);
        };
        let (min, max) = (integers(&bounds.zones.min)?, integers(&bounds.zones.max)?);
        let known = bounds.zones.may_have_value.set_indices().map(|at| {
            let values = min.value(at)..=max.value(at);
            let is_known = min.is_valid(at) && max.is_valid(at) && !values.is_empty();
            is_known.then(|| (files.value(at), values))
        });
        Ok(known.collect::<Option<_>>().map(Self))
    }

    /// The files that hardly overlap the others, and so are likely to be sorted themselves.
    pub(super) fn apart(&self) -> impl Iterator<Item = (u32, Values)> {
        let overlaps = shared_values(self.0.iter().map(|it| it.1.clone()));
        let apart = self.0.iter().filter(move |(_, values)| {
            let share = rows_within(&overlaps, &[(values.clone(), 1)]);
            self.0.len() > 1 && share <= MAX_CONTESTED_SHARE
        });
        apart.cloned()
    }
}

pub(super) fn scalar_of(value: i64, data_type: &DataType) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&cast(&Int64Array::from(vec![value]), data_type)?, 0)
}

fn integers(bounds: &ArrayRef) -> Result<Int64Array> {
    let bounds = cast(bounds, &DataType::Int64)?;
    Ok(bounds.as_primitive::<Int64Type>().clone())
}

/// What two or more of the ranges cover, in order.
fn shared_values(all: impl Iterator<Item = Values>) -> Vec<Values> {
    let (mut shared, mut furthest) = (Vec::new(), None::<i64>);
    for range in all.sorted_unstable_by_key(|range| *range.start()) {
        let (start, end) = range.into_inner();
        if let Some(furthest) = furthest.filter(|furthest| start <= *furthest) {
            shared.push(start..=end.min(furthest));
        }
        furthest = furthest.max(Some(end));
    }
    merged(shared)
}

fn merged(mut ranges: Vec<Values>) -> Vec<Values> {
    ranges.sort_unstable_by_key(|range| *range.start());
    let joined = ranges
        .into_iter()
        .coalesce(|first, next| match next.start() <= first.end() {
            true => Ok(*first.start()..=*first.end().max(next.end())),
            false => Err((first, next)),
        });
    joined.collect()
}

/// Takes each file's rows to be spread evenly between its bounds.
fn rows_within(ranges: &[Values], files: &[(Values, u64)]) -> f64 {
    let width = |start: i64, end: i64| (i128::from(end) - i128::from(start) + 1) as f64;
    let rows = files.iter().map(|(values, rows)| {
        let (start, end) = (*values.start(), *values.end());
        let first = ranges.partition_point(|range| *range.end() < start);
        let overlapping = ranges[first..].iter().take_while(|it| *it.start() <= end);
        let covered = overlapping.map(|it| width(start.max(*it.start()), end.min(*it.end())));
        *rows as f64 * covered.sum::<f64>() / width(start, end)
    });
    rows.sum()
}
