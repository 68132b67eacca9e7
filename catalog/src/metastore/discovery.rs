//! The file metastore, plus the Delta tables that lie in the warehouse unregistered.
//!
//! `<table>/` is a table of schema `default`, and `<schema>/<table>/` one of that schema, under
//! the folder's name in lower case. A registered table of the same name comes first.
//!
//! Nothing here changes a discovered folder. Taking its name away leaves a marker in
//! `.sandbar/unregistered/<schema>/<table>`, and a name that has one is not discovered.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, try_join};
use itertools::Itertools;
use quick_cache::sync::Cache;
use sandbar_common::{ErrorCode, Result, TableName, bail};

use super::file::{
    ENTRY_FILE, FileMetastore, folder_name, is_managed_folder, name_of, without_uuid,
};
use super::warehouse::{Warehouse, examine_all};
use super::{
    Entry, Metastore, NewEntry, SchemaEntry, TableEntry, View, schema_exists, schema_not_empty,
    table_exists, table_not_found,
};
use crate::storage::Trust;

const DEFAULT_SCHEMA: &str = "default";
const MARKERS: &str = ".sandbar/unregistered";
const REMEMBERED_TABLES: usize = 10_000;

pub(super) struct DiscoveringMetastore {
    registered: FileMetastore,
    warehouse: Warehouse,
    /// Where each schema's table was last seen. This saves listings, and is checked on every use.
    sightings: Cache<(String, String), Sighting>,
}

#[derive(Clone)]
struct Sighting {
    folder: String,
    /// While this file of its log exists, the folder is a table.
    log_file: String,
}

impl DiscoveringMetastore {
    /// A folder that one points at may have come from anywhere, so none of its entries is trusted.
    pub fn new(warehouse: Warehouse) -> Self {
        Self {
            registered: FileMetastore::new(warehouse.clone(), Trust::Confined),
            warehouse,
            sightings: Cache::new(REMEMBERED_TABLES),
        }
    }

    /// The folder of a discovered table.
    async fn discover(&self, schema: &str, table: &str) -> Result<Option<String>> {
        let Ok(marker) = marker(schema, table) else {
            return Ok(None);
        };
        let (is_marked, folder) =
            futures::join!(self.warehouse.exists(&marker), self.locate(schema, table));
        if is_marked? { Ok(None) } else { folder }
    }

    async fn locate(&self, schema: &str, table: &str) -> Result<Option<String>> {
        let name = (schema.to_owned(), table.to_owned());
        if let Some(sighting) = self.sightings.get(&name)
            && self.warehouse.exists(&sighting.log_file).await?
        {
            return Ok(Some(sighting.folder));
        }
        let Some(sighting) = self.search(schema, table).await? else {
            return Ok(None);
        };
        self.sightings.insert(name, sighting.clone());
        Ok(Some(sighting.folder))
    }

    /// Folders in lower case are tried first, which takes no listing.
    async fn search(&self, schema: &str, table: &str) -> Result<Option<Sighting>> {
        if !is_discoverable(schema) || !is_discoverable(table) {
            return Ok(None);
        }
        if schema == DEFAULT_SCHEMA
            && let Some(sighting) = self.sight(table).await?
        {
            return Ok(Some(sighting));
        }
        if !self.is_table(schema).await?
            && let Some(sighting) = self.sight(&format!("{schema}/{table}")).await?
        {
            return Ok(Some(sighting));
        }
        let mut sightings = Vec::new();
        for folder in self.candidates(schema).await? {
            if table_name(&folder) == table {
                sightings.extend(self.sight(&folder).await?);
            }
        }
        if let [first, second, ..] = &sightings[..] {
            bail!(
                AmbiguousName,
                "Folders {} and {} of the warehouse have the same name as a table; rename one",
                first.folder,
                second.folder
            );
        }
        Ok(sightings.pop())
    }

    async fn sight(&self, folder: &str) -> Result<Option<Sighting>> {
        // Trino keeps a table that it made in `<table>-<uuid>`, beside the table's entry.
        if let Some(owner) = without_unique_suffix(folder)
            && self
                .warehouse
                .exists(&format!("{owner}/{ENTRY_FILE}"))
                .await?
        {
            return Ok(None);
        }
        let log_file = self.warehouse.log_file(folder).await?;
        Ok(log_file.map(|log_file| Sighting {
            folder: folder.to_owned(),
            log_file,
        }))
    }

    async fn is_table(&self, folder: &str) -> Result<bool> {
        Ok(self.warehouse.log_file(folder).await?.is_some())
    }

    async fn top_folders(&self) -> Result<Vec<String>> {
        let mut folders = self.warehouse.children("").await?.folders;
        folders.retain(|folder| is_discoverable(folder));
        Ok(folders)
    }

