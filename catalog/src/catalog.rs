//! One catalog: a metastore, the storage behind it, and the tables that are in use.

mod address;
mod create;
mod files;
mod folders;
mod listed;
mod overlap;
mod remove;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use quick_cache::sync::Cache;
use sandbar_common::settings::{
    CatalogSettings, GlueSettings, MetastoreKind, ThriftSettings, UnitySettings, WriteSettings,
};
use sandbar_common::{Result, TableName, bail};

use crate::delta::{AsOf, ColumnCache, DeltaTable, ReadOptions};
use crate::metastore::{
    self, ChangeLock, Custody, Entry, ForeignEntry, Handle, Metastore, MetastoreCache, NewEntry,
    SchemaEntry, TableEntry, View,
};
use crate::storage::{Address, DiskCache, Location, Storage, TableStorage, Trust};
pub use create::NewTable;
pub use files::InputFile;
pub use listed::Listed;
pub use overlap::TableFolders;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
}

impl ObjectKind {
    fn of(entry: &Entry) -> Self {
        match entry {
            Entry::View(_) | Entry::Foreign(ForeignEntry::View(_)) => Self::View,
            _ => Self::Table,
        }
    }
}

/// Names of schemas and tables are given in lower case.
pub struct Catalog {
    name: String,
    /// The warehouse, as the settings spell it.
    directory: Option<String>,
    metastore: Arc<dyn Metastore>,
    /// Whether the metastore is a server, whose word for a schema's location is taken.
    has_server: bool,
    /// Equal for catalogs that reach one server in the same way, and so have the same entries.
    server: (ThriftSettings, GlueSettings, UnitySettings),
    answers: MetastoreCache,
    lock: ChangeLock,
    storage: Arc<Storage>,
    may_register: bool,
    read_options: ReadOptions,
    write_settings: WriteSettings,
    column_cache: Arc<ColumnCache>,
    /// By location and not by name, so a name that is pointed elsewhere can never be stale.
    tables: Cache<(Location, Trust, Option<Handle>), Arc<DeltaTable>>,
    /// On a worker, the tables that plans have named.
    addressed: Cache<Address, TableStorage>,
    /// Whether no other process has this catalog.
    is_private: bool,
}

