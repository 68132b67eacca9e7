//! What the listeners share: binding, accepting, and the two steps in which they stop.
//!
//! Each protocol has a [`Gate`], which holds its limits and its [`tls`]. What comes through is a
//! [`Socket`], which closes itself when its [`Peer`] oversteps a limit.

mod gate;
mod socket;
pub mod tls;

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, future, stream};
use sandbar_common::{Result, bail, error};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use gate::{Busy, Gate, Peer, Protocol};
pub use socket::Socket;

/// The most that a client may send as one statement, or as its parameters.
pub const MAX_REQUEST_SIZE: usize = 64 << 20;

/// Errors such as "too many open files" persist, so retrying at once would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Connections that the kernel holds for us. A pool that opens all at once must fit.
const BACKLOG: u32 = 1024;

#[derive(Clone, Default)]
pub struct Shutdown {
    /// First: no new connections. Open ones carry on, so that running statements can finish.
    pub draining: CancellationToken,
    /// Then: connections send what they still hold, and close.
    pub closing: CancellationToken,
    /// Results that clients have yet to fetch over HTTP. The first step waits for their tokens.
    pub unread: TaskTracker,
}

/// The address that `host` names. Without logins it must be loopback.
pub fn listen_address(host: &str, has_logins: bool) -> Result<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if has_logins || address.is_loopback() => Ok(address),
        Ok(_) => bail!(
            ConfigurationInvalid,
            "Refusing to listen on '{host}' without logins. Set them up with --secure or \
             --password-file, or use a loopback address (127.0.0.1, ::1 or localhost)"
        ),
        Err(_) => bail!(
            ConfigurationInvalid,
            "Cannot listen on '{host}': the host must be an IP address, or localhost for loopback"
        ),
    }
}

/// The usual soft limit is less than the connections that are allowed.
pub fn raise_file_limit() {
    if let Err(cause) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("Cannot raise the limit on open files: {cause}");
    }
}

pub struct Listener {
    socket: TcpListener,
    gate: Arc<Gate>,
    pub address: SocketAddr,
}

impl Listener {
    /// `flag` is the option that chooses another port.
    pub fn bind(gate: &Arc<Gate>, wanted: SocketAddr, flag: &str) -> Result<Self> {
        let bind = || {
            let socket = match wanted {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            socket.bind(wanted)?;
            std::io::Result::Ok(Self {
                address: socket.local_addr()?,
                socket: socket.listen(BACKLOG)?,
                gate: gate.clone(),
            })
        };
        bind().map_err(|cause| match cause.kind() {
            ErrorKind::AddrInUse => error!(
                ConfigurationInvalid,
                "Cannot listen on {wanted}: the port is in use. Choose another with {flag}"
            ),
            _ => error!(
                ConfigurationInvalid,
                "Cannot listen on {wanted} ({flag}): {cause}"
            ),
        })
    }

    /// New connections, past the TLS handshake if they began with one. When `stop` fires, the
    /// port closes and the stream ends.
    pub fn connections(self, stop: CancellationToken) -> impl Stream<Item = Socket> {
        let accepted = stream::unfold((self, stop), |(listener, stop)| async move {
            let (stream, address) = stop.run_until_cancelled(listener.accept()).await?;
            let open = Socket::open(stream, listener.gate.arrive(address));
            let opening = tokio::spawn(stop.clone().run_until_cancelled_owned(open));
            Some((opening, (listener, stop)))
        });
        // The gate bounds the number of connections that have yet to log in.
        accepted
            .buffer_unordered(usize::MAX)
            .filter_map(|opened| future::ready(opened.ok().flatten().and_then(Result::ok)))
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok((connection, address)) => {
                    // This fails only for a peer that has already left, which the first read shows.
                    let _ = connection.set_nodelay(true);
                    return (connection, address);
                }
                Err(cause) => {
                    tracing::warn!("Cannot accept a connection on {}: {cause}", self.address);
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_hosts_than_loopback_need_logins() {
        for host in ["127.0.0.1", "127.0.0.2", "::1", "[::1]", "LocalHost"] {
            assert!(listen_address(host, false).unwrap().is_loopback(), "{host}");
        }
        for host in ["0.0.0.0", "::", "192.0.2.1"] {
            assert!(listen_address(host, false).is_err(), "{host}");
            assert_eq!(listen_address(host, true).unwrap().to_string(), host);
        }
        for host in ["localhost.example.com", ""] {
            assert!(listen_address(host, true).is_err(), "{host}");
        }
    }
}
