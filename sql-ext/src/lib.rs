//! What a statement means. Nothing here does I/O.
//!
//! 1. [`parse`] turns text into [`Statement`]s. It checks a [`Query`] against the syntax that we
//!    run, and lifts out the [`Relation`]s that the query reads.
//! 2. The engine finds a [`Source`] for each relation.
//! 3. [`Query::plan`] makes the logical plan, in which every expression has its Trino type.

pub mod ddl;
mod dialect;
pub mod dml;
mod functions;
mod like;
pub mod loading;
mod maintenance;
mod parser;
mod planner;
pub mod postgres;
mod query;
mod rewrite;
mod semantics;
mod statement;
pub mod stored;
pub mod time;
mod types;
mod walk;
pub mod wire;

pub use functions::{FunctionSummary, listing as list_functions};
pub use like::LikePattern;
pub use maintenance::{FileFilter, Maintenance, MaintenanceAction};
pub use parser::{Load, TEMPORARY_SCHEMA, UPLOADED_TABLE, ends_statement, parse, parse_table_name};
pub use planner::{Source, infer_parameter_types};
pub use query::{Argument, Constant, Invocation, Query, Relation, TimeTravel};
pub use semantics::{Session, can_fail, configure, guard_conditions};
pub use statement::{Parsed, Show, Statement};
pub use types::{RowField, Type, Zone, Zoned, pg, text as type_text};
