//! `approx_most_frequent` and `numeric_histogram`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::tdigest::Centroid;
use crate::functions::aggregate::{Collected, Collector, Histogram, call_of, native};
use crate::functions::nested::entries;
use crate::functions::{Registry, Site};
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "approx_most_frequent",
            "A map of the `buckets` most frequent values to their counts, which are exact.",
        )
        .aggregate(
            "(bigint, bigint, bigint) -> map(bigint,bigint)",
            most_frequent,
        )
        .aggregate(
            "(bigint, varchar, bigint) -> map(varchar,bigint)",
            most_frequent,
        );
    registry
        .function(
            "numeric_histogram",
            "A map of up to `buckets` means to the count, or the weight, of the values near each.",
        )
        .aggregate("(bigint, double) -> map(double,double)", numeric_histogram)
        .aggregate(
            "(bigint, double, double) -> map(double,double)",
            numeric_histogram,
        )
        .aggregate("(bigint, real) -> map(real,real)", numeric_histogram)
        .aggregate(
            "(bigint, real, double) -> map(real,real)",
            numeric_histogram,
        );
}

fn buckets(site: &Site) -> Result<usize> {
    match site.constant(0) {
        Some(ScalarValue::Int64(Some(buckets @ 2..))) => Ok(*buckets as usize),
        Some(_) => bail!(
            InvalidFunctionArgument,
            "The bucket count must be greater than one"
        ),
        None => bail!(NotSupported, "The bucket count must be a constant"),
    }
}

fn most_frequent(site: &Site) -> Result<Expr> {
    let buckets = buckets(site)?;
    let name = format!("most_frequent_{buckets}");
    let arguments = vec![site.args[1].expr.clone(), lit(1i64)];
    call_of(site, &name, MostFrequent(buckets), arguments, &site.returns)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MostFrequent(usize);

impl Collector for MostFrequent {
    fn required(&self) -> &'static [usize] {
        Histogram.required()
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        Histogram.reduce(rows)
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        let (mut groups, counts) = (rows.by_group()?, native::<i64>(&rows.columns[1]));
        let mut kept = Vec::new();
        for group in 0..groups.rows() {
            let range = groups.range(group);
            let values = &mut groups.positions[range];
            values.sort_by_key(|row| Reverse(counts[*row as usize]));
            kept.extend(values.iter().take(self.0));
        }
        Histogram.finish(rows.pick(&kept)?, returns)
    }
}

fn numeric_histogram(site: &Site) -> Result<Expr> {
    let buckets = buckets(site)?;
    let name = format!("{}_histogram_{buckets}", site.args[1].ty);
    let values = site.cast(site.args[1].clone(), &Type::Double)?.expr;
    let weights = site.args.get(2).map_or(lit(1.0), |it| it.expr.clone());
    call_of(
        site,
        &name,
        Numeric(buckets),
        vec![values, weights],
        &site.returns,
    )
}

/// Ben-Haim and Tom-Tov's streaming histogram.
#[derive(Debug, Serialize, Deserialize)]
pub struct Numeric(usize);

impl Numeric {
    /// Joins neighbours until few enough are left, each time the pair that adds least variance.
    fn compact(&self, mut bins: Vec<Centroid>) -> Vec<Centroid> {
        bins.sort_by(|a, b| a.mean.total_cmp(&b.mean));
        bins.dedup_by(|next, last| {
            let is_same = next.mean == last.mean;
            last.weight += if is_same { next.weight } else { 0.0 };
            is_same
        });
        // The bits of a float that is not negative sort as it does.
        let cost = |a: Centroid, b: Centroid| {
            let weight = a.weight * b.weight / (a.weight + b.weight);
            (weight * (a.mean - b.mean).powi(2)).abs().to_bits()
        };
        let count = bins.len();
        let mut next: Vec<_> = (1..=count).collect();
        let mut previous: Vec<_> = (0..count).map(|bin| bin.checked_sub(1)).collect();
        let mut is_gone = vec![false; count];
        let pairs = (1..count).map(|bin| Reverse((cost(bins[bin - 1], bins[bin]), bin - 1)));
        let mut pairs: BinaryHeap<_> = pairs.collect();
        let mut excess = count.saturating_sub(self.0);
        while excess > 0
            && let Some(Reverse((queued_cost, left))) = pairs.pop()
        {
            let right = next[left];
            if is_gone[left] || right == count || queued_cost != cost(bins[left], bins[right]) {
                continue;
            }
            let (a, b) = (bins[left], bins[right]);
            let weight = a.weight + b.weight;
            let mean = (a.mean * a.weight + b.mean * b.weight) / weight;
            bins[left] = Centroid { mean, weight };
            (is_gone[right], next[left]) = (true, next[right]);
            excess -= 1;
            if let Some(before) = previous[left] {
                pairs.push(Reverse((cost(bins[before], bins[left]), before)));
            }
            if next[left] < count {
                previous[next[left]] = Some(left);
                pairs.push(Reverse((cost(bins[left], bins[next[left]]), left)));
            }
        }
        let kept = bins
            .into_iter()
            .zip(is_gone)
            .filter(|(_, is_gone)| !is_gone);
        kept.map(|(bin, _)| bin).collect()
    }
}

impl Collector for Numeric {
    fn required(&self) -> &'static [usize] {
        &[0, 1]
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        let (values, counts) = (
            native::<f64>(&rows.columns[0]),
            native::<f64>(&rows.columns[1]),
        );
        let bin = |row: &u32| Centroid {
            mean: values[*row as usize],
            weight: counts[*row as usize],
        };
        let by_group = rows.by_group()?;
        let (mut groups, mut means, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for group in 0..by_group.rows() {
            let bins = by_group.positions[by_group.range(group)].iter().map(bin);
            for Centroid { mean, weight } in self.compact(bins.collect()) {
                groups.push(group as u32);
                means.push(mean);
                weights.push(weight);
            }
        }
        let column = |values: Vec<f64>| Arc::new(Float64Array::from(values)) as ArrayRef;
        Ok(Collected {
            groups,
            group_count: rows.group_count,
            columns: vec![column(means), column(weights)],
        })
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        let Type::Map(number, _) = returns else {
            bail!(Internal, "Expected a map, found {returns}");
        };
        let columns = rows.columns.iter().map(|it| Ok(cast(it, &number.arrow())?));
        let entries = entries(returns, columns.collect::<Result<_>>()?)?;
        rows.by_group()?.take(returns, &entries)
    }
}
