//! Rules out files, row groups and pages from their statistics.
//!
//! No matching row can be lost: a zone is dropped only if its bounds, which enclose its values,
//! lie wholly outside what a test's [`Shape`] admits. Whatever is unknown keeps the zone.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, cast, concat, nullif, take};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};

use super::term::{ColumnPath, Term};
use super::{Predicate, Shape};
use crate::block::holds;

/// The statistics of one column over a list of zones.
#[derive(Clone, Debug)]
pub struct Zones {
    /// At most every value but NaN, or NULL if unknown. Of the column's type, but `Binary` for
    /// strings, since a truncated bound need not be text.
    pub min: ArrayRef,
    /// Likewise, at least every value but NaN.
    pub max: ArrayRef,
    pub may_have_null: BooleanBuffer,
    pub may_have_value: BooleanBuffer,
}

impl Zones {
    /// The type of the bounds of a column of this type.
    pub fn bound_type(data_type: &DataType) -> &DataType {
        if data_type.is_string() {
            &DataType::Binary
        } else {
            data_type
        }
    }

    /// From what a writer recorded. `null_counts` and `row_counts` are `None` where unknown.
    pub fn from_statistics(
        min: ArrayRef,
        max: ArrayRef,
        null_counts: &[Option<u64>],
        row_counts: &[Option<u64>],
    ) -> Result<Self> {
        let (mut min, mut max) = (min, max);
        // Writers that meet a NaN may record it as one bound, and get the other wrong.
        if min.data_type().is_floating() {
            let is_nan = |bounds: &ArrayRef| -> Result<BooleanBuffer> {
                let bounds = cast(bounds, &DataType::Float64)?;
                let bounds = bounds.as_primitive::<Float64Type>();
                Ok(holds(&BooleanArray::from_unary(bounds, f64::is_nan)))
            };
            let spoilt = BooleanArray::from(&is_nan(&min)? | &is_nan(&max)?);
            (min, max) = (nullif(&min, &spoilt)?, nullif(&max, &spoilt)?);
        }
        let counts = null_counts.iter().zip(row_counts);
        Ok(Self {
            min,
            max,
            may_have_null: null_counts.iter().map(|n| *n != Some(0)).collect(),
            may_have_value: counts.map(|(n, rows)| n.is_none() || n != rows).collect(),
        })
    }

    /// Zones that hold one value each.
    pub fn of_constants(values: &ArrayRef) -> Result<Self> {
        let bounds = cast(values, Self::bound_type(values.data_type()))?;
        let is_null = holds(&arrow::compute::is_null(values)?);
        Ok(Self {
            min: bounds.clone(),
            max: bounds,
            may_have_value: !&is_null,
            may_have_null: is_null,
        })
    }

    /// The zones at these positions.
    pub fn take(&self, positions: &dyn Array) -> Result<Self> {
        let take = |array: &ArrayRef| Ok(take(array, positions, None)?);
        Self::from_arrays(self.to_arrays().each_ref().map(take))
    }

    /// These zones followed by `other`'s.
    pub fn concat(&self, other: &Self) -> Result<Self> {
        let (ours, theirs) = (self.to_arrays(), other.to_arrays());
        Self::from_arrays([0, 1, 2, 3].map(|at| Ok(concat(&[&ours[at], &theirs[at]])?)))
    }

    fn to_arrays(&self) -> [ArrayRef; 4] {
        let flags = |bits: &BooleanBuffer| std::sync::Arc::new(BooleanArray::from(bits.clone()));
        let (nulls, values) = (flags(&self.may_have_null), flags(&self.may_have_value));
        [self.min.clone(), self.max.clone(), nulls, values]
    }

    fn from_arrays([min, max, nulls, values]: [Result<ArrayRef>; 4]) -> Result<Self> {
        let bits = |flags: ArrayRef| holds(flags.as_boolean());
        Ok(Self {
            min: min?,
            max: max?,
            may_have_null: bits(nulls?),
            may_have_value: bits(values?),
        })
    }
}

impl Predicate {
    /// Which of `len` zones may hold a row that passes. `zones` gives `None` where nothing is known.
    pub fn may_match(
        &self,
        len: usize,
        zones: &dyn Fn(&ColumnPath) -> Option<Zones>,
    ) -> BooleanBuffer {
        let verdicts = self.tests.iter().map(|t| t.shape.may_match(len, zones));
        let verdicts = verdicts.flatten();
        verdicts.fold(BooleanBuffer::new_set(len), |all, one| &all & &one)
    }
}

