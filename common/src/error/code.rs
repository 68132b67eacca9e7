//! The table of error codes: Trino's name, who is at fault, SQLSTATE and gRPC status.

/// Who or what is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    User,
    Resources,
    /// Storage, a metastore or a table's own files.
    External,
    /// A bug of ours.
    Internal,
}

/// The gRPC status codes that we use, with their numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrpcStatus {
    Cancelled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
    Unauthenticated = 16,
}

macro_rules! error_codes {
    ($($code:ident $name:literal $kind:ident $sqlstate:literal $grpc:ident;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorCode {
            $($code,)+
        }

        impl ErrorCode {
            pub(super) const ALL: &[Self] = &[$(Self::$code,)+];

            /// The name that Trino gives this error.
            pub fn name(self) -> &'static str {
                match self { $(Self::$code => $name,)+ }
            }

            pub fn kind(self) -> ErrorKind {
                match self { $(Self::$code => ErrorKind::$kind,)+ }
            }

            pub fn sqlstate(self) -> &'static str {
                match self { $(Self::$code => $sqlstate,)+ }
            }

            pub fn grpc_status(self) -> GrpcStatus {
                match self { $(Self::$code => GrpcStatus::$grpc,)+ }
            }
        }
    };
}

error_codes! {
    GenericUserError         "GENERIC_USER_ERROR"          User      "42000" InvalidArgument;
    SyntaxError              "SYNTAX_ERROR"                User      "42601" InvalidArgument;
    QueryTextTooLarge        "QUERY_TEXT_TOO_LARGE"        User      "54001" InvalidArgument;
    NotSupported             "NOT_SUPPORTED"               User      "0A000" Unimplemented;
    PermissionDenied         "PERMISSION_DENIED"           User      "42501" PermissionDenied;
    UserCanceled             "USER_CANCELED"               User      "57014" Cancelled;
    NotFound                 "NOT_FOUND"                   User      "42704" NotFound;
    CatalogNotFound          "CATALOG_NOT_FOUND"           User      "3D000" NotFound;
    SchemaNotFound           "SCHEMA_NOT_FOUND"            User      "3F000" NotFound;
    TableNotFound            "TABLE_NOT_FOUND"             User      "42P01" NotFound;
    ColumnNotFound           "COLUMN_NOT_FOUND"            User      "42703" InvalidArgument;
    FunctionNotFound         "FUNCTION_NOT_FOUND"          User      "42883" InvalidArgument;
    ProcedureNotFound        "PROCEDURE_NOT_FOUND"         User      "42883" NotFound;
    MissingCatalogName       "MISSING_CATALOG_NAME"        User      "3D000" InvalidArgument;
    MissingSchemaName        "MISSING_SCHEMA_NAME"         User      "3F000" InvalidArgument;
    AmbiguousName            "AMBIGUOUS_NAME"              User      "42702" InvalidArgument;
    SchemaAlreadyExists      "SCHEMA_ALREADY_EXISTS"       User      "42P06" AlreadyExists;
    TableAlreadyExists       "TABLE_ALREADY_EXISTS"        User      "42P07" AlreadyExists;
    SchemaNotEmpty           "SCHEMA_NOT_EMPTY"            User      "2BP01" FailedPrecondition;
    TypeMismatch             "TYPE_MISMATCH"               User      "42804" InvalidArgument;
    ExpressionNotConstant    "EXPRESSION_NOT_CONSTANT"     User      "42P10" InvalidArgument;
    ExpressionNotAggregate   "EXPRESSION_NOT_AGGREGATE"    User      "42803" InvalidArgument;
    ExpressionNotScalar      "EXPRESSION_NOT_SCALAR"       User      "42803" InvalidArgument;
    NestedAggregation        "NESTED_AGGREGATION"          User      "42803" InvalidArgument;
    NestedWindow             "NESTED_WINDOW"               User      "42P20" InvalidArgument;
    FunctionNotAggregate     "FUNCTION_NOT_AGGREGATE"      User      "42809" InvalidArgument;
    FunctionNotWindow        "FUNCTION_NOT_WINDOW"         User      "42809" InvalidArgument;
    MissingOver              "MISSING_OVER"                User      "42809" InvalidArgument;
    MissingOrderBy           "MISSING_ORDER_BY"            User      "42P20" InvalidArgument;
    InvalidOrderBy           "INVALID_ORDER_BY"            User      "42P20" InvalidArgument;
    InvalidColumnReference   "INVALID_COLUMN_REFERENCE"    User      "42P10" InvalidArgument;
    ExpressionNotInDistinct  "EXPRESSION_NOT_IN_DISTINCT"  User      "42P10" InvalidArgument;
    MismatchedColumnAliases  "MISMATCHED_COLUMN_ALIASES"   User      "42P10" InvalidArgument;
    DuplicateNamedQuery      "DUPLICATE_NAMED_QUERY"       User      "42712" InvalidArgument;
    TooManyGroupingSets      "TOO_MANY_GROUPING_SETS"      User      "54001" InvalidArgument;
    SubqueryMultipleRows     "SUBQUERY_MULTIPLE_ROWS"      User      "21000" InvalidArgument;
    InvalidWindowFrame       "INVALID_WINDOW_FRAME"        User      "42P20" InvalidArgument;
    InvalidWindowReference   "INVALID_WINDOW_REFERENCE"    User      "42P20" InvalidArgument;
    NullTreatmentNotAllowed  "NULL_TREATMENT_NOT_ALLOWED"  User      "42809" InvalidArgument;
    InvalidLiteral           "INVALID_LITERAL"             User      "22P02" InvalidArgument;
    InvalidArguments         "INVALID_ARGUMENTS"           User      "22023" InvalidArgument;
    InvalidFunctionArgument  "INVALID_FUNCTION_ARGUMENT"   User      "22023" InvalidArgument;
    InvalidProcedureArgument "INVALID_PROCEDURE_ARGUMENT"  User      "22023" InvalidArgument;
    InvalidAnalyzeProperty   "INVALID_ANALYZE_PROPERTY"    User      "22023" InvalidArgument;
    InvalidSchemaProperty    "INVALID_SCHEMA_PROPERTY"     User      "22023" InvalidArgument;
    InvalidSessionProperty   "INVALID_SESSION_PROPERTY"    User      "22023" InvalidArgument;
    InvalidParameterUsage    "INVALID_PARAMETER_USAGE"     User      "42P02" InvalidArgument;
    InvalidCastArgument      "INVALID_CAST_ARGUMENT"       User      "22P02" InvalidArgument;
    BadFile                  "BAD_FILE_FORMAT"             User      "22P04" InvalidArgument;
    BadMessage               "KAFKA_BAD_MESSAGE"           User      "22P04" InvalidArgument;
    DivisionByZero           "DIVISION_BY_ZERO"            User      "22012" InvalidArgument;
    NumericValueOutOfRange   "NUMERIC_VALUE_OUT_OF_RANGE"  User      "22003" InvalidArgument;
    InvalidLabel             "INVALID_LABEL"               User      "42601" InvalidArgument;
    InvalidPath              "INVALID_PATH"                User      "42601" InvalidArgument;
    PathEvaluation           "PATH_EVALUATION_ERROR"       User      "22000" InvalidArgument;
    JsonInputConversion      "JSON_INPUT_CONVERSION_ERROR" User      "22032" InvalidArgument;
    JsonOutputConversion     "JSON_OUTPUT_CONVERSION_ERROR" User     "22000" InvalidArgument;
    JsonValueResult          "JSON_VALUE_RESULT_ERROR"     User      "2203F" InvalidArgument;
    AutocommitWriteConflict  "AUTOCOMMIT_WRITE_CONFLICT"   User      "25001" FailedPrecondition;
    TransactionAborted       "TRANSACTION_ALREADY_ABORTED" User      "25P02" FailedPrecondition;
    AlreadyExists            "ALREADY_EXISTS"              User      "42710" AlreadyExists;
    ColumnAlreadyExists      "COLUMN_ALREADY_EXISTS"       User      "42701" AlreadyExists;
    DuplicateColumnName      "DUPLICATE_COLUMN_NAME"       User      "42701" InvalidArgument;
    MissingColumnName        "MISSING_COLUMN_NAME"         User      "42P16" InvalidArgument;
    ColumnTypeUnknown        "COLUMN_TYPE_UNKNOWN"         User      "42P16" InvalidArgument;
    InvalidTableProperty     "INVALID_TABLE_PROPERTY"      User      "22023" InvalidArgument;
    InvalidView              "INVALID_VIEW"                User      "42P17" FailedPrecondition;
    ViewIsStale              "VIEW_IS_STALE"               User      "42P17" FailedPrecondition;
    ViewIsRecursive          "VIEW_IS_RECURSIVE"           User      "42P19" FailedPrecondition;
    ConstraintViolation      "CONSTRAINT_VIOLATION"        User      "23514" InvalidArgument;
    MergeTargetRowMultipleMatches "MERGE_TARGET_ROW_MULTIPLE_MATCHES" User      "21000" InvalidArgument;
    ReadOnlyViolation        "READ_ONLY_VIOLATION"         User      "25006" FailedPrecondition;
    MultiCatalogWriteConflict "MULTI_CATALOG_WRITE_CONFLICT" User      "25001" FailedPrecondition;
    TransactionConflict      "TRANSACTION_CONFLICT"        User      "40001" Aborted;
    ConfigurationInvalid     "CONFIGURATION_INVALID"       User      "F0000" FailedPrecondition;
    AuthenticationFailed     "AUTHENTICATION_FAILED"       User      "28P01" Unauthenticated;
    TlsRequired              "TLS_REQUIRED"                User      "28000" Unauthenticated;
    ProtocolViolation        "PROTOCOL_VIOLATION"          User      "08P01" InvalidArgument;
    CursorNotFound           "CURSOR_NOT_FOUND"            User      "34000" NotFound;
    CursorAlreadyExists      "CURSOR_ALREADY_EXISTS"       User      "42P03" AlreadyExists;
    NotInTransaction         "NOT_IN_TRANSACTION"          User      "25P01" FailedPrecondition;
    UnknownTransaction       "UNKNOWN_TRANSACTION"         User      "25000" NotFound;
    InvalidRowFilter         "INVALID_ROW_FILTER"          User      "42501" FailedPrecondition;
    InvalidColumnMask        "INVALID_COLUMN_MASK"         User      "42501" FailedPrecondition;
    SavepointNotFound        "NOT_FOUND"                   User      "3B001" NotFound;
    NullViolation            "CONSTRAINT_VIOLATION"        User      "23502" InvalidArgument;
    AbandonedQuery           "ABANDONED_QUERY"             User      "57014" Cancelled;
    AdministrativelyKilled   "ADMINISTRATIVELY_KILLED"     User      "57014" Cancelled;
    QueryQueueFull           "QUERY_QUEUE_FULL"            Resources "53000" ResourceExhausted;
    TooManyConnections       "TOO_MANY_CONNECTIONS"        Resources "53300" ResourceExhausted;
    TooManyRequests          "TOO_MANY_REQUESTS_FAILED"    Resources "53400" ResourceExhausted;
    IdleTimeout              "IDLE_TIMEOUT"                Resources "57P05" Unavailable;
    ExceededTimeLimit        "EXCEEDED_TIME_LIMIT"         Resources "57014" DeadlineExceeded;
    ExceededSpillLimit       "EXCEEDED_SPILL_LIMIT"        Resources "53100" ResourceExhausted;
    ExceededMemoryLimit      "EXCEEDED_LOCAL_MEMORY_LIMIT" Resources "53200" ResourceExhausted;
    ExceededFunctionMemoryLimit "EXCEEDED_FUNCTION_MEMORY_LIMIT" Resources "54000" ResourceExhausted;
    ServerShuttingDown       "SERVER_SHUTTING_DOWN"        Resources "57P01" Unavailable;
    UnsupportedTableType     "UNSUPPORTED_TABLE_TYPE"      External  "42809" FailedPrecondition;
    MetastoreError           "HIVE_METASTORE_ERROR"        External  "58000" Unavailable;
    FilesystemError          "DELTA_LAKE_FILESYSTEM_ERROR" External  "58030" FailedPrecondition;
    InvalidTable             "DELTA_LAKE_INVALID_TABLE"    External  "XX001" FailedPrecondition;
    InvalidSchema            "DELTA_LAKE_INVALID_SCHEMA"   External  "42P16" InvalidArgument;
    CommitOutcomeUnknown     "DELTA_LAKE_BAD_WRITE"        External  "40003" Unknown;
    BadData                  "DELTA_LAKE_BAD_DATA"         External  "XX001" DataLoss;
    KafkaError               "KAFKA_CONSUMER_ERROR"        External  "58000" Unavailable;
    RemoteHostGone           "REMOTE_HOST_GONE"            External  "08006" Unavailable;
    RemoteTaskError          "REMOTE_TASK_ERROR"           External  "58000" FailedPrecondition;
    Internal                 "GENERIC_INTERNAL_ERROR"      Internal  "XX000" Internal;
}
