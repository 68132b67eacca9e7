//! Lands JSON messages in a table, through the write path that statements take.
//!
//! A [`Decoder`] makes [`Rows`] of messages. An [`Append`] holds them to the table's rules, streams
//! them into files, and commits those with the application versions that say how far it has come.
//! Each step sets the messages aside that it cannot take, and goes on with the others.

mod append;
mod decoder;
mod growth;
mod rows;
mod rules;
mod table;

pub use crate::files::json::{Computed, Member, Messages, read_members, unquoted};
pub use append::{Advance, Append};
pub use decoder::Decoder;
pub use growth::Growth;
pub use rows::Rows;
pub use table::{Place, Table, Version};
