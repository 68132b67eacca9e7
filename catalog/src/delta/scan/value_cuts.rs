//! Cuts a file between workers at values of a sorted column, in place of rows.
//!
//! Each then reads about the rows that it would have, and the planner knows which values those
//! have. A filter picks the rows, so a file that only seems sorted is just read more than once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::UInt32Array;
use datafusion::common::Result;
use datafusion::logical_expr::Operator::{GtEq, Lt, Or};
use datafusion::physical_expr::expressions::{Column, binary, is_null, lit};
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use serde::{Deserialize, Serialize};

use super::plan::ScanPlan;
use super::share_bounds::{FileBounds, Values, scalar_of};
use crate::delta::files::{Assignment, Cut, Placement, Totals};

/// The most that a file's workers read together if it is not sorted.
const MAX_ROWS_AT_RISK: u64 = 8 << 20;
/// Cut files with less than one in so many of the table's rows blur no bounds.
const MIN_SHARE_DIVISOR: u64 = 100;
/// Fewer values may not divide evenly.
const MIN_SPAN: u64 = 1000;

/// A column of a scan's output, and its bounds in one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ValueCut {
    pub(super) column: usize,
    values: Values,
}

impl ScanPlan {
    /// By position. No filter has a say, so a scan keeps its cuts however it is narrowed.
    pub(super) fn value_cuts(&self, assignment: &Assignment) -> Result<BTreeMap<u32, ValueCut>> {
        let rows = |position: u32| Totals::of([self.file(position)]).rows;
        let is_small = |position: &u32| {
            matches!(assignment.of(*position), Placement::Cut(cuts)
                if rows(*position).saturating_mul(cuts.len() as u64) <= MAX_ROWS_AT_RISK)
        };
        let small = Vec::from_iter(assignment.cut_files().filter(is_small));
        let small_rows: u64 = small.iter().copied().map(rows).sum();
        if small_rows <= self.files.totals().rows / MIN_SHARE_DIVISOR {
            return Ok(BTreeMap::new());
        }
        let all = UInt32Array::from_iter_values(0..self.files.files().len() as u32);
        for column in 0..self.output.fields().len() {
            let bounds = FileBounds::of(self, column, &all)?;
            let sorted = bounds.iter().flat_map(FileBounds::apart);
            let cuts = sorted
                .filter(|(at, it)| small.contains(at) && it.end().abs_diff(*it.start()) >= MIN_SPAN)
                .map(|(at, values)| (at, ValueCut { column, values }));
            let cuts = BTreeMap::from_iter(cuts);
            if !cuts.is_empty() {
                return Ok(cuts);
            }
        }
        Ok(BTreeMap::new())
    }

    /// What picks the rows of `cut`. Each row passes that of one cut, whatever its value.
    pub(super) fn filter_of(&self, cut: &Cut, by: &ValueCut) -> Result<PhysicalExprRef> {
        let field = self.schema.field(by.column);
        let key: PhysicalExprRef = Arc::new(Column::new(field.name(), by.column));
        let compare = |operator, bound: Option<i64>| {
            let bound = bound.map(|bound| scalar_of(bound, field.data_type()));
            bound.map(|bound| binary(Arc::clone(&key), operator, lit(bound?), &self.schema))
        };
        let parts = cut.limits_in(&by.values).map(|(first, end)| {
            let tests = compare(GtEq, first).into_iter().chain(compare(Lt, end));
            tests.collect::<Result<Vec<_>>>().map(conjunction)
        });
        let nulls = cut.is_first().then(|| is_null(Arc::clone(&key)));
        let either = |left: Result<_>, right: Result<_>| binary(left?, Or, right?, &self.schema);
        let any = parts.chain(nulls).reduce(either);
        any.unwrap_or_else(|| Ok(lit(false)))
    }
}
