//! A HyperLogLog sketch, stored as Airlift's are.
//!
//! Both forms start with a tag and the number of index bits. A sparse one then has a count, and for
//! each hash its first 26 bits and the number of zeros after those. A dense one has the least
//! bucket's value, half a byte above that for each bucket, and the buckets that need more.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};

const SPARSE: u8 = 2;
const DENSE: u8 = 3;
const INDEX_BITS: u32 = 12;
const BUCKETS: usize = 1 << INDEX_BITS;
const PREFIX_BITS: u32 = 26;
const ZERO_COUNT_BITS: u32 = u32::BITS - PREFIX_BITS;
/// With more, the sparse form would be the larger one.
const MOST_PREFIXES: usize = BUCKETS / 8;
const MOST_IN_HALF_BYTE: u8 = 15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Sketch {
    /// One more than the most zeros that followed the bucket's index in a hash.
    buckets: Vec<u8>,
    /// The sparse form, for as long as it is small.
    prefixes: Option<BTreeMap<u32, u8>>,
}

impl Default for Sketch {
    fn default() -> Self {
        Self {
            buckets: vec![0; BUCKETS],
            prefixes: Some(BTreeMap::new()),
        }
    }
}

impl Sketch {
    pub(super) fn extend(&mut self, hashes: impl Iterator<Item = u64>) {
        for hash in hashes {
            let (index, zeros) = split(hash, INDEX_BITS);
            let bucket = &mut self.buckets[index as usize];
            *bucket = (zeros + 1).max(*bucket);
            self.add_prefix(split(hash, PREFIX_BITS));
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (ours, theirs) in self.buckets.iter_mut().zip(&other.buckets) {
            *ours = *theirs.max(ours);
        }
        match &other.prefixes {
            Some(prefixes) => prefixes.iter().for_each(|(a, b)| self.add_prefix((*a, *b))),
            None => self.prefixes = None,
        }
    }

    /// By Ertl's estimator, which needs no table of corrections.
    pub(super) fn estimate(&self) -> f64 {
        if let Some(prefixes) = &self.prefixes {
            return prefixes.len() as f64;
        }
        let (count, filled) = (BUCKETS as f64, self.buckets.iter().filter(|it| **it > 0));
        let empty = 1.0 - filled.clone().count() as f64 / count;
        let terms = (1..32).map(|k| empty.powf(2_f64.powi(k)) * 2_f64.powi(k - 1));
        let sum: f64 = filled.map(|value| 0.5_f64.powi((*value).into())).sum();
        let sum = sum + count * (empty + terms.sum::<f64>());
        (count * count / (2.0 * std::f64::consts::LN_2 * sum)).round()
    }

    fn add_prefix(&mut self, (prefix, zeros): (u32, u8)) {
        if let Some(prefixes) = &mut self.prefixes {
            let known = prefixes.entry(prefix).or_default();
            *known = zeros.max(*known);
            self.prefixes.take_if(|it| it.len() > MOST_PREFIXES);
        }
    }

    fn encode(&self) -> Vec<u8> {
        if let Some(prefixes) = &self.prefixes {
            let entries = prefixes.iter().flat_map(|(prefix, zeros)| {
                (prefix << ZERO_COUNT_BITS | u32::from(*zeros)).to_le_bytes()
            });
            let head = [SPARSE, INDEX_BITS as u8].into_iter();
            let head = head.chain((prefixes.len() as u16).to_le_bytes());
            return head.chain(entries).collect();
        }
        let least = self.buckets.iter().copied().min().unwrap_or_default();
        let half = |value: u8| (value - least).min(MOST_IN_HALF_BYTE);
        let mut bytes = vec![DENSE, INDEX_BITS as u8, least];
        bytes.extend(
            self.buckets
                .chunks(2)
                .map(|it| half(it[0]) << 4 | half(it[1])),
        );
        let excess = self.buckets.iter().map(|it| it - least - half(*it));
        let overflows = Vec::from_iter((0_u16..).zip(excess).filter(|(_, excess)| *excess > 0));
        bytes.extend((overflows.len() as u16).to_le_bytes());
        bytes.extend(overflows.iter().flat_map(|(at, _)| at.to_le_bytes()));
        bytes.extend(overflows.iter().map(|(_, excess)| excess));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut sketch = Self::default();
        match bytes {
            [_, bits, ..] if u32::from(*bits) != INDEX_BITS => return None,
            [SPARSE, _, _, _, entries @ ..] => {
                // A hash that starts in the same way stands in for each.
                sketch.extend(entries.as_chunks::<4>().0.iter().map(|entry| {
                    let entry = u32::from_le_bytes(*entry);
                    let zeros = entry % (1 << ZERO_COUNT_BITS);
                    u64::from(entry - zeros) << u32::BITS | 1 << (63 - PREFIX_BITS) >> zeros
                }));
            }
            [DENSE, _, least, rest @ ..] => {
                let (halves, rest) = rest.split_at_checked(BUCKETS / 2)?;
                let halves = halves.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                sketch.buckets = halves.map(|half| least.saturating_add(half)).collect();
                sketch.prefixes = None;
                let (count, rest) = rest.split_first_chunk::<2>()?;
                let count = usize::from(u16::from_le_bytes(*count));
                let (indexes, excesses) = rest.split_at_checked(2 * count)?;
                for (at, excess) in indexes.as_chunks::<2>().0.iter().zip(excesses) {
                    let bucket = sketch
                        .buckets
                        .get_mut(usize::from(u16::from_le_bytes(*at)))?;
                    *bucket = bucket.saturating_add(*excess);
                }
            }
            _ => return None,
        }
        Some(sketch)
    }
}

/// The first `bits` of a hash, and how many zeros follow them.
fn split(hash: u64, bits: u32) -> (u32, u8) {
    let zeros = (hash << bits | 1 << (bits - 1)).leading_zeros();
    ((hash >> (u64::BITS - bits)) as u32, zeros as u8)
}

impl From<Sketch> for String {
    fn from(sketch: Sketch) -> Self {
        BASE64.encode(&sketch.encode())
    }
}

impl TryFrom<String> for Sketch {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64.decode(text.as_bytes()).ok();
        let sketch = bytes.and_then(|bytes| Self::decode(&bytes));
        sketch.ok_or("a sketch is damaged, or of an unknown kind")
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn estimates_are_close_and_survive_merging_and_storing() {
        let mut random = StdRng::seed_from_u64(1);
        for count in [0, 1, 300, 600, 5_000, 12_000, 300_000] {
            let hashes = Vec::from_iter((0..count).map(|_| random.random::<u64>()));
            let (mut whole, mut first, mut second) = <(Sketch, Sketch, Sketch)>::default();
            whole.extend(hashes.iter().copied());
            first.extend(hashes[..count * 2 / 3].iter().copied());
            second.extend(hashes[count / 3..].iter().copied());
            first.merge(&Sketch::try_from(String::from(second)).unwrap());
            assert_eq!(Sketch::decode(&first.encode()).as_ref(), Some(&whole));
            let tolerance = if count <= MOST_PREFIXES { 0.0 } else { 0.05 };
            let error = (whole.estimate() - count as f64).abs();
            assert!(error <= count as f64 * tolerance, "{error} of {count}");
        }
    }
}