    /// The folders that would be tables of the schema if they had a log.
    async fn candidates(&self, schema: &str) -> Result<Vec<String>> {
        let top = self.top_folders().await?;
        let mut candidates = Vec::new();
        for folder in top.iter().filter(|folder| folder.to_lowercase() == schema) {
            candidates.extend(self.candidates_in(folder).await?);
        }
        if schema == DEFAULT_SCHEMA {
            candidates.extend(top);
        }
        Ok(candidates)
    }

    async fn candidates_in(&self, folder: &str) -> Result<Vec<String>> {
        if self.is_table(folder).await? {
            return Ok(Vec::new());
        }
        let names = self.warehouse.children(folder).await?.folders;
        let names = names.iter().filter(|name| is_discoverable(name));
        Ok(names.map(|name| format!("{folder}/{name}")).collect())
    }

    /// Up to `limit` of the tables among the candidates of a schema.
    async fn tables_among(
        &self,
        schema: &str,
        mut candidates: Vec<String>,
        limit: usize,
    ) -> Result<Vec<Sighting>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let markers = format!("{MARKERS}/{}", folder_name(schema)?);
        let markers = self.warehouse.children(&markers).await?.files;
        let marked = BTreeSet::from_iter(markers.iter().filter_map(|file| name_of(file)));
        candidates.retain(|folder| !marked.contains(&table_name(folder)));
        let sight = |folder: String| async move { self.sight(&folder).await };
        examine_all(candidates, sight)
            .take(limit)
            .try_collect()
            .await
    }

    async fn has_discovered_tables(&self, schema: &str) -> Result<bool> {
        let candidates = self.candidates(schema).await?;
        Ok(!self.tables_among(schema, candidates, 1).await?.is_empty())
    }

    /// Gives a discovered schema its file, which its registered tables need, and which keeps it
    /// in being when its last table is unregistered.
    async fn record_schema(&self, schema: &str) -> Result<()> {
        if self.registered.schema(schema).await?.is_some() || self.schema(schema).await?.is_none() {
            return Ok(());
        }
        match self
            .registered
            .create_schema(schema, SchemaEntry::default())
            .await
        {
            Err(error) if error.code() == ErrorCode::SchemaAlreadyExists => Ok(()),
            outcome => outcome,
        }
    }

    /// Keeps the folders that an entry hides from being discovered once it is gone.
    async fn mark_hidden(&self, name: &TableName, entry: &Entry) -> Result<()> {
        if self.discover(&name.schema, &name.table).await?.is_some() {
            self.mark(&name.schema, &name.table).await?;
        }
        if let Entry::Table(table) = entry
            && table.is_managed
            && let folder = table_name(table.location.trim_end_matches('/'))
            && without_unique_suffix(&folder).is_some()
            && is_discoverable(&folder)
        {
            self.mark(&name.schema, &folder).await?;
        }
        Ok(())
    }

    /// Whether this call made the marker.
    async fn mark(&self, schema: &str, table: &str) -> Result<bool> {
        self.warehouse
            .create(&marker(schema, table)?, Bytes::new())
            .await
    }
}

#[async_trait]
impl Metastore for DiscoveringMetastore {
    fn confines_tables(&self) -> bool {
        true
    }

    async fn schemas(&self) -> Result<BTreeSet<String>> {
        let (mut schemas, mut folders) = try_join!(self.registered.schemas(), self.top_folders())?;
        schemas.insert(DEFAULT_SCHEMA.to_owned());
        folders.retain(|folder| !schemas.contains(&folder.to_lowercase()));
        let schema_in = |folder: String| async move {
            let (schema, candidates) = (folder.to_lowercase(), self.candidates_in(&folder).await?);
            let tables = self.tables_among(&schema, candidates, 1).await?;
            Ok((!tables.is_empty()).then_some(schema))
        };
        let discovered: Vec<String> = examine_all(folders, schema_in).try_collect().await?;
        schemas.extend(discovered);
        Ok(schemas)
    }

    async fn schema(&self, schema: &str) -> Result<Option<SchemaEntry>> {
        if let Some(entry) = self.registered.schema(schema).await? {
            return Ok(Some(entry));
        }
        let exists = schema == DEFAULT_SCHEMA || self.has_discovered_tables(schema).await?;
        Ok(exists.then(SchemaEntry::default))
    }

    async fn create_schema(&self, schema: &str, entry: SchemaEntry) -> Result<()> {
        if self.schema(schema).await?.is_some() {
            return Err(schema_exists(schema));
        }
        if self.is_table(&folder_name(schema)?).await? {
            bail!(
                NotSupported,
                "Cannot create schema '{schema}': a table has its folder"
            );
        }
        self.registered.create_schema(schema, entry).await
    }

