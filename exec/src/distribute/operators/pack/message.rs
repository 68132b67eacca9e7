//! The form in which rows cross the network. Each row of a message is a whole batch, or the
//! ticket of one that is parked on the [`Board`].
//!
//! | A column of | Becomes |
//! |---|---|
//! | Numbers | Their offsets from the least, at the narrowest width that holds them |
//! | Long decimals | A flag, and then numbers if all fit 64 bits |
//! | Strings | Codes, and the lengths and bytes of the strings that those stand for |
//! | Anything else | Arrow's stream format |

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, Int64Array, LargeBinaryArray, LargeStringArray,
    MAX_INLINE_VIEW_LEN, RecordBatch, StringViewArray, UInt32Array, UInt64Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, SchemaRef, UInt64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use sandbar_columnar::{bounds, can_widen, mix, narrow, vectorized, widen};

use crate::distribute::Board;
use crate::physical::arrays::batch_of;

/// The least value, the width of an offset, and whether the NULLs' bitmap follows.
const HEADER_BYTES: usize = 10;
/// So many bits choose the place where a string is remembered.
const RECENT_BITS: u32 = 12;
/// A factor that spreads values which are alike.
pub(super) const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// About so many bytes become one.
const PACKED_PART: usize = 4;
const TAG: &str = "tag";

/// The columns keep their positions. The number of rows, the ticket and the tag follow them.
pub(super) fn packed_schema(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter();
    let packed = fields.map(|field| Field::new(field.name(), DataType::LargeBinary, false));
    let last = ["rows", "ticket", TAG].map(|name| Field::new(name, DataType::UInt64, false));
    Arc::new(Schema::new(Vec::from_iter(packed.chain(last))))
}

pub(crate) fn tag_column(packed: &Schema) -> PhysicalExprRef {
    Arc::new(Column::new(TAG, packed.fields().len() - 1))
}

pub(super) struct Message {
    schema: SchemaRef,
    /// The length of each cell, and their bytes.
    columns: Vec<(Vec<usize>, Vec<u8>)>,
    /// What follows the columns.
    labels: Vec<[u64; 3]>,
    size: usize,
}

