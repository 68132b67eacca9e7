//! Gives a code to the errors that DataFusion and Arrow raise themselves.

use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};

use super::{Error, ErrorCode};

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = Error::find_in(&error) {
            return ours.clone();
        }
        let root = error.find_root();
        let code = match root {
            DataFusionError::ArrowError(arrow, _) => arrow_code(arrow),
            DataFusionError::SchemaError(schema, _) => match **schema {
                SchemaError::FieldNotFound { .. } => ErrorCode::ColumnNotFound,
                _ => ErrorCode::AmbiguousName,
            },
            DataFusionError::SQL(..) => ErrorCode::SyntaxError,
            DataFusionError::NotImplemented(_) => ErrorCode::NotSupported,
            DataFusionError::Plan(_) | DataFusionError::Execution(_) => ErrorCode::GenericUserError,
            DataFusionError::ResourcesExhausted(_) => ErrorCode::ExceededMemoryLimit,
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => {
                ErrorCode::FilesystemError
            }
            _ => ErrorCode::Internal,
        };
        Error::new(code, root.message())
    }
}

impl Error {
    /// Our own error, if a library has wrapped one.
    pub fn find_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
        std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref())
    }
}

fn arrow_code(error: &ArrowError) -> ErrorCode {
    match error {
        ArrowError::DivideByZero => ErrorCode::DivisionByZero,
        ArrowError::ArithmeticOverflow(_) => ErrorCode::NumericValueOutOfRange,
        ArrowError::CastError(_) | ArrowError::ParseError(_) => ErrorCode::InvalidCastArgument,
        ArrowError::NotYetImplemented(_) => ErrorCode::NotSupported,
        _ => ErrorCode::GenericUserError,
    }
}
