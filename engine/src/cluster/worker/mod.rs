//! A worker: it runs the tasks that a server sends, and gives their rows to whichever node asks.
//!
//! The library runs the tasks. Around it, this decides who may call, and keeps the [`attempts`]
//! that the tasks belong to.

mod attempts;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto;
use sandbar_common::Result;
use sandbar_common::settings::Settings;
use tonic::Status;
use tonic::body::Body;
use tower::Service;

use super::nodes::WorkerLoad;
use super::nodes::links::{Links, broken};
use super::nodes::protocol::{BUILD, BUILD_HEADER, LEASE, PROBE, Report, attempt_of};
use super::nodes::trust::{Stream, Trust};
use crate::Engine;
use attempts::Attempts;

pub struct Worker {
    engine: Arc<Engine>,
    links: Arc<Links>,
    attempts: Arc<Attempts>,
    tasks: datafusion_distributed::Worker,
    cores: usize,
    sent_bytes: Arc<AtomicU64>,
}

impl Worker {
    /// Connections will run on the caller's runtime. `host` is where the worker is to listen.
    pub async fn start(settings: &Settings, host: IpAddr) -> Result<Self> {
        let trust = Trust::new(settings)?;
        trust.ensure_covers(host)?;
        let links = Links::new(trust, settings.cluster.timeout);
        let mut settings = settings.clone();
        // These are the server's, whose configuration a worker shares.
        settings.cluster.workers.clear();
        (settings.limits.is_audited, settings.limits.max_history) = (false, 0);
        let engine = Engine::start(&settings).await?;
        // The library takes a dropped task for one that has no more rows. So the query threads must
        // last until the process ends, and with it the connections.
        std::mem::forget(Arc::clone(&engine));
        let attempts = Arc::new(Attempts::new(&engine, &links));
        Ok(Self {
            tasks: attempts.runner(),
            engine,
            links,
            attempts,
            cores: settings.task_concurrency,
            sent_bytes: Arc::default(),
        })
    }

    /// Its statements are the attempts that run here, so draining it drains the worker.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn is_draining(&self) -> bool {
        self.engine.runtime.is_draining()
    }

    pub fn load(&self) -> WorkerLoad {
        let stats = self.engine.stats();
        WorkerLoad {
            cores: self.cores,
            running_queries: stats.running,
            memory_bytes: stats.memory_bytes,
            cache_bytes: stats.cache_bytes,
            tasks: self.attempts.tasks(),
            sent_bytes: self.sent_bytes.load(Relaxed),
        }
    }

    /// Takes a connection to the worker's `address`, and says whether it comes from a node.
    pub async fn accept(
        &self,
        socket: impl Stream + 'static,
        address: SocketAddr,
    ) -> io::Result<(Box<dyn Stream>, bool)> {
        self.links.trust.accept(socket, address).await
    }

    /// What speaks HTTP on such a connection.
    pub fn http(&self) -> auto::Builder<TokioExecutor> {
        self.links.server()
    }

    pub async fn answer(&self, request: Request<Incoming>, is_node: bool) -> Response<Body> {
        let answer = self.route(request, is_node).await;
        answer.unwrap_or_else(Status::into_http)
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        is_node: bool,
    ) -> Result<Response<Body>, Status> {
        if !is_node {
            return Err(Status::unauthenticated("it asks for cluster.secret"));
        }
        let build = request.headers().get(BUILD_HEADER);
        let build = build.and_then(|it| it.to_str().ok()).unwrap_or("unknown");
        if build != BUILD {
            return Err(Status::failed_precondition(format!(
                "its build is {BUILD}, and the caller's is {build}. All nodes must run the same"
            )));
        }
        match request.uri().path() {
            PROBE => self.report(),
            LEASE => self.lease(request).await,
            _ => self.run(request).await,
        }
    }

    fn report(&self) -> Result<Response<Body>, Status> {
        let report = serde_json::to_vec(&Report {
            id: self.engine.registry.node_id.clone(),
            is_draining: self.is_draining(),
            load: self.load(),
        });
        let report = Bytes::from(report.map_err(|cause| broken(&cause))?);
        Ok(Response::new(Body::new(Full::new(report))))
    }

    async fn lease(&self, request: Request<Incoming>) -> Result<Response<Body>, Status> {
        let malformed = || Status::invalid_argument("the lease is malformed");
        let id = attempt_of(request.headers()).ok_or_else(malformed)?;
        let terms = request.into_body().collect().await;
        let terms = terms.map_err(|cause| broken(&cause))?.to_bytes();
        let terms = serde_json::from_slice(&terms).map_err(|_| malformed())?;
        let lease = self.attempts.begin(id, terms, &self.tasks).await;
        let lease = lease.map_err(|error| Status::unavailable(error.message()))?;
        let stopped = lease.stopped().into_stream().chain(stream::pending());
        let frames = stopped.map(move |error| {
            // The body owns the lease, until the server drops the call or is lost.
            let _lease = &lease;
            let text = error.for_wire().message().into_owned();
            Ok::<_, Status>(Frame::data(Bytes::from(text)))
        });
        Ok(Response::new(Body::new(StreamBody::new(frames))))
    }

    /// One of the library's calls, which runs on the query threads.
    async fn run(&self, request: Request<Incoming>) -> Result<Response<Body>, Status> {
        if self.attempts.find(request.headers()).is_none() {
            return Err(Status::unavailable("it no longer has the query"));
        }
        let call = self.tasks.clone().into_worker_server().call(request);
        let answer = self.engine.runtime.spawn(call.map(Ok)).await;
        let Ok(response) = answer.map_err(|error| Status::failed_precondition(error.message()))?;
        let sent_bytes = Arc::clone(&self.sent_bytes);
        let count = move |frame: Frame<Bytes>| {
            sent_bytes.fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Relaxed);
            frame
        };
        Ok(response.map(|body| Body::new(body.map_frame(count))))
    }
}
