//! The query registry as JSON, as far as access rules show it to the caller.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use sandbar_common::error;
use sandbar_engine::{Engine, PlanNode, QueryInfo};
use serde_json::{Map, Value, json};

use super::answer;
use crate::http::Caller;

/// In bytes. The list is fetched every second, and shows one line of each statement.
const LISTED_TEXT: usize = 500;

pub fn routes() -> Router<Arc<Engine>> {
    Router::new()
        .route("/ui/api/queries", get(list))
        .route("/ui/api/queries/{id}", get(describe).delete(cancel))
}

async fn list(State(engine): State<Arc<Engine>>, Extension(caller): Extension<Caller>) -> Response {
    answer(&caller, |user| {
        let queries = engine.queries(user).list();
        let listed = |query: &QueryInfo| summary(&engine, user, query, LISTED_TEXT);
        Ok(queries.iter().map(listed).collect())
    })
}

async fn describe(
    State(engine): State<Arc<Engine>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    answer(&caller, |user| {
        let queries = engine.queries(user);
        let query = queries.get(&id);
        let query = query.ok_or_else(|| error!(NotFound, "Query {id} is not in the history"))?;
        let mut described = summary(&engine, user, &query, usize::MAX);
        let plan = queries.plan(&id).unwrap_or_default();
        described["plan"] = plan.iter().map(operator).collect();
        Ok(described)
    })
}

async fn cancel(
    State(engine): State<Arc<Engine>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Response {
    answer(&caller, |user| {
        let reason = format!("Canceled in the console by {user}");
        engine.queries(user).kill(&id, Some(&reason))?;
        Ok(Value::Null)
    })
}

fn summary(engine: &Engine, user: &str, query: &QueryInfo, most_text: usize) -> Value {
    let error = query.error.as_ref();
    json!({
        "id": query.id,
        "user": query.user,
        "protocol": query.client.protocol,
        "source": query.client.source,
        "text": &query.text[..query.text.floor_char_boundary(most_text)],
        "state": query.state.name(),
        "created": query.created.timestamp_millis(),
        "queuedMillis": millis(query.queued_time),
        "planningMillis": millis(query.analysis_time + query.planning_time),
        "elapsedMillis": millis(query.elapsed_time),
        "progress": query.progress,
        "rowsScanned": query.rows_scanned,
        "rows": query.rows,
        "peakMemory": query.peak_memory,
        "spilledBytes": query.spilled_bytes,
        "mayCancel": !query.state.is_done() && engine.access().may_kill_query(user, &query.user),
        "error": error.map(|it| json!({ "name": it.code().name(), "message": it.message() })),
    })
}

fn operator(node: &PlanNode) -> Value {
    let metrics = node.metrics.iter();
    let metrics = Map::from_iter(metrics.map(|it| (it.name.clone(), Value::from(it.value))));
    json!({
        "depth": node.depth,
        "name": node.name,
        "detail": node.detail,
        "rows": node.rows,
        "millis": node.time.map(millis),
        "metrics": metrics,
    })
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
