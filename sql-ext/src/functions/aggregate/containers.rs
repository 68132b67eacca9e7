//! Aggregates that build arrays and maps.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::lit;
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Collected, Collector, call_of, native};
use crate::functions::Registry;
use crate::functions::nested::{KeyMap, Keys, Lists, Picked, entries, pick};
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("array_agg", "An array of the values, with their NULLs.")
        .aggregate("(T) -> array(T)", |site| {
            call_of(site, "array_agg", ArrayAgg, site.exprs(), &site.returns)
        });
    registry
        .function(
            "map_agg",
            "A map of the keys, each with the first of its values.",
        )
        .aggregate("(K, V) -> map(K,V)", |site| {
            call_of(site, "map_agg", MapAgg, site.exprs(), &site.returns)
        });
    registry
        .function(
            "multimap_agg",
            "A map of the keys, each with all of its values.",
        )
        .aggregate("(K, V) -> map(K,array(V))", |site| {
            call_of(
                site,
                "multimap_agg",
                MultimapAgg,
                site.exprs(),
                &site.returns,
            )
        });
    registry
        .function(
            "map_union",
            "The entries of all maps. A key keeps its first value.",
        )
        .aggregate("(map(K,V)) -> map(K,V)", |site| {
            call_of(
                site,
                "map_union",
                MapUnion(site.returns.clone()),
                site.exprs(),
                &site.returns,
            )
        });
    registry
        .function("histogram", "A map of the values, each with its count.")
        .aggregate("(K) -> map(K,bigint)", |site| {
            let arguments = vec![site.args[0].expr.clone(), lit(1i64)];
            call_of(site, "histogram", Histogram, arguments, &site.returns)
        });
}

/// The keys of each group, which are in the first column.
struct DistinctKeys {
    /// For each key, the row that it first came in.
    first_rows: Vec<u32>,
    /// For each row, its key's place in `first_rows`.
    numbers: Vec<u32>,
}

impl DistinctKeys {
    fn new(rows: &Collected) -> Result<Self> {
        let keys = Keys::new(&rows.columns[0])?;
        let mut known = KeyMap::default();
        let mut first_rows = Vec::new();
        let numbers = rows.groups.iter().enumerate().map(|(row, group)| {
            *known.entry((*group, keys.get(row))).or_insert_with(|| {
                first_rows.push(row as u32);
                first_rows.len() as u32 - 1
            })
        });
        Ok(Self {
            numbers: numbers.collect(),
            first_rows,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ArrayAgg;

impl Collector for ArrayAgg {
    fn required(&self) -> &'static [usize] {
        &[]
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        rows.by_group()?.take(returns, &rows.columns[0])
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MapAgg;

impl Collector for MapAgg {
    fn required(&self) -> &'static [usize] {
        &[0]
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        rows.pick(&DistinctKeys::new(&rows)?.first_rows)
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        rows.by_group()?
            .take(returns, &entries(returns, rows.columns)?)
    }
}

/// From rows of a key and a value, a row for each key of a group, with an array of its values.
pub fn values_by_key(rows: &Collected, multimap: &Type) -> Result<Collected> {
    let Type::Map(_, arrays) = multimap else {
        bail!(Internal, "Expected a map, found {multimap}");
    };
    let keys = DistinctKeys::new(rows)?;
    let mut by_key = rows.pick(&keys.first_rows)?;
    let values = Collected {
        groups: keys.numbers,
        group_count: keys.first_rows.len(),
        columns: vec![rows.columns[1].clone()],
    };
    by_key.columns[1] = ArrayAgg.finish(values, arrays)?;
    Ok(by_key)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MultimapAgg;

impl Collector for MultimapAgg {
    fn required(&self) -> &'static [usize] {
        &[0]
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        MapAgg.finish(values_by_key(&rows, returns)?, returns)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MapUnion(Type);

impl MapUnion {
    /// A row for each entry that is the first with its key.
    fn first_entries(rows: &Collected) -> Result<Collected> {
        let maps = Lists::new(&rows.columns[0])?;
        let all = Picked::all(&maps, rows.groups.len())?;
        let groups = all.row_numbers().into_iter();
        MapAgg.reduce(Collected {
            groups: groups.map(|row| rows.groups[row as usize]).collect(),
            group_count: rows.group_count,
            columns: vec![
                all.elements(maps.entry_keys())?,
                all.elements(maps.entry_values())?,
            ],
        })
    }
}

impl Collector for MapUnion {
    fn required(&self) -> &'static [usize] {
        &[0]
    }

    /// One map for each group that has entries.
    fn reduce(&self, rows: Collected) -> Result<Collected> {
        let entries = Self::first_entries(&rows)?;
        let mut groups = entries.groups.clone();
        groups.sort_unstable();
        groups.dedup();
        let maps = pick(&MapAgg.finish(entries, &self.0)?, &groups)?;
        Ok(Collected {
            groups,
            group_count: rows.group_count,
            columns: vec![maps],
        })
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        MapAgg.finish(Self::first_entries(&rows)?, returns)
    }
}

/// Its arguments are a value, and how many times the row stands for it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Histogram;

impl Collector for Histogram {
    fn required(&self) -> &'static [usize] {
        &[0]
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        let keys = DistinctKeys::new(&rows)?;
        let mut totals = vec![0; keys.first_rows.len()];
        for (key, count) in keys.numbers.iter().zip(&native::<i64>(&rows.columns[1])) {
            totals[*key as usize] += count;
        }
        let mut reduced = rows.pick(&keys.first_rows)?;
        reduced.columns[1] = Arc::new(Int64Array::from(totals));
        Ok(reduced)
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        MapAgg.finish(rows, returns)
    }
}
