//! Aggregates of booleans and of bits.

use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{Expr, lit};
use sandbar_columnar::widen;
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::sum::count_of;
use super::{Algorithm, Fold, Partial, call_of};
use crate::functions::{Registry, Site};
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("count_if", "The number of values that are true.")
        .aggregate("(boolean) -> bigint", |site| {
            let only_true = nullif(site.args[0].expr.clone(), lit(false));
            count_of(site, only_true)
        });
    registry
        .function("bool_and", "Whether every value is true.")
        .alias("every")
        .aggregate("(boolean) -> boolean", |site| {
            bits::<true>(site, "bool_and")
        });
    registry
        .function("bool_or", "Whether any value is true.")
        .aggregate("(boolean) -> boolean", |site| {
            bits::<false>(site, "bool_or")
        });
    registry
        .function("bitwise_and_agg", "The bits that are set in every value.")
        .aggregate("(bigint) -> bigint", |site| {
            bits::<true>(site, "bitwise_and_agg")
        });
    registry
        .function("bitwise_or_agg", "The bits that are set in any value.")
        .aggregate("(bigint) -> bigint", |site| {
            bits::<false>(site, "bitwise_or_agg")
        });
}

fn bits<const EVERY: bool>(site: &Site, name: &str) -> Result<Expr>
where
    Bits<EVERY>: Into<Algorithm>,
{
    let is_boolean = site.returns == Type::Boolean;
    call_of(
        site,
        name,
        Bits::<EVERY> { is_boolean },
        site.exprs(),
        &site.returns,
    )
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bits<const EVERY: bool> {
    is_boolean: bool,
}

impl<const EVERY: bool> Fold for Bits<EVERY> {
    type Input = i64;
    type State = i64;

    fn empty(&self) -> i64 {
        if EVERY { !0 } else { 0 }
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [i64]>> {
        Ok(widen(&arguments[0]).unwrap_or_default())
    }

    #[inline]
    fn add(&self, bits: &mut i64, value: i64) -> Result<()> {
        *bits = if EVERY { *bits & value } else { *bits | value };
        Ok(())
    }

    fn merge(&self, bits: &mut i64, other: &i64) -> Result<()> {
        self.add(bits, *other)
    }

    fn finish(&self, bits: Vec<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        if !self.is_boolean {
            return Ok(i64::save(bits, nulls));
        }
        let values = bits.iter().map(|bits| *bits != 0).collect();
        Ok(Arc::new(BooleanArray::new(values, nulls)))
    }
}
