//! Reads of small tables in memory, whose storage requests are counted.

mod counting_store;
pub(super) mod fixture;
mod large_files;
mod pruning;
mod reading;
mod requests;