    async fn drop_schema(&self, schema: &str) -> Result<()> {
        if self.has_discovered_tables(schema).await? {
            return Err(schema_not_empty(schema));
        }
        self.ensure_removable(schema)?;
        self.registered.drop_schema(schema).await
    }

    fn ensure_removable(&self, schema: &str) -> Result<()> {
        if schema == DEFAULT_SCHEMA {
            bail!(
                NotSupported,
                "Schema '{schema}' cannot be dropped or renamed: it is the warehouse itself"
            );
        }
        Ok(())
    }

    async fn tables(&self, schema: &str) -> Result<BTreeSet<String>> {
        let (mut tables, candidates) =
            try_join!(self.registered.tables(schema), self.candidates(schema))?;
        let sightings = self.tables_among(schema, candidates, usize::MAX).await?;
        let by_name = sightings
            .into_iter()
            .into_group_map_by(|it| table_name(&it.folder));
        for (table, sightings) in by_name {
            // A client that lists tables opens them next, and each would list the folder again.
            if let Ok([only]) = <[Sighting; 1]>::try_from(sightings) {
                self.sightings
                    .insert((schema.to_owned(), table.clone()), only);
            }
            tables.insert(table);
        }
        Ok(tables)
    }

    async fn entry(&self, name: &TableName) -> Result<Option<Entry>> {
        let (schema, table) = (&name.schema, &name.table);
        let (entry, discover) = (self.registered.entry(name), self.discover(schema, table));
        // For a table that was discovered before, the requests go out together.
        let folder = if self
            .sightings
            .contains_key(&(schema.clone(), table.clone()))
        {
            match futures::join!(entry, discover) {
                (Ok(None), folder) => folder?,
                (entry, _) => return entry,
            }
        } else {
            match entry.await? {
                None => discover.await?,
                entry => return Ok(entry),
            }
        };
        let Some(folder) = folder else {
            return Ok(None);
        };
        let location = self.warehouse.location(&folder)?;
        Ok(Some(Entry::Table(TableEntry {
            location,
            trust: Trust::Confined,
            is_managed: false,
            handle: None,
        })))
    }

    async fn create(&self, name: &TableName, entry: NewEntry<'_>) -> Result<()> {
        // A new table may be discovered under its own name as soon as it has a log.
        if let Some(folder) = self.discover(&name.schema, &name.table).await?
            && entry.location() != Some(&self.warehouse.location(&folder)?)
        {
            return Err(table_exists(name));
        }
        self.record_schema(&name.schema).await?;
        self.registered.create(name, entry).await
    }

    async fn replace_view(&self, name: &TableName, view: &View) -> Result<()> {
        self.registered.replace_view(name, view).await
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        if let Some(entry) = self.registered.entry(from).await? {
            self.record_schema(&to.schema).await?;
            self.mark_hidden(from, &entry).await?;
            return self.registered.rename(from, to).await;
        }
        let folder = self.discover(&from.schema, &from.table).await?;
        let folder = folder.ok_or_else(|| table_not_found(from))?;
        let location = self.warehouse.location(&folder)?;
        self.create(to, NewEntry::External(&location)).await?;
        self.remove(from).await
    }

    /// Markers go first, so that a crash cannot leave a folder to be discovered.
    async fn remove(&self, name: &TableName) -> Result<()> {
        let (schema, table) = (&name.schema, &name.table);
        if let Some(entry) = self.registered.entry(name).await? {
            self.mark_hidden(name, &entry).await?;
            return self.registered.remove(name).await;
        }
        if self.discover(schema, table).await?.is_some() {
            self.record_schema(schema).await?;
            if self.mark(schema, table).await? {
                return Ok(());
            }
        }
        Err(table_not_found(name))
    }
}

/// Whether a folder of this name can stand for a schema or a table. Hidden ones cannot.
fn is_discoverable(name: &str) -> bool {
    let is_one_folder = !name.contains(|c: char| c == '/' || c.is_ascii_control());
    is_one_folder && !is_managed_folder(name) && folder_name(&name.to_lowercase()).is_ok()
}

fn table_name(folder: &str) -> String {
    folder.rsplit('/').next().unwrap_or(folder).to_lowercase()
}

fn marker(schema: &str, table: &str) -> Result<String> {
    Ok(format!(
        "{MARKERS}/{}/{}",
        folder_name(schema)?,
        folder_name(table)?
    ))
}

fn without_unique_suffix(folder: &str) -> Option<&str> {
    without_uuid(folder).filter(|owner| is_discoverable(&table_name(owner)))
}
