//! Whether two locations are the same folder, or one lies in the other, however they are spelled.

use std::path::PathBuf;

use object_store::path::Path;
use sandbar_common::{Result, error};

use super::local;
use super::location::{Bucket, Location};

/// A location without the spelling of its scheme, and with its symbolic links followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    bucket: Bucket,
    key: Path,
}

impl Place {
    pub fn key(&self) -> &Path {
        &self.key
    }

    /// A place contains itself.
    pub fn contains(&self, other: &Self) -> bool {
        self.bucket == other.bucket && other.key.prefix_matches(&self.key)
    }
}

impl Location {
    pub fn place(&self) -> Result<Place> {
        let key = match self.local_path() {
            Some(path) => {
                let real = local::follow_links(&path)
                    .map_err(|cause| error!(FilesystemError, "Cannot open {self}: {cause}"))?;
                Self::local(&real)?.key().clone()
            }
            None => self.key().clone(),
        };
        let bucket = self.bucket()?;
        Ok(Place { bucket, key })
    }

    /// `None` on an object store.
    pub fn local_path(&self) -> Option<PathBuf> {
        matches!(self.bucket(), Ok(Bucket::Local)).then(|| local::path_of(self.key()))
    }
}
