//! Which workers there are, and how one node reaches another.
//!
//! The server finds its [`members`] and probes them. Each [`attempt`] at a query holds a lease on
//! its workers, and the library's requests go through its [`channels`]. All that travels on the
//! [`links`], between nodes that [`trust`] each other. [`protocol`] has the calls that are ours.

mod attempt;
pub(super) mod channels;
pub(super) mod links;
mod members;
pub(super) mod protocol;
pub(super) mod trust;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sandbar_common::Result;
use sandbar_common::settings::{Compression, Settings};
use url::Url;

use links::Links;
use members::Members;
pub use protocol::WorkerLoad;
use trust::Trust;

pub(crate) struct Cluster {
    links: Arc<Links>,
    members: Members,
    compression: Compression,
    pub min_scan_size: u64,
    pub max_broadcast_size: u64,
    /// Queries that went to workers, and how often one was begun again.
    distributed: AtomicU64,
    retries: AtomicU64,
}

/// A worker that takes new work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    /// Also what files are hashed by, so it stays the same when the worker restarts.
    pub url: Url,
    pub cores: usize,
}

/// The server or a worker, as the server last saw it.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    /// Unknown, like the version, until the node has answered.
    pub id: Option<String>,
    pub version: Option<&'static str>,
    pub uri: Option<String>,
    pub is_coordinator: bool,
    pub state: NodeState,
    /// Why the node is inactive.
    pub problem: Option<String>,
    /// Of a worker that answers.
    pub load: Option<WorkerLoad>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Active,
    Inactive,
    ShuttingDown,
}

impl NodeState {
    pub const ALL: [Self; 3] = [Self::Active, Self::Inactive, Self::ShuttingDown];

    pub(crate) fn answering(is_draining: bool) -> Self {
        match is_draining {
            true => Self::ShuttingDown,
            false => Self::Active,
        }
    }

    /// As in Trino's `system.runtime.nodes`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Inactive => "inactive",
            Self::ShuttingDown => "shutting_down",
        }
    }
}

impl Cluster {
    /// `None` without workers. Connections live on the caller's runtime, which queries must not
    /// keep busy.
    pub async fn start(settings: &Settings) -> Result<Option<Arc<Self>>> {
        let keys = &settings.cluster;
        if keys.workers.is_empty() {
            return Ok(None);
        }
        let links = Links::new(Trust::new(settings)?, keys.timeout);
        Ok(Some(Arc::new(Self {
            members: Members::start(&keys.workers, &links).await?,
            links,
            compression: keys.compression,
            min_scan_size: keys.min_scan_size.0,
            max_broadcast_size: keys.max_broadcast_size.0,
            distributed: AtomicU64::new(0),
            retries: AtomicU64::new(0),
        })))
    }

    /// Those that take new work, in the order of their addresses.
    pub fn workers(&self) -> Vec<Node> {
        self.members.active()
    }

    /// Asks again those that are thought to be well, so that a retry leaves out the lost ones.
    pub async fn recheck(&self) {
        self.members.recheck().await;
    }

    /// Every worker, in whatever state.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        self.members.list()
    }

    pub fn count_query(&self) {
        self.distributed.fetch_add(1, Relaxed);
    }

    pub fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    /// The queries and the retries that have been counted.
    pub fn counts(&self) -> (u64, u64) {
        (self.distributed.load(Relaxed), self.retries.load(Relaxed))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.workers()).finish()
    }
}
