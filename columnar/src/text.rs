//! String views: making them, and keeping them from holding on to text that they do not use.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, StringArray, StringViewArray, make_view,
};

/// What `StringViewArray::from` gives, without its branch on each length, which is mispredicted.
pub(crate) fn views(text: &StringArray) -> StringViewArray {
    let bytes = text.value_data();
    let views = text.value_offsets().windows(2).map(|ends| {
        let (start, end) = (ends[0] as usize, ends[1] as usize);
        let Some(first) = bytes[start..].first_chunk::<16>() else {
            return make_view(&bytes[start..end], 0, start as u32);
        };
        let (first, length) = (u128::from_le_bytes(*first), (end - start) as u32);
        let rest = match length > MAX_INLINE_VIEW_LEN {
            // Four bytes of prefix, buffer 0, and the offset.
            true => u128::from(first as u32) | (start as u128) << 64,
            false => first & ((1 << (8 * length)) - 1),
        };
        rest << 32 | u128::from(length)
    });
    let (views, buffers) = (views.collect(), vec![text.values().clone()]);
    // SAFETY: each view holds, or points at, one whole string of a valid array.
    unsafe { StringViewArray::new_unchecked(views, buffers, text.nulls().cloned()) }
}

/// The same values, holding at most twice the text that they use.
pub fn compact(array: ArrayRef) -> ArrayRef {
    match array.as_string_view_opt() {
        Some(text)
            if held_bytes(text) > 0 && held_bytes(text) > 2 * text.total_buffer_bytes_used() =>
        {
            Arc::new(text.gc())
        }
        _ => array,
    }
}

/// The size of the buffers that the views keep alive.
pub fn held_bytes(text: &StringViewArray) -> usize {
    text.data_buffers().iter().map(|it| it.capacity()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_are_those_that_arrow_makes() {
        let lengths = (0..30).chain((0..30).rev());
        let text =
            lengths.map(|n| (n != 5).then(|| "aé".chars().cycle().take(n).collect::<String>()));
        let text = text.collect::<StringArray>().slice(1, 58);
        let made = views(&text);
        made.to_data().validate_full().unwrap();
        assert_eq!(made, StringViewArray::from(&text));
    }
}
