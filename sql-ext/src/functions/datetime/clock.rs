//! The wall clock on which a timestamp argument is read and moved.

use sandbar_common::Result;

use crate::functions::Call;
use crate::types::calendar::MICROS_PER_SECOND;
use crate::types::{Type, Zone};

/// Times are microseconds. A local time counts from midnight of 1970-01-01 on this clock.
#[derive(Clone, Copy)]
pub struct Clock {
    pub zone: Zone,
    fixed_offset: Option<i64>,
}

impl Clock {
    pub fn new(zone: Zone) -> Self {
        let fixed_offset = zone
            .fixed_offset_seconds()
            .map(|seconds| i64::from(seconds) * MICROS_PER_SECOND);
        Self { zone, fixed_offset }
    }

    /// A value with no zone is its own local time.
    pub fn of(call: &Call, argument: usize) -> Self {
        match call.types[argument] {
            Type::TimestampTz(..) => Self::new(call.zone(argument)),
            _ => Self::new(Zone::UTC),
        }
    }

    #[inline]
    pub fn offset(&self, instant: i64) -> i64 {
        self.fixed_offset
            .unwrap_or_else(|| i64::from(self.zone.offset_seconds(instant)) * MICROS_PER_SECOND)
    }

    #[inline]
    pub fn local(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset(instant))
    }

    /// A skipped time moves forward. Of a time that comes twice, Joda-Time takes the first west of
    /// Greenwich and the second east of it.
    pub fn instant(&self, local: i64) -> i64 {
        if self.fixed_offset.is_none() && self.zone.is_gap(local) {
            return self.zone.to_instant(local);
        }
        local.saturating_sub(self.offset(local.saturating_sub(self.offset(local))))
    }

    /// Changes the local time of an instant, and keeps its offset if that is still in force.
    #[inline]
    pub fn adjust(&self, instant: i64, change: impl FnOnce(i64) -> Result<i64>) -> Result<i64> {
        let offset = self.offset(instant);
        let local = change(instant.saturating_add(offset))?;
        let same_offset = local.saturating_sub(offset);
        Ok(if self.offset(same_offset) == offset {
            same_offset
        } else {
            self.instant(local)
        })
    }
}
