//! The HTTP port: `GET /v1/info`, in Trino's shape, for health checks.

use std::time::{Duration, Instant};

use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use crate::VERSION;
use crate::net::{Listener, Shutdown};

/// Answers until the process ends, so that a drain can be watched.
pub async fn serve(listener: Listener, shutdown: Shutdown) {
    let started = Instant::now();
    let info = move || async move {
        Json(json!({
            "nodeVersion": { "version": VERSION },
            "environment": "sandbar",
            "coordinator": true,
            "starting": false,
            "state": if shutdown.draining.is_cancelled() { "SHUTTING_DOWN" } else { "ACTIVE" },
            "uptime": trino_duration(started.elapsed()),
        }))
    };
    let routes = Router::new().route("/v1/info", get(info));
    if let Err(cause) = axum::serve(listener.socket, routes).await {
        tracing::error!("The HTTP listener failed: {cause}");
    }
}

/// Two decimals of the largest unit that fits: `1.50m`.
fn trino_duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (length, unit) = [(86_400.0, "d"), (3_600.0, "h"), (60.0, "m")]
        .into_iter()
        .find(|(length, _)| seconds >= *length)
        .unwrap_or((1.0, "s"));
    format!("{:.2}{unit}", seconds / length)
}
