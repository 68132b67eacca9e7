//! Runs each `tests/slt/*.slt` on its own server and copy of the demo's warehouse.
//!
//! `SLT=<name>` selects the scripts whose file name contains that.

use std::fmt;
use std::path::{Path, PathBuf};

use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::harness::{Server, demo_warehouse, files_under};

#[tokio::test]
async fn scripts_pass_with_the_cache_on() {
    run_scripts("cache-on", &[]).await;
}

#[tokio::test]
async fn scripts_pass_with_the_cache_off() {
    run_scripts("cache-off", &["--set", "cache.max-size=0B"]).await;
}

fn scripts() -> Vec<PathBuf> {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let mut scripts = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/slt"));
    scripts.retain(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.ends_with(".slt") && name.contains(&wanted)
    });
    assert!(!scripts.is_empty(), "no script matches SLT={wanted}");
    scripts
}

async fn run_scripts(label: &str, args: &[&str]) {
    let mut failures = Vec::new();
    for script in scripts() {
        let server = Server::on(demo_warehouse(), args);
        let mut runner = Runner::new(|| async { Ok(Postgres(server.postgres().await)) });
        runner.add_label(label);
        runner.set_var(
            "WAREHOUSE".to_owned(),
            server.warehouse().display().to_string(),
        );
        if let Err(failure) = runner.run_file_async(&script).await {
            failures.push(failure.display(false).to_string());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

struct Postgres(Client);

#[derive(Debug)]
struct Refusal {
    sqlstate: String,
    message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

#[async_trait::async_trait]
impl AsyncDB for Postgres {
    type Error = Refusal;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Refusal> {
        let messages = self.0.simple_query(sql).await.map_err(|error| {
            // A lost connection must not pass for an expected error.
            let error = error
                .as_db_error()
                .unwrap_or_else(|| panic!("{sql}: {error}"));
            Refusal {
                sqlstate: error.code().code().to_owned(),
                message: error.message().to_owned(),
            }
        })?;
        let (mut types, mut rows, mut count) = (None, Vec::new(), 0);
        for message in messages {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    types = Some(vec![DefaultColumnType::Any; columns.len()]);
                }
                SimpleQueryMessage::Row(row) => {
                    let values = (0..row.len()).map(|column| match row.get(column) {
                        None => "NULL",
                        Some("") => "(empty)",
                        Some(text) => text,
                    });
                    rows.push(values.map(str::to_owned).collect());
                }
                SimpleQueryMessage::CommandComplete(changed) => count = changed,
                _ => {}
            }
        }
        Ok(
            types.map_or(DBOutput::StatementComplete(count), |types| DBOutput::Rows {
                types,
                rows,
            }),
        )
    }

    async fn shutdown(&mut self) {}

    fn error_sql_state(error: &Refusal) -> Option<String> {
        Some(error.sqlstate.clone())
    }
}
