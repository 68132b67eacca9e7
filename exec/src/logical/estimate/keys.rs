//! Estimates for columns that a join takes for equal.
//!
//! Each is taken for a random draw from its domain, and the smaller domain for a part of the larger.
//! Two rows then match with a chance of one in the larger domain.

use super::facts::{Facts, common_origin};

/// A sample overrates the distinct values of a foreign key by at most this factor.
const SAMPLING_ERROR: f64 = 4.0;
/// With this share of distinct values, a column is taken for its table's key.
const UNIQUE: f64 = 0.9;

/// A column, as far as it lies within the range that all the equal columns have in common.
#[derive(Clone, Copy, Debug)]
pub(in crate::logical) struct Key {
    pub distinct: f64,
    pub domain: f64,
    /// Of the rows, those with a value in that range.
    pub share: f64,
}

/// A calendar may span two centuries and its facts five years. One year of it then selects a fifth
/// of the facts, and not a two-hundredth.
pub(in crate::logical) fn align(columns: &[&Facts]) -> Vec<Key> {
    let ranges = columns.iter().filter_map(|facts| facts.range);
    let common = ranges.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)));
    let mut keys: Vec<_> = columns.iter().map(|facts| within(facts, common)).collect();
    let is_unique = |facts: &Facts| {
        facts
            .origin
            .as_ref()
            .is_some_and(|(scan, _)| facts.domain >= UNIQUE * scan.table_rows)
    };
    let primary = keys
        .iter()
        .zip(columns)
        .filter(|(_, facts)| is_unique(facts));
    let primary = primary.map(|(key, _)| key.domain).fold(0.0, f64::max);
    for key in &mut keys {
        if key.domain > primary && key.domain <= SAMPLING_ERROR * primary {
            key.distinct = (key.distinct * primary / key.domain).max(1.0);
            key.domain = primary;
        }
    }
    keys
}

fn within(facts: &Facts, common: Option<(f64, f64)>) -> Key {
    let (mut overlap, mut share) = (1.0, 1.0);
    if let (Some((min, max)), Some((low, high))) = (facts.range, common) {
        overlap = ((high - low).max(0.0) + 1.0) / (max - min + 1.0);
        let sampled = facts.origin.as_ref().filter(|_| overlap < UNIQUE);
        let sampled =
            sampled.and_then(|(scan, at)| scan.sample.as_ref()?.share_within(*at, low, high));
        share = sampled.unwrap_or(overlap);
    }
    let distinct = (facts.distinct * share).max(1.0);
    Key {
        distinct,
        domain: (facts.domain * overlap).max(distinct),
        share: share * (1.0 - facts.null_share).max(f64::EPSILON),
    }
}

/// How many times more pairs match on all of several keys than if the keys were independent.
/// `domains` has the larger domain of each key, `keys` its two columns, and `rows` each side's.
pub(in crate::logical) fn correlation(domains: &[f64], keys: &[[Facts; 2]], rows: [f64; 2]) -> f64 {
    if domains.len() < 2 {
        return 1.0;
    }
    let independent = domains.iter().product::<f64>().min(1e30);
    let combined = [0_usize, 1].map(|side| {
        let columns: Vec<_> = keys.iter().map(|key| &key[side]).collect();
        let origin = common_origin(&columns);
        let sampled = origin.and_then(|(scan, at)| scan.sample.as_ref()?.distinct(&at));
        sampled.unwrap_or(rows[side])
    });
    let together = domains.iter().copied().chain(combined).fold(1.0, f64::max);
    (independent / together).max(1.0)
}
