//! The life of a server: bind, start the engine, announce, and drain on a signal.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use sandbar_common::settings::Settings;
use sandbar_common::{Result, bail, error};
use sandbar_engine::Engine;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::task::TaskTracker;

use crate::args::Options;
use crate::net::{self, Listener, Shutdown};
use crate::{VERSION, flight, http, postgres};

/// How long clients get, after the last statement has ended, to read what is left for them.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(options: Options) -> Result<()> {
    let signals = Signals::listen()?;
    let server = Server::bind(options.settings()?).await?;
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
}

pub fn listen_for(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|cause| error!(Internal, "Cannot listen for signals: {cause}"))
}

/// A server that holds its ports. Binding comes first, so that a port in use fails at once.
pub struct Server {
    settings: Settings,
    postgres: Listener,
    flight: Listener,
    http: Listener,
}

impl Server {
    pub async fn bind(settings: Settings) -> Result<Self> {
        let host = net::loopback(&settings.host)?;
        Ok(Self {
            postgres: Listener::bind(host, settings.pg_port, "--pg-port").await?,
            flight: Listener::bind(host, settings.flight_port, "--flight-port").await?,
            http: Listener::bind(host, settings.http_port, "--http-port").await?,
            settings,
        })
    }

    pub fn postgres_address(&self) -> SocketAddr {
        self.postgres.address
    }

    /// Serves until a signal comes. `greeting` is printed after the line that says it is ready.
    pub async fn run(self, mut signals: Signals, greeting: &str) -> Result<()> {
        let engine = tokio::select! {
            engine = Engine::start(&self.settings) => engine?,
            () = signals.next() => bail!(UserCanceled, "Interrupted while starting"),
        };
        let addresses = format!(
            "postgres={} flight={} http={}",
            self.postgres.address, self.flight.address, self.http.address
        );
        let shutdown = Shutdown::default();
        let protocols = TaskTracker::new();
        protocols.spawn(postgres::serve(
            self.postgres,
            engine.clone(),
            shutdown.clone(),
        ));
        protocols.spawn(flight::serve(self.flight, engine.clone(), shutdown.clone()));
        protocols.close();
        tokio::spawn(http::serve(self.http, shutdown.clone()));
        tracing::info!("Sandbar {VERSION} is serving: {addresses}");
        // A server whose stdout is closed still serves.
        let _ = write!(io::stdout(), "sandbar ready: {addresses}\n{greeting}");

        signals.next().await;
        let grace = self.settings.shutdown_grace_period;
        let drain = async {
            tracing::info!("Draining: running statements have {grace:?} to finish");
            shutdown.draining.cancel();
            engine.drain(grace).await;
            shutdown.closing.cancel();
            if tokio::time::timeout(CLOSE_TIMEOUT, protocols.wait())
                .await
                .is_err()
            {
                tracing::warn!("Closing connections whose clients have stopped reading");
            }
        };
        tokio::select! {
            () = drain => tracing::info!("Stopped"),
            () = signals.next() => bail!(UserCanceled, "Stopped by a second signal, without draining"),
        }
        Ok(())
    }
}
