//! The state of a [`Fold`](super::Fold), as it passes from a partial aggregation to the final one.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, Float64Array, PrimitiveArray,
    downcast_primitive_array,
};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Decimal256Type, Field, Float64Type, Int32Type,
    Int64Type, i256,
};

pub trait Partial: Clone + Debug + Send + Sync + 'static {
    fn save(states: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef;

    fn load(saved: &ArrayRef) -> impl Deref<Target = [Self]>;

    fn heap_size(&self) -> usize {
        0
    }
}

/// The values of a primitive array, whichever type they are tagged with.
pub fn native<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    downcast_primitive_array!(
        array => array.values().inner().clone().into(),
        _ => ScalarBuffer::default(),
    )
}

macro_rules! primitive_states {
    ($($native:ty: $arrow:ty),+) => {$(
        impl Partial for $native {
            fn save(states: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::new(states.into(), nulls))
            }

            fn load(saved: &ArrayRef) -> impl Deref<Target = [Self]> {
                native::<Self>(saved)
            }
        }
    )+};
}

primitive_states!(
    i32: Int32Type,
    i64: Int64Type,
    i128: Decimal128Type,
    i256: Decimal256Type,
    f64: Float64Type
);

impl<const N: usize> Partial for [f64; N] {
    fn save(states: Vec<Self>, nulls: Option<NullBuffer>) -> ArrayRef {
        let item = Arc::new(Field::new_list_field(DataType::Float64, false));
        let values = Arc::new(Float64Array::from(states.into_flattened()));
        Arc::new(FixedSizeListArray::new(item, N as i32, values, nulls))
    }

    fn load(saved: &ArrayRef) -> impl Deref<Target = [Self]> {
        let values = native::<f64>(saved.as_fixed_size_list().values());
        values.as_chunks::<N>().0.to_vec()
    }
}
