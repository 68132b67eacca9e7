//! A server with workers, to which it hands every query that it can.

use std::env;

use itertools::Itertools;

use crate::harness::{Process, Server, http_get, sandbar};

/// `$SANDBAR_WORKERS`.
pub fn wanted_workers() -> Option<usize> {
    let count = env::var("SANDBAR_WORKERS").ok()?;
    Some(count.parse().expect("SANDBAR_WORKERS must be a number"))
}

pub struct Cluster {
    pub server: Server,
    _workers: Vec<Process>,
}

impl Cluster {
    /// Every node takes `options`, and each `KEY=VALUE` of `$SANDBAR_SETTINGS`.
    pub fn start(workers: usize, options: &[String]) -> Self {
        let settings = env::var("SANDBAR_SETTINGS").unwrap_or_default();
        let node = |subcommand| {
            let mut command = sandbar(subcommand);
            let settings = settings.split_whitespace();
            command
                .args(settings.map(|setting| format!("--set={setting}")))
                .args(options);
            command
        };
        let start_worker = |_| {
            let (process, _, [address]) =
                Process::spawn_ready(node("worker").arg("--port=0"), ["worker"]);
            (process, address)
        };
        let (workers, addresses): (Vec<_>, Vec<_>) = (0..workers).map(start_worker).unzip();
        let mut command = node("serve");
        if !workers.is_empty() {
            let addresses = addresses.iter().join(",");
            command
                .arg(format!("--set=cluster.workers={addresses}"))
                .arg("--set=cluster.min-scan-size=0B");
        }
        Self {
            server: Server::spawn(&mut command),
            _workers: workers,
        }
    }

    pub fn distributed_queries(&self) -> u64 {
        let metrics = http_get(self.server.http_address, "/metrics").unwrap();
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("sandbar_distributed_queries_total "));
        count.map_or(0, |count| count.parse().unwrap())
    }
}
