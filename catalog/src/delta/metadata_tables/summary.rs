//! What the log says of a column over groups of files.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::row::{RowConverter, SortField};
use sandbar_common::Result;

use crate::delta::files::{DataFile, LoggedColumn};

/// Positions in a list of files.
pub(super) type Group = Vec<usize>;

/// The files that agree in all of `values`, in the order of those values.
pub(super) fn group_by(values: &[ArrayRef]) -> Result<Vec<Group>> {
    let fields = values
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    let keys = RowConverter::new(fields.collect())?.convert_columns(values)?;
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for (position, key) in keys.iter().enumerate() {
        groups.entry(key).or_default().push(position);
    }
    Ok(groups.into_values().collect())
}

/// A row for each group. What one of its files leaves unknown is unknown for the whole group.
pub(super) fn summarize(
    column: &LoggedColumn,
    files: &[Arc<DataFile>],
    groups: &[Group],
) -> Result<LoggedColumn> {
    let null_count = |at: usize| {
        column
            .null_count
            .is_valid(at)
            .then(|| column.null_count.value(at))
    };
    let has_values = |at: &usize| match files[*at].statistics.num_records {
        Some(rows) => rows > 0 && null_count(*at) != Some(rows as i64),
        None => true,
    };
    let extremes = |bounds: &ArrayRef, outwards: Ordering| -> Result<ArrayRef> {
        if bounds.logical_null_count() == bounds.len() {
            return Ok(arrow::array::new_null_array(
                bounds.data_type(),
                groups.len(),
            ));
        }
        let compare = make_comparator(bounds, bounds, SortOptions::default())?;
        let outer = |a: usize, b: usize| {
            if bounds.is_null(a) || bounds.is_valid(b) && compare(a, b) == outwards {
                a
            } else {
                b
            }
        };
        let chosen = groups.iter().map(|group| {
            let chosen = group.iter().copied().filter(has_values).reduce(outer);
            chosen.map(|at| at as u32)
        });
        Ok(take(bounds, &chosen.collect::<UInt32Array>(), None)?)
    };
    let null_counts = groups.iter().map(|group| {
        group
            .iter()
            .try_fold(0_i64, |sum, at| match files[*at].statistics.num_records {
                Some(0) => Some(sum),
                _ => sum.checked_add(null_count(*at)?),
            })
    });
    Ok(LoggedColumn {
        min: extremes(&column.min, Ordering::Less)?,
        max: extremes(&column.max, Ordering::Greater)?,
        null_count: null_counts.collect::<Int64Array>(),
    })
}
