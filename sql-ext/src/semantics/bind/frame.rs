//! The frame of a window.

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::sql::sqlparser::ast::{self, WindowFrameBound::*};
use sandbar_common::{Result, bail, error};

use super::{Binder, leaf};
use crate::types::{Type, Typed};

const MILLIS_PER_DAY: i64 = 86_400_000;

impl Binder<'_> {
    /// A `RANGE` frame may widen the type of its key.
    pub(super) fn frame(
        &self,
        frame: Option<&ast::WindowFrame>,
        keys: &mut [SortExpr],
    ) -> Result<WindowFrame> {
        use WindowFrameUnits::*;
        let (units, start, end) = match frame {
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
        let (units, offsets) = match units {
            Range | Groups if keys.is_empty() && offsets.is_empty() => {
                return Ok(WindowFrame::new(None));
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
            Range => (Range, self.distances(keys, offsets)?),
            _ => (
                units,
                offsets
                    .into_iter()
                    .map(|offset| self.row_count(offset))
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
            return Ok(WindowFrame::new_bounds(Rows, far(), far()));
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    fn offset(&self, offset: Typed, ty: &Type) -> Result<ScalarValue> {
        let offset = self.builder.cast(offset, ty)?;
        let not_constant = || {
            error!(
                NotSupported,
                "The offset of a window frame must be a constant"
            )
        };
        let value = offset.constant().ok_or_else(not_constant)?;
        if value.is_null() || *value < ScalarValue::new_zero(&value.data_type())? {
            bail!(
                InvalidWindowFrame,
                "Window frame offset value must not be negative or null"
            );
        }
        Ok(value.clone())
    }

    fn row_count(&self, offset: Typed) -> Result<ScalarValue> {
        if !offset.ty.coerces_to(&Type::BigInt) {
            bail!(
                TypeMismatch,
                "Window frame offset must be an integer (actual: {})",
                offset.ty
            );
        }
        let count = i64::try_from(self.offset(offset, &Type::BigInt)?)?;
        Ok(ScalarValue::UInt64(Some(count.unsigned_abs())))
    }

    fn distances(&self, keys: &mut [SortExpr], offsets: Vec<Typed>) -> Result<Vec<ScalarValue>> {
        let [key] = keys else {
            bail!(
                InvalidOrderBy,
                "Window frame of type RANGE PRECEDING or FOLLOWING requires single sort item in ORDER BY"
            );
        };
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
        if !matches!(ty, Type::IntervalYearMonth | Type::IntervalDaySecond) || key.is_numeric() {
            bail!(
                TypeMismatch,
                "Window frame RANGE offset of type {ty} is not compatible with a sort item of type {key}"
            );
        } else if !is_instant {
            bail!(
                NotSupported,
                "A RANGE frame with an offset is not supported for a sort item of type {key}"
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

fn has_range(key: &Type) -> bool {
    key.is_numeric()
        || key.is_text()
        || matches!(
            key,
            Type::Date | Type::Timestamp(_) | Type::TimestampTz(_, Some(_))
        )
}
