//! Metastores: which schemas, tables and views exist, and where a table lies. A table's columns
//! always come from its log.

mod cache;
mod discovery;
mod file;
mod glue;
mod hive;
mod lock;
mod service;
mod spark_view;
#[cfg(test)]
mod tests;
mod thrift;
mod unity;
mod view;
mod warehouse;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use sandbar_common::settings::{CatalogSettings, MetastoreKind};
use sandbar_common::{Error, Result, TableName, bail, error};

use crate::delta::{DeltaTable, ManagingCatalog};
use crate::storage::{Storage, Trust, Vendor, Voucher};
pub(crate) use cache::MetastoreCache;
use discovery::DiscoveringMetastore;
use file::FileMetastore;
pub(crate) use file::{ENTRY_FILE, folder_name, managed_folder};
use glue::Glue;
use hive::HiveMetastore;
pub(crate) use lock::ChangeLock;
pub use spark_view::SparkOrigin;
use thrift::Thrift;
use unity::Unity;
pub use view::{View, ViewColumn};
pub(crate) use warehouse::LOG_FOLDER;
use warehouse::Warehouse;

const ENTRIES_AT_ONCE: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SchemaEntry {
    pub location: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableEntry {
    /// Not percent-encoded.
    pub location: String,
    pub trust: Trust,
    /// Whether an engine made the folder for this table.
    pub is_managed: bool,
    pub handle: Option<Handle>,
}

/// What a metastore that has a [`Custody`] of a table knows it by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle {
    name: TableName,
    id: String,
    location: String,
    /// For a catalog-managed table, the properties that it must keep.
    required_properties: Option<BTreeMap<String, String>>,
}

/// What a metastore does for a table, besides naming it.
#[derive(Clone, Default)]
pub(crate) struct Custody {
    pub credentials: Option<Arc<dyn Vendor>>,
    pub commits: Option<Arc<dyn ManagingCatalog>>,
}

/// What a name in a schema stands for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Entry {
    Table(TableEntry),
    View(Box<View>),
    Foreign(ForeignEntry),
}

/// What we list, but neither read nor change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ForeignEntry {
    Table {
        format: String,
        location: Option<String>,
    },
    /// Says what kind, as in "a Hive view".
    View(String),
    /// Its entry says that it is a Delta table, and not where.
    WithoutLocation,
}

