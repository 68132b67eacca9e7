//! The Rust types as which [`Call::map`] reads arguments.

use datafusion::arrow::array::{Array, AsArray, BinaryArray, BooleanArray, StringViewArray};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{Int16Type, TimestampMicrosecondType};
use sandbar_common::{Error, Result, error};

use super::Call;
use crate::types::{Zone, Zoned};

/// One argument, or a tuple of the next ones.
pub trait Arguments<'a>: Sized {
    type Reader;

    /// Also adds to `nulls` the rows that cannot be read.
    fn reader(call: &'a Call, index: usize, nulls: &mut Option<NullBuffer>)
    -> Result<Self::Reader>;

    fn read(reader: &Self::Reader, row: usize) -> Self;
}

/// Stands for an argument of any type, which the kernel reads itself at this row.
#[derive(Clone, Copy)]
pub struct Row(pub usize);

/// An argument's values, and a mask that takes every row to the first if they are constant.
fn values<'a>(
    call: &'a Call,
    index: usize,
    nulls: &mut Option<NullBuffer>,
) -> Result<(&'a dyn Array, usize)> {
    let array = call.values(index)?;
    let is_constant = array.len() != call.rows;
    let own = match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(_) if is_constant => Some(NullBuffer::new_null(call.rows)),
        own => own,
    };
    *nulls = NullBuffer::union(nulls.as_ref(), own.as_ref());
    Ok((array.as_ref(), if is_constant { 0 } else { usize::MAX }))
}

fn misread(call: &Call, index: usize) -> Error {
    error!(
        Internal,
        "A function misread an argument of type {}", call.types[index]
    )
}

macro_rules! numbers {
    ($($native:ty),*) => {$(
        impl<'a> Arguments<'a> for $native {
            type Reader = (ScalarBuffer<$native>, usize);

            fn reader(call: &'a Call, index: usize, nulls: &mut Option<NullBuffer>) -> Result<Self::Reader> {
                let (array, mask) = values(call, index, nulls)?;
                if array.data_type().primitive_width() != Some(size_of::<Self>()) {
                    return Err(misread(call, index));
                }
                let data = array.to_data();
                Ok((ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()), mask))
            }

            #[inline]
            fn read((values, mask): &Self::Reader, row: usize) -> Self {
                values[row & mask]
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, i128, f32, f64);

macro_rules! others {
    ($($value:ty: $array:ty = $downcast:ident),*) => {$(
        impl<'a> Arguments<'a> for $value {
            type Reader = (&'a $array, usize);

            fn reader(call: &'a Call, index: usize, nulls: &mut Option<NullBuffer>) -> Result<Self::Reader> {
                let (array, mask) = values(call, index, nulls)?;
                Ok((array.$downcast().ok_or_else(|| misread(call, index))?, mask))
            }

            #[inline]
            fn read((values, mask): &Self::Reader, row: usize) -> Self {
                values.value(row & mask)
            }
        }
    )*};
}

others!(
    bool: BooleanArray = as_boolean_opt,
    &'a str: StringViewArray = as_string_view_opt,
    &'a [u8]: BinaryArray = as_binary_opt
);

/// For values that each hold their own zone.
impl<'a> Arguments<'a> for Zoned {
    type Reader = (&'a [i64], &'a [i16], usize);

    fn reader(
        call: &'a Call,
        index: usize,
        nulls: &mut Option<NullBuffer>,
    ) -> Result<Self::Reader> {
        let (array, mask) = values(call, index, nulls)?;
        let parts = array.as_struct_opt().ok_or_else(|| misread(call, index))?;
        let instants = parts.column(0).as_primitive::<TimestampMicrosecondType>();
        let zones = parts.column(1).as_primitive::<Int16Type>();
        Ok((&instants.values()[..], &zones.values()[..], mask))
    }

    #[inline]
    fn read((instants, zones, mask): &Self::Reader, row: usize) -> Self {
        Self {
            micros: instants[row & mask],
            zone: Zone::from_id(zones[row & mask]),
        }
    }
}

impl<'a> Arguments<'a> for Row {
    type Reader = ();

    fn reader(call: &'a Call, index: usize, nulls: &mut Option<NullBuffer>) -> Result<()> {
        values(call, index, nulls).map(drop)
    }

    #[inline]
    fn read((): &(), row: usize) -> Self {
        Self(row)
    }
}

impl<'a, A: Arguments<'a>> Arguments<'a> for Option<A> {
    type Reader = (A::Reader, Option<NullBuffer>);

    fn reader(call: &'a Call, index: usize, _: &mut Option<NullBuffer>) -> Result<Self::Reader> {
        let mut nulls = None;
        Ok((A::reader(call, index, &mut nulls)?, nulls))
    }

    #[inline]
    fn read((values, nulls): &Self::Reader, row: usize) -> Self {
        nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(row))
            .then(|| A::read(values, row))
    }
}

impl<'a> Arguments<'a> for () {
    type Reader = ();

    fn reader(_: &'a Call, _: usize, _: &mut Option<NullBuffer>) -> Result<()> {
        Ok(())
    }

    fn read((): &(), _: usize) {}
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),+))*) => {$(
        impl<'a, $($part: Arguments<'a>),+> Arguments<'a> for ($($part,)+) {
            type Reader = ($($part::Reader,)+);

            fn reader(call: &'a Call, index: usize, nulls: &mut Option<NullBuffer>) -> Result<Self::Reader> {
                let mut indexes = index..;
                Ok(($($part::reader(call, indexes.next().unwrap_or(index), nulls)?,)+))
            }

            #[inline]
            fn read(reader: &Self::Reader, row: usize) -> Self {
                ($($part::read(&reader.$at, row),)+)
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
