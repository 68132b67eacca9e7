//! Gives a code and a plain message to the errors that DataFusion and Arrow raise themselves.

use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;

use super::wording::{plain, sql_types};
use super::{Error, ErrorCode};
use crate::error;
use crate::names::near_miss;

const WIRE_MARK: &str = "sandbar-error:";

/// DataFusion tells these faults apart only by their wording. The first match decides.
const PHRASES: &[(&str, ErrorCode)] = &[
    (
        "subquery returned more than one row",
        ErrorCode::SubqueryMultipleRows,
    ),
    (
        "names given as column alias",
        ErrorCode::MismatchedColumnAliases,
    ),
    (
        "Order by column out of bounds",
        ErrorCode::InvalidColumnReference,
    ),
    (
        "Order by index starts at 1",
        ErrorCode::InvalidColumnReference,
    ),
    (
        "Cannot find column with position",
        ErrorCode::InvalidColumnReference,
    ),
    ("Invalid function", ErrorCode::FunctionNotFound),
    (
        "must appear in the GROUP BY",
        ErrorCode::ExpressionNotAggregate,
    ),
    ("not found in struct", ErrorCode::ColumnNotFound),
    ("Invalid qualifier", ErrorCode::TableNotFound),
    ("require unique expression names", ErrorCode::AmbiguousName),
    ("coerce", ErrorCode::TypeMismatch),
    ("Unary operator", ErrorCode::TypeMismatch),
    ("Cannot infer common", ErrorCode::TypeMismatch),
    ("Cannot get result type", ErrorCode::TypeMismatch),
    ("Cannot automatically convert", ErrorCode::TypeMismatch),
    ("non-boolean predicate", ErrorCode::TypeMismatch),
    ("Incompatible inputs", ErrorCode::TypeMismatch),
    ("different number of columns", ErrorCode::TypeMismatch),
];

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
        use DataFusionError::*;
        if let Some(ours) = Error::find_in(&error) {
            return ours.clone();
        }
        match error.find_root() {
            ArrowError(arrow, _) => from_arrow(arrow),
            SchemaError(schema, _) => from_schema(schema),
            Execution(message) if let Some(ours) = Error::from_wire(message) => ours,
            Plan(message) | Execution(message) => from_message(message),
            NotImplemented(message) => unsupported(message),
            SQL(parser, _) => match parser.as_ref() {
                ParserError::ParserError(message) => error!(SyntaxError, "{message}"),
                other => error!(SyntaxError, "{other}"),
            },
            ResourcesExhausted(message) => error!(
                ExceededMemoryLimit,
                "Query exceeded the memory limit: {message}"
            ),
            root @ (IoError(_) | ObjectStore(_)) => error!(FilesystemError, "{}", root.message()),
            ParquetError(parquet) => error!(BadData, "{parquet}"),
            // Such as a faulty regular expression.
            External(other) => from_message(&other.to_string()),
            Internal(message) => Error::new(ErrorCode::Internal, plain(message)),
            root => error!(Internal, "{}", root.message()),
        }
    }
}

impl Error {
    /// The form in which an error keeps its code on the way from one node to another.
    pub fn for_wire(&self) -> DataFusionError {
        let (code, message) = (self.code(), self.message());
        DataFusionError::Execution(format!("{WIRE_MARK}{code:?} {message}"))
    }

    fn from_wire(text: &str) -> Option<Self> {
        let (name, message) = text.strip_prefix(WIRE_MARK)?.split_once(' ')?;
        let mut codes = ErrorCode::ALL.iter();
        let code = codes.find(|code| format!("{code:?}") == name)?;
        Some(Self::new(*code, message))
    }

    /// Our own error, if a library has wrapped one.
    pub fn find_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
        std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref())
    }
}

fn from_message(message: &str) -> Error {
    let message = message.trim_start_matches("Execution error: ");
    // What surrounds the call is a dump of the function's signature.
    if let Some((_, rest)) = message.split_once("given name and argument types '")
        && let Some((call, _)) = rest.split_once("'.")
    {
        return error!(
            FunctionNotFound,
            "Unexpected parameters in {}",
            sql_types(call)
        );
    }
    if let Some((_, rest)) = message.split_once("While expanding wildcard, column \"")
        && let Some((column, _)) = rest.split_once("\" must appear")
    {
        return error!(
            ExpressionNotAggregate,
            "'{}' must be an aggregate expression or appear in GROUP BY clause",
            as_written(column)
        );
    }
    if message.starts_with("For SELECT DISTINCT") {
        return error!(
            ExpressionNotInDistinct,
            "For SELECT DISTINCT, ORDER BY expressions must appear in select list"
        );
    }
    let known = PHRASES.iter().find(|(phrase, _)| message.contains(phrase));
    Error::new(
        known.map_or(ErrorCode::GenericUserError, |(_, code)| *code),
        plain(message),
    )
}

/// Without the name that we gave a relation that has none.
fn as_written(column: &str) -> &str {
    match column.split_once('.') {
        Some((table, name)) if table.starts_with('$') => name,
        _ => column,
    }
}

/// The physical planner dumps an expression that the optimizer could not plan away.
fn unsupported(message: &str) -> Error {
    let what = match message.split_once("does not support logical expression ") {
        None => return Error::new(ErrorCode::NotSupported, plain(message)),
        Some((_, dump)) if dump.starts_with("WindowFunction") => "A window function",
        Some((_, dump)) if dump.starts_with("AggregateFunction") => "An aggregate function",
        Some((_, dump)) if dump.starts_with("OuterReference") => "A column of an outer query",
        Some((_, dump)) if dump.contains("subquery") => "A subquery",
        Some(_) => "This expression",
    };
    error!(NotSupported, "{what} is not supported in this position")
}

fn from_schema(error: &SchemaError) -> Error {
    let ambiguous = |name: &str| error!(AmbiguousName, "Column '{name}' is ambiguous");
    match error {
        SchemaError::FieldNotFound {
            field,
            valid_fields,
        } => {
            let hint = near_miss(&field.name, valid_fields.iter().map(Column::name))
                .map(|name| format!(". Did you mean '{name}'?"));
            let (name, hint) = (field.flat_name(), hint.unwrap_or_default());
            error!(ColumnNotFound, "Column '{name}' cannot be resolved{hint}")
        }
        SchemaError::AmbiguousReference { field } => ambiguous(&field.name),
        SchemaError::DuplicateUnqualifiedField { name } => ambiguous(name),
        SchemaError::DuplicateQualifiedField { qualifier, .. } => error!(
            AmbiguousName,
            "Table name '{qualifier}' is used more than once. Give each an alias"
        ),
    }
}

fn from_arrow(error: &ArrowError) -> Error {
    use ArrowError::*;
    let (code, message) = match error {
        DivideByZero => (ErrorCode::DivisionByZero, "Division by zero"),
        ArithmeticOverflow(message) => (ErrorCode::NumericValueOutOfRange, message.as_str()),
        CastError(message) if message.starts_with("Can't cast value") => {
            (ErrorCode::NumericValueOutOfRange, message.as_str())
        }
        CastError(message) | ParseError(message) => (ErrorCode::InvalidCastArgument, &**message),
        NotYetImplemented(message) => (ErrorCode::NotSupported, message.as_str()),
        InvalidArgumentError(message) if message.contains("to store in a Decimal") => {
            (ErrorCode::NumericValueOutOfRange, message.as_str())
        }
        InvalidArgumentError(message) | ComputeError(message) => return from_message(message),
        other => return from_message(&other.to_string()),
    };
    Error::new(code, plain(message))
}
