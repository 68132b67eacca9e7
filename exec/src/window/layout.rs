//! Brings each partition's rows together and into order.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, RecordBatch, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

/// How many of each partition's first rows are wanted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    /// At least one.
    pub rows: usize,
    pub keeps_ties: bool,
}

/// Rows in their new order, in which ties stay as they were.
pub(super) struct Arranged {
    pub rows: UInt32Array,
    partitions: Vec<u32>,
    /// For each row, in how many leading sort keys it ties with the row before.
    ties: Vec<u32>,
}

/// Where the partitions of arranged rows start, and where their runs of peers do: rows that tie in
/// a window's order. Both lists end with the number of rows.
pub(super) struct Layout<'a> {
    partitions: &'a [u32],
    peers: Vec<u32>,
}

/// A row among its neighbours.
pub(super) struct Place {
    pub row: usize,
    pub partition: Range<usize>,
    pub peers: Range<usize>,
    /// The number of its partition, from 0.
    pub group: usize,
    pub dense_rank: u64,
}

impl Arranged {
    pub fn new(batch: &RecordBatch, window: &dyn WindowExpr, limit: Option<Limit>) -> Result<Self> {
        let (grouped, bounds) = group(&evaluate_all(window.partition_by(), batch)?)?;
        let (order, prefixes) = Order::new(window.order_by(), batch)?;
        let entry = |row: &u32| (prefixes[*row as usize], *row);
        let mut entries: Vec<Entry> = grouped.iter().map(entry).collect();

        let mut rows = Vec::with_capacity(entries.len());
        let mut ties = Vec::with_capacity(entries.len());
        let mut partitions = Vec::with_capacity(bounds.len());
        for bound in bounds.windows(2) {
            partitions.push(rows.len() as u32);
            let sorted = order.sort(&mut entries[bound[0] as usize..bound[1] as usize], limit);
            rows.extend(sorted.iter().map(|entry| entry.1));
            ties.push(0);
            ties.extend(sorted.windows(2).map(|pair| order.ties(&pair[0], &pair[1])));
        }
        partitions.push(rows.len() as u32);
        Ok(Self {
            rows: rows.into(),
            partitions,
            ties,
        })
    }

    /// For a window that is ordered by the first `keys` of the sort keys.
    pub fn layout(&self, keys: usize) -> Layout<'_> {
        let rows = 0..=self.ties.len() as u32;
        let starts_run = |row: &u32| {
            self.ties
                .get(*row as usize)
                .is_none_or(|it| *it < keys as u32)
        };
        Layout {
            partitions: &self.partitions,
            peers: match keys {
                0 => self.partitions.clone(),
                _ => rows.filter(starts_run).collect(),
            },
        }
    }
}

impl Layout<'_> {
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        ranges(self.partitions)
    }

    /// A value for each row.
    #[inline]
    pub fn map<T>(&self, mut value: impl FnMut(&Place) -> T) -> Vec<T> {
        let rows = self.partitions.last().map_or(0, |end| *end as usize);
        let mut values = Vec::with_capacity(rows);
        let (mut group, mut dense_rank) = (0, 0);
        for peers in ranges(&self.peers) {
            if peers.start == self.partitions[group + 1] as usize {
                (group, dense_rank) = (group + 1, 0);
            }
            dense_rank += 1;
            for row in peers.clone() {
                values.push(value(&Place {
                    row,
                    partition: self.partitions[group] as usize..self.partitions[group + 1] as usize,
                    peers: peers.clone(),
                    group,
                    dense_rank,
                }));
            }
        }
        values
    }
}

fn ranges(bounds: &[u32]) -> impl ExactSizeIterator<Item = Range<usize>> {
    let pairs = bounds.windows(2);
    pairs.map(|pair| pair[0] as usize..pair[1] as usize)
}

pub(super) fn evaluate_all(
    exprs: &[PhysicalExprRef],
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    let evaluate = |expr: &PhysicalExprRef| expr.evaluate(batch)?.into_array(batch.num_rows());
    exprs.iter().map(evaluate).collect()
}

fn group(keys: &[ArrayRef]) -> Result<(Vec<u32>, Vec<u32>)> {
    let field = |key: &ArrayRef| Field::new("", key.data_type().clone(), true);
    let schema = Schema::new(keys.iter().map(field).collect::<Vec<_>>());
    let mut distinct = new_group_values(Arc::new(schema), &GroupOrdering::None)?;
    let mut groups = Vec::new();
    distinct.intern(keys, &mut groups)?;
    Ok(order_by_group(&groups, distinct.len()))
}

