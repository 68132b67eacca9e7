//! The life of a server: bind, start the engine, announce, and drain on a signal.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandbar_common::settings::Settings;
use sandbar_common::{Result, bail, error};
use sandbar_engine::Engine;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::task::TaskTracker;

use crate::args::Options;
use crate::context::Context;
use crate::login::{Logins, secure};
use crate::net::{self, Gate, Listener, Protocol, Shutdown, tls};
use crate::{VERSION, flight, http, postgres};

/// How long clients get, after the last statement has ended, to read what is left for them.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(options: Options) -> Result<()> {
    let signals = Signals::listen()?;
    let server = Server::bind(&options)?;
    server.run(signals, "").await
}

/// SIGTERM and SIGINT. Once this exists, they no longer kill the process.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            terminate: listen_for(SignalKind::terminate())?,
            interrupt: listen_for(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    pub async fn start<T>(&mut self, starting: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            started = starting => started,
            () = self.next() => bail!(UserCanceled, "Interrupted while starting"),
        }
    }

    /// Waits for a signal, and then runs `drain`, which a second one cuts short.
    pub async fn stop(mut self, drain: impl Future<Output = ()>) -> Result<()> {
        self.next().await;
        tokio::select! {
            () = drain => tracing::info!("Stopped"),
            () = self.next() => bail!(UserCanceled, "Stopped by a second signal, without draining"),
        }
        Ok(())
    }
}

pub fn listen_for(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|cause| error!(Internal, "Cannot listen for signals: {cause}"))
}

/// Prints the line that scripts wait for.
pub fn announce(addresses: &str, greeting: &str) {
    tracing::info!("Sandbar {VERSION} is serving: {addresses}");
    // A server whose stdout is closed still serves.
    let _ = write!(io::stdout(), "sandbar ready: {addresses}\n{greeting}");
}

/// A server that holds its ports. Binding comes first, so that a port in use fails at once.
pub struct Server {
    settings: Settings,
    logins: Logins,
    gates: [Arc<Gate>; 3],
    postgres: Listener,
    flight: Listener,
    http: Option<Listener>,
    https: Option<Listener>,
}

impl Server {
    pub fn bind(options: &Options) -> Result<Self> {
        let settings = options.settings()?;
        let network = &settings.network;
        let host = net::listen_address(&settings.host, settings.logins.are_required())?;
        if let Some(folder) = &options.files.secure {
            secure::prepare(Path::new(folder), &network.allowed_hosts)?;
        }
        let logins = Logins::open(&settings.logins)?;
        let tls = network.tls.then(|| tls::config(&network.keystore));
        let tls = tls.transpose()?;
        if !(host.is_loopback() || network.tls || network.behind_tls_proxy) {
            tracing::warn!(
                "Without TLS, traffic is not encrypted and no password or token is taken in clear"
            );
        }
        if settings.catalogs.is_empty() {
            tracing::warn!(
                "There are no catalogs. Give --warehouse with a folder of Delta tables, or --conf \
                 with Trino's catalog files"
            );
        }
        net::raise_file_limit();

        let gates = [Protocol::Postgres, Protocol::Flight, Protocol::Http]
            .map(|protocol| Gate::new(protocol, host, tls.as_ref(), network));
        let [postgres, flight, http] = &gates;
        let bind = |gate, port, flag| Listener::bind(gate, SocketAddr::new(host, port), flag);
        let bind_http = |is_on: bool, port, flag| is_on.then(|| bind(http, port, flag)).transpose();
        Ok(Self {
            postgres: bind(postgres, settings.pg_port, "--pg-port")?,
            flight: bind(flight, settings.flight_port, "--flight-port")?,
            http: bind_http(network.http, settings.http_port, "--http-port")?,
            https: bind_http(network.tls, network.https_port, "--https-port")?,
            settings,
            logins,
            gates,
        })
    }

    pub fn postgres_address(&self) -> SocketAddr {
        self.postgres.address
    }

    /// Serves until a signal comes. `greeting` is printed after the line that says it is ready.
    pub async fn run(self, mut signals: Signals, greeting: &str) -> Result<()> {
        let engine = signals.start(Engine::start(&self.settings)).await?;
        if self.settings.is_maintenance_enabled {
            engine.start_maintenance(self.settings.maintenance_interval);
        }
        let (postgres, flight) = (self.postgres.address, self.flight.address);
        let mut addresses = format!("postgres={postgres} flight={flight}");
        let mut http = Vec::new();
        for (name, listener) in [("http", self.http), ("https", self.https)] {
            if let Some(listener) = listener {
                addresses += &format!(" {name}={}", listener.address);
                engine.set_http_uri(format!("{name}://{}", listener.address));
                http.push(listener);
            }
        }
        let context = Arc::new(Context {
            engine,
            settings: self.settings,
            logins: self.logins,
            shutdown: Shutdown::default(),
            gates: self.gates,
            started: Instant::now(),
        });
        let protocols = TaskTracker::new();
        protocols.spawn(postgres::serve(self.postgres, context.clone()));
        protocols.spawn(flight::serve(self.flight, context.clone()));
        protocols.spawn(http::serve(http, context.clone()));
        protocols.close();
        announce(&addresses, greeting);

        let (grace, shutdown) = (context.settings.shutdown_grace_period, &context.shutdown);
        let drain = async {
            tracing::info!("Draining: running statements have {grace:?} to finish");
            shutdown.draining.cancel();
            shutdown.unread.close();
            let fetched = tokio::time::timeout(grace, shutdown.unread.wait());
            let _ = tokio::join!(context.engine.drain(grace), fetched);
            shutdown.closing.cancel();
            if tokio::time::timeout(CLOSE_TIMEOUT, protocols.wait())
                .await
                .is_err()
            {
                tracing::warn!("Closing connections whose clients have stopped reading");
            }
        };
        signals.stop(drain).await
    }
}
