//! The scan: from a query's columns and filters to batches of rows.
//!
//! [`provider`] prunes files while the query is planned. At run time the partitions of an
//! [`exec::DeltaScanExec`] share one [`queue`] of work, so none idles while another has a backlog.
//! A row group that is wholly cached is split into slices; any other is read in a task of its own
//! ([`load`]). Either way filters run first, and only the rows left are built ([`selection`]).
//!
//! In a cluster each worker runs a [`share`] of the scan, which reaches it in its [`wire`] form.

pub(super) mod estimates;
mod exec;
mod file;
mod for_writes;
mod load;
mod metrics;
mod plan;
mod provider;
mod queue;
mod selection;
mod share;
mod share_bounds;
mod value_cuts;
mod wire;
mod worker;

pub use estimates::estimate_scan;
pub(super) use exec::DeltaScanExec;
pub use for_writes::ROW_ID_COLUMN;
pub(super) use for_writes::{FilesRead, read_columns, read_files};
pub(super) use load::reading_once;
pub use metrics::ScanProgress;
pub use provider::HIDDEN_COLUMNS;
pub(super) use provider::{DeltaProvider, ScanColumn};
pub use share::{scanned_bytes, scanned_rows, split_scan, with_filter};
pub use share_bounds::{contested_ranges, share_bounds};
pub(super) use wire::ScanMessage;
