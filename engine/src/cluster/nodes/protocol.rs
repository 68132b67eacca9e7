//! The two calls that a worker answers beside the library's, and what every call carries.
//!
//! Both are JSON over HTTP/2. A refusal is a gRPC status, as it is for the library's calls.

use std::fmt::Display;

use hyper::HeaderMap;
use sandbar_common::{Error, error};
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};
use uuid::Uuid;

use crate::queries::limits::SessionLimits;

/// Answers with a [`Report`].
pub const PROBE: &str = "/sandbar/probe";
/// Takes [`Terms`]. The attempt lives until the caller drops the response, whose body stays empty
/// unless the worker has an error to stop the attempt with.
pub const LEASE: &str = "/sandbar/lease";

pub const BUILD_HEADER: &str = "sandbar-build";
pub const ATTEMPT_HEADER: &str = "sandbar-attempt";

/// Nodes work together only if this is the same.
pub const BUILD: &str = env!("SANDBAR_BUILD");

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Report {
    /// New with each start. It shows that two addresses lead to one worker.
    pub id: String,
    pub is_draining: bool,
    pub load: WorkerLoad,
}

/// What a worker holds now, and its totals since it started.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerLoad {
    pub cores: usize,
    pub running_queries: u64,
    pub memory_bytes: u64,
    pub cache_bytes: u64,
    pub tasks: u64,
    pub sent_bytes: u64,
}

/// What all tasks of an attempt run with.
#[derive(Deserialize, Serialize)]
pub struct Terms {
    pub query_id: String,
    pub time_zone: String,
    pub partitions: usize,
    pub limits: SessionLimits,
}

pub fn attempt_of(headers: &HeaderMap) -> Option<Uuid> {
    Uuid::try_parse_ascii(headers.get(ATTEMPT_HEADER)?.as_bytes()).ok()
}

/// The error for a call that failed on the way, or that the worker turned away. Only for a worker
/// that is gone is a query tried again.
pub fn blame(worker: impl Display, status: &Status) -> Error {
    let cause = status.message();
    match status.code() {
        Code::Unauthenticated | Code::FailedPrecondition | Code::InvalidArgument => {
            error!(RemoteTaskError, "Cannot use worker {worker}: {cause}")
        }
        _ => error!(RemoteHostGone, "Worker {worker} is gone: {cause}"),
    }
}