/// A stable counting sort. Gives the rows in order, and where each group starts, then their number.
pub(super) fn order_by_group(groups: &[usize], count: usize) -> (Vec<u32>, Vec<u32>) {
    let mut bounds = vec![0_u32; count + 1];
    for group in groups {
        bounds[*group] += 1;
    }
    let mut end = 0;
    for bound in &mut bounds {
        end += *bound;
        *bound = end;
    }
    let mut rows = vec![0; groups.len()];
    for (row, group) in groups.iter().enumerate().rev() {
        bounds[*group] -= 1;
        rows[bounds[*group] as usize] = row as u32;
    }
    (rows, bounds)
}

/// A prefix of a row's sort key, and the row.
type Entry = (u64, u32);

/// Compares prefixes, and only where those are equal the keys themselves.
struct Order(Vec<DynComparator>);

impl Order {
    /// Also gives each row's prefix.
    fn new(keys: &[PhysicalSortExpr], batch: &RecordBatch) -> Result<(Self, Vec<u64>)> {
        let (mut comparators, mut first) = (Vec::new(), None);
        for key in keys {
            let values = key.expr.evaluate(batch)?.into_array(batch.num_rows())?;
            if first.is_none() {
                first = Some(prefixes(&values, key.options)?);
            }
            comparators.push(make_comparator(&values, &values, key.options)?);
        }
        let prefixes = first.unwrap_or_else(|| vec![0; batch.num_rows()]);
        Ok((Self(comparators), prefixes))
    }

    #[inline]
    fn compare(&self, a: &Entry, b: &Entry) -> Ordering {
        a.0.cmp(&b.0).then_with(|| {
            let mut keys = self.0.iter().map(|key| key(a.1 as usize, b.1 as usize));
            keys.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }

    #[inline]
    fn ties(&self, a: &Entry, b: &Entry) -> u32 {
        let keys = self.0.iter();
        keys.take_while(|key| a.0 == b.0 && key(a.1 as usize, b.1 as usize).is_eq())
            .count() as u32
    }

    /// Gives the entries that are wanted, in order.
    #[inline]
    fn sort<'a>(&self, entries: &'a mut [Entry], limit: Option<Limit>) -> &'a [Entry] {
        let total = |a: &Entry, b: &Entry| self.compare(a, b).then(a.1.cmp(&b.1));
        let mut wanted = entries.len();
        if let Some(limit) = limit.filter(|limit| limit.rows < wanted) {
            let last = *entries.select_nth_unstable_by(limit.rows - 1, total).1;
            wanted = limit.rows;
            if limit.keeps_ties {
                let ties = |entry: &Entry| self.compare(entry, &last).is_eq();
                wanted += itertools::partition(&mut entries[wanted..], ties);
            }
        }
        entries[..wanted].sort_unstable_by(total);
        &entries[..wanted]
    }
}

/// For each value a number, such that a value with a lower number sorts first.
fn prefixes(values: &ArrayRef, options: SortOptions) -> Result<Vec<u64>> {
    const SIGN: u64 = 1 << 63;
    let of_integer = |value: i64| value as u64 ^ SIGN;
    let mut prefixes: Vec<u64> = match values.data_type() {
        DataType::Float32 | DataType::Float64 => {
            let doubles = cast(values, &DataType::Float64)?;
            let doubles = doubles.as_primitive::<Float64Type>().values().iter();
            let bits = doubles.map(|double| double.to_bits());
            bits.map(|bits| if bits & SIGN == 0 { bits ^ SIGN } else { !bits })
                .collect()
        }
        DataType::Decimal128(..) => {
            let decimals = values.as_primitive::<Decimal128Type>().values().iter();
            let clamp = |value: &i128| (*value).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            decimals.map(clamp).map(of_integer).collect()
        }
        DataType::Utf8View => {
            let of_text = |text: Option<&str>| {
                let mut bytes = [0; 8];
                let first = text.unwrap_or_default().bytes();
                bytes
                    .iter_mut()
                    .zip(first)
                    .for_each(|(to, byte)| *to = byte);
                u64::from_be_bytes(bytes)
            };
            values.as_string_view().iter().map(of_text).collect()
        }
        other
            if other.is_signed_integer()
                || matches!(other, DataType::Date32 | DataType::Timestamp(..)) =>
        {
            let integers = cast(values, &DataType::Int64)?;
            let integers = integers.as_primitive::<Int64Type>().values().iter();
            integers.copied().map(of_integer).collect()
        }
        _ => vec![0; values.len()],
    };
    if options.descending {
        prefixes.iter_mut().for_each(|prefix| *prefix = !*prefix);
    }
    if let Some(nulls) = values.logical_nulls() {
        let end = if options.nulls_first { 0 } else { u64::MAX };
        let rows = !nulls.inner();
        rows.set_indices().for_each(|row| prefixes[row] = end);
    }
    Ok(prefixes)
}
