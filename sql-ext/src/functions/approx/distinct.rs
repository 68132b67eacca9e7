//! `approx_distinct`: HyperLogLog, with Trino's hashes and number of buckets.

use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, LargeBinaryArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, lit};
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::functions::aggregate::{Fold, Partial, call_of, hashes};
use crate::functions::nested::is_null;
use crate::functions::{Registry, Site};
use crate::types::Type;

const DEFAULT_ERROR: f64 = 0.023;
const ERRORS: RangeInclusive<f64> = 0.0040625..=0.26;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "approx_distinct",
            "About how many values are distinct, with a standard error of 2.3% or as given.",
        )
        .aggregate("(T) -> bigint", |site| approx_distinct(site, DEFAULT_ERROR))
        .aggregate("(T, double) -> bigint", |site| match site.constant(1) {
            Some(ScalarValue::Float64(Some(error))) => approx_distinct(site, *error),
            _ => bail!(
                NotSupported,
                "The error of approx_distinct must be a constant"
            ),
        });
}

fn approx_distinct(site: &Site, error: f64) -> Result<Expr> {
    if !ERRORS.contains(&error) {
        bail!(
            InvalidFunctionArgument,
            "Max standard error must be in [{}, {}]: {error}",
            ERRORS.start(),
            ERRORS.end()
        );
    }
    let buckets = ((1.0816 / (error * error)).ceil() as usize).next_power_of_two();
    let counter = HyperLogLog {
        index_bits: buckets.ilog2(),
        ty: site.args[0].ty.clone(),
    };
    let (name, values) = (
        format!("approx_distinct_{buckets}"),
        site.args[0].expr.clone(),
    );
    let count = call_of(site, &name, counter, vec![values], &Type::BigInt)?;
    Ok(coalesce(vec![count, lit(0i64)]))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HyperLogLog {
    index_bits: u32,
    ty: Type,
}

#[derive(Clone, Debug)]
pub enum Sketch {
    /// The hashes in order, while they take less room than the buckets would.
    Exact(Vec<u64>),
    /// For each bucket, the longest run of leading zeros, plus one.
    Buckets(Vec<u8>),
}

impl HyperLogLog {
    #[inline]
    fn record(&self, buckets: &mut [u8], hash: u64) {
        let rest = hash << self.index_bits | 1 << (self.index_bits - 1);
        let bucket = &mut buckets[(hash >> (64 - self.index_bits)) as usize];
        *bucket = (*bucket).max(rest.leading_zeros() as u8 + 1);
    }

    fn with_hashes(&self, mut buckets: Vec<u8>, hashes: &[u64]) -> Sketch {
        hashes
            .iter()
            .for_each(|hash| self.record(&mut buckets, *hash));
        Sketch::Buckets(buckets)
    }
}

impl Fold for HyperLogLog {
    type Input = u64;
    type State = Sketch;

    fn empty(&self) -> Sketch {
        Sketch::Exact(Vec::new())
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [u64]>> {
        hashes(&arguments[0], &self.ty)
    }

    #[inline]
    fn add(&self, sketch: &mut Sketch, hash: u64) -> Result<()> {
        match sketch {
            Sketch::Buckets(buckets) => self.record(buckets, hash),
            Sketch::Exact(hashes) => {
                if let Err(place) = hashes.binary_search(&hash) {
                    hashes.insert(place, hash);
                    if size_of_val(hashes.as_slice()) > 1 << self.index_bits {
                        *sketch = self.with_hashes(vec![0; 1 << self.index_bits], hashes);
                    }
                }
            }
        }
        Ok(())
    }

    fn merge(&self, sketch: &mut Sketch, other: &Sketch) -> Result<()> {
        match (&mut *sketch, other) {
            (_, Sketch::Exact(hashes)) => {
                return hashes.iter().try_for_each(|hash| self.add(sketch, *hash));
            }
            (Sketch::Exact(hashes), Sketch::Buckets(others)) => {
                *sketch = self.with_hashes(others.clone(), hashes);
            }
            (Sketch::Buckets(buckets), Sketch::Buckets(others)) => {
                for (bucket, other) in buckets.iter_mut().zip(others) {
                    *bucket = (*bucket).max(*other);
                }
            }
        }
        Ok(())
    }

    fn finish(&self, sketches: Vec<Sketch>, _: Option<NullBuffer>) -> Result<ArrayRef> {
        let counts = sketches.iter().map(|sketch| match sketch {
            Sketch::Exact(hashes) => hashes.len() as i64,
            Sketch::Buckets(buckets) => estimate(buckets).round() as i64,
        });
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }
}

/// Linear counting while many buckets are empty. After that, the few empty ones are weighed as in
/// Ertl's estimator (2017), which needs no table of biases.
fn estimate(buckets: &[u8]) -> f64 {
    let count = buckets.len() as f64;
    let empty = buckets.iter().filter(|rank| **rank == 0).count() as f64 / count;
    if empty > 0.4 {
        return -count * empty.ln();
    }
    let used = buckets.iter().filter(|rank| **rank > 0);
    let used: f64 = used.map(|rank| 0.5f64.powi((*rank).into())).sum();
    let corrections = (1..8).map(|k| empty.powi(1 << k) * f64::from(1 << (k - 1)));
    let sigma = empty + corrections.sum::<f64>();
    let alpha = match buckets.len() {
        16 => 0.673,
        32 => 0.697,
        64 => 0.709,
        _ => 0.7213 / (1.0 + 1.079 / count),
    };
    alpha * count * count / (used + count * sigma)
}

/// The bytes of the hashes, or the buckets after a marker, which makes their number odd.
impl Partial for Sketch {
    fn save(sketches: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
        let saved = sketches.into_iter().enumerate().map(|(row, sketch)| {
            (!is_null(&nulls, row)).then(|| match sketch {
                Self::Exact(hashes) => hashes.into_iter().flat_map(u64::to_le_bytes).collect(),
                Self::Buckets(buckets) => [&[0], buckets.as_slice()].concat(),
            })
        });
        Arc::new(saved.collect::<LargeBinaryArray>())
    }

    fn load(saved: &ArrayRef) -> impl Deref<Target = [Self]> {
        let sketches = saved.as_binary::<i64>().iter().map(|bytes| {
            let bytes = bytes.unwrap_or_default();
            match bytes.as_chunks() {
                (hashes, []) => {
                    Self::Exact(hashes.iter().copied().map(u64::from_le_bytes).collect())
                }
                _ => Self::Buckets(bytes[1..].to_vec()),
            }
        });
        sketches.collect::<Vec<_>>()
    }

    fn heap_size(&self) -> usize {
        match self {
            Self::Exact(hashes) => hashes.capacity() * size_of::<u64>(),
            Self::Buckets(buckets) => buckets.capacity(),
        }
    }
}
