//! What the listeners share: binding, accepting, and the two steps in which they stop.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures::{Stream, stream};
use sandbar_common::{Result, bail, error};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

/// The most that a client may send as one statement, or as its parameters.
pub const MAX_REQUEST_SIZE: usize = 64 << 20;

/// Errors such as "too many open files" persist, so retrying at once would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// First: no new connections. Open ones carry on, so that running statements can finish.
    pub draining: CancellationToken,
    /// Then: connections send what they still hold, and close.
    pub closing: CancellationToken,
}

/// The address that `host` names. Nobody is asked for a password, so it must be loopback.
pub fn loopback(host: &str) -> Result<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => Ok(address),
        _ => bail!(
            ConfigurationInvalid,
            "Refusing to listen on '{host}': Sandbar has no logins, so the host must be a \
             loopback address (127.0.0.1, ::1 or localhost)"
        ),
    }
}

pub struct Listener {
    pub socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// `flag` is the option that chooses another port.
    pub async fn bind(host: IpAddr, port: u16, flag: &str) -> Result<Self> {
        let wanted = SocketAddr::new(host, port);
        let bound = TcpListener::bind(wanted).await.and_then(|socket| {
            let address = socket.local_addr()?;
            Ok(Self { socket, address })
        });
        bound.map_err(|cause| match cause.kind() {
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

    /// New connections. When `stop` fires, the port closes and the stream ends.
    pub fn connections(self, stop: CancellationToken) -> impl Stream<Item = TcpStream> {
        stream::unfold((self, stop), |(listener, stop)| async move {
            let connection = stop.run_until_cancelled(listener.accept()).await?;
            Some((connection, (listener, stop)))
        })
    }

    async fn accept(&self) -> TcpStream {
        loop {
            match self.socket.accept().await {
                Ok((connection, _)) => {
                    // This fails only for a peer that has already left, which the first read shows.
                    let _ = connection.set_nodelay(true);
                    return connection;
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
    fn only_loopback_hosts_pass() {
        for host in ["127.0.0.1", "127.0.0.2", "::1", "[::1]", "LocalHost"] {
            assert!(loopback(host).unwrap().is_loopback(), "{host}");
        }
        for host in ["0.0.0.0", "::", "192.0.2.1", "localhost.example.com", ""] {
            assert!(loopback(host).is_err(), "{host}");
        }
    }
}
