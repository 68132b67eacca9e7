//! Arrow Flight SQL.
//!
//! [`service`] answers the calls. Each [`connection`] has its own sessions, and holds its prepared
//! [`statement`]s and its [`tickets`] under [`handles`]. [`parameters`] reads batches,
//! [`encode`] writes them, and [`metadata`] lists what there is.

mod connection;
mod encode;
mod handles;
mod metadata;
mod parameters;
mod service;
mod statement;
mod tickets;

use std::convert::Infallible;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::{StreamExt, stream};
use sandbar_common::{Error, error};
use sandbar_engine::Engine;
use tonic::transport::Server;
use tonic::{Code, Status};

use crate::net::{Listener, MAX_REQUEST_SIZE, Shutdown};

/// How much a client may send before it must wait for us.
const WINDOW_SIZE: u32 = 4 << 20;

/// An error travels percent-encoded in a header, and clients drop headers past 8 KB.
const MAX_ERROR_LENGTH: usize = 2000;

/// Returns when the last connection has closed.
pub async fn serve(listener: Listener, engine: Arc<Engine>, shutdown: Shutdown) {
    let sockets = listener
        .connections(shutdown.draining)
        .map(move |socket| Ok::<_, Infallible>(connection::Socket::new(socket, engine.clone())))
        // Were this to end, tonic would start closing connections that have results to fetch.
        .chain(stream::pending());
    let service =
        FlightServiceServer::new(service::Service).max_decoding_message_size(MAX_REQUEST_SIZE);
    let served = Server::builder()
        .initial_stream_window_size(WINDOW_SIZE)
        .initial_connection_window_size(WINDOW_SIZE)
        .serve_with_incoming_shutdown(service, sockets, shutdown.closing.cancelled())
        .await;
    if let Err(cause) = served {
        tracing::error!("The Flight SQL listener failed: {cause}");
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(
        InvalidArguments,
        "The request is not valid Flight SQL: {cause}"
    )
}

fn status(error: Error) -> Status {
    let mut message = error.to_string();
    if message.len() > MAX_ERROR_LENGTH {
        message.truncate(message.floor_char_boundary(MAX_ERROR_LENGTH));
        message.push_str("...");
    }
    Status::new(Code::from_i32(error.code().grpc_status() as i32), message)
}
