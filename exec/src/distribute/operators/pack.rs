//! Makes rows small for a broadcast, which sends them once to every worker.
//!
//! Many rows become one. A column of numbers is then the bytes of its values' offsets from the
//! least, at the narrowest width that holds them. Any other column is a list.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, RecordBatch, UInt64Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt64Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::PlanProperties;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_columnar::{bounds, can_widen, narrow, vectorized, widen};

use crate::Plan;
use crate::operator::{Batches, Operator, partitions, unordered};
use crate::physical::arrays::{batch_of, concat_batches, used_size};
use crate::wire::{Reader, Travels, Writer, exactly};

/// A message is worth its fixed cost from about here, and still fits the processor's cache.
const MESSAGE_BYTES: usize = 512 << 10;
/// The least value, the width of an offset, and whether the NULLs' bitmap follows.
const HEADER_BYTES: usize = 10;

#[derive(Clone, Debug)]
pub(crate) struct Pack;

fn item(field: &Field) -> FieldRef {
    Arc::new(Field::new_list_field(field.data_type().clone(), true))
}

/// The columns keep their positions, and the number of rows follows them.
fn packed_schema(schema: &Schema) -> SchemaRef {
    let packed = schema.fields().iter().map(|field| {
        let data_type = match can_widen(field.data_type()) {
            true => DataType::Binary,
            false => DataType::List(item(field)),
        };
        Field::new(field.name(), data_type, false)
    });
    let rows = Field::new("rows", DataType::UInt64, false);
    Arc::new(Schema::new(Vec::from_iter(packed.chain([rows]))))
}

impl Operator for Pack {
    const NAME: &str = "PackExec";

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        unordered(packed_schema(&inputs[0].schema()), partitions(&inputs[0]))
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let packed = packed_schema(&inputs[0].schema());
        let input = inputs[0].execute(partition, context)?.fuse();
        let messages = stream::try_unfold((input, packed), async |(mut input, packed)| {
            let (mut batches, mut size) = (Vec::new(), 0);
            while size < MESSAGE_BYTES
                && let Some(batch) = input.try_next().await?
            {
                size += used_size(&batch).max(1);
                batches.push(batch);
            }
            if batches.is_empty() {
                return Ok(None);
            }
            let rows = concat_batches(&batches, &input.get_ref().schema())?;
            Ok(Some((pack(&rows, &packed)?, (input, packed))))
        });
        Ok(messages.boxed())
    }
}

fn pack(rows: &RecordBatch, packed: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = Vec::<ArrayRef>::new();
    for (column, field) in rows.columns().iter().zip(rows.schema_ref().fields()) {
        columns.push(match widen(column) {
            Some(values) => {
                let bytes = pack_numbers(&values, column.nulls());
                let offsets = OffsetBuffer::from_lengths([bytes.len()]);
                Arc::new(BinaryArray::try_new(offsets, bytes.into(), None)?)
            }
            None => {
                let values = match column.as_string_view_opt() {
                    Some(text) => Arc::new(text.gc()),
                    None => Arc::clone(column),
                };
                let offsets = OffsetBuffer::from_lengths([values.len()]);
                Arc::new(ListArray::try_new(item(field), offsets, values, None)?)
            }
        });
    }
    columns.push(Arc::new(UInt64Array::from(vec![rows.num_rows() as u64])));
    batch_of(packed, columns, 1)
}

fn pack_numbers(values: &[i64], nulls: Option<&NullBuffer>) -> Vec<u8> {
    let (least, most) = bounds(values).unwrap_or_default();
    let range_bytes = (u64::BITS - most.abs_diff(least).leading_zeros()).div_ceil(8);
    let width = range_bytes.next_power_of_two() as usize;
    let mut bytes = Vec::with_capacity(HEADER_BYTES + values.len() * width);
    bytes.extend(least.to_le_bytes());
    bytes.extend([width as u8, nulls.is_some().into()]);
    if let Some(nulls) = nulls {
        bytes.extend_from_slice(&nulls.inner().sliced()[..values.len().div_ceil(8)]);
    }
    let start = bytes.len();
    bytes.resize(start + values.len() * width, 0);
    let write = match width {
        1 => write_offsets::<1>,
        2 => write_offsets::<2>,
        4 => write_offsets::<4>,
        _ => write_offsets::<8>,
    };
    write(values, least, &mut bytes[start..]);
    bytes
}

fn write_offsets<const WIDTH: usize>(values: &[i64], least: i64, out: &mut [u8]) {
    vectorized(
        #[inline(always)]
        || {
            for (slot, value) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
                slot.copy_from_slice(&value.wrapping_sub(least).to_le_bytes()[..WIDTH]);
            }
        },
    );
}

