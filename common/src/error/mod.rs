//! The one error type. An error gets its [`ErrorCode`] where it arises and keeps it on the way
//! through DataFusion.

mod classify;
mod code;
mod wording;

use std::fmt;

pub use code::{ErrorCode, ErrorKind, GrpcStatus};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure as a client sees it: `TABLE_NOT_FOUND: Table 'delta.s.t' does not exist`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: ErrorCode,
    message: String,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The message without the code's name.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Says what was being done, and keeps the code.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{context}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code.name(), self.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`]: `error!(TableNotFound, "Table '{name}' does not exist")`.
#[macro_export]
macro_rules! error {
    ($code:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorCode::$code, format!($($format)+))
    };
}

/// Returns early with an [`Error`], converted to the function's error type.
#[macro_export]
macro_rules! bail {
    ($code:ident, $($format:tt)+) => {
        return Err($crate::error!($code, $($format)+).into())
    };
}
