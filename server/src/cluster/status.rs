//! A worker's health, readiness and metrics, which need no secret.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use sandbar_engine::Worker;

use crate::http::metrics;

/// A worker has no logins, so only callers on its own machine get the metrics.
pub fn answer(worker: &Worker, path: &str, is_local: bool) -> Response {
    let answer = match path {
        "/healthz" => (StatusCode::OK, "ok\n"),
        "/readyz" if worker.is_draining() => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        "/readyz" => (StatusCode::OK, "ready\n"),
        "/metrics" if is_local => return metrics::of_worker(worker),
        "/metrics" => (
            StatusCode::FORBIDDEN,
            "A worker gives its metrics only on loopback\n",
        ),
        _ => (
            StatusCode::NOT_FOUND,
            "This is a Sandbar worker. Clients connect to the server\n",
        ),
    };
    answer.into_response()
}
