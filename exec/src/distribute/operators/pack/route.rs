//! Which partition of which worker each row of a shuffle is for.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, UInt64Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use itertools::Itertools;
use sandbar_columnar::{bounds, mix, widen};

use super::message::GOLDEN;
use crate::physical::arrays::columns_of;
use crate::wire::{Reader, Writer};

/// Where any of a worker's partitions will do, so many batches in a row go to one.
const SPLITS_PER_PARTITION: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub keys: Vec<PhysicalExprRef>,
    pub way: Way,
    pub workers: usize,
    /// Of each worker.
    pub partitions: usize,
}

/// With owners, there is one key.
#[derive(Clone, Debug)]
pub(crate) enum Way {
    Hash,
    /// A row goes to each worker that may have its key.
    EveryOwner(Arc<Owners>),
    /// Equal keys meet on one of those.
    OneOwner(Arc<Owners>),
}

/// Spans of integers, in order: the first value of each, and the workers that may have any of them.
#[derive(Debug, PartialEq)]
pub(crate) struct Owners(Vec<(i64, Vec<usize>)>);

impl Owners {
    /// No two ranges of one worker overlap.
    pub fn new(by_worker: &[Vec<RangeInclusive<i64>>]) -> Self {
        let ranges = by_worker.iter().flatten();
        let starts = ranges.flat_map(|it| [*it.start(), it.end().saturating_add(1)]);
        let starts = starts.chain([i64::MIN]).sorted_unstable().dedup();
        let mut owners = Self(starts.map(|start| (start, Vec::new())).collect());
        for (worker, ranges) in by_worker.iter().enumerate() {
            for range in ranges {
                let spans = owners.span_of(*range.start())..=owners.span_of(*range.end());
                owners.0[spans].iter_mut().for_each(|it| it.1.push(worker));
            }
        }
        owners
    }

    fn span_of(&self, value: i64) -> usize {
        self.0.partition_point(|(start, _)| *start <= value) - 1
    }

    /// Each worker's rows. With `is_once`, each row is one worker's, even if none has its key.
    fn split(
        &self,
        rows: &RecordBatch,
        keys: &[i64],
        workers: usize,
        is_once: bool,
    ) -> Result<Parts> {
        let (least, most) = bounds(keys).unwrap_or_default();
        let spans = &self.0[self.span_of(least)..=self.span_of(most)];
        if let [(_, owners)] = spans
            && (owners.len() == 1 || !is_once)
        {
            return Ok(owners.iter().map(|it| (*it, rows.clone())).collect());
        }
        let mut taken = vec![Vec::new(); workers];
        for (key, row) in keys.iter().zip(0_u32..) {
            let (_, owners) = &spans[spans.partition_point(|(start, _)| start <= key) - 1];
            let one_of = |count: usize| mix(*key as u64, GOLDEN) as usize % count;
            match owners.len() {
                1 => taken[owners[0]].push(row),
                0 if is_once => taken[one_of(workers)].push(row),
                count if is_once => taken[owners[one_of(count)]].push(row),
                _ => owners.iter().for_each(|worker| taken[*worker].push(row)),
            }
        }
        let taken = taken.into_iter().enumerate().filter(|it| !it.1.is_empty());
        taken
            .map(|(worker, own)| Ok((worker, take_record_batch(rows, &UInt32Array::from(own))?)))
            .collect()
    }
}

type Parts = Vec<(usize, RecordBatch)>;

impl Route {
    fn owners(&self) -> Option<&Owners> {
        match &self.way {
            Way::Hash => None,
            Way::EveryOwner(owners) | Way::OneOwner(owners) => Some(owners),
        }
    }

    pub(super) fn write(&self, out: &mut Writer) -> Result<()> {
        out.exprs(&self.keys)?;
        out.flag(matches!(self.way, Way::OneOwner(_)));
        out.list(self.owners(), |out, owners| {
            out.list(&owners.0, |out, (start, workers)| {
                out.number(*start as usize);
                out.numbers(workers);
                Ok(())
            })
        })?;
        out.number(self.workers);
        out.number(self.partitions);
        Ok(())
    }

