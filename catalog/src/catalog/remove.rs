//! Dropping and renaming tables, views and schemas.
//!
//! An entry goes before its files, and a new name comes before the old one goes. A process that
//! dies midway leaves files without a name, or two names for one table, and loses nothing.

use std::collections::HashSet;

use object_store::path::Path;
use sandbar_common::{Error, Result, TableName, bail};

use super::folders::{Folder, claims};
use super::{Catalog, ObjectKind};
use crate::Catalogs;
use crate::delta::finish_upkeep;
use crate::metastore::{self, Entry, TableEntry};

/// The data files of dropped tables, which can be deleted without the metastore's lock.
type Remains = Vec<(Folder, Vec<Path>)>;

impl Catalog {
    /// Deletes the files only of a managed table that no entry of any catalog points into.
    pub async fn drop_object(
        &self,
        name: &TableName,
        kind: ObjectKind,
        catalogs: &Catalogs,
    ) -> Result<()> {
        let remove = async {
            let entry = self.entry_of_kind(name, kind).await?;
            self.remove_all(vec![(name.clone(), entry)], catalogs).await
        };
        delete_remains(self.lock.hold(remove).await?).await
    }

    /// With `cascade`, it first drops the schema's tables and views.
    pub async fn drop_schema(
        &self,
        schema: &str,
        cascade: bool,
        catalogs: &Catalogs,
    ) -> Result<()> {
        let remove = async {
            let mut remains = Vec::new();
            if cascade {
                let entries = self.entries_of(schema).await?;
                remains = self.remove_all(entries, catalogs).await?;
            }
            Ok((remains, self.metastore.drop_schema(schema).await))
        };
        let (remains, dropped) = self.lock.hold(remove).await?;
        delete_remains(remains).await.and(dropped)
    }

    /// No file of a table moves.
    pub async fn rename(&self, from: &TableName, to: &TableName, kind: ObjectKind) -> Result<()> {
        let rename = async {
            self.entry_of_kind(from, kind).await?;
            self.ensure_free(to).await?;
            self.metastore.rename(from, to).await
        };
        self.lock.hold(rename).await
    }

    pub async fn rename_schema(&self, from: &str, to: &str) -> Result<()> {
        let rename = async {
            let entries = self.entries_of(from).await?;
            let schema = self.schema(from).await?;
            self.metastore.create_schema(to, schema).await?;
            for (name, _) in entries {
                let new_name = TableName::new(&self.name, to, &name.table);
                self.metastore.rename(&name, &new_name).await?;
            }
            self.metastore.drop_schema(from).await
        };
        self.lock.hold(rename).await
    }

    /// Fails unless the name is that of a Delta table, or of a view, as `kind` says.
    pub async fn ensure_kind(&self, name: &TableName, kind: ObjectKind) -> Result<()> {
        self.entry_of_kind(name, kind).await.map(drop)
    }

    async fn entry_of_kind(&self, name: &TableName, kind: ObjectKind) -> Result<Entry> {
        match (self.metastore.entry(name).await?, kind) {
            (Some(entry @ Entry::Table(_)), ObjectKind::Table)
            | (Some(entry @ Entry::View(_)), ObjectKind::View) => Ok(entry),
            (Some(Entry::Foreign(foreign)), _) => Err(foreign.refusal(name)),
            (Some(_), ObjectKind::Table) => bail!(
                TableNotFound,
                "Table '{name}' does not exist, but a view with that name does"
            ),
            (Some(_), ObjectKind::View) => bail!(
                TableNotFound,
                "View '{name}' does not exist, but a table with that name does"
            ),
            (None, ObjectKind::Table) => Err(metastore::table_not_found(name)),
            (None, ObjectKind::View) => bail!(TableNotFound, "View '{name}' does not exist"),
        }
    }

    /// All that a schema holds, if the schema and all of that can be removed.
    async fn entries_of(&self, schema: &str) -> Result<Vec<(TableName, Entry)>> {
        self.metastore.ensure_removable(schema)?;
        let mut entries = Vec::new();
        for table in self.tables(schema).await? {
            let name = TableName::new(&self.name, schema, &table);
            match self.metastore.entry(&name).await? {
                Some(Entry::Foreign(foreign)) => return Err(foreign.refusal(&name)),
                entry => entries.extend(entry.map(|entry| (name, entry))),
            }
        }
        Ok(entries)
    }

    async fn remove_all(
        &self,
        entries: Vec<(TableName, Entry)>,
        catalogs: &Catalogs,
    ) -> Result<Remains> {
        let mut others = Vec::new();
        if entries.iter().any(|(_, entry)| managed(entry).is_some()) {
            others = claims(catalogs).await?;
            let going: HashSet<_> = entries.iter().map(|(name, _)| name).collect();
            others.retain(|it| !it.table.as_ref().is_some_and(|name| going.contains(name)));
        }
        let mut remains = Vec::new();
        for (name, entry) in &entries {
            let folder = managed(entry).map(|it| self.folder(&it.location, it.trust));
            let folder = folder.transpose()?;
            self.metastore.remove(name).await?;
            let Some(folder) = folder else { continue };
            finish_upkeep(Some(&folder.url)).await;
            let contents = match others.iter().any(|it| it.conflicts_with(&folder.place)) {
                true => None,
                false => folder.contents().await.map_err(|e| left_in(&folder, e))?,
            };
            let Some(contents) = contents else {
                let location = &folder.location;
                tracing::info!("Keeping {location}, which is not the folder of '{name}' alone");
                continue;
            };
            // Under the lock, so that nobody registers a table that is about to lose its files.
            let deleted = folder.delete(contents.log).await;
            deleted.map_err(|error| left_in(&folder, error))?;
            self.tables
                .retain(|(location, _), _| *location != folder.location);
            remains.push((folder, contents.data));
        }
        Ok(remains)
    }
}

fn managed(entry: &Entry) -> Option<&TableEntry> {
    match entry {
        Entry::Table(table) if table.is_managed => Some(table),
        _ => None,
    }
}

async fn delete_remains(remains: Remains) -> Result<()> {
    for (folder, files) in remains {
        let deleted = folder.delete(files).await;
        deleted.map_err(|error| left_in(&folder, error))?;
    }
    Ok(())
}

fn left_in(folder: &Folder, error: Error) -> Error {
    let location = &folder.location;
    error.context(format!(
        "The table was dropped, but files are left in {location}"
    ))
}
