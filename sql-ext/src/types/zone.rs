//! Time zones: regions, and fixed offsets from UTC.

use std::fmt;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use serde::{Deserialize, Serialize};

use super::calendar::{DAYS_PER_ERA, MICROS_PER_DAY, MICROS_PER_SECOND};

const MAX_OFFSET_MINUTES: i16 = 14 * 60;
/// The rules of regions are listed until 2099.
const END_OF_RULES: i64 = 4_102_444_800;
/// 2072-01-01, from which 28 years hold each arrangement of weekdays and leap day.
const LAST_CYCLE_YEAR: i64 = 2072;

/// An offset in minutes, or past the largest of those, the position of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Zone(i16);

/// An instant, in microseconds since the epoch, with the zone in which it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zoned {
    pub micros: i64,
    pub zone: Zone,
}

impl Zoned {
    /// A `time with time zone`, which may be given as any time that has this time of day.
    pub fn of_time(local: i64, zone: Zone) -> Self {
        Self {
            micros: zone.to_instant(local).rem_euclid(MICROS_PER_DAY),
            zone,
        }
    }

    pub fn time_of_day(self) -> i64 {
        self.zone.to_local(self.micros).rem_euclid(MICROS_PER_DAY)
    }
}

impl Zone {
    pub const UTC: Self = Self(0);

    pub fn from_offset(minutes: i32) -> Option<Self> {
        let minutes = i16::try_from(minutes).ok()?;
        (-MAX_OFFSET_MINUTES..=MAX_OFFSET_MINUTES)
            .contains(&minutes)
            .then_some(Self(minutes))
    }

    /// Every spelling of UTC gives the same zone.
    pub fn parse(name: &str) -> Option<Self> {
        let bare = name.strip_prefix("Etc/").unwrap_or(name);
        let utc = [
            "UTC",
            "Z",
            "UT",
            "UCT",
            "GMT",
            "GMT0",
            "Greenwich",
            "Universal",
            "Zulu",
        ];
        if utc.iter().any(|utc| utc.eq_ignore_ascii_case(bare)) {
            return Some(Self::UTC);
        }
        let offset = ["UTC", "GMT", "UT"]
            .iter()
            .find_map(|prefix| bare.strip_prefix(prefix));
        if let Some(minutes) = offset_minutes(offset.unwrap_or(bare)) {
            // POSIX counts the other way.
            return Self::from_offset(if name.starts_with("Etc/GMT") {
                -minutes
            } else {
                minutes
            });
        }
        let region: Tz = name
            .parse()
            .ok()
            .filter(|_| !matches!(name, "EST" | "MST" | "HST"))?;
        Some(Self(MAX_OFFSET_MINUTES + 1 + region as i16))
    }

    /// The zone that always has the offset that this one has at an instant, in whole minutes.
    pub fn fixed_at(self, instant: i64) -> Self {
        let minutes = (self.offset_seconds(instant) / 60) as i16;
        Self(minutes.clamp(-MAX_OFFSET_MINUTES, MAX_OFFSET_MINUTES))
    }

    /// The number under which a value holds its zone.
    pub fn id(self) -> i16 {
        self.0
    }

    pub fn from_id(id: i16) -> Self {
        Self(id)
    }

    #[inline]
    fn region(self) -> Option<Tz> {
        let position = usize::try_from(self.0 - MAX_OFFSET_MINUTES - 1).ok()?;
        TZ_VARIANTS.get(position).copied()
    }

    #[inline]
    pub fn fixed_offset_seconds(self) -> Option<i32> {
        (self.0 <= MAX_OFFSET_MINUTES).then(|| i32::from(self.0) * 60)
    }

    #[inline]
    pub fn offset_seconds(self, instant: i64) -> i32 {
        match self.region() {
            Some(region) => region_offset(region, instant.div_euclid(MICROS_PER_SECOND)),
            None => i32::from(self.0) * 60,
        }
    }

    #[inline]
    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(i64::from(self.offset_seconds(instant)) * MICROS_PER_SECOND)
    }

    /// A time that the clocks skip moves forward; one that they repeat is the earlier.
    #[inline]
    pub fn to_instant(self, local: i64) -> i64 {
        let by_offset_at = |near: i64| {
            local.saturating_sub(i64::from(self.offset_seconds(near)) * MICROS_PER_SECOND)
        };
        let before = by_offset_at(local.saturating_sub(MICROS_PER_DAY));
        if self.to_local(before) == local {
            return before;
        }
        let after = by_offset_at(local.saturating_add(MICROS_PER_DAY));
        if self.to_local(after) == local {
            after
        } else {
            before
        }
    }

    /// Whether the clocks skip this time.
    pub fn is_gap(self, local: i64) -> bool {
        self.to_local(self.to_instant(local)) != local
    }
}

fn region_offset(region: Tz, seconds: i64) -> i32 {
    let seconds = if seconds < END_OF_RULES {
        seconds
    } else {
        in_a_like_year(seconds)
    };
    let instant = DateTime::from_timestamp(seconds, 0).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
    region
        .offset_from_utc_datetime(&instant.naive_utc())
        .fix()
        .local_minus_utc()
}

/// The same moment of a listed year whose days fall on the same weekdays from March on, which is
/// when clocks change.
fn in_a_like_year(seconds: i64) -> i64 {
    use super::calendar::{civil_from_days, days_from_civil};
    let seconds = END_OF_RULES + (seconds - END_OF_RULES) % (DAYS_PER_ERA * 86_400);
    let march = |year| days_from_civil(year, 3, 1);
    let own = march(civil_from_days(seconds / 86_400).0);
    let mut shifts = (LAST_CYCLE_YEAR..).map(|year| own - march(year));
    seconds - shifts.find(|days| days % 7 == 0).unwrap_or(0) * 86_400
}

/// `+5`, `-08`, `+05:30` or `+0530`.
fn offset_minutes(text: &str) -> Option<i32> {
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "00"),
    };
    let number = |part: &str| {
        let is_plain = part.len() <= 2 && part.bytes().all(|byte| byte.is_ascii_digit());
        part.parse::<i32>()
            .ok()
            .filter(|number| is_plain && *number < 60)
    };
    let minutes = number(hours)? * 60 + number(minutes)?;
    Some(if text.starts_with('-') {
        -minutes
    } else {
        minutes
    })
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, minutes) = (if self.0 < 0 { '-' } else { '+' }, self.0.abs());
        match self.region() {
            Some(region) => f.write_str(region.name()),
            None if minutes == 0 => f.write_str("UTC"),
            None => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_found_at_its_number() {
        for region in TZ_VARIANTS {
            assert_eq!(TZ_VARIANTS[region as usize], region);
        }
    }
}
