//! The ingest's counts and lag, and `/metrics` for Prometheus.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rdkafka::Offset;
use sandbar_common::{Result, error};
use tokio::net::TcpListener;

use super::broker::Broker;

const LAG_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Metrics {
    pub rows: Counter,
    pub dead_letters: Counter,
    pub tombstones: Counter,
    pub commits: Counter,
    pub conflicts: Counter,
    /// For each of our partitions, the offsets that are in the topic and not yet in the table.
    behind: Mutex<BTreeMap<i32, Range<i64>>>,
}

impl Metrics {
    pub fn track(&self, partition: i32, behind: Range<i64>) {
        self.behind.lock().insert(partition, behind);
    }

    pub fn advance(&self, partition: i32, next: i64) {
        if let Some(behind) = self.behind.lock().get_mut(&partition) {
            behind.start = next;
        }
    }

    pub fn forget_partitions(&self) {
        self.behind.lock().clear();
    }

    pub fn lag(&self) -> i64 {
        self.behind.lock().values().map(length).sum()
    }

    /// Keeps the partitions' ends current. In an outage they stay as they were.
    pub async fn watch_lag(self: Arc<Self>, broker: Arc<Broker>) {
        loop {
            tokio::time::sleep(LAG_INTERVAL).await;
            let partitions = Vec::from_iter(self.behind.lock().keys().copied());
            if partitions.is_empty() {
                continue;
            }
            let ends = broker.offsets(partitions, Offset::End).await;
            for (partition, end) in ends.unwrap_or_default() {
                if let Some(behind) = self.behind.lock().get_mut(&partition) {
                    behind.end = end;
                }
            }
        }
    }

    pub async fn serve(self: &Arc<Self>, host: &str, port: u16) -> Result<()> {
        let unusable = |cause| {
            error!(
                ConfigurationInvalid,
                "Cannot listen on {host}:{port}, for --metrics_port: {cause}"
            )
        };
        let listener = TcpListener::bind((host, port)).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let metrics = Arc::clone(self);
        let page = get(move || std::future::ready(metrics.page()));
        let router = Router::new().route("/metrics", page);
        tokio::spawn(axum::serve(listener, router).into_future());
        tracing::info!("Metrics are at http://{address}/metrics");
        Ok(())
    }

    fn page(&self) -> Response {
        let mut registry = Registry::with_prefix("sandbar_ingest");
        let counters = [
            ("rows", "Messages committed to the table", &self.rows),
            (
                "dead_letters",
                "Messages committed as dead letters",
                &self.dead_letters,
            ),
            (
                "tombstones",
                "Messages without a value, passed over",
                &self.tombstones,
            ),
            ("commits", "Commits of offsets to the table", &self.commits),
            (
                "conflicts",
                "Commits after which messages were read again",
                &self.conflicts,
            ),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        let lag = Family::<[(&'static str, i32); 1], Gauge>::default();
        for (partition, behind) in self.behind.lock().iter() {
            lag.get_or_create(&[("partition", *partition)])
                .set(length(behind));
        }
        registry.register("lag", "Offsets in the topic and not yet in the table", lag);
        crate::http::metrics::respond(&registry)
    }
}

fn length(offsets: &Range<i64>) -> i64 {
    (offsets.end - offsets.start).max(0)
}
