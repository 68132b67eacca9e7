//! Reads the bytes of a file that the log names.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use sandbar_common::{Error, Result, bail, error};
use url::Url;

use super::DataFile;
use crate::delta::table::TableAccess;
use crate::storage::storage_error;

#[derive(Debug)]
pub(in crate::delta) struct StoredFile {
    kind: &'static str,
    url: Url,
    path: Path,
    store: Arc<dyn ObjectStore>,
}

impl StoredFile {
    pub(in crate::delta) fn data(table: &TableAccess, file: &DataFile) -> Result<Self> {
        Self::new(
            "Data file",
            table,
            &file.path,
            (file.size, file.modified_millis),
        )
    }

    /// These have random names, so they need no size or time to tell them apart.
    pub(in crate::delta) fn deletion_vectors(table: &TableAccess, path: &str) -> Result<Self> {
        Self::new("Deletion vector file", table, path, ())
    }

    fn new(kind: &'static str, table: &TableAccess, path: &str, stamp: impl Hash) -> Result<Self> {
        // The disk cache outlives the process, so this hash has fixed keys.
        let mut identity = DefaultHasher::new();
        (table.id.get(), stamp).hash(&mut identity);
        let url = table.storage.resolve(path)?;
        Ok(Self {
            kind,
            path: Path::from_url_path(url.path()).map_err(|e| storage_error(e.into()))?,
            store: table.storage.data_store(&url, identity.finish())?,
            url,
        })
    }

    pub(in crate::delta) fn url(&self) -> &Url {
        &self.url
    }

    pub(in crate::delta) async fn exists(&self) -> Result<bool> {
        match self.store.head(&self.path).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(storage_error(error)),
        }
    }

    pub(in crate::delta) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let parts = self.read_ranges(std::slice::from_ref(&range)).await?;
        Ok(parts.into_iter().next().unwrap_or_default())
    }

    /// The store joins ranges that lie close together, and reads the rest concurrently.
    pub(in crate::delta) async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = self.store.get_ranges(&self.path, ranges).await;
        let parts = parts.map_err(|error| self.error(error))?;
        let mut lengths = parts.iter().zip(ranges);
        if lengths.any(|(part, range)| part.len() as u64 != range.end - range.start) {
            bail!(
                BadData,
                "{} {} is shorter than the log says",
                self.kind,
                self.url
            );
        }
        Ok(parts)
    }

    fn error(&self, error: object_store::Error) -> Error {
        let Self { kind, url, .. } = self;
        match error {
            object_store::Error::NotFound { .. } => {
                error!(
                    FilesystemError,
                    "{kind} {url} is missing, although the log lists it"
                )
            }
            other => storage_error(other),
        }
    }
}
