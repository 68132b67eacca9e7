//! `/metrics`, for Prometheus. Each figure is read from its owner when it is asked for.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use sandbar_common::error;
use sandbar_engine::{MaintenanceStats, NodeInfo, NodeState, Stats, Worker};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::{Caller, refusal};
use crate::VERSION;
use crate::context::Context;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

pub fn routes(context: &Arc<Context>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .with_state(context.clone())
}

async fn metrics(
    State(context): State<Arc<Context>>,
    Extension(caller): Extension<Caller>,
) -> Response {
    let user = caller.user.unwrap_or_default();
    if context.logins.are_required() && !context.engine.access().may_read_system_information(&user)
    {
        let denied = "Access Denied: Cannot read system information";
        return refusal(&error!(PermissionDenied, "{denied}"));
    }
    page(context.engine.stats(), |ours| {
        add_connections(ours, &context);
        add_workers(ours, &context.engine.nodes());
        add_maintenance(ours, context.engine.maintenance_stats());
    })
}

/// A worker's statements are the parts of queries that it runs.
pub fn of_worker(worker: &Worker) -> Response {
    let load = worker.load();
    page(worker.engine().stats(), |ours| {
        counter(ours, "tasks", "Tasks begun", load.tasks);
        counter(ours, "sent_bytes", "Sent to other nodes", load.sent_bytes);
    })
}

/// What every node has, and what `add` adds.
fn page(stats: Stats, add: impl FnOnce(&mut Registry)) -> Response {
    let mut registry = Registry::default();
    add_process(registry.sub_registry_with_prefix("process"));
    let ours = registry.sub_registry_with_prefix("sandbar");
    ours.register("build", "The release", Info::new([("version", VERSION)]));
    add(ours);
    add_statements(ours, stats);
    respond(&registry)
}

pub fn respond(registry: &Registry) -> Response {
    let mut text = String::new();
    match encode(&mut text, registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(cause) => refusal(&error!(Internal, "Cannot write the metrics: {cause}")),
    }
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: u64) {
    registry.register(name, help, ConstGauge::new(value as i64));
}

fn counter(registry: &mut Registry, name: &str, help: &str, value: u64) {
    registry.register(name, help, ConstCounter::new(value));
}

fn add_workers(registry: &mut Registry, nodes: &[NodeInfo]) {
    let workers = Labelled::<Gauge>::default();
    for state in NodeState::ALL {
        let is_counted = |node: &&NodeInfo| !node.is_coordinator && node.state == state;
        let count = nodes.iter().filter(is_counted).count();
        let label = [("state", state.name())];
        workers.get_or_create(&label).set(count as i64);
    }
    registry.register("workers", "The workers of the cluster", workers);
}

fn add_maintenance(registry: &mut Registry, stats: MaintenanceStats) {
    let registry = registry.sub_registry_with_prefix("maintenance");
    gauge(registry, "tables", "Tables that ask for it", stats.tables);
    gauge(
        registry,
        "tables_backing_off",
        "Those whose last try came to nothing",
        stats.tables_backing_off,
    );
    for (name, help, value) in [
        ("rounds", "Rounds through the tables", stats.rounds),
        (
            "commits",
            "Commits that compacted or clustered",
            stats.commits,
        ),
        (
            "rewritten_bytes",
            "Size of the files that those replaced",
            stats.rewritten_bytes,
        ),
        ("vacuums", "Vacuums", stats.vacuums),
        (
            "deleted_files",
            "Files that those deleted",
            stats.deleted_files,
        ),
        ("backoffs", "Tries that failed or gave way", stats.backoffs),
    ] {
        counter(registry, name, help, value);
    }
}

