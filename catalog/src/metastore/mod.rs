//! Metastores: which schemas, tables and views exist, and where a table lies. A table's columns
//! always come from its log.

mod discovery;
mod file;
mod lock;
#[cfg(test)]
mod tests;
mod view;
mod warehouse;

use std::collections::BTreeSet;

use async_trait::async_trait;
use sandbar_common::settings::CatalogSettings;
use sandbar_common::{Error, Result, TableName, bail, error};

use crate::storage::{Storage, Trust};
use discovery::DiscoveringMetastore;
use file::FileMetastore;
pub(crate) use file::{ENTRY_FILE, folder_name, managed_folder};
pub(crate) use lock::ChangeLock;
pub use view::{View, ViewColumn};
pub(crate) use warehouse::LOG_FOLDER;
use warehouse::Warehouse;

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
    View,
}

/// A table, by its location, is [`Trust::Confined`] from then on.
#[derive(Clone, Copy)]
pub(crate) enum NewEntry<'a> {
    Managed(&'a str),
    External(&'a str),
    View(&'a View),
}

impl Entry {
    pub fn location(self) -> Option<String> {
        match self {
            Self::Table(table) => Some(table.location),
            Self::Foreign(ForeignEntry::Table { location, .. }) => location,
            Self::View(_) | Self::Foreign(ForeignEntry::View) => None,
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
            Self::View => error!(
                UnsupportedTableType,
                "'{name}' is a Hive view or a materialized view, which is not supported"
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

    /// Fails for what is not a Delta table. Every statement calls this.
    async fn table(&self, name: &TableName) -> Result<Option<TableEntry>> {
        match self.entry(name).await? {
            None => Ok(None),
            Some(Entry::Table(table)) => Ok(Some(table)),
            Some(Entry::View(_)) => bail!(
                NotSupported,
                "'{name}' is a view, and this statement needs a table"
            ),
            Some(Entry::Foreign(foreign)) => Err(foreign.refusal(name)),
        }
    }

    async fn create(&self, name: &TableName, entry: NewEntry<'_>) -> Result<()>;

    async fn replace_view(&self, name: &TableName, view: &View) -> Result<()>;

    /// `to` must be free.
    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()>;

    /// Leaves a table's files.
    async fn remove(&self, name: &TableName) -> Result<()>;
}

pub(crate) fn open(settings: &CatalogSettings, storage: &Storage) -> Result<Box<dyn Metastore>> {
    let warehouse = Warehouse::of(storage)?;
    Ok(if settings.metastore.discover_tables {
        Box::new(DiscoveringMetastore::new(warehouse))
    } else {
        Box::new(FileMetastore::new(warehouse, Trust::Trusted))
    })
}

pub(crate) fn change_lock(storage: &Storage) -> Result<ChangeLock> {
    Warehouse::of(storage).map(ChangeLock::new)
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
