//! Metastores: which schemas and tables exist, and where a table lies. Columns always come from
//! the table's log.

mod discovery;
mod file;
#[cfg(test)]
mod tests;
mod warehouse;

use std::collections::BTreeSet;

use async_trait::async_trait;
use sandbar_common::settings::CatalogSettings;
use sandbar_common::{Error, Result, TableName, error};

use crate::storage::{Storage, Trust};
use discovery::DiscoveringMetastore;
use file::FileMetastore;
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

/// Names are in lower case. `None` means that something does not exist; a metastore that cannot
/// be asked gives an error. Changes are atomic, also against other processes.
#[async_trait]
pub(crate) trait Metastore: Send + Sync {
    async fn schemas(&self) -> Result<BTreeSet<String>>;

    async fn schema(&self, schema: &str) -> Result<Option<SchemaEntry>>;

    async fn create_schema(&self, schema: &str, entry: SchemaEntry) -> Result<()>;

    /// Fails unless the schema is empty.
    async fn drop_schema(&self, schema: &str) -> Result<()>;

    /// Tables of any format. A schema that does not exist has none.
    async fn tables(&self, schema: &str) -> Result<BTreeSet<String>>;

    /// Fails for what is not a Delta table. Every statement calls this.
    async fn table(&self, name: &TableName) -> Result<Option<TableEntry>>;

    /// The entry is [`Trust::Confined`] from then on.
    async fn register_table(&self, name: &TableName, location: &str) -> Result<()>;

    /// Leaves the table's files.
    async fn unregister_table(&self, name: &TableName) -> Result<()>;
}

pub(crate) fn open(settings: &CatalogSettings, storage: &Storage) -> Result<Box<dyn Metastore>> {
    let warehouse = Warehouse::new(storage.warehouse().clone(), storage.warehouse_store()?);
    Ok(if settings.metastore.discover_tables {
        Box::new(DiscoveringMetastore::new(warehouse))
    } else {
        Box::new(FileMetastore::new(warehouse, Trust::Trusted))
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

fn table_exists(name: &TableName) -> Error {
    error!(TableAlreadyExists, "Table '{name}' already exists")
}