fn read_offsets<const WIDTH: usize>(offsets: &[u8], least: i64) -> Vec<i64> {
    let value = |slot: &[u8; WIDTH]| {
        let mut bytes = [0; 8];
        bytes[..WIDTH].copy_from_slice(slot);
        i64::from_le_bytes(bytes).wrapping_add(least)
    };
    offsets.as_chunks::<WIDTH>().0.iter().map(value).collect()
}

fn unpack_numbers(bytes: &[u8], rows: usize, data_type: &DataType) -> Option<Result<ArrayRef>> {
    let ([least @ .., width, has_nulls], mut rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
    let nulls = match has_nulls {
        0 => None,
        _ => Some(Buffer::from(rest.split_off(..rows.div_ceil(8))?)),
    };
    let nulls = nulls.map(|bits| NullBuffer::new(BooleanBuffer::new(bits, 0, rows)));
    let read = match width {
        1 => read_offsets::<1>,
        2 => read_offsets::<2>,
        4 => read_offsets::<4>,
        _ => read_offsets::<8>,
    };
    let values = read(rest, i64::from_le_bytes(*least));
    (values.len() == rows).then(|| narrow(values, nulls, data_type))
}

/// Undoes [`Pack`], and has the schema of that one's input.
#[derive(Clone, Debug)]
pub(crate) struct Unpack(pub SchemaRef);

impl Operator for Unpack {
    const NAME: &str = "UnpackExec";

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        unordered(Arc::clone(&self.0), partitions(&inputs[0]))
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (schema, messages) = (Arc::clone(&self.0), inputs[0].execute(partition, context)?);
        Ok(messages.map(move |it| unpack(&it?, &schema)).boxed())
    }
}

fn unpack(message: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let count = message.column(schema.fields().len());
    let rows = count.as_primitive::<UInt64Type>().value(0) as usize;
    let columns = schema.fields().iter().zip(message.columns());
    let columns = columns.map(|(field, packed)| match packed.as_binary_opt::<i32>() {
        Some(bytes) => unpack_numbers(bytes.value(0), rows, field.data_type())
            .unwrap_or_else(|| Err(internal_datafusion_err!("A broadcast's rows are damaged"))),
        None => Ok(packed.as_list::<i32>().value(0)),
    });
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}

impl Travels for Pack {
    fn write(node: &Plan, _: &mut Writer) -> Result<bool> {
        Ok(Self::of(node).is_some())
    }

    fn read(inputs: Vec<Plan>, _: &mut Reader) -> Result<Plan> {
        Ok(Self.over(exactly::<1>(inputs)?))
    }
}

impl Travels for Unpack {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let written = Self::of(node).map(|unpack| out.schema(&unpack.0));
        Ok(written.transpose()?.is_some())
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        Ok(Self(from.schema()?).over(exactly::<1>(inputs)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringViewArray,
    };

    use super::*;

    #[test]
    fn rows_come_back_as_they_were() {
        let numbers = |values: [Option<i64>; 3]| Arc::new(Int64Array::from(values.to_vec())) as _;
        let decimals = |precision| {
            let values = Decimal128Array::from(vec![Some(-5), None, Some(10_i128.pow(17))]);
            Arc::new(values.with_precision_and_scale(precision, 2).unwrap()) as _
        };
        let text = vec![Some("longer than twelve bytes"), None, Some("")];
        let columns: Vec<ArrayRef> = vec![
            numbers([Some(7); 3]),
            numbers([Some(-1), Some(254), Some(0)]),
            numbers([Some(-1), Some(255), None]),
            numbers([Some(0), Some(1 << 32), Some(1 << 16)]),
            numbers([Some(i64::MAX), None, Some(i64::MIN)]),
            decimals(18),
            decimals(38),
            Arc::new(Date32Array::from(vec![None, Some(-3), Some(70_000)])),
            Arc::new(Float64Array::from(vec![-0.0, f64::NAN, 1.5])),
            Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)])),
            Arc::new(StringViewArray::from(text)),
        ];
        let all = RecordBatch::try_from_iter(columns.into_iter().map(|it| ("c", it))).unwrap();
        for rows in [all.clone(), all.slice(1, 2), all.slice(0, 0)] {
            let message = pack(&rows, &packed_schema(rows.schema_ref())).unwrap();
            assert_eq!(unpack(&message, rows.schema_ref()).unwrap(), rows);
        }
    }
}
