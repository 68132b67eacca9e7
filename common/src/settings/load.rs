//! Gathers properties from the files and the command line, and sorts them to the server and the
//! catalogs.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tracing::{info, warn};

use super::foreign::Scope;
use super::properties::{Properties, Property};
use super::value::{Memory, Percent, is_word};
use super::{
    AccessSettings, CatalogSettings, ClusterSettings, LimitSettings, LoginSettings,
    NetworkSettings, ServerSettings, Settings, Sources, security_files,
};
use crate::{Result, bail, error};

const CONNECTOR: &str = "delta_lake";
const WAREHOUSE_CATALOG: &str = "delta";
/// Names under which SQL finds something else than a Delta catalog.
const RESERVED_CATALOGS: [&str; 1] = ["system"];

/// What queries and the cache may hold together, unless one of them is given more.
const DEFAULT_BUDGET: Percent = Percent(70.0);
/// Trino's `query.max-memory` is for a whole cluster, so it can be far more than one machine has.
const MEMORY_CEILING: Percent = Percent(90.0);
const LEAST_QUERY_MEMORY: u64 = 1 << 20;
const MOST_THREADS: usize = 4096;

pub(super) fn load(sources: &Sources, machine_memory: u64) -> Result<Settings> {
    let mut passed_over = BTreeSet::new();
    let conf = sources.conf.as_deref();
    let beside = conf.map(properties_files).transpose()?.unwrap_or_default();
    let mut properties = match conf {
        Some(conf) => read_config(conf, &beside)?,
        None => Properties::default(),
    };
    // Trino has moved the disk cache's keys from the catalogs to the node. Both places work.
    let is_shared = |property: &mut Property| property.key.starts_with("fs.cache.");
    let shared = Properties(properties.0.extract_if(.., is_shared).collect());
    Scope::Catalog.check(&shared, &mut passed_over)?;

    // The server's rules and a catalog's have the same keys.
    let has_server_rules = properties.find(&["access-control.name"]).is_some()
        || beside.iter().any(|(name, _)| name == "access-control")
        || (sources.overrides.iter()).any(|(key, _)| key.starts_with("access-control."));
    let mut catalog_overrides = Vec::new();
    for (key, text) in &sources.overrides {
        let (catalog, key) = match key.split_once(':') {
            Some((catalog, key)) => (Some(catalog.trim().to_lowercase()), key),
            None => (None, &**key),
        };
        let property = Property::new(key, text, "--set");
        let is_servers = has_server_rules && property.key.starts_with("security.");
        if catalog.is_some() || (Scope::Catalog.knows(&property.key) && !is_servers) {
            catalog_overrides.push((catalog, property));
        } else {
            properties.0.push(property);
        }
    }
    let mut private_files =
        security_files::merge(conf, &beside, &mut properties, &mut passed_over)?;
    Scope::Server.check(&properties, &mut passed_over)?;
    let server = ServerSettings::read(&properties)?;

    let mut files = match &sources.conf {
        Some(conf) => read_catalog_files(conf, &server.disabled_catalogs)?,
        None => BTreeMap::new(),
    };
    if let Some(warehouse) = &sources.warehouse {
        apply_warehouse(
            warehouse,
            files.entry(WAREHOUSE_CATALOG.to_owned()).or_default(),
        )?;
    }
    apply_overrides(catalog_overrides, &mut files)?;
    let mut catalogs = Vec::new();
    for (name, own) in files {
        let properties = Properties([shared.0.clone(), own.0].concat());
        let mut catalog = read_catalog(&name, &properties, &mut passed_over)
            .map_err(|error| error.context(format_args!("Catalog '{name}'")))?;
        let allowed = &mut catalog.metastore.allowed_locations;
        allowed.extend_from_slice(&sources.allowed_locations);
        catalogs.push(catalog);
    }

    let mut settings = combine(server, &properties, catalogs, conf, machine_memory)?;
    if let Some(folder) = conf
        .map(|conf| conf.join("catalog"))
        .filter(|it| it.exists())
    {
        private_files.extend(properties_files(&folder)?.into_iter().map(|(_, path)| path));
    }
    private_files.extend(beside.into_iter().map(|(_, path)| path));
    settings.private_files.append(&mut private_files);
    if !passed_over.is_empty() {
        let names = Vec::from_iter(passed_over).join(", ");
        info!("These Trino settings have no effect in Sandbar: {names}");
    }
    Ok(settings)
}

