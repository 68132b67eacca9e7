//! Names such as `EST` and `Eastern Standard Time`.
//!
//! Java takes these from its locale data, which differs from the time zone database. So only the
//! zones listed here have names, and any other is refused.

use sandbar_common::{Result, bail};

use crate::types::Zone;

struct Names {
    zones: &'static [&'static str],
    standard_offset_minutes: i32,
    /// Short and full names, for standard time and then for one hour later.
    names: &'static [[&'static str; 2]],
}

#[rustfmt::skip]
const NAMES: [Names; 12] = [
    Names { zones: &["UTC"], standard_offset_minutes: 0,
        names: &[["UTC", "Coordinated Universal Time"]] },
    Names { zones: &["America/New_York", "America/Toronto", "US/Eastern"], standard_offset_minutes: -300,
        names: &[["EST", "Eastern Standard Time"], ["EDT", "Eastern Daylight Time"]] },
    Names { zones: &["America/Chicago", "US/Central"], standard_offset_minutes: -360,
        names: &[["CST", "Central Standard Time"], ["CDT", "Central Daylight Time"]] },
    Names { zones: &["America/Denver", "America/Phoenix", "US/Mountain"], standard_offset_minutes: -420,
        names: &[["MST", "Mountain Standard Time"], ["MDT", "Mountain Daylight Time"]] },
    Names { zones: &["America/Los_Angeles", "America/Vancouver", "US/Pacific"], standard_offset_minutes: -480,
        names: &[["PST", "Pacific Standard Time"], ["PDT", "Pacific Daylight Time"]] },
    Names { zones: &["Europe/London"], standard_offset_minutes: 0,
        names: &[["GMT", "Greenwich Mean Time"], ["BST", "British Summer Time"]] },
    Names {
        zones: &[
            "Europe/Amsterdam", "Europe/Berlin", "Europe/Brussels", "Europe/Madrid", "Europe/Paris",
            "Europe/Rome", "Europe/Stockholm", "Europe/Vienna", "Europe/Warsaw", "Europe/Zurich",
        ],
        standard_offset_minutes: 60,
        names: &[["CET", "Central European Standard Time"], ["CEST", "Central European Summer Time"]] },
    Names { zones: &["Asia/Kolkata", "Asia/Calcutta"], standard_offset_minutes: 330,
        names: &[["IST", "India Standard Time"]] },
    Names { zones: &["Asia/Shanghai"], standard_offset_minutes: 480,
        names: &[["CST", "China Standard Time"]] },
    Names { zones: &["Asia/Singapore"], standard_offset_minutes: 480,
        names: &[["SGT", "Singapore Standard Time"]] },
    Names { zones: &["Asia/Tokyo"], standard_offset_minutes: 540,
        names: &[["JST", "Japan Standard Time"]] },
    Names { zones: &["Australia/Melbourne", "Australia/Sydney"], standard_offset_minutes: 600,
        names: &[["AEST", "Australian Eastern Standard Time"], ["AEDT", "Australian Eastern Daylight Time"]] },
];

/// The only names that Joda-Time parses.
pub(super) const PARSED_NAMES: [(&str, &str); 11] = [
    ("UTC", "UTC"),
    ("UT", "UTC"),
    ("GMT", "UTC"),
    ("EST", "America/New_York"),
    ("EDT", "America/New_York"),
    ("CST", "America/Chicago"),
    ("CDT", "America/Chicago"),
    ("MST", "America/Denver"),
    ("MDT", "America/Denver"),
    ("PST", "America/Los_Angeles"),
    ("PDT", "America/Los_Angeles"),
];

pub(super) fn zone_name(zone: Zone, instant: i64, is_full: bool) -> Result<String> {
    let id = zone.to_string();
    if id.starts_with(['+', '-']) {
        return Ok(id);
    }
    let known = NAMES
        .iter()
        .find(|known| known.zones.contains(&id.as_str()));
    let names = known.and_then(|known| {
        match zone.offset_seconds(instant) - known.standard_offset_minutes * 60 {
            0 => known.names.first(),
            3600 => known.names.get(1),
            _ => None,
        }
    });
    match names {
        Some(names) => Ok(names[usize::from(is_full)].to_owned()),
        None => bail!(
            NotSupported,
            "Printing the name of the time zone {id} is not supported; print its offset or its id"
        ),
    }
}
