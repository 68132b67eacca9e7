//! Turns `year(t) = 2024` and `date_trunc('day', t) >= x` into ranges of `t`, by which a scan prunes.

use std::sync::Arc;

use datafusion::common::ScalarValue;

use super::civil::{date, timestamp};
use super::clock::Clock;
use super::unit::Unit;
use crate::functions::{Preimage, Site};
use crate::types::calendar::{MICROS_PER_DAY, days_from_civil};
use crate::types::{Type, Zone};

/// A type whose local times never go back, so that a period is one range of its values.
#[derive(Clone, Copy)]
enum Timeline {
    Date,
    Timestamp(Option<Zone>),
}

impl Timeline {
    fn of(ty: &Type) -> Option<Self> {
        match *ty {
            Type::Date => Some(Self::Date),
            Type::Timestamp(_) => Some(Self::Timestamp(None)),
            Type::TimestampTz(_, Some(zone)) => zone
                .fixed_offset_seconds()
                .map(|_| Self::Timestamp(Some(zone))),
            _ => None,
        }
    }

    fn zone(self) -> Zone {
        match self {
            Self::Timestamp(Some(zone)) => zone,
            _ => Zone::UTC,
        }
    }

    fn value_at(self, local: i64) -> Option<ScalarValue> {
        Some(match self {
            Self::Date => ScalarValue::Date32(Some(date(Some(local / MICROS_PER_DAY)).ok()?)),
            Self::Timestamp(zone) => {
                let name = zone.map(|zone| zone.to_string().into());
                ScalarValue::TimestampMicrosecond(Some(self.zone().to_instant(local)), name)
            }
        })
    }

    /// The unit that starts at a local time, if one does.
    fn period(self, unit: Unit, start: Option<i64>) -> Option<(ScalarValue, ScalarValue)> {
        let (start, clock) = (timestamp(start).ok()?, Clock::new(Zone::UTC));
        let end = unit.add(start, 1, &clock).ok()?;
        self.value_at(start)
            .zip(self.value_at(end))
            .filter(|_| unit.truncate(start, &clock) == Ok(start))
    }
}

pub(super) fn of_year(site: &Site) -> Option<Preimage> {
    let timeline = Timeline::of(&site.args[0].ty)?;
    Some(Arc::new(move |year| {
        let ScalarValue::Int64(Some(year @ 1..=9999)) = year else {
            return None;
        };
        timeline.period(
            Unit::Months(12),
            Some(days_from_civil(*year, 1, 1) * MICROS_PER_DAY),
        )
    }))
}

pub(super) fn of_truncation(site: &Site) -> Option<Preimage> {
    let ty = &site.args[1].ty;
    let (timeline, unit) = (Timeline::of(ty)?, Unit::parse(site.text(0)?, ty).ok()?);
    Some(Arc::new(move |start| match start {
        ScalarValue::Date32(Some(days)) => {
            timeline.period(unit, i64::from(*days).checked_mul(MICROS_PER_DAY))
        }
        ScalarValue::TimestampMicrosecond(Some(micros), _) => {
            timeline.period(unit, Some(timeline.zone().to_local(*micros)))
        }
        _ => None,
    }))
}
