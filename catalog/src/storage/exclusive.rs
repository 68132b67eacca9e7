//! Finds out whether a store lets only one of two writers create a file, as a commit needs.
//!
//! Some stores that speak S3's protocol accept the condition and ignore it, so it has to be tried.

use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use sandbar_common::settings::{CannedAcl, WriteSettings};
use sandbar_common::{Result, bail};
use url::Position;
use uuid::Uuid;

use super::location::Bucket;
use super::{Access, TableStorage, storage_error};

impl TableStorage {
    /// How a commit is put in this table's log. Fails if the store may not be written.
    pub(crate) async fn commit_mode(&self, settings: &WriteSettings) -> Result<PutMode> {
        let (root, bucket) = (&self.root, &self.root[..Position::BeforePath]);
        let bucket = Bucket::parse(bucket)?;
        let is_s3 = matches!(bucket, Bucket::S3(_));
        if is_s3 && settings.canned_acl != CannedAcl::None {
            bail!(
                NotSupported,
                "Cannot write to {root}: s3.canned-acl is not supported. Remove it, and give \
                 access by the bucket's policy and object ownership"
            );
        }
        let cause = if is_s3 && !settings.conditional_writes {
            "delta.s3.transaction-log-conditional-writes.enabled is false"
        } else if bucket == Bucket::Local || self.creates_exclusively(&bucket).await? {
            return Ok(PutMode::Create);
        } else {
            "the store ignores the condition that a file must not exist yet"
        };
        if !settings.non_concurrent_writes {
            bail!(
                NotSupported,
                "Cannot write to {root}: {cause}, so one writer could overwrite another's commit. \
                 If there is no other writer, set delta.enable-non-concurrent-writes=true"
            );
        }
        Ok(PutMode::Overwrite)
    }

    /// A catalog tries each bucket once.
    async fn creates_exclusively(&self, bucket: &Bucket) -> Result<bool> {
        let store = self.log_store(&self.root)?;
        let folder = Path::from_url_path(self.root.path()).map_err(|e| storage_error(e.into()))?;
        let client = match &self.access {
            Access::Catalog(storage, _) => storage.clients.lock().get(bucket).cloned(),
            Access::Store(_) => None,
        };
        let probe = || probe(&*store, &folder);
        match client {
            Some(client) => Ok(*client.creates_exclusively.get_or_try_init(probe).await?),
            None => probe().await,
        }
    }
}

async fn probe(store: &dyn ObjectStore, folder: &Path) -> Result<bool> {
    let key = folder.clone().join(format!(".probe-{}", Uuid::new_v4()));
    let create = || store.put_opts(&key, PutPayload::from_static(b"0"), PutMode::Create.into());
    let outcome = match create().await {
        Ok(_) => create().await,
        failed => failed,
    };
    // A writer need not have the right to delete.
    store.delete(&key).await.ok();
    match outcome {
        Err(StoreError::AlreadyExists { .. }) => Ok(true),
        Ok(_) => Ok(false),
        Err(error) => Err(storage_error(error)),
    }
}
