//! The set of catalogs that a server has.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandbar_common::settings::Settings;
use sandbar_common::{Result, error};

use crate::Catalog;
use crate::delta::ColumnCache;
use crate::storage::DiskCaches;

#[derive(Debug)]
pub struct Catalogs {
    by_name: BTreeMap<String, Arc<Catalog>>,
    default_catalog: Option<String>,
    default_schema: String,
}

impl Catalogs {
    /// Checks each catalog's locations and opens its disk cache. Nothing remote is contacted, so
    /// a store that is down does not keep the server from starting.
    pub async fn open(settings: &Settings, column_cache: Arc<ColumnCache>) -> Result<Self> {
        Self::open_all(settings, column_cache, false).await
    }

    /// The same for catalogs that no other process has, whose tables are never left to a worker.
    pub async fn open_private(settings: &Settings, column_cache: Arc<ColumnCache>) -> Result<Self> {
        Self::open_all(settings, column_cache, true).await
    }

    async fn open_all(
        settings: &Settings,
        column_cache: Arc<ColumnCache>,
        is_private: bool,
    ) -> Result<Self> {
        let mut disk_caches = DiskCaches::default();
        let mut by_name = BTreeMap::new();
        for catalog in &settings.catalogs {
            let opened = disk_caches
                .open(&catalog.disk_cache)
                .await
                .and_then(|disk_cache| {
                    Catalog::open(catalog, disk_cache, column_cache.clone(), is_private)
                })
                .map_err(|error| {
                    let (name, cause) = (&catalog.name, error.message());
                    error!(ConfigurationInvalid, "Catalog '{name}': {cause}")
                })?;
            by_name.insert(catalog.name.clone(), Arc::new(opened));
        }
        let is_default = |name: &&String| by_name.len() == 1 || *name == "delta";
        let default_catalog = settings.default_catalog.as_ref();
        Ok(Self {
            default_catalog: default_catalog.or(by_name.keys().find(is_default)).cloned(),
            default_schema: settings.default_schema.clone(),
            by_name,
        })
    }

    pub fn get(&self, name: &str) -> Result<&Arc<Catalog>> {
        let catalog = self.by_name.get(name);
        catalog.ok_or_else(|| error!(CatalogNotFound, "Catalog '{name}' not found"))
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Catalog>> {
        self.by_name.values()
    }

    /// The catalog of a session that names none.
    pub fn default_catalog(&self) -> Option<&str> {
        self.default_catalog.as_deref()
    }

    /// The schema of a session that names none.
    pub fn default_schema(&self) -> &str {
        &self.default_schema
    }
}