impl Message {
    pub fn new(packed: &SchemaRef) -> Self {
        Self {
            schema: Arc::clone(packed),
            columns: vec![Default::default(); packed.fields().len() - 3],
            labels: Vec::new(),
            size: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn push_ticket(&mut self, tag: u64, (ticket, size): (u64, usize)) {
        self.columns.iter_mut().for_each(|it| it.0.push(0));
        self.size += size / PACKED_PART + 1;
        self.labels.push([0, ticket, tag]);
    }

    pub fn push(&mut self, tag: u64, rows: &RecordBatch) -> Result<()> {
        for ((lengths, bytes), column) in self.columns.iter_mut().zip(rows.columns()) {
            let start = bytes.len();
            if let Some(text) = column.as_string_view_opt() {
                pack_text(text, bytes);
            } else if let Some(values) = widen(column) {
                pack_numbers(&values, column.nulls(), bytes);
            } else if let Some(decimals) = column.as_primitive_opt::<Decimal128Type>() {
                let values = short_values(decimals.values());
                bytes.push(values.is_some().into());
                match values {
                    Some(values) => pack_numbers(&values, column.nulls(), bytes),
                    None => pack_other(column, bytes)?,
                }
            } else {
                pack_other(column, bytes)?;
            }
            self.size += bytes.len() - start;
            lengths.push(bytes.len() - start);
        }
        // So that a message ends even if its rows take no room.
        self.size += rows.num_rows();
        self.labels.push([rows.num_rows() as u64, 0, tag]);
        Ok(())
    }

    /// `None` if it has no rows.
    pub fn finish(self) -> Result<Option<RecordBatch>> {
        let (count, mut columns) = (self.labels.len(), Vec::<ArrayRef>::new());
        if count == 0 {
            return Ok(None);
        }
        for (lengths, bytes) in self.columns {
            let offsets = OffsetBuffer::from_lengths(lengths);
            let cells = LargeBinaryArray::try_new(offsets, bytes.into(), None)?;
            columns.push(Arc::new(cells));
        }
        let label = |at: usize| UInt64Array::from_iter_values(self.labels.iter().map(|it| it[at]));
        columns.extend([0_usize, 1, 2].map(|at| Arc::new(label(at)) as _));
        batch_of(&self.schema, columns, count).map(Some)
    }
}

/// `None` unless all fit.
fn short_values(values: &[i128]) -> Option<Vec<i64>> {
    let fits = |all: bool, value: &i128| all & (i128::from(*value as i64) == *value);
    let shorten = || values.iter().map(|value| *value as i64).collect();
    values.iter().fold(true, fits).then(shorten)
}

fn pack_other(column: &ArrayRef, out: &mut Vec<u8>) -> Result<()> {
    let mut column = Arc::clone(column);
    if column.data_type().is_nested() {
        // A slice's parts have other rows' values too.
        let all = UInt32Array::from_iter_values(0..column.len() as u32);
        column = make_array(with_own_text(take(&column, &all, None)?.to_data())?);
    }
    let rows = RecordBatch::try_from_iter([("", column)])?;
    Ok(StreamWriter::try_new(out, rows.schema_ref())?.write(&rows)?)
}

/// Views would take along all the text that they were chosen from.
fn with_own_text(data: ArrayData) -> Result<ArrayData> {
    if *data.data_type() == DataType::Utf8View {
        return Ok(StringViewArray::from(data).gc().into_data());
    } else if data.child_data().is_empty() {
        return Ok(data);
    }
    let parts = data.child_data().iter().cloned().map(with_own_text);
    let parts = parts.collect::<Result<_>>()?;
    Ok(data.into_builder().child_data(parts).build()?)
}

/// Finds most repeats of a few hundred strings, without reading the whole of those that differ.
fn pack_text(text: &StringViewArray, out: &mut Vec<u8>) {
    let (views, mut recent) = (text.views(), [0_u32; 1 << RECENT_BITS]);
    let mut firsts: Vec<usize> = Vec::new();
    let codes = views.iter().enumerate().map(|(row, view)| {
        // A view begins with the length and four bytes. A long one then has only a position.
        let (head, is_long) = (*view as u64, *view as u32 > MAX_INLINE_VIEW_LEN);
        let end = is_long.then(|| text.value(row).as_bytes().last_chunk());
        let tail = end.flatten().copied();
        let tail = tail.map_or((view >> 64) as u64, u64::from_le_bytes);
        let place = mix(head ^ GOLDEN, tail ^ GOLDEN).wrapping_mul(GOLDEN);
        let code = &mut recent[(place >> (u64::BITS - RECENT_BITS)) as usize];
        let is_same = |first: &usize| {
            views[*first] == *view
                || is_long && views[*first] as u64 == head && text.value(*first) == text.value(row)
        };
        if !firsts.get(*code as usize).is_some_and(is_same) {
            *code = firsts.len() as u32;
            firsts.push(row);
        }
        i64::from(*code)
    });
    let codes = Vec::from_iter(codes);
    let strings = firsts.iter().map(|row| text.value(*row).as_bytes());
    out.extend((firsts.len() as u32).to_le_bytes());
    pack_numbers(&codes, text.nulls(), out);
    let lengths = Vec::from_iter(strings.clone().map(|it| it.len() as i64));
    pack_numbers(&lengths, None, out);
    strings.for_each(|it| out.extend_from_slice(it));
}

fn pack_numbers(values: &[i64], nulls: Option<&NullBuffer>, out: &mut Vec<u8>) {
    let (least, most) = bounds(values).unwrap_or_default();
    let range_bytes = (u64::BITS - most.abs_diff(least).leading_zeros()).div_ceil(8);
    let width = range_bytes.next_power_of_two() as usize;
    out.extend(least.to_le_bytes());
    out.extend([width as u8, nulls.is_some().into()]);
    if let Some(nulls) = nulls {
        out.extend_from_slice(&nulls.inner().sliced()[..values.len().div_ceil(8)]);
    }
    let start = out.len();
    out.resize(start + values.len() * width, 0);
    let write = match width {
        1 => write_offsets::<1>,
        2 => write_offsets::<2>,
        4 => write_offsets::<4>,
        _ => write_offsets::<8>,
    };
    write(values, least, &mut out[start..]);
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
    let mut values = Vec::with_capacity(offsets.len() / WIDTH);
    vectorized(
        #[inline(always)]
        || values.extend(offsets.as_chunks::<WIDTH>().0.iter().map(value)),
    );
    values
}

/// Takes them off the front of `bytes`.
fn unpack_numbers(bytes: &mut &[u8], rows: usize) -> Option<(Vec<i64>, Option<NullBuffer>)> {
    let [least @ .., width, has_nulls] = bytes.split_off(..HEADER_BYTES)? else {
        return None;
    };
    let nulls = match has_nulls {
        0 => None,
        _ => Some(Buffer::from(bytes.split_off(..rows.div_ceil(8))?)),
    };
    let nulls = nulls.map(|bits| NullBuffer::new(BooleanBuffer::new(bits, 0, rows)));
    let read = match width {
        1 => read_offsets::<1>,
        2 => read_offsets::<2>,
        4 => read_offsets::<4>,
        8 => read_offsets::<8>,
        _ => return None,
    };
    let offsets = bytes.split_off(..rows * usize::from(*width))?;
    let least = i64::from_le_bytes(least.try_into().ok()?);
    Some((read(offsets, least), nulls))
}

fn unpack_text(bytes: &[u8], rows: usize) -> Option<ArrayRef> {
    let (count, mut bytes) = bytes.split_first_chunk()?;
    let (codes, nulls) = unpack_numbers(&mut bytes, rows)?;
    let (lengths, _) = unpack_numbers(&mut bytes, u32::from_le_bytes(*count) as usize)?;
    let offsets = OffsetBuffer::from_lengths(lengths.into_iter().map(|it| it as usize));
    let strings = LargeStringArray::try_new(offsets, bytes.into(), None).ok()?;
    let codes = Int64Array::new(codes.into(), nulls);
    take(&StringViewArray::from(&strings), &codes, None).ok()
}

/// The batch that is in one `row` of a message.
pub(super) fn unpack(
    message: &RecordBatch,
    row: usize,
    schema: &SchemaRef,
    board: &Board,
) -> Result<RecordBatch> {
    let labels = &message.columns()[schema.fields().len()..];
    let [rows, ticket] = [0, 1].map(|at| labels[at].as_primitive::<UInt64Type>().value(row));
    let rows = rows as usize;
    if ticket != 0 {
        let parked = board.redeem(ticket)?;
        return batch_of(schema, parked.columns().to_vec(), parked.num_rows());
    }
    let damaged = || internal_datafusion_err!("Another worker's rows are damaged");
    let columns = schema.fields().iter().zip(message.columns());
    let columns = columns.map(|(field, cells)| {
        let (mut bytes, data_type) = (cells.as_binary::<i64>().value(row), field.data_type());
        if *data_type == DataType::Utf8View {
            unpack_text(bytes, rows).ok_or_else(damaged)
        } else if can_widen(data_type)
            || matches!(data_type, DataType::Decimal128(..)) && bytes.split_off_first() == Some(&1)
        {
            let (values, nulls) = unpack_numbers(&mut bytes, rows).ok_or_else(damaged)?;
            narrow(values, nulls, data_type)
        } else {
            let batch = StreamReader::try_new(bytes, None)?.next();
            Ok(Arc::clone(batch.ok_or_else(damaged)??.column(0)))
        }
    });
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Date32Array, Decimal128Array, Float64Array, ListArray};

    use arrow::compute::take_record_batch;

    use super::*;

    #[test]
    fn copies_of_a_long_string_travel_once_and_its_near_twins_apart() {
        let twins = ["same start, 1, same ending", "same start, 2, same ending"];
        let text = StringViewArray::from_iter_values((0..1000).map(|row| twins[row / 500]));
        let mut bytes = Vec::new();
        pack_text(&text, &mut bytes);
        assert!(bytes.len() < 1100, "{}", bytes.len());
        assert_eq!(*unpack_text(&bytes, 1000).unwrap().as_string_view(), text);
    }

    #[test]
    fn rows_come_back_as_they_were() {
        let numbers = |values: [Option<i64>; 3]| Arc::new(Int64Array::from(values.to_vec())) as _;
        let decimals = |precision, last: i128| {
            let values = Decimal128Array::from(vec![Some(-5), None, Some(last)]);
            Arc::new(values.with_precision_and_scale(precision, 2).unwrap()) as _
        };
        let text = vec![Some("longer than twelve bytes"), None, Some("")];
        let columns: Vec<ArrayRef> = vec![
            numbers([Some(7); 3]),
            numbers([Some(-1), Some(254), Some(0)]),
            numbers([Some(-1), Some(255), None]),
            numbers([Some(0), Some(1 << 32), Some(1 << 16)]),
            numbers([Some(i64::MAX), None, Some(i64::MIN)]),
            decimals(18, 10_i128.pow(17)),
            decimals(38, i64::MIN.into()),
            decimals(38, 1 << 63),
            decimals(38, -1 << 64),
            Arc::new(Date32Array::from(vec![None, Some(-3), Some(70_000)])),
            Arc::new(Float64Array::from(vec![-0.0, f64::NAN, 1.5])),
            Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)])),
            Arc::new(StringViewArray::from(text.clone())),
            Arc::new(ListArray::new(
                Arc::new(Field::new_list_field(DataType::Utf8View, true)),
                OffsetBuffer::from_lengths([2, 0, 1]),
                Arc::new(StringViewArray::from(text)),
                None,
            )),
        ];
        let all = RecordBatch::try_from_iter(columns.into_iter().map(|it| ("c", it))).unwrap();
        let twice = take_record_batch(&all, &UInt32Array::from(vec![0, 2, 0, 1, 2])).unwrap();
        let batches = [all.slice(1, 2), all.slice(0, 0), twice, all.clone()];
        let mut message = Message::new(&packed_schema(all.schema_ref()));
        for rows in &batches {
            message.push(0, rows).unwrap();
        }
        let board = Board::default();
        message.push_ticket(0, board.park(&all).unwrap());
        let message = message.finish().unwrap().unwrap();
        for (row, rows) in batches.iter().chain([&all]).enumerate() {
            assert_eq!(
                unpack(&message, row, all.schema_ref(), &board).unwrap(),
                *rows
            );
        }
    }
}
