//! Where bytes come from: the local disk, S3, Azure, GCS and HDFS, seen through the locations
//! that a catalog allows.
//!
//! Confinement is checked twice. A path's text is checked when it is resolved, so that a log which
//! points outside fails early. Each request is checked again by its store, which is the check that
//! counts, and the one that sees symbolic links.

mod address;
mod azure;
mod disk_cache;
mod errors;
mod exclusive;
mod gcs;
mod hdfs;
mod local;
mod location;
mod place;
mod reach;
mod remote;
mod renewing;
mod s3;
#[cfg(test)]
mod tests;
mod upload;
mod vended;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use object_store::ObjectStore;
use parking_lot::Mutex;
use sandbar_common::settings::CatalogSettings;
use sandbar_common::{Result, bail, error};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

pub(crate) use address::Address;
pub(crate) use disk_cache::{DiskCache, DiskCaches};
pub(crate) use errors::describe;
pub use errors::storage_error;
use local::{LocalStore, Quota};
use location::Bucket;
pub(crate) use location::Location;
pub(crate) use place::Place;
use reach::Reach;
use remote::{Client, RemoteStore};
pub(crate) use s3::{AwsLogin, configured_region, web_url};
pub(crate) use vended::{Purpose, Subject, Vended, Vendor, Voucher};

/// Who vouches for a table's location.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Trust {
    /// Nobody: the table and all that its log names must lie in the allowed locations.
    Confined,
    /// The metastore, for the table's own folder. Its log is confined to that and the allowed
    /// locations.
    OwnFolder,
    /// The metastore, which somebody else keeps.
    Trusted,
}

/// A catalog's storage: its allowed locations, and a client for each bucket in use.
#[derive(Clone)]
pub(crate) struct Storage {
    settings: Arc<CatalogSettings>,
    warehouse: Option<Location>,
    allowed: Arc<Reach>,
    clients: Arc<Mutex<HashMap<Bucket, Arc<Client>>>>,
    disk_cache: Option<Arc<DiskCache>>,
    quota: Option<Arc<Quota>>,
}

impl Storage {
    pub fn new(settings: &CatalogSettings, disk_cache: Option<Arc<DiskCache>>) -> Result<Self> {
        let parse = |text: &String| {
            let location = Location::from_user(text, &settings.file_systems)?;
            location.bucket()?.ensure_enabled(&settings.file_systems)?;
            Ok(location)
        };
        let (directory, glue) = (&settings.metastore.directory, &settings.glue.warehouse);
        let warehouse = directory.as_ref().or(glue.as_ref());
        let warehouse = warehouse.map(parse).transpose()?;
        if let Some(warehouse) = &warehouse
            && warehouse.bucket()? == Bucket::Local
        {
            local::check_warehouse(warehouse.key())?;
        }
        let prefixes = settings.metastore.allowed_locations.iter().map(parse);
        let mut prefixes = prefixes.collect::<Result<Vec<_>>>()?;
        prefixes.extend(warehouse.clone());
        let quota = warehouse.as_ref().zip(settings.max_warehouse_size);
        let quota = quota.map(|(folder, limit)| Arc::new(Quota::new(folder.key(), limit)));
        Ok(Self {
            settings: Arc::new(settings.clone()),
            warehouse,
            allowed: Arc::new(Reach::new(&prefixes)?),
            clients: Arc::default(),
            disk_cache,
            quota,
        })
    }

    pub fn warehouse(&self) -> Result<&Location> {
        let warehouse = self.warehouse.as_ref();
        warehouse.ok_or_else(|| error!(NotSupported, "This catalog has no warehouse"))
    }

    pub fn warehouse_store(&self) -> Result<Arc<dyn ObjectStore>> {
        self.store(self.warehouse()?.bucket()?, &self.allowed)
    }

