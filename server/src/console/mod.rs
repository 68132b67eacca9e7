//! The web console: the files in `ui/`, which are part of the binary, and the few calls that they
//! need beside Trino's protocol.

mod assets;
mod nodes;
mod queries;

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use sandbar_common::{ErrorCode, Result, error};
use serde_json::Value;

use crate::context::Context;
use crate::http::Caller;
pub use assets::pages;

pub fn routes(context: &Arc<Context>) -> Router {
    let routes = queries::routes().merge(nodes::routes());
    routes.with_state(Arc::clone(&context.engine))
}

fn answer(caller: &Caller, work: impl FnOnce(&str) -> Result<Value>) -> Response {
    let user = caller.user.as_deref();
    let user = user.ok_or_else(|| error!(AuthenticationFailed, "Sign in first"));
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let error = match user.and_then(work) {
        Ok(value) => return (headers, Json(value)).into_response(),
        Err(error) => error,
    };
    let status = match error.code() {
        ErrorCode::AuthenticationFailed => StatusCode::UNAUTHORIZED,
        ErrorCode::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::CONFLICT,
    };
    (status, headers, error.to_string()).into_response()
}