impl Catalog {
    pub(crate) fn open(
        settings: &CatalogSettings,
        disk_cache: Option<Arc<DiskCache>>,
        column_cache: Arc<ColumnCache>,
        is_private: bool,
    ) -> Result<Self> {
        let storage = Arc::new(Storage::new(settings, disk_cache)?);
        let read = &settings.read;
        let cached_tables = read.cached_tables.min(MOST_CACHED_TABLES);
        let metastore = metastore::open(settings, &storage)?;
        let directory = settings.metastore.directory.as_ref();
        let mut unity = settings.unity.clone();
        if settings.metastore.kind == MetastoreKind::Unity {
            unity.catalog.get_or_insert_with(|| settings.name.clone());
        }
        Ok(Self {
            name: settings.name.clone(),
            directory: directory.or(settings.glue.warehouse.as_ref()).cloned(),
            has_server: settings.metastore.kind != MetastoreKind::File,
            server: (settings.thrift.clone(), settings.glue.clone(), unity),
            answers: MetastoreCache::new(metastore.clone(), &settings.metastore),
            metastore,
            lock: metastore::change_lock(settings, &storage)?,
            storage,
            may_register: settings.metastore.register_table,
            read_options: ReadOptions {
                use_statistics_for_planning: read.table_statistics,
                use_column_index: read.use_column_index,
                use_bloom_filter: read.use_bloom_filter,
                ignore_parquet_statistics: read.ignore_parquet_statistics,
                require_partition_filter: read.require_partition_filter,
            },
            write_settings: settings.write.clone(),
            column_cache,
            tables: Cache::new(cached_tables),
            addressed: Cache::new(cached_tables),
            is_private,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn write_settings(&self) -> &WriteSettings {
        &self.write_settings
    }

    /// In order of name.
    pub async fn schemas(&self) -> Result<Vec<String>> {
        let mut schemas = self.answers.schemas().await?;
        // Databricks has one in each catalog, and the engine adds its own.
        schemas.remove("information_schema");
        Ok(Vec::from_iter(schemas))
    }

    pub async fn schema_exists(&self, schema: &str) -> Result<bool> {
        Ok(self.answers.schema(schema).await?.is_some())
    }

    /// The location that the schema was created with, if any.
    pub async fn schema_location(&self, schema: &str) -> Result<Option<String>> {
        Ok(self.schema(schema).await?.location)
    }

    /// Tables and views, in order of name. Opens no Delta log.
    pub async fn tables(&self, schema: &str) -> Result<Vec<String>> {
        self.ensure_schema(schema).await?;
        Ok(Vec::from_iter(self.answers.tables(schema).await?))
    }

    pub async fn create_schema(&self, schema: &str, location: Option<&str>) -> Result<()> {
        let location = match location {
            Some(text) => Some(self.admit(text).await?.0),
            None if self.has_server => self.schema_folder(schema)?,
            None => None,
        };
        let entry = SchemaEntry { location };
        let create = self.metastore.create_schema(schema, entry);
        self.change(create).await
    }

    /// `None` if the name, or its schema, does not exist.
    pub async fn kind(&self, name: &TableName) -> Result<Option<ObjectKind>> {
        let entry = self.metastore.entry(name).await?;
        Ok(entry.as_ref().map(ObjectKind::of))
    }

    /// `None` if the name is not that of a view that we can read.
    pub async fn view(&self, name: &TableName) -> Result<Option<View>> {
        Ok(match self.answers.entry(name).await? {
            Some(Entry::View(view)) => Some(*view),
            _ => None,
        })
    }

    /// Adds an existing table to the metastore, once its log has been read.
    pub async fn register_table(&self, schema: &str, table: &str, location: &str) -> Result<()> {
        if !self.may_register {
            bail!(
                PermissionDenied,
                "register_table procedure is disabled; set \
                 delta.register-table-procedure.enabled=true for catalog '{}'",
                self.name
            );
        }
        self.schema(schema).await?;
        let (location, _) = self.admit(location).await?;
        let name = TableName::new(&self.name, schema, table);
        let custody = self.custody_of_external(&location);
        let table = self.open_unnamed(&location, custody)?;
        table.snapshot(AsOf::Latest).await?;
        let register = async {
            // The table may have been dropped, with its files, while we waited.
            table.snapshot(AsOf::Latest).await?;
            self.ensure_free(&name).await?;
            let entry = NewEntry::External(&location);
            self.metastore.create_from_log(&name, entry, &table).await
        };
        self.change(register).await
    }

    /// Takes a table out of the catalog, and leaves its files.
    pub async fn unregister_table(&self, schema: &str, table: &str) -> Result<()> {
        let name = TableName::new(&self.name, schema, table);
        let unregister = async {
            if self.entry(schema, table).await?.is_managed && self.metastore.owns_folders() {
                bail!(
                    NotSupported,
                    "Table '{name}' cannot be unregistered: its metastore would delete its files"
                );
            }
            self.metastore.remove(&name).await
        };
        self.change(unregister).await
    }

    /// Unless the metastore's answers are cached, what another process changed is seen at once.
    pub async fn table(&self, schema: &str, table: &str) -> Result<Arc<DeltaTable>> {
        let name = TableName::new(&self.name, schema, table);
        let entry = self.answers.entry(&name).await?;
        self.open_table(self.table_in(entry, &name).await?)
    }

    /// A table that needs no name. The allowed locations do not apply, so SQL must not reach this.
    pub fn table_at(&self, location: &str) -> Result<Arc<DeltaTable>> {
        let location = self.storage.locate(location)?;
        self.delta_table(&location, Trust::OwnFolder, Custody::default())
    }

    /// Forgets the metastore's answers, and the snapshots of one table or of all.
    pub async fn flush_metadata_cache(&self, table: Option<(&str, &str)>) -> Result<()> {
        self.answers.clear();
        match table {
            Some((schema, table)) => {
                let entry = self.entry(schema, table).await?;
                let location = self.storage.locate(&entry.location)?;
                self.tables.remove(&(location, entry.trust, entry.handle));
            }
            None => self.tables.clear(),
        }
        Ok(())
    }

    /// Every change to the metastore runs through here.
    async fn change<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.lock.hold(change).await;
        self.answers.clear();
        outcome
    }

    async fn schema(&self, schema: &str) -> Result<SchemaEntry> {
        let entry = self.metastore.schema(schema).await?;
        entry.ok_or_else(|| metastore::schema_not_found(schema))
    }

    async fn ensure_schema(&self, schema: &str) -> Result<()> {
        match self.schema_exists(schema).await? {
            true => Ok(()),
            false => Err(metastore::schema_not_found(schema)),
        }
    }

    async fn entry(&self, schema: &str, table: &str) -> Result<TableEntry> {
        let name = TableName::new(&self.name, schema, table);
        let entry = self.metastore.entry(&name).await?;
        self.table_in(entry, &name).await
    }

    async fn table_in(&self, entry: Option<Entry>, name: &TableName) -> Result<TableEntry> {
        if let Some(entry) = entry {
            return entry.into_table(name);
        }
        self.ensure_schema(&name.schema).await?;
        Err(metastore::table_not_found(name))
    }

    fn open_table(&self, entry: TableEntry) -> Result<Arc<DeltaTable>> {
        let location = self.storage.locate(&entry.location)?;
        let key = (location, entry.trust, entry.handle);
        self.tables.get_or_insert_with(&key, || {
            let custody = key.2.as_ref().map(|it| self.metastore.custody(it));
            self.delta_table(&key.0, key.1, custody.unwrap_or_default())
        })
    }

    /// A table that is about to get a name, at a location that has been admitted.
    fn open_unnamed(&self, location: &str, custody: Custody) -> Result<Arc<DeltaTable>> {
        if self.has_server {
            return self.delta_table(&self.storage.locate(location)?, Trust::OwnFolder, custody);
        }
        self.open_table(TableEntry {
            location: location.to_owned(),
            trust: Trust::Confined,
            is_managed: false,
            handle: None,
        })
    }

    fn custody_of_external(&self, location: &str) -> Custody {
        Custody {
            credentials: self.metastore.credentials_for(location),
            commits: None,
        }
    }

    fn delta_table(
        &self,
        location: &Location,
        trust: Trust,
        custody: Custody,
    ) -> Result<Arc<DeltaTable>> {
        let address = self.address_of(location, trust, &custody);
        let storage = self.storage.vended_for(location, custody.credentials)?;
        Ok(DeltaTable::managed_by(
            custody.commits,
            storage.table(location, trust)?.with_address(address),
            self.column_cache.clone(),
            self.read_options,
        ))
    }
}

/// The cache sets room aside for its capacity, so an absurd setting must not reach it.
const MOST_CACHED_TABLES: usize = 1_000_000;

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Catalog").field(&self.name).finish()
    }
}
