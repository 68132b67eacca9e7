//! The `sandbar` binary: how people reach the engine.
//!
//! [`postgres`], [`flight`], [`trino`], [`console`] and [`cli`] each open a session, hand it
//! statements and encode the batches that come back. [`serve`] starts and stops the listeners of
//! [`net`], [`login`] says who a client is, and [`demo`] makes data. [`cluster`] runs a worker, and
//! [`ingest`] lands a Kafka topic.

mod allocator;
mod args;
mod cli;
mod cluster;
mod console;
mod context;
mod demo;
mod flight;
mod http;
mod ingest;
mod logging;
mod login;
mod net;
mod postgres;
mod serve;
mod text;
mod trino;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use sandbar_common::settings::{LogFormat, Settings};
use sandbar_common::{Error, Result, error};

use crate::args::{Args, Command, DemoArgs};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Statements are parsed and dropped on the protocols' threads, and both recurse.
const STACK_SIZE: usize = 32 << 20;

fn main() -> ExitCode {
    allocator::keep_freed_memory();
    let command = Args::parse().command;
    // Reading the settings logs, so they are read again once the log has its format.
    let of_server = |settings: Result<Settings>| {
        let format = settings.map_or(LogFormat::Text, |settings| settings.log_format);
        // rdkafka reports an error on dropping a client that was closed properly.
        (format, "warn,sandbar=info,rdkafka::consumer=off")
    };
    let (format, filter) = match &command {
        Command::Sql(_) | Command::User(_) => (LogFormat::Text, "warn"),
        Command::Demo(DemoArgs { options, .. }) | Command::Serve(options) => {
            of_server(options.settings())
        }
        Command::Ingest(args) => of_server(args.settings()),
        Command::Worker(args) => of_server(args.settings()),
    };
    logging::start(format, filter);
    let outcome = run(command);
    logging::flush();
    match (outcome, format) {
        (Ok(()), _) => return ExitCode::SUCCESS,
        (Err(error), LogFormat::Text) => report(&error),
        (Err(error), LogFormat::Json) => tracing::error!("{error}"),
    }
    logging::flush();
    ExitCode::FAILURE
}

fn run(command: Command) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let (Command::Worker(_), Ok(cores)) = (&command, std::thread::available_parallelism()) {
        // There they only pass messages on, and more of them would keep waking each other.
        runtime.worker_threads(cores.get().div_ceil(2));
    }
    let runtime = runtime
        .thread_name("sandbar-io")
        .thread_stack_size(STACK_SIZE)
        .enable_all()
        .build()
        .map_err(|cause| error!(Internal, "Cannot start threads: {cause}"))?;
    match command {
        Command::Demo(args) => runtime.block_on(demo::run(args)),
        Command::Ingest(args) => runtime.block_on(ingest::run(*args)),
        Command::Serve(options) => runtime.block_on(serve::run(options)),
        Command::Sql(args) => runtime.block_on(cli::run(args)),
        Command::User(command) => login::users::run(command),
        Command::Worker(args) => runtime.block_on(cluster::run_worker(args)),
    }
}

fn report(error: &Error) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "error: {error}");
}
