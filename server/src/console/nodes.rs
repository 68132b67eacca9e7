//! The server and its workers as JSON, for those who may read system information.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use sandbar_common::bail;
use sandbar_engine::{Engine, NodeInfo};
use serde_json::{Value, json};

use super::answer;
use crate::http::Caller;

pub fn routes() -> Router<Arc<Engine>> {
    Router::new().route("/ui/api/nodes", get(list))
}

async fn list(State(engine): State<Arc<Engine>>, Extension(caller): Extension<Caller>) -> Response {
    answer(&caller, |user| {
        if !engine.access().may_read_system_information(user) {
            bail!(
                PermissionDenied,
                "Access Denied: Cannot read system information"
            );
        }
        Ok(engine.nodes().iter().map(describe).collect())
    })
}

fn describe(node: &NodeInfo) -> Value {
    json!({
        "id": node.id,
        "uri": node.uri,
        "isCoordinator": node.is_coordinator,
        "state": node.state.name(),
        "problem": node.problem,
        "load": node.load,
    })
}
