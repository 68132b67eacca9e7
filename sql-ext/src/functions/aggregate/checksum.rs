//! `checksum`, on the hashes that Trino gives values, so that a table can be compared across both.

use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use sandbar_common::Result;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{Fold, call_of, native};
use crate::functions::Registry;
use crate::functions::nested::{Lists, is_null};
use crate::semantics::compare::canonical;
use crate::types::{Type, Zone};

const PRIME: u64 = 0x9E37_79B1_85EB_CA87;
const SECOND_PRIME: u64 = 0xC2B2_AE3D_27D4_EB4F;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "checksum",
            "A checksum of the values that does not depend on their order.",
        )
        .aggregate("(T) -> varbinary", |site| {
            let checksum = Checksum(site.args[0].ty.clone());
            call_of(site, "checksum", checksum, site.exprs(), &site.returns)
        });
}

#[inline]
fn of_bytes(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

#[inline]
fn of_long(value: i64) -> u64 {
    of_bytes(&value.to_le_bytes())
}

fn of_halves(value: i128) -> u64 {
    of_long((value >> 64) as i64) ^ of_long(value as i64)
}

fn combine(hash: u64, next: u64) -> u64 {
    hash.wrapping_mul(31).wrapping_add(next)
}

/// The 64-bit hash of each value, and 0 for NULL.
pub fn hashes(values: &ArrayRef, ty: &Type) -> Result<Vec<u64>> {
    hashes_in::<false>(values, ty)
}

/// Inside a row, Trino gives what fits 64 bits only one round of the hash.
fn hashes_in<const ROW: bool>(values: &ArrayRef, ty: &Type) -> Result<Vec<u64>> {
    let of_short = |value: i64| match ROW && *ty != Type::Boolean {
        true => (value as u64)
            .wrapping_mul(SECOND_PRIME)
            .rotate_left(31)
            .wrapping_mul(PRIME),
        false => of_long(value),
    };
    let rows = 0..values.len();
    let longs =
        |hash: &dyn Fn(i64) -> u64| native::<i64>(values).iter().map(|it| hash(*it)).collect();
    let text = |hash: &dyn Fn(&str) -> u64| {
        let values = values.as_string_view().iter();
        values.map(|it| it.map_or(0, hash)).collect()
    };
    let mut hashes: Vec<u64> = match ty {
        Type::Unknown => vec![0; values.len()],
        Type::Boolean
        | Type::TinyInt
        | Type::SmallInt
        | Type::Integer
        | Type::BigInt
        | Type::Reg(_) => {
            let values = native::<i64>(&cast(values, &DataType::Int64)?);
            values.iter().map(|it| of_short(*it)).collect()
        }
        Type::Real | Type::Date | Type::IntervalYearMonth => {
            let values = native::<i32>(&canonical(values)?);
            values.iter().map(|it| of_short((*it).into())).collect()
        }
        Type::Double | Type::Timestamp(_) | Type::IntervalDaySecond => {
            let values = native::<i64>(&canonical(values)?);
            values.iter().map(|it| of_short(*it)).collect()
        }
        Type::Time(_) => longs(&|micros| of_short(micros.wrapping_mul(1_000_000))),
        Type::TimeTz(_) => {
            let instants = native::<i64>(values.as_struct().column(0));
            instants
                .iter()
                .map(|micros| of_short(micros.wrapping_mul(1000)))
                .collect()
        }
        Type::TimestampTz(precision, None) => {
            let instants = Type::TimestampTz(*precision, Some(Zone::UTC));
            hashes_in::<ROW>(values.as_struct().column(0), &instants)?
        }
        Type::TimestampTz(..=3, _) => longs(&|micros| of_short(micros.div_euclid(1000))),
        Type::TimestampTz(..) => longs(&|micros| {
            of_long(micros.div_euclid(1000)) ^ of_long(micros.rem_euclid(1000) * 1_000_000)
        }),
        Type::Decimal(precision, _) => {
            let hash = |it: &i128| match precision {
                ..=18 => of_short(*it as i64),
                _ => of_halves(*it),
            };
            native::<i128>(values).iter().map(hash).collect()
        }
        Type::Varchar(_) | Type::Json => text(&|it| of_bytes(it.as_bytes())),
        Type::Char(_) => text(&|it| of_bytes(it.trim_end_matches(' ').as_bytes())),
        Type::Uuid => text(&|it| {
            let digits = it.chars().filter_map(|digit| digit.to_digit(16));
            let bits = digits.fold(0u128, |bits, digit| bits << 4 | u128::from(digit));
            of_halves(bits.swap_bytes() as i128)
        }),
        Type::IpAddress => {
            let hash = |bytes: &[u8]| {
                bytes
                    .try_into()
                    .map_or(0, |it| of_halves(i128::from_le_bytes(it)))
            };
            values
                .as_binary::<i32>()
                .iter()
                .map(|it| it.map_or(0, hash))
                .collect()
        }
        Type::Varbinary => {
            let values = values.as_binary::<i32>().iter();
            values.map(|it| it.map_or(0, of_bytes)).collect()
        }
        Type::Array(element) => {
            let arrays = Lists::new(values)?;
            let elements = hashes_in::<ROW>(&arrays.values, element)?;
            rows.map(|row| elements[arrays.range(row)].iter().copied().fold(0, combine))
                .collect()
        }
        Type::Map(key, value) => {
            let maps = Lists::new(values)?;
            let keys = hashes_in::<ROW>(maps.entry_keys(), key)?;
            let values = hashes_in::<ROW>(maps.entry_values(), value)?;
            let entry = |at: usize| keys[at] ^ values[at];
            rows.map(|row| maps.range(row).map(entry).fold(0, u64::wrapping_add))
                .collect()
        }
        Type::Row(fields) => {
            let mut combined = vec![1; values.len()];
            for (column, field) in values.as_struct().columns().iter().zip(fields) {
                for (hash, next) in combined
                    .iter_mut()
                    .zip(hashes_in::<true>(column, &field.ty)?)
                {
                    *hash = combine(*hash, next);
                }
            }
            combined
        }
    };
    if let Some(nulls) = values.nulls() {
        (!nulls.inner())
            .set_indices()
            .for_each(|row| hashes[row] = 0);
    }
    Ok(hashes)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checksum(Type);

impl Fold for Checksum {
    type Input = i64;
    type State = i64;

    const SEES_NULLS: bool = true;

    fn empty(&self) -> i64 {
        0
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [i64]>> {
        let nulls = arguments[0].logical_nulls();
        let hashes = hashes(&arguments[0], &self.0)?.into_iter().enumerate();
        let terms = hashes.map(|(row, hash)| if is_null(&nulls, row) { 1 } else { hash });
        Ok(terms
            .map(|term| term.wrapping_mul(PRIME) as i64)
            .collect::<Vec<_>>())
    }

    fn add(&self, sum: &mut i64, term: i64) -> Result<()> {
        *sum = sum.wrapping_add(term);
        Ok(())
    }

    fn merge(&self, sum: &mut i64, other: &i64) -> Result<()> {
        self.add(sum, *other)
    }

    fn finish(&self, sums: Vec<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let sums = sums.iter().enumerate();
        let bytes = sums.map(|(row, sum)| (!is_null(&nulls, row)).then(|| sum.to_le_bytes()));
        Ok(Arc::new(bytes.collect::<BinaryArray>()))
    }
}
