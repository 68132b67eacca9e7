//! `width_bucket`.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::Float64Type;
use sandbar_common::{Result, error};

use crate::functions::kernel::require;
use crate::functions::{Call, Registry, Row};

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("width_bucket", "The bucket of a value, among equal buckets between two bounds or among ascending bins.")
        .scalar("(double, double, double, bigint) -> bigint", |call| call.map(among_equal_buckets))
        .scalar("(double, array(double)) -> bigint", among_bins);
}

fn among_equal_buckets((value, first, last, buckets): (f64, f64, f64, i64)) -> Result<i64> {
    require(buckets > 0, "The number of buckets must be positive")?;
    require(!value.is_nan(), "NaN has no bucket")?;
    require(
        first.is_finite() && last.is_finite() && first != last,
        "The bounds must be finite and differ",
    )?;
    let (low, high) = (first.min(last), first.max(last));
    let out_of_range = || {
        error!(
            NumericValueOutOfRange,
            "The bucket of {value} is out of range"
        )
    };
    let bucket = if value < low {
        0
    } else if value >= high {
        buckets.checked_add(1).ok_or_else(out_of_range)?
    } else {
        (buckets as f64 * (value - low) / (high - low) + 1.0) as i64
    };
    if first < last {
        Ok(bucket)
    } else {
        (buckets - bucket).checked_add(1).ok_or_else(out_of_range)
    }
}

/// Like Trino, this checks only the bins that the search visits.
fn among_bins(call: &Call) -> Result<ArrayRef> {
    let lists = call.array(1)?;
    let lists = lists.as_list::<i32>();
    let bins = lists.values().as_primitive::<Float64Type>();
    let bin = |index| {
        if bins.is_valid(index) {
            bins.value(index)
        } else {
            f64::NAN
        }
    };
    call.map(|(value, Row(row)): (f64, Row)| {
        let start = lists.value_offsets()[row] as usize;
        let (mut low, mut high) = (start, lists.value_offsets()[row + 1] as usize);
        require(low < high, "The bins cannot be an empty array")?;
        require(!value.is_nan(), "NaN has no bucket")?;
        while low < high {
            let middle = low.midpoint(high);
            require(
                bin(middle).is_finite() && bin(low) <= bin(high - 1),
                "The bins must be finite numbers in ascending order",
            )?;
            (low, high) = if value < bin(middle) {
                (low, middle)
            } else {
                (middle + 1, high)
            };
        }
        Ok((low - start) as i64)
    })
}
