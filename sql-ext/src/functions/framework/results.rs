//! The Rust types that [`Call::map`] collects into an array.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayData, ArrayRef, BinaryBuilder, BooleanBufferBuilder, BooleanBuilder, StringViewBuilder,
    make_array,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::ArrowNativeType;
use sandbar_columnar::vectorized;
use sandbar_common::{Result, bail};

use super::{Arguments, Call};
use crate::types::{Type, Zoned, zoned};

pub trait Output {
    type Builder;

    fn builder(rows: usize) -> Self::Builder;
    fn push(self, builder: &mut Self::Builder);
    fn push_null(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder, call: &Call) -> Result<ArrayRef>;
}

/// The numbers as values of the call's result type.
fn tagged<T: ArrowNativeType>(
    values: Vec<T>,
    nulls: Option<NullBuffer>,
    call: &Call,
) -> Result<ArrayRef> {
    let layout = match call.returns {
        Type::TimestampTz(_, None) => {
            let zoned = call
                .types
                .iter()
                .position(|ty| matches!(ty, Type::TimestampTz(..)));
            call.returns.in_zone(call.zone(zoned.unwrap_or(0))).arrow()
        }
        Type::TimeTz(precision) => Type::Timestamp(*precision).arrow(),
        other => other.arrow(),
    };
    if layout.primitive_width() != Some(size_of::<T>()) {
        bail!(
            Internal,
            "A function gave a value that is no {}",
            call.returns
        );
    }
    let data = ArrayData::builder(layout).len(values.len()).nulls(nulls);
    Ok(make_array(
        data.add_buffer(Buffer::from_vec(values)).build()?,
    ))
}

fn nulls_at(rows: &[usize], len: usize) -> Option<NullBuffer> {
    (!rows.is_empty()).then(|| {
        let mut valid = BooleanBufferBuilder::new(len);
        valid.append_n(len, true);
        rows.iter().for_each(|row| valid.set_bit(*row, false));
        valid.finish().into()
    })
}

impl Call<'_> {
    /// As [`Self::map`], in a loop without branches. `compute` also gets whatever NULL rows hold.
    #[inline]
    pub fn map_numbers<'c, A: Arguments<'c>, R: ArrowNativeType>(
        &'c self,
        compute: impl Fn(A) -> R,
    ) -> Result<ArrayRef> {
        let mut nulls = None;
        let reader = A::reader(self, 0, &mut nulls)?;
        let mut values = vec![R::default(); self.rows];
        vectorized(
            #[inline(always)]
            || {
                for (row, value) in values.iter_mut().enumerate() {
                    *value = compute(A::read(&reader, row));
                }
            },
        );
        tagged(values, nulls, self)
    }
}

macro_rules! numbers {
    ($($native:ty),*) => {$(
        impl Output for $native {
            /// The values, and the rows that are NULL.
            type Builder = (Vec<$native>, Vec<usize>);

            fn builder(rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), Vec::new())
            }

            #[inline(always)]
            fn push(self, (values, _): &mut Self::Builder) {
                values.push(self);
            }

            #[inline]
            fn push_null((values, nulls): &mut Self::Builder) {
                nulls.push(values.len());
                values.push(Self::default());
            }

            fn finish((values, nulls): Self::Builder, call: &Call) -> Result<ArrayRef> {
                let nulls = nulls_at(&nulls, values.len());
                tagged(values, nulls, call)
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, i128, f32, f64);

macro_rules! others {
    ($($value:ty: $builder:ty = $new:expr),*) => {$(
        impl Output for $value {
            type Builder = $builder;

            fn builder(rows: usize) -> $builder {
                $new(rows)
            }

            #[inline]
            fn push(self, builder: &mut $builder) {
                builder.append_value(self);
            }

            #[inline]
            fn push_null(builder: &mut $builder) {
                builder.append_null();
            }

            fn finish(mut builder: $builder, _: &Call) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

fn binary_builder(rows: usize) -> BinaryBuilder {
    BinaryBuilder::with_capacity(rows, rows * 16)
}

others!(
    bool: BooleanBuilder = BooleanBuilder::with_capacity,
    &str: StringViewBuilder = StringViewBuilder::with_capacity,
    String: StringViewBuilder = StringViewBuilder::with_capacity,
    Cow<'_, str>: StringViewBuilder = StringViewBuilder::with_capacity,
    &[u8]: BinaryBuilder = binary_builder,
    Vec<u8>: BinaryBuilder = binary_builder
);

impl Output for Zoned {
    type Builder = (<i64 as Output>::Builder, Vec<i16>);

    fn builder(rows: usize) -> Self::Builder {
        (i64::builder(rows), Vec::with_capacity(rows))
    }

    #[inline]
    fn push(self, (instants, zones): &mut Self::Builder) {
        self.micros.push(instants);
        zones.push(self.zone.id());
    }

    fn push_null((instants, zones): &mut Self::Builder) {
        i64::push_null(instants);
        zones.push(0);
    }

    fn finish((instants, zones): Self::Builder, call: &Call) -> Result<ArrayRef> {
        let instants = i64::finish(instants, call)?;
        match call.returns {
            Type::TimestampTz(_, None) | Type::TimeTz(_) => zoned::join(&instants, zones),
            _ => Ok(instants),
        }
    }
}

impl<R: Output> Output for Option<R> {
    type Builder = R::Builder;

    fn builder(rows: usize) -> R::Builder {
        R::builder(rows)
    }

    #[inline]
    fn push(self, builder: &mut R::Builder) {
        match self {
            Some(value) => value.push(builder),
            None => R::push_null(builder),
        }
    }

    #[inline]
    fn push_null(builder: &mut R::Builder) {
        R::push_null(builder);
    }

    fn finish(builder: R::Builder, call: &Call) -> Result<ArrayRef> {
        R::finish(builder, call)
    }
}
