//! What happens to a statement. Every protocol comes in through a [`Session`].
//!
//! The path of a query:
//!
//! 1. [`parse`] makes a [`Statement`], on the caller's thread.
//! 2. [`Session::execute`] checks the transaction's state, waits for the statement's turn and moves
//!    to the query runtime.
//! 3. The query's tables are resolved concurrently, each to one snapshot.
//! 4. The query is planned, optimized and started, and comes back as [`Rows`].
//! 5. Batches cross back through a short queue, so a slow client slows the query, and dropping the
//!    rows stops it.

mod access;
mod cluster;
mod ddl;
mod engine;
mod files;
pub mod ingest;
mod maintenance;
mod pg_catalog;
mod pipeline;
mod queries;
mod rows;
mod run;
mod running;
mod session;
mod system;
mod temporary;
mod write;

pub use access::Access;
pub use cluster::nodes::{NodeInfo, NodeState, WorkerLoad};
pub use cluster::worker::Worker;
pub use datafusion::common::{ScalarValue, TableReference};
pub use engine::Engine;
pub use maintenance::MaintenanceStats;
pub use queries::{
    Metric, MetricUnit, PlanNode, Queries, QueryHandle, QueryInfo, QueryState, Stats,
};
pub use rows::{Progress, Rows};
pub use sandbar_sql_ext::pg::{PgType, postgres_type};
pub use sandbar_sql_ext::{
    Load, Parsed, Show, Statement, Type, Zone, Zoned, ends_statement, parse, pg, postgres,
    type_text,
};
pub use session::{
    Carried, Client, Description, Outcome, Session, SessionOptions, TransactionStatus,
};
