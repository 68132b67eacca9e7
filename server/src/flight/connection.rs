//! What belongs to one TCP connection, and is freed with it.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandbar_common::{Result, bail};
use sandbar_engine::{Client, Session, SessionOptions};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use super::handles::Handles;
use super::statement::Prepared;
use super::tickets::Tickets;
use crate::context::Context;
use crate::net::{self, Peer};

const MAX_SESSIONS: usize = 1024;
const MAX_PREPARED: usize = 1024;
const PREPARED_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Connection {
    pub context: Arc<Context>,
    pub peer: Peer,
    /// Clients repeat their headers with every call. Calls with the same ones share a session,
    /// so that `USE` holds although the headers go on naming where it started.
    sessions: Mutex<HashMap<SessionKey, Arc<Session>>>,
    pub prepared: Handles<Arc<Prepared>>,
    pub tickets: Tickets,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SessionKey {
    /// Who has logged in. They may act as another `user`.
    pub owner: String,
    pub user: String,
    pub catalog: Option<String>,
    pub schema: Option<String>,
}

impl Connection {
    /// `source` is what the client calls itself.
    pub fn session(&self, key: SessionKey, source: Option<&str>) -> Result<Arc<Session>> {
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.get(&key) {
            return Ok(session.clone());
        } else if sessions.len() >= MAX_SESSIONS {
            bail!(
                InvalidArguments,
                "A connection can use {MAX_SESSIONS} combinations of user, catalog and schema headers"
            );
        }
        let SessionKey {
            user,
            catalog,
            schema,
            ..
        } = key.clone();
        let session = self.context.engine.session(SessionOptions {
            user,
            catalog,
            schema,
            client: Client {
                protocol: "flight",
                source: source.map(Into::into),
                address: Some(self.peer.address),
                fetches_rows_later: true,
                streams_rows: true,
                ..Client::default()
            },
        })?;
        sessions.insert(key, session.clone());
        Ok(session)
    }

    /// Also stops the session's statements, and drops those that it has prepared.
    pub fn close_session(&self, key: &SessionKey) {
        if let Some(session) = self.sessions.lock().remove(key) {
            session.cancel();
            self.prepared.retain(|prepared| !prepared.is_of(&session));
        }
    }
}

async fn expire_handles(connection: Weak<Connection>) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        let Some(connection) = connection.upgrade() else {
            return;
        };
        connection.prepared.expire(Instant::now());
        connection.tickets.expire(Instant::now());
    }
}

/// A socket whose [`Connection`] tonic attaches to each request that arrives on it.
pub struct Socket {
    stream: net::Socket,
    connection: Arc<Connection>,
}

impl Socket {
    pub fn new(stream: net::Socket, context: Arc<Context>) -> Self {
        let connection = Arc::new(Connection {
            context,
            peer: stream.peer().clone(),
            sessions: Mutex::default(),
            prepared: Handles::new(MAX_PREPARED, PREPARED_LIFETIME),
            tickets: Tickets::default(),
        });
        tokio::spawn(expire_handles(Arc::downgrade(&connection)));
        Self { stream, connection }
    }

    fn stream(self: Pin<&mut Self>) -> Pin<&mut net::Socket> {
        Pin::new(&mut self.get_mut().stream)
    }
}

impl Connected for Socket {
    type ConnectInfo = Arc<Connection>;

    fn connect_info(&self) -> Arc<Connection> {
        self.connection.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut task::Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut task::Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut task::Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
