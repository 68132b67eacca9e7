//! The `sandbar` binary: how people reach the engine.
//!
//! [`postgres`], [`flight`] and [`cli`] each open a session, hand it statements and encode the
//! batches that come back. [`serve`] starts and stops the listeners, and [`demo`] makes data.

mod args;
mod cli;
mod demo;
mod flight;
mod http;
mod net;
mod postgres;
mod serve;
mod text;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use sandbar_common::{Error, Result, error};
use tracing_subscriber::EnvFilter;

use crate::args::{Args, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Statements are parsed and dropped on the protocols' threads, and both recurse.
const STACK_SIZE: usize = 32 << 20;

fn main() -> ExitCode {
    let command = Args::parse().command;
    start_logging(match command {
        Command::Sql(_) => "warn",
        Command::Demo(_) | Command::Serve(_) => "warn,sandbar=info",
    });
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("sandbar-io")
        .thread_stack_size(STACK_SIZE)
        .enable_all()
        .build()
        .map_err(|cause| error!(Internal, "Cannot start threads: {cause}"))?;
    match command {
        Command::Demo(args) => runtime.block_on(demo::run(args)),
        Command::Serve(options) => runtime.block_on(serve::run(options)),
        Command::Sql(args) => runtime.block_on(cli::run(args)),
    }
}

fn start_logging(default_filter: &str) {
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into()),
        )
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false)
        .init();
}

fn report(error: &Error) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "error: {error}");
}
