//! The file metastore, in Trino's layout: `.<schema>.trinoSchema` for a schema, and
//! `<schema>/<table>/.trinoSchema` for a table.
//!
//! A file is only ever created if absent, or deleted, and every store does both atomically. The
//! one rule that spans two files is that a table needs its schema. Registering and dropping each
//! make their change first and then look for the other's, so at least one of two rivals sees the
//! other and steps back. No lock is left behind by a process that dies.

mod format;
mod names;

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use sandbar_common::{Result, TableName, bail};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

pub(super) use names::{folder_name, name_of};

use super::warehouse::{Warehouse, examine_all};
use super::{
    Metastore, SchemaEntry, TableEntry, schema_exists, schema_not_empty, schema_not_found,
    table_exists, table_not_found,
};
use crate::storage::Trust;
use format::{SchemaFile, TableFile};

pub(super) const ENTRY_FILE: &str = ".trinoSchema";
const OWN_VERSION: &str = "sandbar";

pub(super) struct FileMetastore {
    warehouse: Warehouse,
    /// The trust in entries that Sandbar did not write.
    others: Trust,
    /// Spares the statements of one process from making each other step back.
    changing: Mutex<()>,
}

impl FileMetastore {
    pub fn new(warehouse: Warehouse, others: Trust) -> Self {
        let changing = Mutex::default();
        Self {
            warehouse,
            others,
            changing,
        }
    }

    /// A name that can have no file does not exist.
    async fn read<T: DeserializeOwned>(&self, path: Result<String>) -> Result<Option<T>> {
        let Ok(path) = path else {
            return Ok(None);
        };
        let Some(bytes) = self.warehouse.read(&path).await? else {
            return Ok(None);
        };
        match serde_json::from_slice(&bytes) {
            Ok(file) => Ok(Some(file)),
            Err(cause) => bail!(
                MetastoreError,
                "Cannot read {}: {cause}",
                self.warehouse.location(&path)?
            ),
        }
    }

    /// Trino refuses every file whose version is not its own, and one such file breaks a whole
    /// listing. So a new file takes the version that the metastore already has.
    async fn writer_version(&self) -> Result<String> {
        let mut version = None;
        if let Some(schema) = self.schemas().await?.first() {
            let file: Option<SchemaFile> = self.read(schema_path(schema)).await?;
            version = file.and_then(|file| file.writer_version);
        }
        Ok(version.unwrap_or_else(|| OWN_VERSION.to_owned()))
    }

    async fn delete(&self, path: &str) -> Result<bool> {
        // Hadoop's checksum of this file would make Trino refuse the next one of its name.
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.warehouse
            .delete(&format!("{folder}.{name}.crc"))
            .await?;
        self.warehouse.delete(path).await
    }
}

#[async_trait]
impl Metastore for FileMetastore {
    async fn schemas(&self) -> Result<BTreeSet<String>> {
        let files = self.warehouse.children("").await?.files;
        let name = |file: &String| name_of(file.strip_prefix('.')?.strip_suffix(ENTRY_FILE)?);
        Ok(files.iter().filter_map(name).collect())
    }

    async fn schema(&self, schema: &str) -> Result<Option<SchemaEntry>> {
        Ok(self
            .read(schema_path(schema))
            .await?
            .map(SchemaFile::into_entry))
    }

    async fn create_schema(&self, schema: &str, entry: SchemaEntry) -> Result<()> {
        let path = schema_path(schema)?;
        let content = SchemaFile::encode(&self.writer_version().await?, &entry);
        match self.warehouse.create(&path, content).await? {
            true => Ok(()),
            false => Err(schema_exists(schema)),
        }
    }

    async fn drop_schema(&self, schema: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let path = schema_path(schema).map_err(|_| schema_not_found(schema))?;
        let content: Bytes = self
            .warehouse
            .read(&path)
            .await?
            .ok_or_else(|| schema_not_found(schema))?;
        let ensure_empty = async || match self.tables(schema).await?.is_empty() {
            true => Ok(()),
            false => Err(schema_not_empty(schema)),
        };
        ensure_empty().await?;
        if !self.delete(&path).await? {
            return Err(schema_not_found(schema));
        }
        let outcome = ensure_empty().await;
        if outcome.is_err() {
            self.warehouse.create(&path, content).await?;
        }
        outcome
    }

    async fn tables(&self, schema: &str) -> Result<BTreeSet<String>> {
        let Ok(schema) = &folder_name(schema) else {
            return Ok(BTreeSet::new());
        };
        let folders = self.warehouse.children(schema).await?.folders;
        let table_in = |folder: String| async move {
            let entry = format!("{schema}/{folder}/{ENTRY_FILE}");
            let has_entry = self.warehouse.exists(&entry).await?;
            Ok(name_of(&folder).filter(|_| has_entry))
        };
        examine_all(folders, table_in).try_collect().await
    }

    async fn table(&self, name: &TableName) -> Result<Option<TableEntry>> {
        let file: Option<TableFile> = self.read(table_path(name)).await?;
        file.map(|file| file.into_entry(name, self.others))
            .transpose()
    }

    async fn register_table(&self, name: &TableName, location: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let path = table_path(name)?;
        let schema: Option<SchemaFile> = self.read(schema_path(&name.schema)).await?;
        let version = schema
            .ok_or_else(|| schema_not_found(&name.schema))?
            .writer_version;
        let content = TableFile::encode(version.as_deref().unwrap_or(OWN_VERSION), location);
        if !self.warehouse.create(&path, content).await? {
            return Err(table_exists(name));
        }
        if !self.warehouse.exists(&schema_path(&name.schema)?).await? {
            self.warehouse.delete(&path).await?;
            return Err(schema_not_found(&name.schema));
        }
        Ok(())
    }

    async fn unregister_table(&self, name: &TableName) -> Result<()> {
        let _changing = self.changing.lock().await;
        if self.table(name).await?.is_some() && self.delete(&table_path(name)?).await? {
            return Ok(());
        }
        Err(table_not_found(name))
    }
}

fn schema_path(schema: &str) -> Result<String> {
    Ok(format!(".{}{ENTRY_FILE}", folder_name(schema)?))
}

fn table_path(name: &TableName) -> Result<String> {
    let (schema, table) = (folder_name(&name.schema)?, folder_name(&name.table)?);
    Ok(format!("{schema}/{table}/{ENTRY_FILE}"))
}
