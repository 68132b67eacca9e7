//! Serves the console's files. They hold no data, so they need no login.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

/// Only our own files run, they reach only this server, and no string can become markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($path:literal)+) => { &[$(($path, include_str!(concat!("ui/", $path)))),+] };
}

const FILES: &[(&str, &str)] = files! {
    "catalog.js"
    "chart.js"
    "client.js"
    "completion.js"
    "csv.js"
    "dom.js"
    "editor.js"
    "format.js"
    "grid.js"
    "health.js"
    "history.js"
    "http.js"
    "index.html"
    "login.js"
    "logo.svg"
    "main.js"
    "nodes.js"
    "plan.js"
    "queries.js"
    "results.js"
    "routes.js"
    "sql.js"
    "styles/base.css"
    "styles/frame.css"
    "styles/pages.css"
    "styles/workbench.css"
    "table.js"
    "tree.js"
    "vendor/codemirror.LICENSE"
    "vendor/codemirror.js"
    "workbench.js"
};

pub fn pages() -> Router {
    // Relative, for a proxy that serves us under a prefix.
    let home = || get(async || Redirect::temporary("ui/"));
    let mut router = Router::new().route("/", home()).route("/ui", home());
    for &(path, content) in FILES {
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let hash = hasher.finish();
        let serve = move |headers: HeaderMap| async move { file(path, content, hash, &headers) };
        let address = format!("/ui/{}", path.trim_end_matches("index.html"));
        router = router.route(&address, get(serve));
    }
    router
}

fn file(path: &str, content: &'static str, hash: u64, request: &HeaderMap) -> Response {
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let tag = format!("\"{hash:x}\"");
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, tag.as_str()),
    ];
    match request.get(header::IF_NONE_MATCH) {
        Some(cached) if *cached == tag => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, content).into_response(),
    }
}
