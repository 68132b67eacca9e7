//! Reading Parquet data files as a table's columns.

mod bloom;
mod calendar;
mod conform;
mod decoder;
mod file_bytes;
mod flat;
mod footer;
mod metadata;
mod page_index;
mod zones;

pub(super) use bloom::{BloomFilter, BloomSource};
pub use calendar::Calendars;
pub(super) use decoder::{BlockDecoder, WantedColumn};
pub(super) use file_bytes::FileBytes;
pub(super) use footer::Footer;
pub use metadata::read_metadata;
pub(super) use page_index::without_unsound_index;