    /// The same storage, with more allowed locations.
    pub fn allowing(&self, locations: &[Location]) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            allowed: Arc::new(self.allowed.including(locations)?),
            ..self.clone()
        }))
    }

    /// Storage for the one table at `root`, with the credentials of `vendor` if it has one.
    pub fn vended_for(
        self: &Arc<Self>,
        root: &Location,
        vendor: Option<Arc<dyn Vendor>>,
    ) -> Result<Arc<Self>> {
        let Some(vendor) = vendor else {
            return Ok(self.clone());
        };
        let bucket = root.bucket()?;
        let client = self.client(bucket.clone()).with_vendor(vendor);
        Ok(Arc::new(Self {
            allowed: Arc::new(Reach::new(std::slice::from_ref(root))?),
            clients: Arc::new(Mutex::new(HashMap::from([(bucket, Arc::new(client))]))),
            ..Self::clone(self)
        }))
    }

    /// Checks a location that SQL names, and returns it as a metastore records it.
    pub fn admit(&self, text: &str) -> Result<String> {
        let location = Location::from_user(text, &self.settings.file_systems)?;
        let bucket = location.bucket()?;
        self.allowed.check(&bucket, location.key())?;
        if bucket == Bucket::Local {
            local::real_path(&self.allowed, location.key()).map_err(storage_error)?;
        }
        // A Trino that uses `local://` may have no other way to the local disk.
        Ok(if text.starts_with("local:") {
            text.to_owned()
        } else {
            location.to_string()
        })
    }

    /// Parses a location that a metastore records.
    pub fn locate(&self, text: &str) -> Result<Location> {
        Location::from_metastore(text, &self.settings.file_systems)
    }

    pub fn table(self: &Arc<Self>, root: &Location, trust: Trust) -> Result<TableStorage> {
        let bucket = root.bucket()?;
        let reach = match trust {
            Trust::Confined => self.allowed.clone(),
            Trust::OwnFolder => Arc::new(self.allowed.including(std::slice::from_ref(root))?),
            Trust::Trusted => Arc::new(self.allowed.widened_for(&bucket)),
        };
        reach.check(&bucket, root.key())?;
        Ok(TableStorage {
            root: root.folder_url()?,
            access: Access::Catalog(self.clone(), reach),
            address: None,
        })
    }

    fn store(&self, bucket: Bucket, reach: &Arc<Reach>) -> Result<Arc<dyn ObjectStore>> {
        if bucket == Bucket::Local {
            return Ok(Arc::new(LocalStore::new(reach.clone(), self.quota.clone())));
        }
        reach.check_bucket(&bucket)?;
        bucket.ensure_enabled(&self.settings.file_systems)?;
        let store = RemoteStore::new(self.client(bucket), reach.clone());
        Ok(Arc::new(store))
    }

    fn client(&self, bucket: Bucket) -> Arc<Client> {
        let mut clients = self.clients.lock();
        let connect =
            |bucket: &Bucket| Arc::new(Client::new(bucket.clone(), self.settings.clone()));
        clients.entry(bucket).or_insert_with_key(connect).clone()
    }
}

/// One table's view of storage, confined to the allowed locations unless its own is trusted.
#[derive(Clone)]
pub struct TableStorage {
    root: Url,
    access: Access,
    address: Option<Arc<Address>>,
}

#[derive(Clone)]
enum Access {
    Catalog(Arc<Storage>, Arc<Reach>),
    Store(Arc<dyn ObjectStore>),
}

impl TableStorage {
    /// An unconfined view in which every URL leads to `store`.
    pub fn for_store(mut root: Url, store: Arc<dyn ObjectStore>) -> Self {
        if !root.path().ends_with('/') {
            root.set_path(&format!("{}/", root.path()));
        }
        Self {
            root,
            access: Access::Store(store),
            address: None,
        }
    }

    /// The table's folder. It ends in `/`.
    pub fn root(&self) -> &Url {
        &self.root
    }

    /// The URL of a path as the log writes it: URL-encoded, and relative or absolute. Does no I/O.
    pub fn resolve(&self, path: &str) -> Result<Url> {
        if location::is_plain(path)
            && let Ok(url) = self.root.join(path)
        {
            return Ok(url);
        }
        self.locate(path)?.file_url()
    }

    /// Fails where [`Self::resolve`] would, and costs less.
    pub fn check(&self, path: &str) -> Result<()> {
        if !location::is_plain(path) {
            self.locate(path)?;
        }
        Ok(())
    }

    fn locate(&self, path: &str) -> Result<Location> {
        let location = Location::from_log(&self.root, path)?;
        if let Access::Catalog(_, reach) = &self.access {
            reach.check(&location.bucket()?, location.key())?;
        }
        Ok(location)
    }

    /// The store of `url`'s bucket, whose keys are `Path::from_url_path(url.path())`. It caches
    /// nothing. Getting one is cheap.
    pub fn log_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        match &self.access {
            Access::Store(store) => Ok(store.clone()),
            Access::Catalog(storage, reach) => {
                if url.cannot_be_a_base() {
                    bail!(
                        NotSupported,
                        "Locations of scheme '{}' are not supported",
                        url.scheme()
                    );
                }
                storage.store(Bucket::parse(&url[..Position::BeforePath])?, reach)
            }
        }
    }

    /// The same for a file that never changes. Its `get_ranges` goes through the disk cache.
    ///
    /// `identity` tells the file from any other that has had its name, as in a table that was
    /// rebuilt. The cache outlives the process, so it must be the same in every run.
    pub fn data_store(&self, url: &Url, identity: u64) -> Result<Arc<dyn ObjectStore>> {
        let store = self.log_store(url)?;
        if let Access::Catalog(storage, _) = &self.access
            && let Some(cache) = &storage.disk_cache
        {
            let owner = format!("{} {}", storage.settings.name, &url[..Position::BeforePath]);
            return Ok(cache.in_front_of(store, owner, identity));
        }
        Ok(store)
    }

    /// Erases from the disk cache what it holds of `files`, which are relative to the table.
    pub async fn erase_cached(&self, files: &[object_store::path::Path]) -> Result<()> {
        let Access::Catalog(storage, _) = &self.access else {
            return Ok(());
        };
        let folder = self.locate("")?;
        let key = |file: &object_store::path::Path| {
            let key = object_store::path::Path::from_iter(folder.key().parts().chain(file.parts()));
            key.to_string()
        };
        let keys = files.iter().map(key).collect();
        disk_cache::erase(&storage.settings.disk_cache, keys).await
    }
}

impl fmt::Debug for TableStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableStorage")
            .field(&self.root.as_str())
            .finish()
    }
}
