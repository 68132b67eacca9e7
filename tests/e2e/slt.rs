//! Runs each `tests/slt/*.slt` on its own server and copy of the demo's warehouse.
//!
//! `SLT=<name>` selects the scripts whose file name contains that. A record that holds only for
//! one node's plan says `skipif workers`, and one that holds only on local disk `skipif minio`.

use std::fmt;
use std::path::{Path, PathBuf};

use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::harness::{demo_warehouse, files_under};
use crate::minio::Minio;
use crate::workers::{Cluster, wanted_workers};

/// Somewhat fewer than the statements that read a table.
const MIN_DISTRIBUTED: u64 = 150;

#[tokio::test]
async fn scripts_pass_with_the_cache_on() {
    run_scripts("cache-on", &[], wanted_workers().unwrap_or(0), None).await;
}

#[tokio::test]
async fn scripts_pass_with_the_cache_off() {
    let args = ["--set=cache.max-size=0B"];
    run_scripts("cache-off", &args, wanted_workers().unwrap_or(0), None).await;
}

#[tokio::test]
#[ignore = "needs minio on PATH: `.ci/run cluster` runs it"]
async fn scripts_pass_on_a_cluster_over_minio() {
    let minio = Minio::start().await;
    run_scripts("cache-on", &[], wanted_workers().unwrap_or(3), Some(&minio)).await;
}

fn scripts() -> Vec<PathBuf> {
    let wanted = std::env::var("SLT").unwrap_or_default();
    // Cargo runs a test in its package's folder.
    let mut scripts = files_under(Path::new("../tests/slt"));
    scripts.retain(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.ends_with(".slt") && name.contains(&wanted)
    });
    assert!(!scripts.is_empty(), "no script matches SLT={wanted}");
    scripts
}

async fn run_scripts(label: &str, args: &[&str], workers: usize, minio: Option<&Minio>) {
    let (mut failures, mut distributed) = (Vec::new(), 0);
    let mut labels = vec![label];
    labels.extend((workers > 0).then_some("workers"));
    labels.extend(minio.map(|_| "minio"));
    for script in scripts() {
        let folder = demo_warehouse();
        let mut options: Vec<_> = args.iter().map(|&arg| arg.to_owned()).collect();
        let warehouse = match minio {
            Some(minio) => {
                options.extend(minio.options());
                let name = script.file_stem().unwrap().to_str().unwrap();
                minio.upload(folder.path(), name).await
            }
            None => folder.path().display().to_string(),
        };
        options.push(format!("--warehouse={warehouse}"));
        let cluster = Cluster::start(workers, &options);
        let mut runner = Runner::new(|| async { Ok(Postgres(cluster.server.postgres().await)) });
        for label in &labels {
            runner.add_label(label);
        }
        runner.set_var("WAREHOUSE".to_owned(), warehouse);
        if let Err(failure) = runner.run_file_async(&script).await {
            failures.push(failure.display(false).to_string());
        }
        distributed += cluster.distributed_queries();
    }
    println!("{distributed} statements ran on {workers} workers");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    // A single script may read no table, and so leave the workers nothing to do.
    if workers > 0 && std::env::var_os("SLT").is_none() {
        assert!(distributed >= MIN_DISTRIBUTED, "the workers were left out");
    }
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
