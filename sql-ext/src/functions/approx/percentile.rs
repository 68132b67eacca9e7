//! `approx_percentile`. The aggregate is a digest, which all percentiles of a column share.

use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::logical_expr::Expr;
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::tdigest::{Centroid, TDigest};
use crate::functions::aggregate::{Fold, Partial, arbitrary, call_of, native};
use crate::functions::nested::{Lists, Picked, is_null};
use crate::functions::{Call, Registry, Site};
use crate::types::{Type, Typed};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "approx_percentile",
            "About the value at a percentile from 0 to 1, or at several. A weight may come first.",
        )
        .aggregate("(bigint, double) -> bigint", approx_percentile)
        .aggregate("(double, double) -> double", approx_percentile)
        .aggregate("(real, double) -> real", approx_percentile)
        .aggregate(
            "(bigint, array(double)) -> array(bigint)",
            approx_percentile,
        )
        .aggregate(
            "(double, array(double)) -> array(double)",
            approx_percentile,
        )
        .aggregate("(real, array(double)) -> array(real)", approx_percentile)
        .aggregate("(bigint, double, double) -> bigint", approx_percentile)
        .aggregate("(double, double, double) -> double", approx_percentile)
        .aggregate("(real, double, double) -> real", approx_percentile)
        .aggregate(
            "(bigint, double, array(double)) -> array(bigint)",
            approx_percentile,
        )
        .aggregate(
            "(double, double, array(double)) -> array(double)",
            approx_percentile,
        )
        .aggregate(
            "(real, double, array(double)) -> array(real)",
            approx_percentile,
        );
    // The last argument only carries the type of the values.
    registry
        .function("$percentile", "Reads a digest.")
        .scalar("(varbinary, double, T) -> T", one_percentile)
        .scalar(
            "(varbinary, array(double), T) -> array(T)",
            several_percentiles,
        );
}

fn approx_percentile(site: &Site) -> Result<Expr> {
    let last = site.args.len() - 1;
    let inputs = site.args[..last].iter().cloned();
    let inputs = inputs.map(|input| Ok(site.cast(input, &Type::Double)?.expr));
    let inputs = inputs.collect::<Result<_>>()?;
    let digest = call_of(site, "digest", Digest, inputs, &Type::Varbinary)?;
    let percentile = match site.constant(last) {
        Some(_) => site.args[last].clone(),
        None => Typed::new(arbitrary(site, last)?, site.args[last].ty.clone()),
    };
    let null = Typed::null(site.args[0].ty.clone())?;
    let arguments = vec![Typed::new(digest, Type::Varbinary), percentile, null];
    Ok(site.call("$percentile", arguments)?.expr)
}

fn value_at(digest: &TDigest, percentile: f64) -> Result<f64> {
    if !(0.0..=1.0).contains(&percentile) {
        bail!(
            InvalidFunctionArgument,
            "Percentile must be between 0 and 1"
        );
    }
    Ok(digest.value_at(percentile))
}

fn as_type(values: Float64Array, ty: &Type) -> Result<ArrayRef> {
    let values = match ty {
        Type::BigInt => values.unary::<_, Float64Type>(|it| it.floor() + (it - it.floor()).round()),
        _ => values,
    };
    Ok(cast(&values, &ty.arrow())?)
}

fn one_percentile(call: &Call) -> Result<ArrayRef> {
    let (digests, percentiles) = (call.array(0)?, call.array(1)?);
    let percentiles = percentiles.as_primitive::<Float64Type>();
    let values = digests.as_binary::<i32>().iter().zip(percentiles);
    let values = values.map(|(digest, percentile)| {
        let both = digest.map(TDigest::from_bytes).zip(percentile);
        both.map(|(digest, at)| value_at(&digest, at)).transpose()
    });
    as_type(values.collect::<Result<_>>()?, &call.types[2])
}

fn several_percentiles(call: &Call) -> Result<ArrayRef> {
    let (digests, lists) = (call.array(0)?, Lists::argument(call, 1)?);
    let percentiles = lists.values.as_primitive::<Float64Type>();
    let nulls = NullBuffer::union(digests.nulls(), lists.nulls.as_ref());
    let mut values = Vec::new();
    let shape = Picked::new(call.rows, nulls, |row, out| {
        let digest = TDigest::from_bytes(digests.as_binary::<i32>().value(row));
        for at in lists.range(row) {
            if percentiles.is_null(at) {
                bail!(InvalidFunctionArgument, "Percentile cannot be null");
            }
            values.push(value_at(&digest, percentiles.value(at))?);
        }
        out.extend(lists.positions(row));
        Ok(())
    })?;
    shape.wrap(call.returns, as_type(values.into(), &call.types[2])?)
}

/// Its arguments are a value and, if given, a weight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digest;

impl Fold for Digest {
    type Input = Centroid;
    type State = TDigest;

    fn empty(&self) -> TDigest {
        TDigest::EMPTY
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [Centroid]>> {
        let (values, weights) = (native::<f64>(&arguments[0]), arguments.get(1).map(native));
        let centroids = values.iter().enumerate().map(|(row, value)| Centroid {
            mean: *value,
            weight: weights.as_ref().map_or(1.0, |weights| weights[row]),
        });
        Ok(centroids.collect::<Vec<_>>())
    }

    #[inline]
    fn add(&self, digest: &mut TDigest, centroid: Centroid) -> Result<()> {
        if !centroid.mean.is_finite() {
            bail!(
                InvalidFunctionArgument,
                "The values of approx_percentile must be finite"
            );
        }
        if !(1.0..f64::INFINITY).contains(&centroid.weight) {
            bail!(
                InvalidFunctionArgument,
                "weight must be >= 1, was {}",
                centroid.weight
            );
        }
        digest.add(centroid);
        Ok(())
    }

    fn merge(&self, digest: &mut TDigest, other: &TDigest) -> Result<()> {
        digest.merge(other);
        Ok(())
    }

    fn finish(&self, digests: Vec<TDigest>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        Ok(TDigest::save(digests, nulls))
    }
}

impl Partial for TDigest {
    fn save(digests: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
        let digests = digests.into_iter().enumerate();
        let saved = digests.map(|(row, it)| (!is_null(&nulls, row)).then(|| it.into_bytes()));
        Arc::new(saved.collect::<BinaryArray>())
    }

    fn load(saved: &ArrayRef) -> impl Deref<Target = [Self]> {
        let saved = saved.as_binary::<i32>().iter();
        let digests = saved.map(|bytes| Self::from_bytes(bytes.unwrap_or_default()));
        digests.collect::<Vec<_>>()
    }

    fn heap_size(&self) -> usize {
        TDigest::heap_size(self)
    }
}
