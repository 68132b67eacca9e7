//! How a request can fail, and how the client is told.

use arrow::error::ArrowError;
use pgwire::messages::response::ErrorResponse;
use sandbar_common::Error;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

// Faults in the use of the protocol, which Trino has no names for.
pub const PROTOCOL_VIOLATION: &str = "08P01";
pub const INVALID_ENCODING: &str = "22021";
pub const UNKNOWN_STATEMENT: &str = "26000";
pub const UNKNOWN_PORTAL: &str = "34000";
pub const DUPLICATE_PORTAL: &str = "42P03";
pub const DUPLICATE_STATEMENT: &str = "42P05";
pub const LIMIT_EXCEEDED: &str = "54000";
pub const PORTAL_ALREADY_RUN: &str = "55000";

#[derive(Debug)]
pub enum Failure {
    Refused {
        sqlstate: &'static str,
        message: String,
    },
    Disconnected,
}

impl Failure {
    pub fn new(sqlstate: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Refused { sqlstate, message }
    }

    /// `severity` is `ERROR`, or `FATAL` if the connection is about to close.
    pub fn response(&self, severity: &str) -> Option<ErrorResponse> {
        let Self::Refused { sqlstate, message } = self else {
            return None;
        };
        Some(ErrorResponse::new(vec![
            (b'S', severity.to_owned()),
            (b'V', severity.to_owned()),
            (b'C', (*sqlstate).to_owned()),
            (b'M', without_nul(message)),
        ]))
    }
}

/// A NUL would end the protocol's string early, and what follows would be read as other fields.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.code().sqlstate(), error.to_string())
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Error::from(error).into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Self {
        Self::Disconnected
    }
}
