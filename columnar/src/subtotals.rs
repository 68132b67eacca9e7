//! Sums a batch into few groups in 64 bits, where the values prove that nothing can overflow.

use std::ops::{BitOr, BitXor, Shr};

use crate::simd::vectorized;

const MAX_GROUPS: usize = 64;
/// So many values, each of at most so many bits and a sign, add up to less than 2^63.
const MAX_ROWS: usize = 1 << 14;
const MAX_BITS: u32 = 48;
/// Each group has several totals, so that a row need not wait for the one before it.
const LANES: usize = 4;

/// The sum of each group, or `None` if there are too many groups or the values are too large.
pub fn subtotals<T>(values: &[T], groups: &[usize], group_count: usize) -> Option<Vec<T>>
where
    T: Copy
        + Default
        + From<i64>
        + Into<i128>
        + BitOr<Output = T>
        + BitXor<Output = T>
        + Shr<usize, Output = T>,
{
    if group_count > MAX_GROUPS || values.len() > MAX_ROWS || values.len() < group_count * LANES {
        return None;
    }
    let magnitudes = vectorized(
        #[inline(always)]
        move || {
            let mut all = T::default();
            for value in values {
                all = all | (*value ^ (*value >> (size_of::<T>() * 8 - 1)));
            }
            all
        },
    );
    if magnitudes.into() >> MAX_BITS != 0 {
        return None;
    }
    let mut totals = [[0i64; MAX_GROUPS]; LANES];
    let mut add = |values: &[T], groups: &[usize]| {
        for ((totals, value), group) in totals.iter_mut().zip(values).zip(groups) {
            totals[group % MAX_GROUPS] += (*value).into() as i64;
        }
    };
    let ((values, last_values), (groups, last_groups)) =
        (values.as_chunks::<LANES>(), groups.as_chunks::<LANES>());
    values
        .iter()
        .zip(groups)
        .for_each(|(values, groups)| add(values, groups));
    add(last_values, last_groups);
    let total = |group: usize| totals.iter().map(|lane| lane[group]).sum::<i64>().into();
    Some((0..group_count).map(total).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_up_to_the_limits_and_declined_beyond() {
        let groups = Vec::from_iter((0..MAX_ROWS - 1).map(|row| usize::from(row == 7)));
        for value in [(1i128 << MAX_BITS) - 1, -(1 << MAX_BITS)] {
            let expected = vec![value * (MAX_ROWS as i128 - 2), value];
            assert_eq!(
                subtotals(&vec![value; groups.len()], &groups, 2),
                Some(expected)
            );
        }
        for value in [1i128 << MAX_BITS, -(1 << MAX_BITS) - 1, 1 << 64, i128::MIN] {
            assert_eq!(subtotals(&vec![value; groups.len()], &groups, 2), None);
        }
    }
}
