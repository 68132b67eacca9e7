//! One column of the distinct keys of a group table.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, ByteView, Decimal128Array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use sandbar_columnar::narrow;

use super::{Form, KeySlice, Text, Values, is_inline};
use crate::physical::arrays::nulls_where;

/// Each buffer of text is twice the size of the one before, within these limits.
const MIN_BUFFER_BYTES: usize = 4 << 10;
const MAX_BUFFER_BYTES: usize = 16 << 20;

pub(crate) struct KeyStore {
    data_type: DataType,
    values: Stored,
    /// Kept from the first NULL on.
    nulls: Option<Vec<bool>>,
}

enum Stored {
    Integers(Vec<i64>),
    Wide(Vec<i128>),
    Text(Vec<u128>, Vec<Vec<u8>>),
}

impl KeyStore {
    pub(crate) fn new(data_type: &DataType) -> Self {
        let values = match Form::of(data_type) {
            Some(Form::Integers) => Stored::Integers(Vec::new()),
            Some(Form::Wide) => Stored::Wide(Vec::new()),
            _ => Stored::Text(Vec::new(), Vec::new()),
        };
        Self {
            data_type: data_type.clone(),
            values,
            nulls: None,
        }
    }

    pub(crate) fn as_slice(&self) -> KeySlice<'_> {
        let values = match &self.values {
            Stored::Integers(values) => Values::Integers(values),
            Stored::Wide(values) => Values::Wide(values),
            Stored::Text(views, buffers) => Values::Text(Text {
                views,
                buffers: buffers.iter().map(Vec::as_slice).collect(),
            }),
        };
        let nulls = self.nulls.as_deref();
        KeySlice { values, nulls }
    }

    /// Copies these `rows` of `source`, which has this store's type.
    pub(crate) fn append(&mut self, source: &KeySlice, rows: &[u32]) {
        let rows = rows.iter().map(|row| *row as usize);
        if self.nulls.is_some()
            || (source.nulls.is_some() && rows.clone().any(|row| source.is_null(row)))
        {
            let len = self.len();
            let nulls = self.nulls.get_or_insert_with(|| vec![false; len]);
            nulls.extend(rows.clone().map(|row| source.is_null(row)));
        }
        match (&mut self.values, &source.values) {
            (Stored::Integers(ours), Values::Integers(theirs)) => {
                ours.extend(rows.map(|row| theirs[row]))
            }
            (Stored::Wide(ours), Values::Wide(theirs)) => ours.extend(rows.map(|row| theirs[row])),
            (Stored::Text(views, buffers), Values::Text(text)) => {
                views.extend(rows.map(|row| match text.views[row] {
                    _ if source.is_null(row) => 0,
                    view if is_inline(view) => view,
                    view => keep_text(buffers, view, text.bytes(view)),
                }));
            }
            _ => debug_assert!(false, "a key changed its type"),
        }
    }

    fn len(&self) -> usize {
        match &self.values {
            Stored::Integers(values) => values.len(),
            Stored::Wide(values) => values.len(),
            Stored::Text(views, _) => views.len(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        let values = match &self.values {
            Stored::Integers(values) => values.capacity() * 8,
            Stored::Wide(values) => values.capacity() * 16,
            Stored::Text(views, buffers) => {
                views.capacity() * 16 + buffers.iter().map(Vec::capacity).sum::<usize>()
            }
        };
        values + self.nulls.as_ref().map_or(0, Vec::capacity)
    }

    /// Leaves the store empty.
    pub(crate) fn take(&mut self) -> Result<ArrayRef> {
        let Self {
            data_type,
            values,
            nulls,
        } = std::mem::replace(self, Self::new(&self.data_type));
        let nulls = nulls.and_then(|nulls| nulls_where(|row| nulls[row], nulls.len()));
        Ok(match values {
            Stored::Integers(values) => narrow(values, nulls, &data_type)?,
            Stored::Wide(values) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type))
            }
            Stored::Text(views, buffers) => {
                let buffers: Vec<_> = buffers.into_iter().map(Buffer::from_vec).collect();
                // SAFETY: `append` copied each view from a valid array, along with its bytes.
                let bytes = unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, nulls) };
                match data_type.is_string() {
                    // SAFETY: those arrays had this store's type, so the bytes are UTF-8.
                    true => cast(&unsafe { bytes.to_string_view_unchecked() }, &data_type)?,
                    false => cast(&bytes, &data_type)?,
                }
            }
        })
    }
}

/// Returns the view of the copy.
fn keep_text(buffers: &mut Vec<Vec<u8>>, view: u128, bytes: &[u8]) -> u128 {
    let last = buffers.last();
    if last.is_none_or(|last| last.capacity() - last.len() < bytes.len()) {
        let capacity = last.map_or(0, |last| last.capacity() * 2);
        let capacity = capacity.clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
        buffers.push(Vec::with_capacity(capacity.max(bytes.len())));
    }
    let index = buffers.len() - 1;
    let buffer = &mut buffers[index];
    let view = ByteView::from(view).with_buffer_index(index as u32);
    let view = view.with_offset(buffer.len() as u32);
    buffer.extend_from_slice(bytes);
    view.as_u128()
}
