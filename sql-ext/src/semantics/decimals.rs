//! Comparisons of decimals whose common type has too few digits for one of them.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use super::{Builder, Recipe};
use crate::functions::Call;
use crate::types::{MAX_DECIMAL_PRECISION, Type, Typed};

/// The least unscaled value that no decimal has.
const BEYOND: i128 = 10_i128.pow(MAX_DECIMAL_PRECISION as u32);

impl Builder<'_> {
    /// Converts `value` for a comparison with `other`. What does not fit their common type becomes a
    /// value just beyond it, which compares as the true one does.
    pub(super) fn saturated(&self, value: Typed, other: &Typed) -> Result<Typed> {
        let (Some((precision, own_scale)), Some((_, scale))) =
            (value.ty.as_decimal(), other.ty.as_decimal())
        else {
            return Ok(value);
        };
        let common = Type::Decimal(MAX_DECIMAL_PRECISION, scale);
        if precision - own_scale + scale <= MAX_DECIMAL_PRECISION
            || self
                .narrowed(std::slice::from_ref(other), &value.ty, &common)
                .is_some()
        {
            return Ok(value);
        }
        let value = self.cast(value, &Type::Decimal(precision, own_scale))?;
        let bound = self.kernel(
            format!("saturate[{common}]"),
            common,
            Recipe::Saturate(scale - own_scale),
        );
        Ok(bound.infallible().strict().call(vec![value]))
    }
}

pub(super) fn saturate(call: &Call, more_digits: u8) -> Result<ArrayRef> {
    let factor = 10_i128.pow(more_digits.into());
    call.map(|unscaled: i128| Ok(unscaled.saturating_mul(factor).clamp(-BEYOND, BEYOND)))
}
