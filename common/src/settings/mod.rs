//! Settings: what the command line, `config.properties` and the catalog files say, checked and
//! typed.
//!
//! Each key is declared once, in a `settings!` group, and `docs/configuration.md` is generated
//! from the declarations. Trino's other keys are listed in `foreign`, to be passed over or refused.

#[macro_use]
mod declare;
mod access;
mod catalog;
mod cluster;
mod foreign;
mod limits;
mod load;
mod logins;
mod machine;
#[cfg(test)]
mod manual;
mod properties;
mod security_files;
mod storage;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use access::*;
pub use catalog::*;
pub use cluster::{ClusterSettings, Compression, HostAndPort};
pub use limits::*;
pub use logins::{Authentication, LoginSettings, NetworkSettings, ProcessForwarded};
pub use storage::{
    AzureAuth, AzureSettings, DiskCacheSettings, FileSystemSettings, GcsSettings, S3Auth,
    S3Encryption, S3Settings,
};
pub use value::{DataSize, Percent, Secret, parse_data_size, parse_duration};
pub use write::{CannedAcl, Codec, SessionProperty, WriteSettings};

use crate::Result;
use declare::Key;
use security_files::SecurityFiles;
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
    pub network: NetworkSettings,
    pub logins: LoginSettings,
    pub access: AccessSettings,
    pub limits: LimitSettings,
    pub cluster: ClusterSettings,
    pub log_format: LogFormat,
    pub shutdown_grace_period: Duration,
    pub is_maintenance_enabled: bool,
    pub maintenance_interval: Duration,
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
    /// The files of settings, passwords and keys, which SQL must not read.
    pub private_files: Vec<PathBuf>,
    conf: Option<PathBuf>,
}

impl Settings {
    /// Each group of the server's keys, under its heading in the manual.
    const GROUPS: &[(&str, &[Key])] = &[
        ("Server", ServerSettings::KEYS),
        ("Connections and TLS", NetworkSettings::KEYS),
        ("Logins", LoginSettings::KEYS),
        ("Access rules", AccessSettings::KEYS),
        ("Security files", SecurityFiles::KEYS),
        ("Statements", LimitSettings::KEYS),
        ("Cluster", ClusterSettings::KEYS),
    ];

    /// Whether there are logins, or access rules of the server's or of a catalog's.
    pub fn restricts_users(&self) -> bool {
        let has_rules = |catalog: &CatalogSettings| {
            let kind = catalog.security.kind;
            matches!(kind, CatalogSecurity::ReadOnly | CatalogSecurity::File)
        };
        let control = self.access.control;
        self.logins.are_required()
            || matches!(control, AccessControl::ReadOnly | AccessControl::File)
            || self.catalogs.iter().any(has_rules)
    }

    /// Where a path in the settings leads. One that starts with `etc/` is in the `--conf` folder.
    pub fn path(&self, path: &Path) -> PathBuf {
        security_files::resolve(self.conf.as_deref(), path)
    }

    /// Reads and checks every source. A fault is reported with its file and line.
    pub fn load(sources: &Sources) -> Result<Settings> {
        load::load(sources, machine::memory())
    }
}

choices! {
    pub enum LogFormat {
        Text = "TEXT",
        Json = "JSON",
    }
}

settings! {
    /// The keys of `config.properties`.
    struct ServerSettings {
        /// Address to listen on. Any but loopback needs [logins](logins.md).
        host: String = "server.host", default "127.0.0.1";
        /// Port of the Postgres protocol. `0` picks a free one, here and below.
        pg_port: u16 = "postgres.port", default "5433";
        /// Port of Flight SQL.
        flight_port: u16 = "flight.port", default "32010";
        /// Port of HTTP.
        http_port: u16 = "http-server.http.port", default "8080";
        /// `TEXT` or `JSON`, for [the log](monitoring.md).
        log_format: LogFormat = "log.format" | "log.console-format", default "TEXT";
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
        /// Whether `sandbar serve` [looks after the tables](self-maintenance.md) that ask for it.
        is_maintenance_enabled: bool = "maintenance.enabled", default "true";
        /// How often it looks at those tables. At least `100ms` is taken.
        maintenance_interval: Duration = "maintenance.interval", default "1m";
        /// Catalogs whose files are not read.
        disabled_catalogs: Vec<String> = "catalog.disabled-catalogs";
    }
}
