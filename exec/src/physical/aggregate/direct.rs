//! Finds a group by arithmetic, where the ordinals of all keys come from small ranges: each
//! combination of values has a cell in one array.

use sandbar_columnar::vectorized;

use crate::physical::keys::{KeySlice, bounds};

/// An array is used up to this many cells for each group, and always when it is this small.
const CELLS_PER_GROUP: usize = 32;
const SMALL_CELLS: usize = 1 << 16;
const MAX_CELLS: usize = 1 << 25;

pub(super) struct Direct {
    axes: Vec<Axis>,
    /// A group's number from 1 up, or 0.
    cells: Vec<u32>,
    /// The cell of each row of the batch at hand.
    places: Vec<u32>,
}

/// The values `min..=min + span` take the first steps along an axis, and NULL the last.
struct Axis {
    min: i64,
    span: u32,
    stride: u32,
}

/// The least ordinal of each key and the distance to the greatest, if all keys have ordinals.
pub(super) fn extents(stored: &[KeySlice], incoming: &[KeySlice]) -> Option<Vec<(i64, u64)>> {
    let extent = |(stored, incoming): (&KeySlice, &KeySlice)| {
        let a = bounds(&incoming.ordinals()?, incoming.nulls);
        let b = bounds(&stored.ordinals()?, stored.nulls);
        let (min, max) = (a.0.min(b.0), a.1.max(b.1));
        Some(if min <= max {
            (min, max.abs_diff(min))
        } else {
            (0, 0)
        })
    };
    stored.iter().zip(incoming).map(extent).collect()
}

impl Direct {
    /// Leaves room on both sides of each extent, and at least as much as `margins` say, so that
    /// keys which keep growing seldom need a new array.
    pub(super) fn covering(extents: &[(i64, u64)], margins: &[u64], groups: usize) -> Option<Self> {
        let limit = (groups * CELLS_PER_GROUP).clamp(SMALL_CELLS, MAX_CELLS) as u64;
        let (mut axes, mut cells) = (Vec::new(), 1u64);
        for (at, &(min, span)) in extents.iter().enumerate() {
            let margin = (span / 2).max(margins.get(at).copied().unwrap_or(0));
            let span = span.checked_add(margin.checked_mul(2)?)?;
            let stride = cells as u32;
            cells = cells
                .checked_mul(span.checked_add(2)?)
                .filter(|cells| *cells <= limit)?;
            axes.push(Axis {
                min: min.wrapping_sub_unsigned(margin),
                span: span as u32,
                stride,
            });
        }
        let (cells, places) = (vec![0; cells as usize], Vec::new());
        Some(Self {
            axes,
            cells,
            places,
        })
    }

    /// Numbers `keys`, which are distinct and covered, in order.
    pub(super) fn restore(&mut self, keys: &[KeySlice], rows: usize) {
        self.locate(keys, rows);
        for (place, number) in std::mem::take(&mut self.places).into_iter().zip(1..) {
            self.cells[place as usize] = number;
        }
    }

    /// Fills `groups`, numbering new ones from `known` and listing their first rows. Does nothing
    /// and returns false if a key is out of range.
    pub(super) fn assign(
        &mut self,
        keys: &[KeySlice],
        known: usize,
        groups: &mut [usize],
        new_rows: &mut Vec<u32>,
    ) -> bool {
        if !self.locate(keys, groups.len()) {
            return false;
        }
        let (cells, mut has_new) = (self.cells.as_mut_slice(), false);
        for (group, place) in groups.iter_mut().zip(&self.places) {
            let number = cells[*place as usize];
            *group = (number as usize).wrapping_sub(1);
            has_new |= number == 0;
        }
        if has_new {
            // Whether a row starts a group cannot be predicted, so nothing here branches on it.
            new_rows.resize(groups.len(), 0);
            let mut added = 0;
            for (row, (group, place)) in groups.iter_mut().zip(&self.places).enumerate() {
                let cell = &mut cells[*place as usize];
                let is_new = *cell == 0;
                *cell = std::hint::select_unpredictable(is_new, (known + added + 1) as u32, *cell);
                *group = *cell as usize - 1;
                new_rows[added] = row as u32;
                added += usize::from(is_new);
            }
            new_rows.truncate(added);
        }
        true
    }

    fn locate(&mut self, keys: &[KeySlice], rows: usize) -> bool {
        self.places.clear();
        self.places.resize(rows, 0);
        let mut is_outside = false;
        for (key, &Axis { min, span, stride }) in keys.iter().zip(&self.axes) {
            let Some(ordinals) = key.ordinals() else {
                return false;
            };
            let rows = self.places.iter_mut().zip(ordinals.iter());
            is_outside |= vectorized(
                #[inline(always)]
                move || {
                    let mut is_outside = false;
                    let mut step = |place: &mut u32, value: i64, is_null: bool| {
                        let offset = value.wrapping_sub(min) as u64;
                        is_outside |= !is_null & (offset > u64::from(span));
                        let steps = if is_null { span + 1 } else { offset as u32 };
                        *place = place.wrapping_add(steps.wrapping_mul(stride));
                    };
                    match key.nulls {
                        None => {
                            for (place, value) in rows {
                                step(place, *value, false);
                            }
                        }
                        Some(nulls) => {
                            for ((place, value), is_null) in rows.zip(nulls) {
                                step(place, *value, *is_null);
                            }
                        }
                    }
                    is_outside
                },
            );
        }
        !is_outside
    }

    pub(super) fn size(&self) -> usize {
        (self.cells.len() + self.places.capacity()) * 4
    }
}
