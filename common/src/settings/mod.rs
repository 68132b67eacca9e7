//! Settings: what the command line, `config.properties` and the catalog files say, checked and
//! typed.
//!
//! Each key is declared once, in a `settings!` group, and `docs/configuration.md` is generated
//! from the declarations. Trino's other keys are listed in `foreign`, to be passed over or refused.

#[macro_use]
mod declare;
mod catalog;
mod foreign;
mod load;
mod machine;
#[cfg(test)]
mod manual;
mod properties;
mod storage;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

pub use catalog::{CatalogSettings, MetastoreSettings, ReadSettings};
pub use storage::{
    AzureAuth, AzureSettings, DiskCacheSettings, FileSystemSettings, GcsSettings, S3Auth,
    S3Encryption, S3Settings,
};
pub use value::{DataSize, Percent, Secret, parse_data_size, parse_duration};
pub use write::{CannedAcl, Codec, SessionProperty, WriteSettings};

use crate::Result;
use value::Memory;

/// Where settings come from: the command line's options.
#[derive(Clone, Default)]
pub struct Sources {
    /// The folder with `config.properties` and `catalog/`.
    pub conf: Option<PathBuf>,
    /// The folder or URL of catalog `delta`.
    pub warehouse: Option<PathBuf>,
    pub allowed_locations: Vec<String>,
    /// `--set`, in order. A key may start with `<catalog>:`.
    pub overrides: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub host: String,
    pub pg_port: u16,
    pub flight_port: u16,
    pub http_port: u16,
    pub shutdown_grace_period: Duration,
    /// Bytes that all running queries may hold together.
    pub query_max_memory: usize,
    /// Bytes that the column cache may hold; 0 turns it off.
    pub cache_max_size: usize,
    /// Bytes that queries and the cache may hold together.
    pub memory_budget: usize,
    pub task_concurrency: usize,
    /// The optimizer checks the names.
    pub disabled_rules: Vec<String>,
    pub default_catalog: Option<String>,
    pub default_schema: String,
    /// The Delta catalogs, by name.
    pub catalogs: Vec<CatalogSettings>,
}

impl Settings {
    /// Reads and checks every source. A fault is reported with its file and line.
    pub fn load(sources: &Sources) -> Result<Settings> {
        load::load(sources, machine::memory())
    }
}

settings! {
    /// The keys of `config.properties`.
    struct ServerSettings {
        /// Address to listen on. Only loopback is allowed.
        host: String = "server.host", default "127.0.0.1";
        /// Port of the Postgres protocol. `0` picks a free one, here and below.
        pg_port: u16 = "postgres.port", default "5433";
        /// Port of Flight SQL.
        flight_port: u16 = "flight.port", default "32010";
        /// Port of HTTP.
        http_port: u16 = "http-server.http.port", default "8080";
        /// How long running statements may take to finish after SIGTERM.
        shutdown_grace_period: Duration = "shutdown.grace-period", default "30s";
        /// Memory for all running queries together: a size, or a share of the machine or cgroup.
        query_max_memory: Memory = "query.max-memory", default "70%";
        /// Memory for the column cache, which gives way to queries. `0B` turns it off.
        cache_max_size: Memory = "cache.max-size", default "50%";
        /// Threads that work on one query. Unset, the cores of the machine or cgroup.
        task_concurrency: Option<NonZeroUsize> = "task.concurrency";
        /// [Optimizer rules](optimizer.md) that are off unless a session says otherwise, or `all`.
        disabled_rules: Vec<String> = "optimizer.disabled-rules";
        /// Catalog of a session that names none. Unset, the only catalog, or else `delta`.
        default_catalog: Option<String> = "sql.default-catalog";
        /// Schema of a session that names none.
        default_schema: String = "sql.default-schema", default "default";
        /// Catalogs whose files are not read.
        disabled_catalogs: Vec<String> = "catalog.disabled-catalogs";
    }
}
