//! The Postgres wire protocol, version 3.0.
//!
//! [`startup`] opens a session. [`connection`] then answers each [`request`] read from the
//! [`wire`], and runs statements in [`portal`]s. [`types`] maps Arrow's types to Postgres',
//! [`parameters`] reads values and [`encode`] writes them.
//!
//! `pgwire` does the handshake and builds the messages that we send. The loop is ours, because its
//! own allocates for each row, flushes after each message, and cannot see a client leave while a
//! query runs.

mod connection;
mod encode;
mod failure;
mod numeric;
mod parameters;
mod portal;
mod request;
mod startup;
mod types;
mod wire;

use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use sandbar_engine::Engine;
use tokio_util::task::TaskTracker;

use crate::net::{Listener, Shutdown};

/// Returns when the last connection has closed.
pub async fn serve(listener: Listener, engine: Arc<Engine>, shutdown: Shutdown) {
    let cancel_keys = Arc::new(startup::CancelKeys::default());
    let tasks = TaskTracker::new();
    let mut sockets = pin!(listener.connections(shutdown.draining));
    while let Some(socket) = sockets.next().await {
        let (engine, cancel_keys) = (engine.clone(), cancel_keys.clone());
        let closing = shutdown.closing.clone();
        tasks.spawn(async move {
            let login = startup::log_in(socket, &engine, &cancel_keys);
            if let Some((connection, _key)) = closing.run_until_cancelled(login).await.flatten() {
                connection.run(&closing).await;
            }
        });
    }
    tasks.close();
    tasks.wait().await;
}
