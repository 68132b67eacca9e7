//! What a cluster needs of tables: a scan split among workers, and scans and writers as bytes.
//!
//! A worker never reads a log or asks a metastore for a name. The coordinator and its workers are
//! the same build, so none of this is a stored format.

mod files;
mod table;

use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use sandbar_common::{Error, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use super::scan::{
    contested_ranges, scanned_bytes, scanned_rows, share_bounds, split_scan, with_filter,
};
pub(super) use files::FileMessage;
pub(super) use table::RemoteTable;

use super::scan::{DeltaScanExec, ScanMessage};
use super::write::{FileWriterExec, WriterMessage};
use crate::Catalogs;

/// Carries a scan's filters and runtime filters.
pub trait Expressions {
    fn encode(&self, expr: &PhysicalExprRef) -> Result<Vec<u8>>;

    fn decode(&self, bytes: &[u8], schema: &Schema) -> Result<PhysicalExprRef>;
}

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Box<ScanMessage>),
    Writer(Box<WriterMessage>),
}

/// Whether this is the operator that writes the rows of all its input's partitions to data files.
pub fn is_file_writer(plan: &dyn ExecutionPlan) -> bool {
    plan.downcast_ref::<FileWriterExec>().is_some()
}

/// `None` for an operator that is not a scan or a file writer. Fails for a temporary table's.
pub fn encode(plan: &dyn ExecutionPlan, expressions: &dyn Expressions) -> Result<Option<Vec<u8>>> {
    let node = if let Some(scan) = plan.downcast_ref::<DeltaScanExec>() {
        Node::Scan(Box::new(ScanMessage::of(scan, expressions)?))
    } else if let Some(writer) = plan.downcast_ref::<FileWriterExec>() {
        Node::Writer(Box::new(WriterMessage::of(writer)?))
    } else {
        return Ok(None);
    };
    Ok(Some(to_bytes(&node)?))
}

/// Contacts no store and no metastore.
pub fn decode(
    bytes: &[u8],
    inputs: &[Arc<dyn ExecutionPlan>],
    catalogs: &Catalogs,
    expressions: &dyn Expressions,
) -> Result<Arc<dyn ExecutionPlan>> {
    match (from_bytes::<Node>(bytes)?, inputs) {
        (Node::Scan(scan), []) => Ok(Arc::new(scan.into_scan(catalogs, expressions)?)),
        (Node::Writer(writer), [rows]) => {
            Ok(Arc::new(writer.into_writer(Arc::clone(rows), catalogs)?))
        }
        _ => Err(damaged("an operator has the wrong number of inputs").into()),
    }
}

pub(super) fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    postcard::to_extend(value, Vec::new()).map_err(unencodable)
}

pub(super) fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(damaged)
}

pub(super) fn unencodable(cause: impl Display) -> Error {
    error!(Internal, "Cannot encode a plan: {cause}")
}

pub(super) fn damaged(cause: impl Display) -> Error {
    error!(Internal, "Cannot decode what another node sent: {cause}")
}
