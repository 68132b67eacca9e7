//! The life of a worker: bind, answer the other nodes, and drain on a signal.
//!
//! Its one port speaks HTTP/2 with nodes, and HTTP/1 with whoever asks for its [`status`].

mod status;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use futures::StreamExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Version};
use hyper_util::rt::TokioIo;
use sandbar_common::Result;
use sandbar_engine::Worker;
use tokio_util::sync::CancellationToken;

use crate::args::WorkerArgs;
use crate::net::{self, Gate, Listener, Protocol, Socket};
use crate::serve::{Signals, announce};

/// Each other node takes one connection.
const MAX_NODES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub async fn run_worker(args: WorkerArgs) -> Result<()> {
    let mut signals = Signals::listen()?;
    let mut settings = args.settings()?;
    // A worker has no logins. Whether its secret will do for this address is checked as it starts.
    let host = net::listen_address(&settings.host, true)?;
    let worker = Arc::new(signals.start(Worker::start(&settings, host)).await?);
    net::raise_file_limit();
    settings.network.max_connections = MAX_NODES;
    let gate = Gate::new(Protocol::Http, host, None, &settings.network);
    let wanted = SocketAddr::new(host, settings.cluster.worker_port);
    let listener = Listener::bind(&gate, wanted, "--port")?;
    announce(&format!("worker={}", listener.address), "");
    tokio::spawn(listen(listener, Arc::clone(&worker)));

    let grace = settings.shutdown_grace_period;
    let drain = async {
        tracing::info!("Draining: running queries have {grace:?} to finish");
        worker.engine().drain(grace).await;
    };
    signals.stop(drain).await
}

/// Goes on through a drain, in which other workers still come for rows.
async fn listen(listener: Listener, worker: Arc<Worker>) {
    let address = listener.address;
    let mut sockets = pin!(listener.connections(CancellationToken::new()));
    while let Some(socket) = sockets.next().await {
        tokio::spawn(attend(socket, address, Arc::clone(&worker)));
    }
}

async fn attend(socket: Socket, address: SocketAddr, worker: Arc<Worker>) {
    let peer = socket.peer().clone();
    let (stream, is_node) = match worker.accept(socket, address).await {
        Ok(accepted) => accepted,
        Err(cause) => return tracing::debug!("Turned {} away: {cause}", peer.address),
    };
    // The gate soon closes the connections of strangers. Those of nodes are watched by pings.
    let _busy = (is_node && peer.seat().is_ok()).then(|| peer.busy());
    let (http, is_local) = (worker.http(), peer.address.ip().is_loopback());
    let service = service_fn(move |request: Request<Incoming>| {
        let worker = Arc::clone(&worker);
        async move {
            Ok::<_, Infallible>(match request.version() {
                Version::HTTP_2 => worker.answer(request, is_node).await.map(Body::new),
                _ => status::answer(&worker, request.uri().path(), is_local),
            })
        }
    });
    // The calls that a failure cuts off report it.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}
