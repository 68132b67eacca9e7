//! Guesses the share of rows that pass, taking values as evenly spread and tests as independent.

use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use super::select::inclusive;
use super::term::Term;
use super::{Predicate, Shape, Zones};
use crate::integers::integer_of;

const UNKNOWN_EQUALITY: f64 = 0.05;
const UNKNOWN_RANGE: f64 = 0.3;
const UNKNOWN_TEST: f64 = 0.5;

/// One column over a whole table.
#[derive(Clone, Debug, Default)]
pub struct ColumnSummary {
    pub bounds: Option<(ScalarValue, ScalarValue)>,
    /// Whether every zone has bounds, so that these enclose all the values.
    pub is_complete: bool,
}

impl ColumnSummary {
    /// Zones with unknown bounds are left out, so the summary is no more than an estimate.
    pub fn of(zones: &Zones) -> Result<Self> {
        let data_type = zones.min.data_type();
        if !data_type.is_primitive() {
            return Ok(Self::default());
        }
        let mut min = MinAccumulator::try_new(data_type)?;
        min.update_batch(std::slice::from_ref(&zones.min))?;
        let mut max = MaxAccumulator::try_new(data_type)?;
        max.update_batch(std::slice::from_ref(&zones.max))?;
        let (min, max) = (min.evaluate()?, max.evaluate()?);
        let bounds = (!min.is_null() && !max.is_null() && min <= max).then_some((min, max));
        let is_complete = zones.min.null_count() + zones.max.null_count() == 0;
        Ok(Self {
            bounds,
            is_complete,
        })
    }

    pub fn integer_bounds(&self) -> Option<(i128, i128)> {
        let (min, max) = self.bounds.as_ref()?;
        Some((integer_of(min)?, integer_of(max)?))
    }
}

impl Predicate {
    /// `columns` has an entry for each column of the schema, in a table of `rows` rows.
    pub fn selectivity(&self, rows: usize, columns: &[ColumnSummary]) -> f64 {
        let tests = self.tests.iter();
        tests.map(|t| t.shape.selectivity(rows, columns)).product()
    }
}

impl Shape {
    fn selectivity(&self, rows: usize, columns: &[ColumnSummary]) -> f64 {
        let bounds = |term: &Term| columns[term.as_column()?].integer_bounds();
        let one_value = |term| {
            bounds(term).map_or(UNKNOWN_EQUALITY, |(min, max)| {
                1.0 / width(min, max).min(rows as f64).max(1.0)
            })
        };
        let share = match self {
            Self::Range { term, lower, upper } if lower == upper => one_value(term),
            Self::Range { term, lower, upper } => {
                match (bounds(term), inclusive(lower, 1), inclusive(upper, -1)) {
                    (Some((min, max)), Some(low), Some(high)) => {
                        width(low.max(min), high.min(max)) / width(min, max).max(1.0)
                    }
                    _ => UNKNOWN_RANGE,
                }
            }
            Self::OneOf { term, values, .. } => one_value(term) * values.len() as f64,
            Self::IsNull(_) => UNKNOWN_EQUALITY,
            Self::IsNotNull(_) => 1.0,
            Self::Any(branches) => {
                let failing = branches.iter().map(|b| 1.0 - b.selectivity(rows, columns));
                1.0 - failing.product::<f64>()
            }
            Self::Never => 0.0,
            Self::MayBeKey { .. } | Self::Compare { .. } | Self::Opaque => UNKNOWN_TEST,
        };
        share.clamp(0.0, 1.0)
    }
}

/// How many integers lie in `low..=high`.
fn width(low: i128, high: i128) -> f64 {
    high.saturating_sub(low).saturating_add(1).max(0) as f64
}
