//! What every Sandbar crate shares: errors with their codes, names, settings and exact casts.

pub mod cast;
mod error;
pub mod names;
mod rendezvous;
pub mod settings;
mod turns;
pub mod watched;

pub use error::{Error, ErrorCode, ErrorKind, GrpcStatus, Result};
pub use names::TableName;
pub use rendezvous::Rendezvous;
pub use turns::take_turns;
