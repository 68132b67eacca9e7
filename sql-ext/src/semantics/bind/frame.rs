//! The frame of a window.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::cmp::lt;
use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::sql::sqlparser::ast::{self, WindowFrameBound::*};
use sandbar_columnar::Operation;
use sandbar_common::{Error, Result, bail, error};

use super::{Binder, leaf};
use crate::functions::{Call, Edge, VaryingFrame};
use crate::semantics::Recipe;
use crate::types::{Type, Typed};

const MILLIS_PER_DAY: i64 = 86_400_000;

impl Binder<'_> {
    /// A `RANGE` frame may widen the type of its key.
    pub(super) fn frame(
        &self,
        window: &ast::WindowSpec,
        keys: &mut [SortExpr],
    ) -> Result<(WindowFrame, Option<VaryingFrame>)> {
        use WindowFrameUnits::*;
        let (units, start, end) = match &window.window_frame {
            Some(frame) => (
                frame.units.into(),
                &frame.start_bound,
                frame.end_bound.as_ref().unwrap_or(&CurrentRow),
            ),
            None => (Range, &Preceding(None), &CurrentRow),
        };
        if let (Following(None), _)
        | (_, Preceding(None))
        | (CurrentRow, Preceding(_))
        | (Following(_), Preceding(_) | CurrentRow) = (start, end)
        {
            bail!(
                InvalidWindowFrame,
                "A window frame cannot start at {start} and end at {end}"
            );
        }
        let written = [start, end].into_iter().filter_map(|bound| match bound {
            Preceding(offset) | Following(offset) => offset.as_deref(),
            CurrentRow => None,
        });
        let offsets = self.bind_all(written)?;
        let varies = offsets.iter().any(|offset| offset.constant().is_none());
        let (units, offsets) = match units {
            Range | Groups if keys.is_empty() && offsets.is_empty() => {
                return Ok((WindowFrame::new(None), None));
            }
            Range | Groups if keys.is_empty() => bail!(
                MissingOrderBy,
                "Window frame of type {units} PRECEDING or FOLLOWING requires ORDER BY"
            ),
            // The same frame, which DataFusion can run on keys of any type.
            Range
                if offsets.is_empty()
                    && !has_range(&self.builder.typed(keys[0].expr.clone())?.ty) =>
            {
                (Groups, Vec::new())
            }
            Range if offsets.is_empty() => (Range, Vec::new()),
            Range if keys.len() > 1 => bail!(
                InvalidOrderBy,
                "Window frame of type RANGE PRECEDING or FOLLOWING requires single sort item in ORDER BY"
            ),
            _ if varies
                || (units == Range
                    && !has_range(&self.builder.typed(keys[0].expr.clone())?.ty)) =>
            {
                let frame = self.varying_frame(window, units, [start, end], offsets)?;
                return Ok((WindowFrame::new(None), Some(frame)));
            }
            Range => (Range, self.distances(&mut keys[0], offsets)?),
            _ => (
                units,
                offsets
                    .into_iter()
                    .map(|offset| self.constant_row_count(offset))
                    .collect::<Result<_>>()?,
            ),
        };
        let mut offsets = offsets.into_iter();
        let mut bound = |bound: &ast::WindowFrameBound| {
            let mut offset = |is_written: bool| {
                is_written
                    .then(|| offsets.next())
                    .flatten()
                    .unwrap_or(ScalarValue::UInt64(None))
            };
            match bound {
                Preceding(written) => WindowFrameBound::Preceding(offset(written.is_some())),
                Following(written) => WindowFrameBound::Following(offset(written.is_some())),
                CurrentRow => WindowFrameBound::CurrentRow,
            }
        };
        let (start, end) = (bound(start), bound(end));
        let is_backwards = match (&start, &end) {
            (WindowFrameBound::Preceding(start), WindowFrameBound::Preceding(end)) => {
                !start.is_null() && start < end
            }
            (WindowFrameBound::Following(start), WindowFrameBound::Following(end)) => {
                !end.is_null() && start > end
            }
            _ => false,
        };
        if is_backwards {
            // It holds no row, and neither does one that starts beyond any partition's end.
            let far = || WindowFrameBound::Preceding(ScalarValue::UInt64(Some(1 << 62)));
            return Ok((WindowFrame::new_bounds(Rows, far(), far()), None));
        }
        Ok((WindowFrame::new_bounds(units, start, end), None))
    }

    fn varying_frame(
        &self,
        window: &ast::WindowSpec,
        units: WindowFrameUnits,
        bounds: [&ast::WindowFrameBound; 2],
        offsets: Vec<Typed>,
    ) -> Result<VaryingFrame> {
        let edges = bounds.map(|bound| match bound {
            CurrentRow => Edge::CurrentRow,
            Preceding(Some(_)) => Edge::Preceding,
            Following(Some(_)) => Edge::Following,
            Preceding(None) | Following(None) => Edge::Unbounded,
        });
        let builder = &self.builder;
        let checked = |offset: Typed| {
            builder
                .kernel("frame_offset", offset.ty.clone(), Recipe::FrameOffset)
                .call(vec![offset])
        };
        let mut operands = Vec::new();
        let with_offsets = edges
            .iter()
            .filter(|edge| matches!(edge, Edge::Preceding | Edge::Following));
        for (edge, offset) in with_offsets.zip(offsets) {
            if units != WindowFrameUnits::Range {
                operands.push(checked(self.row_count(offset)?).expr);
                continue;
            }
            let ast::OrderByExpr { expr, options, .. } = &window.order_by[0];
            let operation = match (*edge == Edge::Following) == options.asc.unwrap_or(true) {
                true => Operation::Add,
                false => Operation::Subtract,
            };
            let key = self.bind(expr)?;
            let limit = builder.arithmetic(operation, key.clone(), checked(offset))?;
            let (pair, _) = builder.unify(
                vec![key, limit],
                "The key and the offsets of a window frame",
            )?;
            let nulls_first = options.nulls_first.unwrap_or(false);
            operands.extend(
                pair.into_iter()
                    .map(|value| builder.sort_key(value, nulls_first).expr),
            );
        }
        Ok(VaryingFrame {
            units,
            edges,
            operands,
        })
    }

    /// The value of a constant offset.
    fn offset(&self, offset: Typed, ty: &Type) -> Result<ScalarValue> {
        let zero = ScalarValue::new_zero(&ty.arrow())?;
        match self.builder.cast(offset, ty)?.constant() {
            Some(value) if !value.is_null() && *value >= zero => Ok(value.clone()),
            _ => Err(invalid_offset()),
        }
    }

    fn row_count(&self, offset: Typed) -> Result<Typed> {
        if !offset.ty.coerces_to(&Type::BigInt) {
            bail!(
                TypeMismatch,
                "Window frame offset must be an integer (actual: {})",
                offset.ty
            );
        }
        self.builder.cast(offset, &Type::BigInt)
    }

    fn constant_row_count(&self, offset: Typed) -> Result<ScalarValue> {
        let count = i64::try_from(self.offset(self.row_count(offset)?, &Type::BigInt)?)?;
        Ok(ScalarValue::UInt64(Some(count.unsigned_abs())))
    }

    fn distances(&self, key: &mut SortExpr, offsets: Vec<Typed>) -> Result<Vec<ScalarValue>> {
        let value = self.builder.typed(key.expr.clone())?;
        if value.ty.is_numeric() && offsets.iter().all(|offset| offset.ty.is_numeric()) {
            // Wide enough that a key plus an offset does not overflow.
            let types = offsets.iter().map(|offset| &offset.ty).chain([&value.ty]);
            let ty = match self
                .builder
                .common_type(types, "The key and the offsets of a window frame")?
            {
                Type::Decimal(_, scale) => Type::Decimal(38, scale),
                ty if ty.is_integer() => Type::BigInt,
                ty => ty,
            };
            key.expr = leaf::bare(self.builder.cast(value, &ty)?.expr);
            return offsets
                .into_iter()
                .map(|offset| self.offset(offset, &ty))
                .collect();
        }
        offsets
            .into_iter()
            .map(|offset| self.interval(&value.ty, offset))
            .collect()
    }

    fn interval(&self, key: &Type, offset: Typed) -> Result<ScalarValue> {
        let ty = offset.ty.clone();
        let is_instant = matches!(key, Type::Date | Type::Timestamp(_) | Type::TimestampTz(..));
        if !matches!(ty, Type::IntervalYearMonth | Type::IntervalDaySecond) || !is_instant {
            bail!(
                TypeMismatch,
                "Window frame RANGE offset of type {ty} is not compatible with a sort item of type {key}"
            );
        }
        let too_long = || {
            error!(
                NumericValueOutOfRange,
                "The offset of a window frame is too long"
            )
        };
        let (months, days, nanos) = match self.offset(offset, &ty)? {
            ScalarValue::IntervalYearMonth(Some(months)) => (months, 0, 0),
            ScalarValue::DurationMillisecond(Some(millis)) if *key != Type::Date => {
                (0, 0, millis.checked_mul(1_000_000).ok_or_else(too_long)?)
            }
            ScalarValue::DurationMillisecond(Some(millis)) if millis % MILLIS_PER_DAY == 0 => (
                0,
                i32::try_from(millis / MILLIS_PER_DAY).map_err(|_| too_long())?,
                0,
            ),
            _ => bail!(
                InvalidFunctionArgument,
                "Cannot add hour, minutes or seconds to a date"
            ),
        };
        Ok(ScalarValue::IntervalMonthDayNano(Some(
            IntervalMonthDayNano::new(months, days, nanos),
        )))
    }
}

fn invalid_offset() -> Error {
    error!(
        InvalidWindowFrame,
        "Window frame offset value must not be negative or null"
    )
}

pub fn check_offsets(call: &Call) -> Result<ArrayRef> {
    let offsets = call.array(0)?;
    if offsets.logical_null_count() > 0 {
        return Err(invalid_offset());
    }
    let zero = ScalarValue::new_zero(offsets.data_type())?.to_scalar()?;
    match lt(&offsets, &zero)?.true_count() {
        0 => Ok(offsets),
        _ => Err(invalid_offset()),
    }
}

/// Whether DataFusion can run a `RANGE` frame on such a key.
fn has_range(key: &Type) -> bool {
    key.is_numeric()
        || key.is_text()
        || matches!(
            key,
            Type::Date | Type::Timestamp(_) | Type::TimestampTz(_, Some(_))
        )
}
