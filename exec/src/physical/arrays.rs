//! Joins and measures arrays without being misled by string views, which may hold far more
//! bytes than they use, or share those bytes with many others.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ByteView, MAX_INLINE_VIEW_LEN, NullBufferBuilder, RecordBatch,
    RecordBatchOptions, StringViewArray, UInt32Array, new_empty_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use hashbrown::HashMap;
use sandbar_columnar::{compact, held_bytes};

/// A row's strings are looked up in a list of buffers, which every array taken from it inherits.
const MAX_BUFFERS: usize = 16;

/// What to reserve for keeping an array. A slice counts for its own rows, as the rest of what it
/// was cut from is counted with the other slices.
pub(crate) fn memory_size(array: &ArrayRef) -> usize {
    if let Some(text) = array.as_string_view_opt() {
        return size_of_val::<[u128]>(text.views()) + held_bytes(text);
    } else if let Some(width) = array.data_type().primitive_width() {
        return array.len() * width + array.nulls().map_or(0, |nulls| nulls.len().div_ceil(8));
    }
    let size = array.to_data().get_slice_memory_size();
    size.unwrap_or_else(|_| array.get_buffer_memory_size())
}

pub(crate) fn batch_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(memory_size).sum()
}

/// The same rows, without a hold on much more text than they use.
pub(crate) fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().cloned().map(compact);
    batch_of(batch.schema_ref(), columns.collect(), batch.num_rows())
}

/// Without the text that the batch keeps alive but has no use for.
pub(crate) fn used_size(batch: &RecordBatch) -> usize {
    let used = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(text) => size_of_val::<[u128]>(text.views()) + text.total_buffer_bytes_used(),
        None => memory_size(column),
    };
    batch.columns().iter().map(used).sum()
}

/// Copies, not slices: an operator that holds a slice is charged for the whole.
pub(crate) fn pieces(batch: RecordBatch, size: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let rows = batch.num_rows();
    (0..rows).step_by(size).map(move |start| {
        let indices = UInt32Array::from_iter_values(start as u32..rows.min(start + size) as u32);
        let copy = |column: &ArrayRef| Ok(compact(take(column, &indices, None)?));
        let columns = batch.columns().iter().map(copy).collect::<Result<_>>()?;
        batch_of(batch.schema_ref(), columns, indices.len())
    })
}

pub(crate) fn concat(parts: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    Ok(match parts {
        [] => new_empty_array(data_type),
        [only] => Arc::clone(only),
        _ if *data_type == DataType::Utf8View => Arc::new(concat_text(parts)),
        _ => arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
    })
}

/// Lists a buffer once, however many of the parts point into it.
fn concat_text(parts: &[ArrayRef]) -> StringViewArray {
    let len = parts.iter().map(|part| part.len()).sum();
    let (mut views, mut valid) = (Vec::with_capacity(len), NullBufferBuilder::new(len));
    let (mut buffers, mut positions) = (Vec::new(), HashMap::new());
    for part in parts.iter().map(AsArray::as_string_view) {
        let moved = part.data_buffers().iter().map(|buffer| {
            let place = (buffer.as_ptr().addr(), buffer.len());
            *positions.entry(place).or_insert_with(|| {
                buffers.push(buffer.clone());
                buffers.len() as u32 - 1
            })
        });
        let moved: Vec<u32> = moved.collect();
        views.extend(part.views().iter().map(|&raw| {
            let view = ByteView::from(raw);
            match view.length > MAX_INLINE_VIEW_LEN {
                true => view
                    .with_buffer_index(moved[view.buffer_index as usize])
                    .as_u128(),
                false => raw,
            }
        }));
        match part.nulls() {
            Some(nulls) => valid.append_buffer(nulls),
            None => valid.append_n_non_nulls(part.len()),
        }
    }
    let is_scattered = buffers.len() > MAX_BUFFERS;
    // SAFETY: each view points at the same bytes as before.
    let text = unsafe { StringViewArray::new_unchecked(views.into(), buffers, valid.finish()) };
    if is_scattered { text.gc() } else { text }
}

pub(crate) fn concat_batches(parts: &[RecordBatch], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let arrays: Vec<_> = parts
            .iter()
            .map(|part| Arc::clone(part.column(at)))
            .collect();
        concat(&arrays, field.data_type())
    });
    let rows = parts.iter().map(RecordBatch::num_rows).sum();
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}

pub(crate) fn columns_of(schema: &SchemaRef) -> std::vec::IntoIter<PhysicalExprRef> {
    let fields = schema.fields().iter().enumerate();
    let columns = fields.map(|(at, field)| Arc::new(Column::new(field.name(), at)) as _);
    columns.collect::<Vec<_>>().into_iter()
}

/// There need not be any columns.
pub(crate) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}

/// A bitmap of validity, unless no row is NULL.
pub(crate) fn nulls_where(is_null: impl Fn(usize) -> bool, len: usize) -> Option<NullBuffer> {
    let valid = arrow::buffer::BooleanBuffer::collect_bool(len, |row| !is_null(row));
    Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
}
