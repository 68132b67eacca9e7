//! `sandbar sql`: the engine in this process, for a script or in a [`shell`].

mod follow;
mod output;
mod progress;
mod shell;
mod table;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::Arc;

use futures::TryStreamExt;
use sandbar_common::{Error, Result, bail, error};
use sandbar_engine::{Client, Engine, Outcome, Parsed, Session, SessionOptions, parse};

pub use output::Format;

use crate::args::SqlArgs;
use output::Printer;
use progress::Indicator;

pub async fn run(args: SqlArgs) -> Result<()> {
    let settings = args.options.settings()?;
    let script = match (args.sql, args.file) {
        (Some(sql), _) => Some(sql),
        (None, Some(path)) => Some(script(std::fs::read_to_string(&path), path.display())?),
        (None, None) if io::stdin().is_terminal() => None,
        (None, None) => Some(script(io::read_to_string(io::stdin()), "standard input")?),
    };
    let engine = Engine::start(&settings).await?;
    let session = engine.session(SessionOptions {
        user: std::env::var("USER").unwrap_or_else(|_| "sandbar".to_owned()),
        catalog: args.catalog,
        schema: args.schema,
        client: Client {
            protocol: "cli",
            streams_rows: true,
            ..Client::default()
        },
    })?;
    let runner = Runner {
        session,
        format: args.format,
        shows_progress: script.is_none(),
    };
    let outcome = match script {
        Some(sql) => runner.run(&sql).await,
        None => shell::run(&runner).await,
    };
    engine.drain(settings.shutdown_grace_period).await;
    outcome?;
    if runner.session.has_uncommitted_changes() {
        bail!(
            TransactionAborted,
            "The input ended without COMMIT, so the transaction's changes are discarded"
        );
    }
    Ok(())
}

/// The text as it would be had it been saved without a byte order mark or carriage returns.
fn script(read: io::Result<String>, source: impl std::fmt::Display) -> Result<String> {
    let text = read.map_err(|cause| error!(InvalidArguments, "Cannot read {source}: {cause}"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

struct Runner {
    session: Arc<Session>,
    format: Format,
    shows_progress: bool,
}

/// Why a statement stopped early.
enum Stop {
    Failed(Error),
    /// Whoever reads our output, such as `head`, has had enough.
    OutputClosed,
    /// Ctrl-C, which is how following a table ends.
    Interrupted,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Runner {
    /// Runs the statements in order, up to the first that fails.
    async fn run(&self, sql: &str) -> Result<()> {
        let statements = parse(sql)?;
        let count = statements.len();
        for (statement, number) in statements.iter().zip(1..) {
            match self.run_one(statement).await {
                Ok(()) => {}
                Err(Stop::Failed(error)) if count == 1 => return Err(error),
                Err(Stop::Failed(error)) => {
                    return Err(error.context(format!("Statement {number}")));
                }
                Err(Stop::OutputClosed | Stop::Interrupted) if number == count => {}
                Err(Stop::Interrupted) => {
                    bail!(UserCanceled, "Interrupted at statement {number} of {count}")
                }
                Err(Stop::OutputClosed) => {
                    bail!(
                        UserCanceled,
                        "The output was closed at statement {number} of {count}"
                    )
                }
            }
        }
        Ok(())
    }

    async fn run_one(&self, statement: &Parsed) -> Result<(), Stop> {
        let indicator = Indicator::new(self.shows_progress.then(|| self.session.progress()));
        let outcome = indicator.while_waiting(self.session.execute(statement, Vec::new()));
        let outcome = outcome.await?;
        if let Some(notice) = outcome.notice() {
            note(&format!("notice: {notice}"));
        }
        let mut rows = match outcome {
            Outcome::Rows(rows) => rows,
            // The other formats are for programs, and hold nothing but rows.
            Outcome::Done { .. } if self.format != Format::Table => return Ok(()),
            Outcome::Done {
                command, row_count, ..
            } => {
                let count = row_count
                    .map(|count| format!(" {count}"))
                    .unwrap_or_default();
                return print(format!("{command}{count}\n").as_bytes());
            }
        };
        let zone = self.session.time_zone().parse().map_err(Error::from)?;
        let mut printer = Printer::new(self.format, rows.schema(), zone);
        if self.session.is_following(&statement.statement) {
            return follow::print_as_they_come(rows, printer).await;
        }
        let indicator = Indicator::new(self.shows_progress.then(|| rows.progress()));
        while let Some(batch) = indicator.while_waiting(rows.try_next()).await? {
            print(&printer.render(&batch)?)?;
        }
        print(&printer.finish())
    }
}

/// For people, apart from the rows.
fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

fn print(text: &[u8]) -> Result<(), Stop> {
    io::stdout()
        .write_all(text)
        .map_err(|cause| match cause.kind() {
            ErrorKind::BrokenPipe => Stop::OutputClosed,
            _ => error!(GenericUserError, "Cannot write the output: {cause}").into(),
        })
}