fn read_config(conf: &Path, beside: &[(String, PathBuf)]) -> Result<Properties> {
    match beside.iter().find(|(name, _)| name == "config") {
        Some((_, path)) => Properties::read(path),
        None if !beside.is_empty() || conf.join("catalog").is_dir() => Ok(Properties::default()),
        None => bail!(
            ConfigurationInvalid,
            "{} has neither config.properties nor a catalog folder",
            conf.display()
        ),
    }
}

/// Each `<name>.properties` in the folder, with its name in lower case.
fn properties_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let unreadable = |cause| {
        error!(
            ConfigurationInvalid,
            "Cannot read {}: {cause}",
            folder.display()
        )
    };
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let file = entry.file_name().to_string_lossy().to_lowercase();
        // Hidden files are editors' and macOS's by-products.
        if let Some(name) = file.strip_suffix(".properties")
            && !file.starts_with('.')
        {
            files.push((name.to_owned(), entry.path()));
        }
    }
    files.sort();
    if let Some([(_, first), (_, second)]) = files.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let (first, second) = (first.display(), second.display());
        bail!(
            ConfigurationInvalid,
            "{first} and {second} differ only in case"
        );
    }
    Ok(files)
}

/// The files of the Delta catalogs, by catalog name.
fn read_catalog_files(conf: &Path, disabled: &[String]) -> Result<BTreeMap<String, Properties>> {
    let folder = conf.join("catalog");
    let mut catalogs = BTreeMap::new();
    if !folder.exists() {
        return Ok(catalogs);
    }
    for (name, path) in properties_files(&folder)? {
        if disabled.iter().any(|other| other.to_lowercase() == name) {
            continue;
        }
        let (properties, file) = (Properties::read(&path)?, path.display());
        let Some(property) = properties.find(&["connector.name"]) else {
            // A misspelling is the likeliest cause, and its error gives the line.
            Scope::Catalog.check(&properties, &mut BTreeSet::new())?;
            bail!(ConfigurationInvalid, "{file}: connector.name must be set");
        };
        let connector = property.value()?;
        if is_word(&connector, CONNECTOR) {
            if RESERVED_CATALOGS.contains(&&*name) {
                bail!(
                    ConfigurationInvalid,
                    "{file}: the catalog name '{name}' is reserved"
                );
            }
            catalogs.insert(name, properties);
        } else if connector.is_empty() || connector.to_lowercase().starts_with("delta") {
            return Err(property.invalid(format!("unknown connector; the nearest is {CONNECTOR}")));
        } else {
            warn!(
                "Skipping {file}: its connector is '{connector}', and Sandbar has only {CONNECTOR}"
            );
        }
    }
    Ok(catalogs)
}

/// `--warehouse` decides the metastore, and changes two defaults.
fn apply_warehouse(warehouse: &Path, catalog: &mut Properties) -> Result<()> {
    let Some(directory) = warehouse.to_str() else {
        bail!(ConfigurationInvalid, "--warehouse: the path is not UTF-8");
    };
    let set = |key, text| Property::new(key, text, "--warehouse");
    let defaults = [
        "delta.discover-tables",
        "delta.register-table-procedure.enabled",
    ];
    catalog.0.splice(..0, defaults.map(|key| set(key, "true")));
    catalog.0.push(set("hive.metastore", "file"));
    catalog.0.push(set("hive.metastore.catalog.dir", directory));
    Ok(())
}

