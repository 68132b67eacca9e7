//! Integers, dates, timestamps and decimals as offsets from their block's minimum.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::{Result, ScalarValue, internal_err};

use crate::codes::Codes;
use crate::integer_set::IntegerSet;
use crate::key_filter::KeyFilter;
use crate::mask::{Picked, RowMask, test_all, test_each};
use crate::simd::bounds;

/// Expands `$body` with `T` as the Arrow type, for each type that is an integer underneath.
macro_rules! by_integer_type {
    ($data_type:expr, $body:expr, _ => $other:expr) => {
        match $data_type {
            DataType::Int8 => by_integer_type!(@as Int8Type, $body),
            DataType::Int16 => by_integer_type!(@as Int16Type, $body),
            DataType::Int32 => by_integer_type!(@as Int32Type, $body),
            DataType::Int64 => by_integer_type!(@as Int64Type, $body),
            DataType::Date32 => by_integer_type!(@as Date32Type, $body),
            DataType::Decimal128(..) => by_integer_type!(@as Decimal128Type, $body),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                by_integer_type!(@as TimestampMicrosecondType, $body)
            }
            _ => $other,
        }
    };
    (@as $arrow:ty, $body:expr) => {{
        type T = $arrow;
        #[allow(clippy::unnecessary_cast)]
        let result = $body;
        result
    }};
}

/// The integer underneath a value of one of those types.
pub fn integer_of(value: &ScalarValue) -> Option<i128> {
    match *value {
        ScalarValue::Int8(v) => v.map(Into::into),
        ScalarValue::Int16(v) => v.map(Into::into),
        ScalarValue::Int32(v) | ScalarValue::Date32(v) => v.map(Into::into),
        ScalarValue::Int64(v) | ScalarValue::TimestampMicrosecond(v, _) => v.map(Into::into),
        ScalarValue::Decimal128(v, ..) => v,
        _ => None,
    }
}

/// `min` and `max` are those of the decoded values, never a writer's claim.
#[derive(Clone, Debug)]
pub(crate) struct Integers {
    min: i64,
    max: i64,
    offsets: Codes,
}

impl Integers {
    pub(crate) const ZEROS: Self = Self {
        min: 0,
        max: 0,
        offsets: Codes::Zero,
    };

    /// `None` for another type, for values beyond 64 bits, and if there is nothing but NULL.
    pub(crate) fn encode(array: &dyn Array) -> Option<Self> {
        by_integer_type!(array.data_type(), Self::narrow(array.as_primitive::<T>()), _ => None)
    }

    fn narrow<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>) -> Option<Self>
    where
        T::Native: Ord + Into<i128>,
    {
        let first = array.iter().flatten().next()?;
        if array.null_count() > 0 {
            let filled = array.iter().map(|value| value.unwrap_or(first));
            return Self::narrow(&PrimitiveArray::<T>::from_iter_values(filled));
        }
        Self::of(0, array.values())
    }

    /// `base` plus each of `values`. `None` if there are none, or a sum is beyond 64 bits.
    pub(crate) fn of<T: Copy + Ord + Into<i128>>(base: i64, values: &[T]) -> Option<Self> {
        let (least, greatest) = bounds(values)?;
        let plus_base = |value: T| i64::try_from(value.into()).ok()?.checked_add(base);
        let (min, max) = (plus_base(least)?, plus_base(greatest)?);
        let offsets = Codes::new(values, max.abs_diff(min), move |value| {
            (value.into() as i64).wrapping_sub(least.into() as i64) as u64
        });
        Some(Self { min, max, offsets })
    }

    pub(crate) fn size(&self) -> usize {
        self.offsets.size()
    }

    pub(crate) fn gather(
        &self,
        len: usize,
        picked: &Picked,
        nulls: Option<NullBuffer>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let min = self.min;
        by_integer_type!(data_type, {
            let values = self.offsets.gather(len, picked, move |offset| {
                min.wrapping_add(offset as i64) as <T as ArrowPrimitiveType>::Native
            });
            let array = PrimitiveArray::<T>::new(values.into(), nulls);
            Ok(Arc::new(array.with_data_type(data_type.clone())) as ArrayRef)
        }, _ => internal_err!("integers cannot be read as {data_type}"))
    }

    /// Keeps the rows in `low..=high`. The block's bounds often settle that without a look at them.
    pub(crate) fn keep_between(&self, mask: &mut RowMask, low: i128, high: i128) {
        let (min, max) = (i128::from(self.min), i128::from(self.max));
        let (low, high) = (low.max(min), high.min(max));
        if low > high {
            mask.clear();
        } else if low > min || high < max {
            let (low, high) = ((low - min) as u64, (high - min) as u64);
            self.offsets.keep_between(mask, low, high);
        }
    }

    pub(crate) fn keep_members(&self, mask: &mut RowMask, set: &IntegerSet) {
        set.keep(&self.offsets, (self.min, self.max), mask);
    }

    pub(crate) fn keep_keys(&self, mask: &mut RowMask, filter: &KeyFilter) {
        let min = self.min;
        match filter {
            KeyFilter::Exact(keys) => keys.keep(&self.offsets, (min, self.max), mask),
            KeyFilter::Approximate(keys) => {
                let keys = keys.as_ref();
                self.offsets.keep(mask, move |at| {
                    keys.may_contain(min.wrapping_add(at as i64))
                });
            }
        }
    }

    /// Keeps the rows where `accepts` the order of our value to `other`'s.
    pub(crate) fn keep_ordered(
        &self,
        mask: &mut RowMask,
        other: &Self,
        accepts: impl Fn(Ordering) -> bool,
    ) {
        let [less, equal, greater] =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(accepts);
        let test = |a: i64, b: i64| (less & (a < b)) | (equal & (a == b)) | (greater & (a > b));
        let len = mask.block_len();
        mask.keep_words(
            #[inline(always)]
            |first_row, word| {
                if word.count_ones() <= 12 || first_row + 64 > len {
                    return test_each(word, |row| {
                        test(self.get(first_row + row), other.get(first_row + row))
                    });
                }
                let ours = self.offsets.widen(first_row, self.min);
                let theirs = other.offsets.widen(first_row, other.min);
                test_all(|row| test(ours[row], theirs[row]))
            },
        );
    }

    #[inline(always)]
    fn get(&self, row: usize) -> i64 {
        self.min.wrapping_add(self.offsets.get(row) as i64)
    }
}
