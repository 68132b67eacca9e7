//! Reading Parquet data files as a table's columns.

mod calendar;
mod conform;
mod decoder;
mod footer;
mod zones;

pub use calendar::Calendars;
pub(super) use decoder::{BlockDecoder, FileBytes, WantedColumn};
pub(super) use footer::Footer;
