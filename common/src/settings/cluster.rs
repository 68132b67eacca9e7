//! The keys of a cluster. A server and its workers read the same ones.

use std::time::Duration;

use super::properties::Properties;
use super::value::{DataSize, Secret, Value};
use crate::Result;

const LEAST_TIMEOUT: Duration = Duration::from_millis(100);

choices! {
    pub enum Compression {
        None = "NONE",
        Lz4 = "LZ4",
        Zstd = "ZSTD",
    }
}

settings! {
    /// Which workers there are, and what goes to them.
    pub struct ClusterSettings {
        /// The [workers](cluster.md), each as `host:port`. A name stands for all its addresses, and is looked up again.
        workers: Vec<HostAndPort> = "cluster.workers";
        /// Port of a worker. `--port` sets it.
        worker_port: u16 = "cluster.worker-port", default "8090";
        /// What nodes know each other by, and derive their TLS keys from. Beyond loopback, at least 32 characters.
        secret: Option<Secret> = "cluster.secret";
        /// A query whose files are smaller together stays on the server. `0B` distributes all.
        min_scan_size: DataSize = "cluster.min-scan-size", default "256MB";
        /// The largest side of a join that is sent to every worker.
        max_broadcast_size: DataSize = "join-max-broadcast-table-size", default "512MB";
        /// `NONE`, `LZ4` or `ZSTD`, for the rows that go from node to node.
        compression: Compression = "cluster.compression", default "NONE";
        /// How long a node may stay silent before it is taken for dead.
        timeout: Duration = "cluster.timeout", default "10s";
    }
}

impl ClusterSettings {
    pub(super) fn checked(self, properties: &Properties) -> Result<Self> {
        let is_enough = self.timeout >= LEAST_TIMEOUT;
        let problem = "must be at least 100ms";
        properties.ensure(is_enough, Self::KEYS, "cluster.timeout", problem)?;
        Ok(self)
    }
}

/// `host:port`, with an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq)]
pub struct HostAndPort(pub String);

impl Value for HostAndPort {
    fn parse(text: &str) -> Result<Self, String> {
        let is_name = |host: &str| {
            let is_in_name = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
            !host.is_empty() && host.chars().all(is_in_name)
        };
        let is_valid = text.rsplit_once(':').is_some_and(|(host, port)| {
            port.parse::<u16>().is_ok_and(|port| port > 0)
                && (is_name(host) || text.parse::<std::net::SocketAddr>().is_ok())
        });
        let parsed = is_valid.then(|| Self(text.to_owned()));
        parsed.ok_or_else(|| format!("'{text}' is not a host and port, such as worker-1:8090"))
    }
}
