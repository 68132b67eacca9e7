//! Gathers properties from the files and the command line, and sorts them to the server and the
//! catalogs.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tracing::{info, warn};

use super::foreign::Scope;
use super::properties::{Properties, Property};
use super::value::{Memory, Percent, is_word};
use super::{CatalogSettings, ServerSettings, Settings, Sources};
use crate::{Result, bail, error};

const CONNECTOR: &str = "delta_lake";
const WAREHOUSE_CATALOG: &str = "delta";
/// Names under which SQL finds something else than a Delta catalog.
const RESERVED_CATALOGS: [&str; 1] = ["system"];
/// Trino turns a security feature on when it finds a file whose name has one of these words.
const SECURITY_FILES: [&str; 3] = ["access-control", "authenticator", "group-provider"];

/// What queries and the cache may hold together, unless one of them is given more.
const DEFAULT_BUDGET: Percent = Percent(70.0);
/// Trino's `query.max-memory` is for a whole cluster, so it can be far more than one machine has.
const MEMORY_CEILING: Percent = Percent(90.0);
const LEAST_QUERY_MEMORY: u64 = 1 << 20;
const MOST_THREADS: usize = 4096;

pub(super) fn load(sources: &Sources, machine_memory: u64) -> Result<Settings> {
    let mut passed_over = BTreeSet::new();
    let mut properties = match &sources.conf {
        Some(conf) => read_config(conf, &mut passed_over)?,
        None => Properties::default(),
    };
    // Trino has moved the disk cache's keys from the catalogs to the node. Both places work.
    let is_shared = |property: &mut Property| property.key.starts_with("fs.cache.");
    let shared = Properties(properties.0.extract_if(.., is_shared).collect());
    Scope::Catalog.check(&shared, &mut passed_over)?;

    let mut catalog_overrides = Vec::new();
    for (key, text) in &sources.overrides {
        let (catalog, key) = match key.split_once(':') {
            Some((catalog, key)) => (Some(catalog.trim().to_lowercase()), key),
            None => (None, &**key),
        };
        let property = Property::new(key, text, "--set");
        if catalog.is_some() || Scope::Catalog.knows(&property.key) {
            catalog_overrides.push((catalog, property));
        } else {
            properties.0.push(property);
        }
    }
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

    let settings = combine(server, &properties, catalogs, machine_memory)?;
    if !passed_over.is_empty() {
        let names = Vec::from_iter(passed_over).join(", ");
        info!("These Trino settings have no effect in Sandbar: {names}");
    }
    Ok(settings)
}

/// Reads `config.properties`, and looks over the files beside it.
fn read_config(conf: &Path, passed_over: &mut BTreeSet<String>) -> Result<Properties> {
    let mut config = None;
    for (name, path) in properties_files(conf)? {
        if name == "config" {
            config = Some(Properties::read(&path)?);
        } else if SECURITY_FILES.iter().any(|word| name.contains(word)) {
            bail!(
                ConfigurationInvalid,
                "{}: not supported: Sandbar has no logins or access control, and will not start \
                 as if it had",
                path.display()
            );
        } else {
            passed_over.insert(path.display().to_string());
        }
    }
    if config.is_none() && !conf.join("catalog").is_dir() {
        let conf = conf.display();
        bail!(
            ConfigurationInvalid,
            "{conf} has neither config.properties nor a catalog folder"
        );
    }
    Ok(config.unwrap_or_default())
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
    // The kind of metastore comes first, since it explains the keys that go with it.
    let kind = properties.find(&["hive.metastore"]);
    Scope::Catalog.check(&Properties(Vec::from_iter(kind.cloned())), passed_over)?;
    if let (None, Some(uri)) = (kind, properties.find(&["hive.metastore.uri"])) {
        return Err(uri.invalid("the thrift metastore is not supported; set hive.metastore=file"));
    }
    Scope::Catalog.check(properties, passed_over)?;
    if kind.is_none() {
        bail!(
            ConfigurationInvalid,
            "hive.metastore defaults to thrift, which is not supported; set hive.metastore=file"
        );
    }
    CatalogSettings::read(name, properties)
}

fn combine(
    server: ServerSettings,
    properties: &Properties,
    catalogs: Vec<CatalogSettings>,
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
    Ok(Settings {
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
