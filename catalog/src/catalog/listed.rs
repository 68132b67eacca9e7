//! Ways to go through many tables: without a request for each, or without caching any.

use std::sync::Arc;

use sandbar_common::{Result, TableName};

use super::{Catalog, ObjectKind};
use crate::delta::DeltaTable;
use crate::metastore::{Entry, View};

/// A table or a view, as its schema's listing found it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    schema: String,
    entry: Result<Entry>,
}

impl Listed {
    /// `None` if its entry cannot be read.
    pub fn kind(&self) -> Option<ObjectKind> {
        self.entry.as_ref().ok().map(ObjectKind::of)
    }

    /// `None` unless it is a view that we can read.
    pub fn view(&self) -> Option<&View> {
        match &self.entry {
            Ok(Entry::View(view)) => Some(view),
            _ => None,
        }
    }
}

impl Catalog {
    /// In order of name. Opens no Delta log.
    pub async fn listed(&self, schema: &str) -> Result<Vec<Listed>> {
        self.ensure_schema(schema).await?;
        let entries = self.answers.entries(&self.name, schema).await?;
        let listed = entries.into_iter().map(|(name, entry)| Listed {
            name,
            schema: schema.to_owned(),
            entry,
        });
        Ok(listed.collect())
    }

    /// Fails as [`Self::table`] would, and does not ask the metastore.
    pub fn open_listed(&self, listed: &Listed) -> Result<Arc<DeltaTable>> {
        let name = TableName::new(&self.name, &listed.schema, &listed.name);
        self.open_table(listed.entry.clone()?.into_table(&name)?)
    }

    /// Like [`Self::table`], but adds nothing to the caches, so it displaces no table that is in
    /// use. `None` if the name is not that of a Delta table.
    pub async fn table_aside(&self, name: &TableName) -> Result<Option<Arc<DeltaTable>>> {
        let Some(Entry::Table(entry)) = self.metastore.entry(name).await? else {
            return Ok(None);
        };
        let location = self.storage.locate(&entry.location)?;
        let key = (location, entry.trust, entry.handle);
        if let Some(table) = self.tables.peek(&key) {
            return Ok(Some(table));
        }
        let custody = key.2.as_ref().map(|it| self.metastore.custody(it));
        let table = self.delta_table(&key.0, key.1, custody.unwrap_or_default());
        table.map(Some)
    }
}