    pub(super) fn read(from: &mut Reader, input: &Schema) -> Result<Self> {
        let span = |from: &mut Reader| Ok((from.number()? as i64, from.list(Reader::number)?));
        let (keys, is_once) = (from.exprs(input)?, from.flag()?);
        let way = match from.optional(|from| Ok(Arc::new(Owners(from.list(span)?))))? {
            None => Way::Hash,
            Some(owners) if is_once => Way::OneOwner(owners),
            Some(owners) => Way::EveryOwner(owners),
        };
        Ok(Self {
            keys,
            way,
            workers: from.number()?,
            partitions: from.number()?,
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.keys.iter().map(|key| fmt_sql(key.as_ref())).join(", ");
        match self.way {
            Way::Hash => write!(f, "by_hash=[{keys}]"),
            Way::EveryOwner(_) => write!(f, "to_every_owner=[{keys}]"),
            Way::OneOwner(_) => write!(f, "to_one_owner=[{keys}]"),
        }
    }
}

pub(super) struct Router {
    route: Route,
    by_hash: BatchPartitioner,
    /// For each partition of each worker, a value that the library's shuffle sends there.
    tags: Vec<u64>,
    splits: usize,
}

impl Router {
    pub fn new(route: &Route) -> Result<Self> {
        let count = route.workers * route.partitions;
        Ok(Self {
            route: route.clone(),
            by_hash: partitioner(route.keys.clone(), count)?,
            tags: tags(count)?,
            splits: 0,
        })
    }

    /// About how many parts come of a split.
    pub fn ways(&self) -> usize {
        match self.route.owners() {
            Some(_) => 1,
            None => self.tags.len(),
        }
    }

    /// Each part comes after its worker and its tag.
    pub fn split(&mut self, rows: RecordBatch) -> Result<Vec<(usize, u64, RecordBatch)>> {
        let Route { keys, way, .. } = &self.route;
        let parts: Parts = match self.route.owners() {
            None => self.by_hash.partition_iter(rows)?.try_collect()?,
            Some(owners) => {
                let keys = routed_values(&keys[0].evaluate(&rows)?.into_array(rows.num_rows())?)?;
                let is_once = matches!(way, Way::OneOwner(_));
                let mut parts = owners.split(&rows, &keys, self.route.workers, is_once)?;
                let partition = self.splits / SPLITS_PER_PARTITION % self.route.partitions;
                for (to, _) in &mut parts {
                    *to = *to * self.route.partitions + partition;
                }
                parts
            }
        };
        self.splits += 1;
        let addressed = |(to, rows): (usize, _)| (to / self.route.partitions, self.tags[to], rows);
        Ok(parts.into_iter().map(addressed).collect())
    }
}

/// NULLs count as one value, whatever lies beneath them, as they are one group.
fn routed_values(keys: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let values = widen(keys).ok_or_else(|| internal_datafusion_err!("A key has no bounds"))?;
    let Some(nulls) = keys.nulls() else {
        return Ok(values);
    };
    let values = values.iter().zip(nulls);
    Ok(values
        .map(|(value, is_valid)| if is_valid { *value } else { i64::MIN })
        .collect())
}

fn partitioner(keys: Vec<PhysicalExprRef>, count: usize) -> Result<BatchPartitioner> {
    BatchPartitioner::new_hash_partitioner(keys, count, Time::new())
}

fn tags(count: usize) -> Result<Vec<u64>> {
    let mut candidates = 8 * count as u64;
    loop {
        let values: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..candidates));
        let values = RecordBatch::try_from_iter([("tag", values)])?;
        let mut by_hash = partitioner(columns_of(values.schema_ref()).collect(), count)?;
        let firsts = by_hash
            .partition_iter(values)?
            .map_ok(|(to, part)| (to, part.column(0).as_primitive::<UInt64Type>().value(0)));
        let firsts: Vec<_> = firsts.try_collect()?;
        if firsts.len() == count {
            return Ok(firsts.into_iter().sorted().map(|it| it.1).collect());
        }
        candidates *= 2;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow::array::Int64Array;
    use arrow::datatypes::Int64Type;
    use itertools::assert_equal;

    use super::*;

    #[test]
    fn nulls_go_one_way_whatever_lies_beneath_them() {
        let nulls = vec![false, true, false].into();
        let keys: ArrayRef = Arc::new(Int64Array::new(vec![1, 2, 3].into(), Some(nulls)));
        assert_eq!(routed_values(&keys).unwrap(), [i64::MIN, 2, i64::MIN]);
    }

    #[test]
    fn a_row_goes_to_the_workers_whose_ranges_have_its_key() {
        let ranges = [
            vec![i64::MIN..=-5, 3..=7],
            vec![],
            vec![7..=7, 9..=i64::MAX],
            vec![0..=9],
        ];
        let (owners, all) = (Owners::new(&ranges), [i64::MIN, i64::MAX].into_iter());
        let all = Vec::from_iter(all.chain(-7..12));
        let is_own = |worker: usize, key: &i64| ranges[worker].iter().any(|it| it.contains(key));
        let mut chosen = HashMap::new();
        for keys in all.chunks(1).chain(all.chunks(4)).chain([&all[..]]) {
            let column: ArrayRef = Arc::new(Int64Array::from(keys.to_vec()));
            let rows = RecordBatch::try_from_iter([("key", column)]).unwrap();
            let [every, one] = [false, true].map(|is_once| {
                let parts = owners.split(&rows, keys, ranges.len(), is_once).unwrap();
                Vec::from_iter(parts.iter().flat_map(|(worker, rows)| {
                    let keys = rows.column(0).as_primitive::<Int64Type>().values();
                    keys.iter().map(|key| (*worker, *key))
                }))
            });
            let pairs = (0..ranges.len()).cartesian_product(keys.iter().copied());
            let expected = pairs.filter(|(worker, key)| is_own(*worker, key));
            assert_eq!(every, Vec::from_iter(expected));
            assert_equal(one.iter().map(|it| &it.1).sorted(), keys.iter().sorted());
            for (worker, key) in one {
                assert_eq!(*chosen.entry(key).or_insert(worker), worker);
                assert!(is_own(worker, &key) || every.iter().all(|it| it.1 != key));
            }
        }
    }
}