/// A table's log is confined from then on, as its location came from SQL.
#[derive(Clone, Copy)]
pub(crate) enum NewEntry<'a> {
    Managed(&'a str),
    External(&'a str),
    View(&'a View),
}

impl Entry {
    /// Fails for what is not a Delta table.
    pub fn into_table(self, name: &TableName) -> Result<TableEntry> {
        match self {
            Self::Table(table) => Ok(table),
            Self::View(_) => bail!(
                NotSupported,
                "'{name}' is a view, and this statement needs a table"
            ),
            Self::Foreign(foreign) => Err(foreign.refusal(name)),
        }
    }

    pub fn location(self) -> Option<String> {
        match self {
            Self::Table(table) => Some(table.location),
            Self::Foreign(ForeignEntry::Table { location, .. }) => location,
            Self::View(_) | Self::Foreign(_) => None,
        }
    }
}

impl ForeignEntry {
    pub fn refusal(&self, name: &TableName) -> Error {
        match self {
            Self::Table { format, .. } => error!(
                UnsupportedTableType,
                "'{name}' is not a Delta Lake table: its format is {format}"
            ),
            Self::View(kind) => error!(
                UnsupportedTableType,
                "'{name}' is {kind}, which is not supported"
            ),
            Self::WithoutLocation => error!(
                UnsupportedTableType,
                "The entry of '{name}' gives no path for its files"
            ),
        }
    }
}

impl<'a> NewEntry<'a> {
    fn location(self) -> Option<&'a str> {
        match self {
            Self::Managed(location) | Self::External(location) => Some(location),
            Self::View(_) => None,
        }
    }
}

/// Names are in lower case. `None` means that something does not exist; a metastore that cannot
/// be asked gives an error. Of rivals that create one name, one wins. Other changes are safe
/// from rivals under the [`ChangeLock`].
#[async_trait]
pub(crate) trait Metastore: Send + Sync {
    async fn schemas(&self) -> Result<BTreeSet<String>>;

    async fn schema(&self, schema: &str) -> Result<Option<SchemaEntry>>;

    async fn create_schema(&self, schema: &str, entry: SchemaEntry) -> Result<()>;

    /// Fails unless the schema is empty.
    async fn drop_schema(&self, schema: &str) -> Result<()>;

    /// Fails for a schema that exists whatever is done to it.
    fn ensure_removable(&self, _schema: &str) -> Result<()> {
        Ok(())
    }

    /// Views, and tables of any format. A schema that does not exist has none.
    async fn tables(&self, schema: &str) -> Result<BTreeSet<String>>;

    async fn entry(&self, name: &TableName) -> Result<Option<Entry>>;

    /// All of [`Self::tables`], in order, with as few requests as the metastore allows.
    async fn entries(&self, catalog: &str, schema: &str) -> Result<Vec<(String, Result<Entry>)>> {
        let read = |table: String| async move {
            let entry = self.entry(&TableName::new(catalog, schema, &table)).await;
            entry.transpose().map(|entry| (table, entry))
        };
        let entries = stream::iter(self.tables(schema).await?).map(read);
        let entries: Vec<_> = entries.buffered(ENTRIES_AT_ONCE).collect().await;
        Ok(entries.into_iter().flatten().collect())
    }

    fn custody(&self, _table: &Handle) -> Custody {
        Custody::default()
    }

    /// For a location that is about to get a table, or its name.
    fn credentials_for(&self, _location: &str) -> Option<Arc<dyn Vendor>> {
        None
    }

    /// Asks for what another node's vendor does.
    fn vendor_of(&self, _voucher: Voucher) -> Option<Arc<dyn Vendor>> {
        None
    }

    /// Whether its tables must all lie in the allowed locations.
    fn confines_tables(&self) -> bool {
        false
    }

    /// Whether the metastore chooses the folders of managed tables, and deletes them itself.
    fn owns_folders(&self) -> bool {
        false
    }

    /// The folder for a new managed table, if the metastore chooses it.
    async fn allot(&self, _name: &TableName) -> Result<Option<(String, Custody)>> {
        Ok(None)
    }

    /// Like [`Self::create`], for a metastore that also records what the table's log says.
    async fn create_from_log(
        &self,
        name: &TableName,
        entry: NewEntry<'_>,
        _table: &Arc<DeltaTable>,
    ) -> Result<()> {
        self.create(name, entry).await
    }

    async fn create(&self, name: &TableName, entry: NewEntry<'_>) -> Result<()>;

    async fn replace_view(&self, name: &TableName, view: &View) -> Result<()>;

    /// `to` must be free.
    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()>;

    /// Leaves a table's files, unless [`Self::owns_folders`].
    async fn remove(&self, name: &TableName) -> Result<()>;
}

/// Contacts nothing.
pub(crate) fn open(settings: &CatalogSettings, storage: &Storage) -> Result<Arc<dyn Metastore>> {
    Ok(match settings.metastore.kind {
        MetastoreKind::File if settings.metastore.discover_tables => {
            Arc::new(DiscoveringMetastore::new(Warehouse::of(storage)?))
        }
        MetastoreKind::File => {
            Arc::new(FileMetastore::new(Warehouse::of(storage)?, Trust::Trusted))
        }
        MetastoreKind::Thrift => Arc::new(HiveMetastore(Thrift::new(&settings.thrift)?)),
        MetastoreKind::Glue => Arc::new(HiveMetastore(Glue::new(&settings.glue)?)),
        MetastoreKind::Unity => Arc::new(Unity::new(settings)?),
    })
}

pub(crate) fn change_lock(settings: &CatalogSettings, storage: &Storage) -> Result<ChangeLock> {
    Ok(match settings.metastore.kind {
        MetastoreKind::File => ChangeLock::new(Warehouse::of(storage)?),
        _ => ChangeLock::for_this_process(),
    })
}

pub(crate) fn schema_not_found(schema: &str) -> Error {
    error!(SchemaNotFound, "Schema '{schema}' does not exist")
}

fn schema_exists(schema: &str) -> Error {
    error!(SchemaAlreadyExists, "Schema '{schema}' already exists")
}

fn schema_not_empty(schema: &str) -> Error {
    error!(SchemaNotEmpty, "Cannot drop non-empty schema '{schema}'")
}

pub(crate) fn table_not_found(name: &TableName) -> Error {
    error!(TableNotFound, "Table '{name}' does not exist")
}

pub(crate) fn table_exists(name: &TableName) -> Error {
    error!(TableAlreadyExists, "Table '{name}' already exists")
}
