//! The command line.

use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};
use sandbar_common::settings::{Settings, Sources};
use sandbar_common::{Result, error};

use crate::cli::Format;
use crate::ingest::IngestArgs;
use crate::login::secure;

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
    /// Land a Kafka topic's JSON messages in a table, exactly once
    Ingest(Box<IngestArgs>),
    /// Serve the Postgres wire protocol, Arrow Flight SQL and HTTP
    Serve(Options),
    /// Run SQL in this process, or open a shell
    Sql(SqlArgs),
    /// Add and remove users. A running server needs no restart
    #[command(subcommand)]
    User(UserCommand),
    /// Run parts of a server's queries, as a node of its cluster
    Worker(WorkerArgs),
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a user, or change a password. It is asked for, or read from standard input
    Add(UserArgs),
    /// Remove a user
    Remove(UserArgs),
}

#[derive(clap::Args)]
pub struct UserArgs {
    pub name: String,
    #[command(flatten)]
    pub files: Files,
}

/// Where the configuration and the users are.
#[derive(clap::Args)]
pub struct Files {
    /// Folder with config.properties and catalog/<name>.properties
    #[arg(long, value_name = "DIR")]
    pub conf: Option<PathBuf>,
    /// File of the users who may log in; see `sandbar user`
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<String>,
    /// Folder for logins and TLS. A first user and a self-signed certificate are made if missing
    #[arg(long, value_name = "DIR", conflicts_with = "password_file")]
    pub secure: Option<String>,
}

/// The options that every node needs, on top of the configuration files.
#[derive(Clone, clap::Args)]
pub struct CatalogArgs {
    /// Folder of Delta tables, served as the catalog `delta`
    #[arg(long, value_name = "DIR")]
    pub warehouse: Option<PathBuf>,
    /// Let SQL name tables under this path or URL too; repeatable
    #[arg(long = "allow-location", value_name = "PREFIX")]
    pub allowed_locations: Vec<String>,
    /// Set a key of config.properties; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub overrides: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
    /// Address to listen on; any but loopback needs logins [default: 127.0.0.1]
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
    /// HTTPS port, if there is TLS; 0 picks a free one [default: 8443]
    #[arg(long, value_name = "PORT")]
    pub https_port: Option<u16>,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Folder with config.properties and catalog/<name>.properties, as the server has it
    #[arg(long, value_name = "DIR")]
    pub conf: Option<PathBuf>,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
    /// Address to listen on; any but loopback needs cluster.secret [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// Port for the other nodes, and for health checks; 0 picks a free one [default: 8090]
    #[arg(long)]
    pub port: Option<u16>,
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

impl Files {
    fn sources(&self) -> Sources {
        let mut overrides = Vec::new();
        let mut set = |key: &str, value: String| overrides.push((key.to_owned(), value));
        // `./` keeps a path that starts with `etc/` from being sought in the --conf folder.
        let path = |path: &str| Path::new(".").join(path).display().to_string();
        if let Some(file) = &self.password_file {
            set("file.password-file", path(file));
        }
        if let Some(folder) = &self.secure {
            let inside = |name| path(&format!("{folder}/{name}"));
            set("file.password-file", inside(secure::PASSWORD_FILE));
            set("http-server.https.enabled", "true".to_owned());
            set("http-server.https.keystore.path", inside(secure::KEYSTORE));
        }
        Sources {
            conf: self.conf.clone(),
            overrides,
            ..Sources::default()
        }
    }

    pub fn password_file(&self) -> Result<PathBuf> {
        let file = Settings::load(&self.sources())?.logins.password_file;
        file.ok_or_else(|| {
            error!(
                ConfigurationInvalid,
                "Name the password file with --password-file or --secure, or give a --conf folder \
                 that sets file.password-file"
            )
        })
    }
}

impl CatalogArgs {
    pub fn load(&self, mut files: Sources) -> Result<Settings> {
        files.overrides.splice(..0, self.overrides.clone());
        Settings::load(&Sources {
            warehouse: self.warehouse.clone(),
            allowed_locations: self.allowed_locations.clone(),
            ..files
        })
    }
}

impl WorkerArgs {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = self.catalogs.load(Sources {
            conf: self.conf.clone(),
            ..Sources::default()
        })?;
        settings.host = self.host.clone().unwrap_or(settings.host);
        settings.cluster.worker_port = self.port.unwrap_or(settings.cluster.worker_port);
        Ok(settings)
    }
}

impl Options {
    /// The configuration files, overridden by `--set`, overridden by the other flags.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = self.catalogs.load(self.files.sources())?;
        if let Some(folder) = &self.files.secure {
            let first_password = Path::new(folder).join(secure::FIRST_PASSWORD_FILE);
            settings.private_files.push(first_password);
        }
        settings.host = self.host.clone().unwrap_or(settings.host);
        settings.network.https_port = self.https_port.unwrap_or(settings.network.https_port);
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
