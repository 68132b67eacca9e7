//! What every Sandbar crate shares: errors with their codes, names and settings.

mod error;
pub mod names;
mod rendezvous;
pub mod settings;

pub use error::{Error, ErrorCode, ErrorKind, GrpcStatus, Result};
pub use names::TableName;
pub use rendezvous::Rendezvous;
