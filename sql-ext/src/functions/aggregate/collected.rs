//! Aggregates that keep rows, and the rows that they keep.

use std::fmt::Debug;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use sandbar_common::Result;

use crate::functions::nested::{Picked, entries, pick};
use crate::types::Type;

pub trait Collector: Debug + Send + Sync + 'static {
    /// The arguments that must not be NULL for a row to count.
    fn required(&self) -> &'static [usize];

    /// Fewer rows that give the same result, whichever rows are added after them.
    fn reduce(&self, rows: Collected) -> Result<Collected> {
        Ok(rows)
    }

    /// The result of each group, from reduced rows.
    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef>;
}

/// The rows of all groups, mixed. Those of one group are in the order that they came in.
#[derive(Clone, Debug)]
pub struct Collected {
    /// The group of each row.
    pub groups: Vec<u32>,
    pub group_count: usize,
    pub columns: Vec<ArrayRef>,
}

impl Collected {
    /// The rows at some positions.
    pub fn pick(&self, positions: &[u32]) -> Result<Self> {
        let columns = self.columns.iter().map(|column| pick(column, positions));
        let groups = positions.iter().map(|row| self.groups[*row as usize]);
        Ok(Self {
            groups: groups.collect(),
            group_count: self.group_count,
            columns: columns.collect::<Result<_>>()?,
        })
    }

    /// The positions of each group's rows. A group without rows is NULL.
    pub fn by_group(&self) -> Result<Picked> {
        Picked::offset(self.groups.len())?;
        let mut counts = vec![0; self.group_count];
        for group in &self.groups {
            counts[*group as usize] += 1;
        }
        let nulls = counts.iter().map(|count| *count > 0).collect();
        let offsets = OffsetBuffer::<i32>::from_lengths(counts);
        let mut next = offsets.to_vec();
        let mut positions = vec![0; self.groups.len()];
        for (row, group) in self.groups.iter().enumerate() {
            let next = &mut next[*group as usize];
            positions[*next as usize] = row as u32;
            *next += 1;
        }
        Ok(Picked {
            offsets,
            positions,
            nulls: Some(nulls),
        })
    }

    /// A map of the two columns for each group. A group without rows is empty, unless `nulls` says.
    pub fn into_maps(self, ty: &Type, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let groups = Picked {
            nulls,
            ..self.by_group()?
        };
        groups.take(ty, &entries(ty, self.columns)?)
    }
}

/// The rows that are not NULL and pass the `FILTER` clause, or `None` if that is all of them.
pub(super) fn admitted(
    nulls: Option<NullBuffer>,
    filter: Option<&BooleanArray>,
) -> Option<NullBuffer> {
    let passed = filter.and_then(|filter| {
        let values = NullBuffer::new(filter.values().clone());
        NullBuffer::union(Some(&values), filter.nulls())
    });
    NullBuffer::union(nulls.as_ref(), passed.as_ref()).filter(|rows| rows.null_count() > 0)
}
