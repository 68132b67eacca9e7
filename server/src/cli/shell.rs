//! The interactive shell.

use std::mem;
use std::path::PathBuf;
use std::time::Instant;

use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{Config, Editor};
use sandbar_common::{Result, error};
use sandbar_engine::{Session, ends_statement};
use tokio::signal::unix::SignalKind;

use super::{Runner, note};
use crate::serve::listen_for;
use crate::{VERSION, report};

const HISTORY_FILE: &str = ".sandbar_history";
const HISTORY_LENGTH: usize = 1000;
const HELP: &str = "End a statement with ';'. Ctrl-C cancels it. Ctrl-D or 'quit' leaves.";

pub async fn run(runner: &Runner) -> Result<()> {
    let failed = |cause| error!(GenericUserError, "Cannot read from the terminal: {cause}");
    let mut interrupts = listen_for(SignalKind::interrupt())?;
    let session = runner.session.clone();
    tokio::spawn(async move {
        while interrupts.recv().await.is_some() {
            session.cancel();
        }
    });
    let mut input = Input::open().map_err(failed)?;
    note(&format!("Sandbar {VERSION}. {HELP}"));
    while let Some(sql) = input.read(&prompt(&runner.session)).map_err(failed)? {
        let started = Instant::now();
        match runner.run(&sql).await {
            Ok(()) => note(&format!("Time: {:.3} s", started.elapsed().as_secs_f64())),
            Err(error) => {
                runner.session.fail_transaction();
                report(&error);
            }
        }
    }
    Ok(())
}

fn prompt(session: &Session) -> String {
    match (session.catalog(), session.schema()) {
        (Some(catalog), Some(schema)) => format!("{catalog}.{schema}> "),
        (Some(catalog), None) => format!("{catalog}> "),
        (None, _) => "sandbar> ".to_owned(),
    }
}

struct Input {
    config: Config,
    history: FileHistory,
    history_file: Option<PathBuf>,
}

impl Input {
    fn open() -> rustyline::Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_LENGTH)?.build();
        let mut history = FileHistory::with_config(&config);
        let history_file = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
        if let Some(file) = history_file.as_ref().filter(|file| file.exists())
            && let Err(cause) = history.load(file)
        {
            tracing::warn!("Cannot read {}: {cause}", file.display());
        }
        Ok(Self {
            config,
            history,
            history_file,
        })
    }

    /// Lines up to the end of a statement, or `None` when the user leaves.
    fn read(&mut self, prompt: &str) -> rustyline::Result<Option<String>> {
        // An editor holds on to SIGINT, so there must be none while a statement runs.
        let mut editor = Editor::with_history(self.config.clone(), mem::take(&mut self.history))?;
        let sql = read_statement(&mut editor, prompt)?;
        self.history = mem::take(editor.history_mut());
        if let Some(sql) = &sql {
            self.history.add(sql)?;
            if let Some(file) = &self.history_file
                && let Err(cause) = self.history.append(file)
            {
                tracing::warn!("Cannot save the history in {}: {cause}", file.display());
                self.history_file = None;
            }
        }
        Ok(sql)
    }
}

fn read_statement(
    editor: &mut Editor<(), FileHistory>,
    prompt: &str,
) -> rustyline::Result<Option<String>> {
    let continuation = format!("{:>1$}", "-> ", prompt.chars().count());
    let mut sql = String::new();
    loop {
        match editor.readline(if sql.is_empty() {
            prompt
        } else {
            &continuation
        }) {
            Ok(line) if sql.is_empty() => {
                match line.trim().trim_end_matches(';').to_lowercase().as_str() {
                    "quit" | "exit" | "\\q" => return Ok(None),
                    "help" | "\\?" => note(HELP),
                    "" => {}
                    _ => sql = line,
                }
            }
            Ok(line) => sql.extend(["\n", &line]),
            Err(ReadlineError::Interrupted) => sql.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(cause) => return Err(cause),
        }
        if !sql.is_empty() && ends_statement(&sql) {
            return Ok(Some(sql));
        }
    }
}
