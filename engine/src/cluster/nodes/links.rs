//! One HTTP/2 connection to each other node, which all calls share.
//!
//! Both ends ping, so a frozen node fails its calls as a dead one does. The connections run beside
//! the query threads, so a busy node still answers.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::header::HeaderValue;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tonic::Status;
use tonic::body::Body;

use super::protocol::{BUILD, BUILD_HEADER};
use super::trust::{self, Trust};

const STREAM_WINDOW: u32 = 2 << 20;
/// The most that HTTP/2 allows. Streams that wait for their readers must not use it up, since those
/// readers may wait for other streams.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const FRAME_SIZE: u32 = 1 << 20;
/// An error travels in a header.
const MAX_HEADERS_SIZE: u32 = 16 << 20;
/// A canceled query resets all its streams at once, which must not pass for an attack.
const MAX_RESETS: usize = 10_000;
const PINGS_PER_TIMEOUT: u32 = 10;

type Sender = http2::SendRequest<Body>;
type Connection = Shared<BoxFuture<'static, Result<Sender, Status>>>;

pub struct Links {
    pub trust: Trust,
    timeout: Duration,
    runtime: Handle,
    connections: Mutex<HashMap<SocketAddr, Connection>>,
}

impl Links {
    /// The connections will run on the caller's runtime.
    pub fn new(trust: Trust, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            trust,
            timeout,
            runtime: Handle::current(),
            connections: Mutex::default(),
        })
    }

    /// Gives the response once its head has come.
    pub async fn send(
        self: &Arc<Self>,
        worker: SocketAddr,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Status> {
        let uri = format!("http://{worker}{}", request.uri().path());
        *request.uri_mut() = uri.parse().map_err(|cause| broken(&cause))?;
        let build = HeaderValue::from_static(BUILD);
        request.headers_mut().insert(BUILD_HEADER, build);
        let mut sender = self.connection(worker).await?;
        let response = sender.send_request(request).await;
        response.map_err(|cause| broken(&cause))
    }

    /// Makes one of our own calls, which a worker answers at once.
    pub async fn call(
        self: &Arc<Self>,
        worker: SocketAddr,
        request: hyper::http::Result<Request<Body>>,
    ) -> Result<Incoming, Status> {
        let request = request.map_err(|cause| broken(&cause))?;
        let response = self.in_time(self.send(worker, request)).await?;
        match Status::from_header_map(response.headers()) {
            Some(refusal) => Err(refusal),
            None => Ok(response.into_body()),
        }
    }

    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let timeout = self.timeout;
        let outcome = tokio::time::timeout(timeout, work).await;
        outcome.unwrap_or_else(|_| {
            let silence = format!("no answer within {timeout:?} (cluster.timeout)");
            Err(Status::unavailable(silence))
        })
    }

    /// For a worker's end of the connections.
    pub fn server(&self) -> auto::Builder<TokioExecutor> {
        let mut server = auto::Builder::new(TokioExecutor::new());
        (server.http2())
            .timer(TokioTimer::new())
            .keep_alive_interval(self.timeout / PINGS_PER_TIMEOUT)
            .keep_alive_timeout(self.timeout)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_SIZE)
            .max_send_buf_size(STREAM_WINDOW as usize)
            // A query's streams depend on each other, so none may be kept waiting.
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(MAX_RESETS)
            .max_local_error_reset_streams(None);
        server
    }

    fn connection(self: &Arc<Self>, worker: SocketAddr) -> Connection {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(&worker).filter(|it| is_usable(it)) {
            return connection.clone();
        }
        connections.retain(|_, connection| is_usable(connection));
        let links = Arc::clone(self);
        let opening = async move { links.in_time(links.open(worker)).await };
        let opened = self.runtime.spawn(opening);
        let opened = opened.map(|joined| joined.unwrap_or_else(|cause| Err(broken(&cause))));
        let connection = opened.boxed().shared();
        connections.insert(worker, connection.clone());
        connection
    }

    async fn open(&self, worker: SocketAddr) -> Result<Sender, Status> {
        let covered = self.trust.ensure_covers(worker.ip());
        covered.map_err(|error| Status::failed_precondition(error.message()))?;
        let connecting = async {
            let stream = TcpStream::connect(worker).await?;
            stream.set_nodelay(true)?;
            self.trust.connect(stream, worker).await
        };
        let stream = connecting
            .await
            .map_err(|cause| match trust::is_mismatch(&cause) {
                true => Status::unauthenticated("it does not have the same cluster.secret"),
                false => broken(&cause),
            })?;
        let mut client = http2::Builder::new(TokioExecutor::new());
        client
            .timer(TokioTimer::new())
            .keep_alive_interval(self.timeout / PINGS_PER_TIMEOUT)
            .keep_alive_timeout(self.timeout)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_SIZE)
            .max_header_list_size(MAX_HEADERS_SIZE)
            .max_local_error_reset_streams(None);
        let handshake = client.handshake(TokioIo::new(stream)).await;
        let (sender, connection) = handshake.map_err(|cause| broken(&cause))?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// Whether it is open, or still opening.
fn is_usable(connection: &Connection) -> bool {
    let opened = tokio::task::unconstrained(connection.clone()).now_or_never();
    opened.is_none_or(|sender| sender.is_ok_and(|sender| !sender.is_closed()))
}

/// A failure on the way. The innermost cause is the one that says what happened.
pub fn broken(error: &(dyn Error + 'static)) -> Status {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    Status::unavailable(causes.last().unwrap_or(error).to_string())
}