impl Shape {
    fn may_match(
        &self,
        len: usize,
        zones: &dyn Fn(&ColumnPath) -> Option<Zones>,
    ) -> Option<BooleanBuffer> {
        match self {
            Self::Range { term, lower, upper } => overlaps(
                term,
                &zones_of(term, zones)?,
                lower.as_ref(),
                upper.as_ref(),
            ),
            Self::OneOf { term, values, .. } => holds_one_of(term, &zones_of(term, zones)?, values),
            Self::IsNull(term) => Some(zones(&term.path)?.may_have_null),
            Self::IsNotNull(term) => Some(zones(&term.path)?.may_have_value),
            Self::Any(branches) => {
                let verdicts = branches.iter().map(|branch| branch.may_match(len, zones));
                verdicts.reduce(|any, one| &any | &one)
            }
            Self::Never => Some(BooleanBuffer::new_unset(len)),
            Self::MayBeKey { .. } | Self::Compare { .. } | Self::Opaque => None,
        }
    }
}

/// The casts keep order, so they carry bounds over. One that fails gives NULL, which is unknown.
fn zones_of(term: &Term, zones: &dyn Fn(&ColumnPath) -> Option<Zones>) -> Option<Zones> {
    let mut zones = zones(&term.path)?;
    for target in term.casts.iter().map(Zones::bound_type) {
        zones.min = cast(&zones.min, target).ok()?;
        zones.max = cast(&zones.max, target).ok()?;
    }
    Some(zones)
}

fn overlaps(
    term: &Term,
    zones: &Zones,
    lower: Bound<&ScalarValue>,
    upper: Bound<&ScalarValue>,
) -> Option<BooleanBuffer> {
    let mut verdict = zones.may_have_value.clone();
    // NaN sorts outside all numbers and is left out of bounds, so an open range may hold it.
    let admits_nan = |end: Bound<&ScalarValue>| match end {
        Included(value) | Excluded(value) => is_nan(value),
        Unbounded => true,
    };
    if term.stored_type.is_floating() && (admits_nan(lower) || admits_nan(upper)) {
        return Some(verdict);
    }
    let (min, max) = (&zones.min, &zones.max);
    let scalar = |value, step| as_bound(value, step).to_scalar().ok();
    let below = match lower {
        Included(value) => Some(cmp::lt(max, &scalar(value, Step::Down)?)),
        Excluded(value) => Some(cmp::lt_eq(max, &scalar(value, Step::Down)?)),
        Unbounded => None,
    };
    let above = match upper {
        Included(value) => Some(cmp::gt(min, &scalar(value, Step::Up)?)),
        Excluded(value) => Some(cmp::gt_eq(min, &scalar(value, Step::Up)?)),
        Unbounded => None,
    };
    for outside in below.into_iter().chain(above) {
        verdict = &verdict & &!&holds(&outside.ok()?);
    }
    Some(verdict)
}

fn holds_one_of(term: &Term, zones: &Zones, values: &[ScalarValue]) -> Option<BooleanBuffer> {
    let (first, last) = (values.first()?, values.last()?);
    let near = overlaps(term, zones, Included(first), Included(last))?;
    if term.stored_type.is_floating() || term.data_type().is_floating() {
        return Some(near);
    }
    let bounds = values.iter().map(|value| as_bound(value, Step::Down));
    let sorted = ScalarValue::iter_to_array(bounds).ok()?;
    let to_min = make_comparator(&sorted, &zones.min, SortOptions::default()).ok()?;
    let to_max = make_comparator(&sorted, &zones.max, SortOptions::default()).ok()?;
    let positions: Vec<usize> = (0..sorted.len()).collect();
    Some(BooleanBuffer::collect_bool(near.len(), |zone| {
        near.value(zone)
            && (zones.min.is_null(zone) || zones.max.is_null(zone) || {
                let next = positions.partition_point(|at| to_min(*at, zone).is_lt());
                next < sorted.len() && to_max(next, zone).is_le()
            })
    }))
}

#[derive(Clone, Copy)]
enum Step {
    Down,
    Up,
}

/// The value in the type of [`Zones`]. Floats take a step outwards, so that both zeros are inside.
fn as_bound(value: &ScalarValue, step: Step) -> ScalarValue {
    match (value, step) {
        (ScalarValue::Float32(v), Step::Down) => v.map(f32::next_down).into(),
        (ScalarValue::Float32(v), Step::Up) => v.map(f32::next_up).into(),
        (ScalarValue::Float64(v), Step::Down) => v.map(f64::next_down).into(),
        (ScalarValue::Float64(v), Step::Up) => v.map(f64::next_up).into(),
        _ => match value.try_as_str() {
            Some(text) => ScalarValue::Binary(text.map(|text| text.as_bytes().to_vec())),
            None => value.clone(),
        },
    }
}

fn is_nan(value: &ScalarValue) -> bool {
    match value {
        ScalarValue::Float32(v) => v.is_some_and(f32::is_nan),
        ScalarValue::Float64(v) => v.is_some_and(f64::is_nan),
        _ => false,
    }
}
