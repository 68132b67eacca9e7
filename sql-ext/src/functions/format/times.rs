//! Dates and times in `format`: their plain text, and the conversions after `%t`.

use std::fmt::Write;

use sandbar_common::{Result, bail};

use super::specifier::invalid;
use crate::functions::datetime::pattern::{Pattern, write_offset};
use crate::types::Zone;
use crate::types::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::types::text::{write_date, write_time};

/// A date, a time of day or both, in microseconds since 1970, and maybe a zone.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub micros: i64,
    pub has_date: bool,
    pub has_time: bool,
    pub zone: Option<Zone>,
}

impl Moment {
    /// As the classes of `java.time` write themselves, leaving out seconds that are zero.
    pub fn write(&self, out: &mut String) {
        let local = self
            .zone
            .map_or(self.micros, |zone| zone.to_local(self.micros));
        if self.has_date {
            write_date(out, local.div_euclid(MICROS_PER_DAY) as i32);
            out.extend(self.has_time.then_some('T'));
        }
        if self.has_time {
            let precision = [(MICROS_PER_SECOND, 0), (1000, 3)]
                .into_iter()
                .find(|(unit, _)| local % unit == 0);
            write_time(
                out,
                local.rem_euclid(MICROS_PER_DAY),
                precision.map_or(6, |(_, digits)| digits),
            );
            if local % (60 * MICROS_PER_SECOND) == 0 {
                out.truncate(out.len() - ":00".len());
            }
        }
        let Some(zone) = self.zone else { return };
        let offset = i64::from(zone.offset_seconds(self.micros));
        match offset {
            0 => out.push('Z'),
            _ => write_offset(out, offset, true),
        }
        if offset % 60 != 0 {
            let _ = write!(out, ":{:02}", offset.abs() % 60);
        }
        if !zone.to_string().starts_with(['+', '-']) {
            let _ = write!(out, "[{zone}]");
        }
    }
}

pub(super) fn write(out: &mut String, field: char, moment: &Moment) -> Result<()> {
    let is_present = match field {
        _ if "HIklMSLNpRTr".contains(field) => moment.has_time,
        _ if "BbhAaCYyjmdeDF".contains(field) => moment.has_date,
        'z' | 'Z' | 's' | 'Q' | 'c' => moment.zone.is_some(),
        _ => false,
    };
    if !is_present {
        return Err(invalid(&format!(
            "%t{field} is not a field of its argument"
        )));
    }
    match field {
        's' => _ = write!(out, "{}", moment.micros.div_euclid(MICROS_PER_SECOND)),
        'Q' => _ = write!(out, "{}", moment.micros.div_euclid(1000)),
        'N' => {
            _ = write!(
                out,
                "{:09}",
                moment.micros.rem_euclid(MICROS_PER_SECOND) * 1000
            )
        }
        _ => Pattern::joda(joda_pattern(field)?, 0)?.print(
            out,
            moment.micros,
            moment.zone.unwrap_or(Zone::UTC),
        )?,
    }
    if field == 'p' {
        out.make_ascii_lowercase();
    }
    Ok(())
}

fn joda_pattern(field: char) -> Result<&'static str> {
    Ok(match field {
        'H' => "HH",
        'I' => "hh",
        'k' => "H",
        'l' => "h",
        'M' => "mm",
        'S' => "ss",
        'L' => "SSS",
        'p' => "a",
        'R' => "HH:mm",
        'T' => "HH:mm:ss",
        'r' => "hh:mm:ss a",
        'B' => "MMMM",
        'b' | 'h' => "MMM",
        'A' => "EEEE",
        'a' => "EEE",
        'C' => "CC",
        'Y' => "YYYY",
        'y' => "yy",
        'j' => "DDD",
        'm' => "MM",
        'd' => "dd",
        'e' => "d",
        'D' => "MM/dd/yy",
        'F' => "YYYY-MM-dd",
        'z' => "Z",
        'Z' => "z",
        'c' => "EEE MMM dd HH:mm:ss z YYYY",
        _ => bail!(Internal, "%t{field} has no pattern"),
    })
}
