//! The types of values, parsed as Trino writes them.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

pub(super) trait Value: Sized {
    /// The error says what is wrong with the text.
    fn parse(text: &str) -> Result<Self, String>;

    /// The value of a key that is not set and has no default.
    fn unset() -> Option<Self> {
        None
    }
}

/// Whether `text` is `word`, in any case and with `-` for `_`.
pub(super) fn is_word(text: &str, word: &str) -> bool {
    let plain = |text: &str| text.replace('-', "_").to_ascii_lowercase();
    plain(text) == plain(word)
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn unset() -> Option<Self> {
        Some(None)
    }
}

impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim);
        items
            .filter(|item| !item.is_empty())
            .map(T::parse)
            .collect()
    }

    fn unset() -> Option<Self> {
        Some(Vec::new())
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("the value is empty".to_owned());
        }
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        String::parse(text).map(Self::from)
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        let parsed = text.to_ascii_lowercase().parse();
        parsed.map_err(|_| format!("'{text}' is not true or false"))
    }
}

macro_rules! integers {
    ($($type:ty: $expected:literal,)+) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("'{text}' is not {}", $expected))
            }
        }
    )+};
}

integers! {
    u16: "a port from 0 to 65535",
    usize: "a whole number",
    NonZeroUsize: "a whole number above 0",
}

/// A number and a unit, such as `1.5 GB`, as a count of the smallest unit.
fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit = unit.trim_start();
    let (_, scale) = units
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    let count = (number.parse::<f64>().ok()? * *scale as f64).round();
    (count < u64::MAX as f64).then_some(count as u64)
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        const SECOND: u64 = 1_000_000_000;
        let units = [
            ("ns", 1),
            ("us", 1_000),
            ("ms", 1_000_000),
            ("s", SECOND),
            ("m", 60 * SECOND),
            ("h", 3_600 * SECOND),
            ("d", 86_400 * SECOND),
        ];
        quantity(text, &units).map(Self::from_nanos).ok_or_else(|| {
            format!("'{text}' is not a duration such as 30s (units: ns, us, ms, s, m, h, d)")
        })
    }
}

/// A number of bytes. As in Trino, `1kB` is 1024 of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataSize(pub u64);

impl Value for DataSize {
    fn parse(text: &str) -> Result<Self, String> {
        let units = [
            ("B", 1),
            ("kB", 1 << 10),
            ("MB", 1 << 20),
            ("GB", 1 << 30),
            ("TB", 1 << 40),
            ("PB", 1 << 50),
        ];
        quantity(text, &units).map(Self).ok_or_else(|| {
            format!("'{text}' is not a size such as 64MB (units: B, kB, MB, GB, TB, PB)")
        })
    }
}

/// A duration as settings spell it, or else what is wrong with the text.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    Value::parse(text.trim())
}

/// A size as settings spell it, or else what is wrong with the text.
pub fn parse_data_size(text: &str) -> Result<DataSize, String> {
    Value::parse(text.trim())
}

/// A share from 0 to 100, with or without `%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub(super) f64);

impl Percent {
    pub fn of(self, whole: u64) -> u64 {
        (whole as f64 * self.0 / 100.0) as u64
    }
}

impl Value for Percent {
    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%').unwrap_or(text).trim_end().parse() {
            Ok(share @ 0.0..=100.0) => Ok(Self(share)),
            _ => Err(format!("'{text}' is not a percentage from 0 to 100")),
        }
    }
}

/// An amount of memory: a size, or a share of the machine's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Memory {
    Size(DataSize),
    Share(Percent),
}

impl Memory {
    pub fn bytes(self, machine: u64) -> u64 {
        match self {
            Self::Size(size) => size.0,
            Self::Share(share) => share.of(machine),
        }
    }
}

impl Value for Memory {
    fn parse(text: &str) -> Result<Self, String> {
        if text.ends_with('%') {
            Percent::parse(text).map(Self::Share)
        } else {
            DataSize::parse(text).map(Self::Size)
        }
    }
}

/// Text that must stay out of logs and errors. It has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Value for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        String::parse(text).map(Self)
    }
}
