//! The HTTP ports: the frame around Trino's protocol and the console.
//!
//! [`status`] answers anyone. Every other request is checked for its [`origin`], and all but the
//! console's own files and its [`session`] calls must also pass the [`guard`].

mod guard;
pub mod metrics;
mod origin;
mod session;
mod status;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use sandbar_common::{Error, ErrorCode};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use crate::context::Context;
use crate::net::{Listener, Socket};
use crate::{console, trino};
pub use status::trino_duration;

/// Trino's clients send their prepared statements and session properties in headers.
const MAX_HEADERS: usize = 1000;
const MAX_HEADER_SIZE: usize = 2 << 20;

/// Who sent a request. The guard leaves this in the request's extensions.
#[derive(Clone)]
pub struct Caller {
    /// With logins, always there and verified.
    pub user: Option<String>,
    pub address: SocketAddr,
    /// The server as the client knows it: `https://host:port`.
    pub base_url: String,
}

/// Answers all through a drain, so that it can be watched and results can be fetched.
pub async fn serve(listeners: Vec<Listener>, context: Arc<Context>) {
    let (router, closing) = (router(&context), &context.shutdown.closing);
    let ports = listeners.into_iter();
    let ports = ports.map(|listener| Box::pin(listener.connections(closing.clone())));
    let mut sockets = futures::stream::select_all(ports);
    let tasks = TaskTracker::new();
    while let Some(socket) = sockets.next().await {
        tasks.spawn(attend(socket, router.clone(), closing.clone()));
    }
    tasks.close();
    tasks.wait().await;
}

fn router(context: &Arc<Context>) -> Router {
    let guarded = trino::routes(context)
        .merge(console::routes(context))
        .merge(metrics::routes(context))
        // The guard has its own.
        .layer(DefaultBodyLimit::disable())
        .route_layer(from_fn_with_state(context.clone(), guard::guard));
    guarded
        .merge(console::pages())
        .merge(session::routes(context))
        .route_layer(from_fn_with_state(context.clone(), origin::check))
        .merge(status::routes(context))
}

async fn attend(socket: Socket, router: Router, closing: CancellationToken) {
    let peer = socket.peer().clone();
    let service = service_fn(move |mut request: Request<_>| {
        let (router, peer) = (router.clone(), peer.clone());
        request.extensions_mut().insert(peer.clone());
        async move {
            let _busy = peer.busy();
            router.oneshot(request).await.map(|mut response| {
                // It would be closed when its time to log in is up, perhaps amid a request.
                if !peer.is_seated() {
                    let close = HeaderValue::from_static("close");
                    response.headers_mut().insert(header::CONNECTION, close);
                }
                response
            })
        }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .header_read_timeout(None)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEADER_SIZE)
            .serve_connection(TokioIo::new(socket), service)
    );
    // A failure here is the client's, which has been told if it could be.
    if closing.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// The answer to a request that does not get as far as its route.
fn refusal(error: &Error) -> Response {
    let status = match error.code() {
        ErrorCode::AuthenticationFailed => StatusCode::UNAUTHORIZED,
        ErrorCode::TlsRequired | ErrorCode::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorCode::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::TooManyConnections => StatusCode::SERVICE_UNAVAILABLE,
        ErrorCode::QueryTextTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::IdleTimeout => StatusCode::REQUEST_TIMEOUT,
        ErrorCode::ProtocolViolation => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (status, headers, error.to_string()).into_response()
}