fn apply_overrides(
    overrides: Vec<(Option<String>, Property)>,
    catalogs: &mut BTreeMap<String, Properties>,
) -> Result<()> {
    for (target, property) in overrides {
        match target {
            Some(name) => match catalogs.get_mut(&name) {
                Some(catalog) => catalog.0.push(property),
                None => return Err(property.invalid(format!("there is no catalog '{name}'"))),
            },
            None if catalogs.is_empty() => {
                return Err(
                    property.invalid("this key needs a catalog, from --warehouse or --conf")
                );
            }
            None => catalogs
                .values_mut()
                .for_each(|catalog| catalog.0.push(property.clone())),
        }
    }
    Ok(())
}

fn read_catalog(
    name: &str,
    properties: &Properties,
    passed_over: &mut BTreeSet<String>,
) -> Result<CatalogSettings> {
    Scope::Catalog.check(properties, passed_over)?;
    CatalogSettings::read(name, properties)
}

fn combine(
    server: ServerSettings,
    properties: &Properties,
    catalogs: Vec<CatalogSettings>,
    conf: Option<&Path>,
    machine_memory: u64,
) -> Result<Settings> {
    let ensure = |holds, key, problem| properties.ensure(holds, ServerSettings::KEYS, key, problem);
    let bytes = |key: &str, memory: Memory| {
        let (asked, ceiling) = (
            memory.bytes(machine_memory),
            MEMORY_CEILING.of(machine_memory),
        );
        if asked > ceiling {
            warn!(
                "{key} is more than this machine can give; using {}MB",
                ceiling >> 20
            );
        }
        asked.min(ceiling)
    };
    let query = bytes("query.max-memory", server.query_max_memory);
    let cache = bytes("cache.max-size", server.cache_max_size);
    ensure(
        query >= LEAST_QUERY_MEMORY,
        "query.max-memory",
        "must be at least 1MB",
    )?;

    let cores = || std::thread::available_parallelism().ok();
    let task_concurrency = server
        .task_concurrency
        .or_else(cores)
        .map_or(1, NonZeroUsize::get);
    ensure(
        task_concurrency <= MOST_THREADS,
        "task.concurrency",
        "must be at most 4096",
    )?;

    let default_catalog = server.default_catalog.map(|name| name.to_lowercase());
    let exists = |name: &String| catalogs.iter().any(|catalog| catalog.name == *name);
    ensure(
        default_catalog.as_ref().is_none_or(exists),
        "sql.default-catalog",
        "there is no Delta catalog of that name",
    )?;

    let mut network = NetworkSettings::read(properties)?.checked(properties)?;
    let mut logins = LoginSettings::read(properties)?.settle(properties)?;
    let mut private_files = Vec::new();
    for path in (network.keystore.iter_mut())
        .chain(&mut logins.password_file)
        .chain(&mut logins.jwt_key_file)
    {
        *path = security_files::resolve(conf, path);
        private_files.push(path.clone());
    }
    Ok(Settings {
        network,
        logins,
        access: AccessSettings::read(properties)?,
        limits: LimitSettings::read(properties)?,
        cluster: ClusterSettings::read(properties)?.checked(properties)?,
        is_maintenance_enabled: server.is_maintenance_enabled,
        maintenance_interval: server.maintenance_interval,
        log_format: server.log_format,
        private_files,
        conf: conf.map(Path::to_owned),
        host: server.host,
        pg_port: server.pg_port,
        flight_port: server.flight_port,
        http_port: server.http_port,
        shutdown_grace_period: server.shutdown_grace_period,
        query_max_memory: query as usize,
        cache_max_size: cache as usize,
        memory_budget: DEFAULT_BUDGET.of(machine_memory).max(query).max(cache) as usize,
        task_concurrency,
        disabled_rules: server.disabled_rules,
        default_catalog,
        default_schema: server.default_schema.to_lowercase(),
        catalogs,
    })
}
