//! Unsigned integers at the narrowest width that holds them.

use crate::mask::{Picked, RowMask};
use crate::simd::vectorized;

#[derive(Clone, Debug)]
pub(crate) enum Codes {
    /// Every code is zero.
    Zero,
    U8(Box<[u8]>),
    U16(Box<[u16]>),
    U32(Box<[u32]>),
    U64(Box<[u64]>),
}

/// Expands `$body` for each width, with `$codes` the slice and `Code` its element type.
macro_rules! by_width {
    ($value:expr, $codes:ident => $body:expr, zero => $zero:expr) => {
        match $value {
            Codes::Zero => $zero,
            Codes::U8($codes) => by_width!(@as u8, $body),
            Codes::U16($codes) => by_width!(@as u16, $body),
            Codes::U32($codes) => by_width!(@as u32, $body),
            Codes::U64($codes) => by_width!(@as u64, $body),
        }
    };
    (@as $width:ty, $body:expr) => {{
        #[allow(dead_code)]
        type Code = $width;
        #[allow(clippy::unnecessary_cast)]
        let result = $body;
        result
    }};
}

impl Codes {
    /// Narrows `code(value)` for each value. No code may exceed `largest`.
    #[inline(always)]
    pub(crate) fn new<T: Copy>(values: &[T], largest: u64, code: impl Fn(T) -> u64) -> Self {
        match largest {
            0 => Self::Zero,
            1..=0xFF => Self::U8(map(values, move |v| code(v) as u8).into()),
            0x100..=0xFFFF => Self::U16(map(values, move |v| code(v) as u16).into()),
            0x1_0000..=0xFFFF_FFFF => Self::U32(map(values, move |v| code(v) as u32).into()),
            _ => Self::U64(map(values, code).into()),
        }
    }

    pub(crate) fn size(&self) -> usize {
        by_width!(self, codes => size_of_val(&**codes), zero => 0)
    }

    #[inline(always)]
    pub(crate) fn get(&self, row: usize) -> u64 {
        by_width!(self, codes => codes[row] as u64, zero => 0)
    }

    /// `base` plus each of the 64 codes from `first_row` on.
    #[inline(always)]
    pub(crate) fn widen(&self, first_row: usize, base: i64) -> [i64; 64] {
        let mut values = [base; 64];
        by_width!(self, codes => {
            for (value, code) in values.iter_mut().zip(&codes[first_row..first_row + 64]) {
                *value = base.wrapping_add(*code as i64);
            }
        }, zero => ());
        values
    }

    /// `decode(code)` for each picked row of a block of `len` rows.
    #[inline(always)]
    pub(crate) fn gather<T: Copy>(
        &self,
        len: usize,
        picked: &Picked,
        decode: impl Fn(u64) -> T,
    ) -> Vec<T> {
        match picked {
            Picked::All => by_width!(self,
                codes => map(codes, move |code| decode(code as u64)),
                zero => vec![decode(0); len]),
            Picked::Rows(rows) => by_width!(self,
                codes => {
                    let codes = &codes[..];
                    map(rows.values(), move |row| decode(codes[usize::from(row)] as u64))
                },
                zero => vec![decode(0); rows.len()]),
        }
    }

    /// Keeps the rows whose code is in `low..=high`, both of which must fit the width.
    pub(crate) fn keep_between(&self, mask: &mut RowMask, low: u64, high: u64) {
        by_width!(self, codes => {
            let (low, span) = (low as Code, (high - low) as Code);
            mask.keep(codes, |code| code.wrapping_sub(low) <= span);
        }, zero => ());
    }

    /// Keeps the rows whose code is one of `wanted`, which must all fit the width.
    pub(crate) fn keep_one_of(&self, mask: &mut RowMask, wanted: [u64; 4]) {
        by_width!(self, codes => {
            let [a, b, c, d] = wanted.map(|code| code as Code);
            mask.keep(codes, |code| (code == a) | (code == b) | (code == c) | (code == d));
        }, zero => ());
    }

    #[inline(always)]
    pub(crate) fn keep(&self, mask: &mut RowMask, test: impl Fn(u64) -> bool) {
        by_width!(self,
            codes => mask.keep(codes, move |code| test(code as u64)),
            zero => if !test(0) { mask.clear() });
    }

    /// The largest code that this width can hold.
    pub(crate) fn capacity(&self) -> u64 {
        by_width!(self, _codes => Code::MAX as u64, zero => 0)
    }
}

/// A loop that is compiled where it stands, unlike `collect`, and so takes part in [`vectorized`].
/// Make `convert` a `move` closure: what it borrows is read again after every store.
#[inline(always)]
pub(crate) fn map<T: Copy, U: Copy>(values: &[T], convert: impl Fn(T) -> U) -> Vec<U> {
    let mut mapped = Vec::with_capacity(values.len());
    let slots = mapped.spare_capacity_mut();
    vectorized(
        #[inline(always)]
        move || {
            for (slot, value) in slots.iter_mut().zip(values) {
                slot.write(convert(*value));
            }
        },
    );
    // SAFETY: the loop wrote one slot for each value.
    unsafe { mapped.set_len(values.len()) };
    mapped
}