fn add_connections(registry: &mut Registry, context: &Context) {
    let open = Labelled::<Gauge>::default();
    let [accepted, refused] = [(); 2].map(|()| Labelled::<Counter>::default());
    for gate in &context.gates {
        let label = [("protocol", gate.protocol.name())];
        open.get_or_create(&label).set(gate.seated() as i64);
        accepted.get_or_create(&label).inc_by(gate.arrivals());
        refused.get_or_create(&label).inc_by(gate.refusals());
    }
    registry.register("connections", "Open connections that have logged in", open);
    registry.register("connections_accepted", "Connections accepted", accepted);
    registry.register(
        "connections_refused",
        "Logins past the connection limit",
        refused,
    );
    let failures = context.logins.failures();
    counter(
        registry,
        "login_failures",
        "Wrong passwords and tokens",
        failures,
    );
}

fn add_statements(registry: &mut Registry, stats: Stats) {
    for (name, help, value) in [
        (
            "statements_queued",
            "Statements that wait for their turn",
            stats.queued,
        ),
        ("statements_running", "Statements that run", stats.running),
        (
            "query_memory_bytes",
            "Memory that statements hold",
            stats.memory_bytes,
        ),
        (
            "query_memory_limit_bytes",
            "Memory that they may hold",
            stats.max_memory_bytes,
        ),
        (
            "spill_bytes",
            "Disk that spill files take",
            stats.spill_bytes,
        ),
        (
            "cache_bytes",
            "Memory that the cache holds",
            stats.cache_bytes,
        ),
    ] {
        gauge(registry, name, help, value);
    }
    for (name, help, value) in [
        (
            "statements_rejected",
            "Statements that found the queue full",
            stats.rejected,
        ),
        ("rows", "Rows returned or changed", stats.rows),
        ("scanned_rows", "Rows scanned", stats.rows_scanned),
        ("spilled_bytes", "Bytes spilled", stats.spilled_bytes),
        ("cache_hits", "Columns found in the cache", stats.cache_hits),
        ("cache_misses", "Columns decoded", stats.cache_misses),
        (
            "distributed_queries",
            "Queries that went to workers",
            stats.distributed,
        ),
        (
            "query_retries",
            "Retries after the loss of a worker",
            stats.retries,
        ),
    ] {
        counter(registry, name, help, value);
    }
    let ended = Labelled::<Counter>::default();
    for (outcome, count) in [
        ("finished", stats.finished),
        ("user_error", stats.failed_by_user),
        ("insufficient_resources", stats.failed_for_resources),
        ("external", stats.failed_externally),
        ("internal_error", stats.failed_internally),
    ] {
        ended.get_or_create(&[("outcome", outcome)]).inc_by(count);
    }
    registry.register("statements", "Statements that have ended", ended);
    let queued = ConstCounter::new(stats.queued_time.as_secs_f64());
    registry.register("queued_seconds", "Time spent in the queue", queued);
    registry.register("statement_duration_seconds", "Time taken", Durations(stats));
}

#[derive(Debug)]
struct Durations(Stats);

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let Self(stats) = self;
        let bounds = Stats::DURATION_BOUNDS.into_iter().chain([f64::INFINITY]);
        let buckets = Vec::from_iter(bounds.zip(stats.durations));
        let (sum, count) = (
            stats.elapsed_time.as_secs_f64(),
            stats.durations.iter().sum(),
        );
        encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

fn add_process(registry: &mut Registry) {
    let Ok(id) = sysinfo::get_current_pid() else {
        return;
    };
    let mut system = System::new();
    let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[id]),
        false,
        wanted.without_tasks(),
    );
    let Some(process) = system.process(id) else {
        return;
    };
    let seconds = ConstCounter::new(process.accumulated_cpu_time() as f64 / 1000.0);
    registry.register("cpu_seconds", "CPU time used", seconds);
    gauge(
        registry,
        "resident_memory_bytes",
        "Resident memory",
        process.memory(),
    );
    gauge(
        registry,
        "start_time_seconds",
        "When the process started",
        process.start_time(),
    );
    if let Some((open, limit)) = process.open_files().zip(process.open_files_limit()) {
        gauge(registry, "open_fds", "Open files and sockets", open as u64);
        gauge(
            registry,
            "max_fds",
            "The limit on open files and sockets",
            limit as u64,
        );
    }
}
