//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use sandbar_common::Result;
use sandbar_common::settings::{Settings, Sources};

use crate::cli::Format;

/// A SQL server over Delta Lake tables
#[derive(Parser)]
#[command(name = "sandbar", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a small warehouse (TPC-H and a clickstream) and serve it
    Demo(DemoArgs),
    /// Serve the Postgres wire protocol, Arrow Flight SQL and HTTP
    Serve(Options),
    /// Run SQL in this process, or open a shell
    Sql(SqlArgs),
}

#[derive(clap::Args)]
pub struct Options {
    /// Folder with config.properties and catalog/<name>.properties
    #[arg(long, value_name = "DIR")]
    pub conf: Option<PathBuf>,
    /// Folder of Delta tables, served as the catalog `delta`
    #[arg(long, value_name = "DIR")]
    pub warehouse: Option<PathBuf>,
    /// Let SQL name tables under this path or URL too; repeatable
    #[arg(long = "allow-location", value_name = "PREFIX")]
    pub allowed_locations: Vec<String>,
    /// Set a key of config.properties; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub overrides: Vec<(String, String)>,
    /// Loopback address to listen on [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// Postgres wire port; 0 picks a free one [default: 5433]
    #[arg(long, value_name = "PORT")]
    pub pg_port: Option<u16>,
    /// Flight SQL port; 0 picks a free one [default: 32010]
    #[arg(long, value_name = "PORT")]
    pub flight_port: Option<u16>,
    /// HTTP port; 0 picks a free one [default: 8080]
    #[arg(long, value_name = "PORT")]
    pub http_port: Option<u16>,
}

#[derive(clap::Args)]
pub struct DemoArgs {
    /// TPC-H scale factor, from 0.001 to 100; the clickstream grows with it
    #[arg(long, default_value = "0.01", value_parser = scale_factor)]
    pub scale: f64,
    #[command(flatten)]
    pub options: Options,
}

#[derive(clap::Args)]
pub struct SqlArgs {
    /// Statements, separated by `;`. Without them or --file: standard input, or a shell
    #[arg(conflicts_with = "file")]
    pub sql: Option<String>,
    /// Read the statements from a file
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// How results are printed
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    pub format: Format,
    /// Catalog to start in
    #[arg(long)]
    pub catalog: Option<String>,
    /// Schema to start in
    #[arg(long)]
    pub schema: Option<String>,
    #[command(flatten)]
    pub options: Options,
}

impl Options {
    /// The configuration files, overridden by `--set`, overridden by the other flags.
    pub fn settings(self) -> Result<Settings> {
        let mut settings = Settings::load(&Sources {
            conf: self.conf,
            warehouse: self.warehouse,
            allowed_locations: self.allowed_locations,
            overrides: self.overrides,
        })?;
        if let Some(host) = self.host {
            settings.host = host;
        }
        settings.pg_port = self.pg_port.unwrap_or(settings.pg_port);
        settings.flight_port = self.flight_port.unwrap_or(settings.flight_port);
        settings.http_port = self.http_port.unwrap_or(settings.http_port);
        Ok(settings)
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn scale_factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=100.0).contains(scale))
        .ok_or("expected a number from 0.001 to 100")
}
