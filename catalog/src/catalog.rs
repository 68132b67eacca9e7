//! One catalog: a metastore, the storage behind it, and the tables that are in use.

mod create;
mod files;
mod folders;
mod remove;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use quick_cache::sync::Cache;
use sandbar_common::settings::{CatalogSettings, WriteSettings};
use sandbar_common::{Error, Result, TableName, bail};

use crate::delta::{AsOf, ColumnCache, DeltaTable, ReadOptions};
use crate::metastore::{
    self, ChangeLock, Entry, ForeignEntry, Metastore, NewEntry, SchemaEntry, TableEntry, View,
};
use crate::storage::{DiskCache, Location, Storage, Trust};
pub use create::NewTable;
pub use files::InputFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
}

/// Names of schemas and tables are given in lower case.
pub struct Catalog {
    name: String,
    /// The warehouse, as the settings spell it.
    directory: String,
    metastore: Box<dyn Metastore>,
    lock: ChangeLock,
    storage: Arc<Storage>,
    may_register: bool,
    read_options: ReadOptions,
    write_settings: WriteSettings,
    column_cache: Arc<ColumnCache>,
    /// By location and not by name, so a name that is pointed elsewhere can never be stale.
    tables: Cache<(Location, Trust), Arc<DeltaTable>>,
}

impl Catalog {
    pub(crate) fn open(
        settings: &CatalogSettings,
        disk_cache: Option<Arc<DiskCache>>,
        column_cache: Arc<ColumnCache>,
    ) -> Result<Self> {
        let storage = Arc::new(Storage::new(settings, disk_cache)?);
        let read = &settings.read;
        Ok(Self {
            name: settings.name.clone(),
            directory: settings.metastore.directory.clone(),
            metastore: metastore::open(settings, &storage)?,
            lock: metastore::change_lock(&storage)?,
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
            tables: Cache::new(read.cached_tables.min(MOST_CACHED_TABLES)),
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
        Ok(Vec::from_iter(self.metastore.schemas().await?))
    }

    pub async fn schema_exists(&self, schema: &str) -> Result<bool> {
        Ok(self.metastore.schema(schema).await?.is_some())
    }

    /// The location that the schema was created with, if any.
    pub async fn schema_location(&self, schema: &str) -> Result<Option<String>> {
        Ok(self.schema(schema).await?.location)
    }

    /// Tables and views, in order of name. Opens no Delta log.
    pub async fn tables(&self, schema: &str) -> Result<Vec<String>> {
        self.schema(schema).await?;
        Ok(Vec::from_iter(self.metastore.tables(schema).await?))
    }

    pub async fn create_schema(&self, schema: &str, location: Option<&str>) -> Result<()> {
        let location = location.map(|text| self.storage.admit(text)).transpose()?;
        let entry = SchemaEntry { location };
        let create = self.metastore.create_schema(schema, entry);
        self.lock.hold(create).await
    }

    /// `None` if the name, or its schema, does not exist.
    pub async fn kind(&self, name: &TableName) -> Result<Option<ObjectKind>> {
        Ok(self.metastore.entry(name).await?.map(|entry| match entry {
            Entry::View(_) | Entry::Foreign(ForeignEntry::View) => ObjectKind::View,
            _ => ObjectKind::Table,
        }))
    }

    /// `None` if the name is not that of a view that we can read.
    pub async fn view(&self, name: &TableName) -> Result<Option<View>> {
        Ok(match self.metastore.entry(name).await? {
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
        let location = self.storage.admit(location)?;
        let name = TableName::new(&self.name, schema, table);
        let table = self.open_table(&location, Trust::Confined)?;
        table.snapshot(AsOf::Latest).await?;
        let register = async {
            // The table may have been dropped, with its files, while we waited.
            table.snapshot(AsOf::Latest).await?;
            self.ensure_free(&name).await?;
            let entry = NewEntry::External(&location);
            self.metastore.create(&name, entry).await
        };
        self.lock.hold(register).await
    }

    /// Takes a table out of the catalog, and leaves its files.
    pub async fn unregister_table(&self, schema: &str, table: &str) -> Result<()> {
        let name = TableName::new(&self.name, schema, table);
        let unregister = async {
            self.entry(schema, table).await?;
            self.metastore.remove(&name).await
        };
        self.lock.hold(unregister).await
    }

    /// Asks the metastore each time, so what another process changed is seen at once.
    pub async fn table(&self, schema: &str, table: &str) -> Result<Arc<DeltaTable>> {
        let entry = self.entry(schema, table).await?;
        self.open_table(&entry.location, entry.trust)
    }

    /// Forgets the snapshots of one table, or of all.
    pub async fn flush_metadata_cache(&self, table: Option<(&str, &str)>) -> Result<()> {
        match table {
            Some((schema, table)) => {
                let entry = self.entry(schema, table).await?;
                self.tables
                    .remove(&(self.storage.locate(&entry.location)?, entry.trust));
            }
            None => self.tables.clear(),
        }
        Ok(())
    }

    async fn schema(&self, schema: &str) -> Result<SchemaEntry> {
        let entry = self.metastore.schema(schema).await?;
        entry.ok_or_else(|| metastore::schema_not_found(schema))
    }

    async fn entry(&self, schema: &str, table: &str) -> Result<TableEntry> {
        let name = TableName::new(&self.name, schema, table);
        if let Some(entry) = self.metastore.table(&name).await? {
            return Ok(entry);
        }
        self.schema(schema).await?;
        Err(metastore::table_not_found(&name))
    }

    fn open_table(&self, location: &str, trust: Trust) -> Result<Arc<DeltaTable>> {
        let key = (self.storage.locate(location)?, trust);
        self.tables.get_or_insert_with(&key, || {
            let storage = self.storage.table(&key.0, trust)?;
            Ok::<_, Error>(DeltaTable::new(
                storage,
                self.column_cache.clone(),
                self.read_options,
            ))
        })
    }
}

/// The cache sets room aside for its capacity, so an absurd setting must not reach it.
const MOST_CACHED_TABLES: usize = 1_000_000;

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Catalog").field(&self.name).finish()
    }
}
