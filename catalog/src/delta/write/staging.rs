//! The files that a transaction has written and not yet committed.
//!
//! Each has the transaction's id in its name, which is how a vacuum knows to leave it alone. A
//! worker's has an id of its writer's too, so that no two attempts at a write share a name.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use sandbar_common::{Result, error};
use tokio::runtime::Handle;
use tokio::sync::RwLock;
use tokio::time::timeout;
use tracing::warn;
use uuid::Uuid;

use crate::storage::storage_error;

const CONCURRENT_DELETES: usize = 16;
/// A statement waits no longer for the listing of a large table.
const STRAY_SEARCH_TIME: Duration = Duration::from_secs(5);

/// The open transactions of this process.
static OPEN: Mutex<BTreeSet<Uuid>> = Mutex::new(BTreeSet::new());

/// The files that this process had staged at one moment.
///
/// A vacuum lists its folder, then takes this, then reads the latest version. A listed file that
/// is in neither can then never be committed by this process.
#[derive(Debug)]
pub(in crate::delta) struct StagedFiles {
    transactions: Vec<String>,
}

impl StagedFiles {
    pub(in crate::delta) fn now() -> Self {
        let transactions = OPEN.lock().iter().map(Uuid::to_string).collect();
        Self { transactions }
    }

    pub(in crate::delta) fn holds(&self, path: &str) -> bool {
        let name = file_name(path);
        self.transactions.iter().any(|id| name.contains(id))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[derive(Debug)]
pub(in crate::delta) struct Staging {
    pub(in crate::delta) id: Uuid,
    /// How the names of its Parquet files end.
    ending: String,
    pub(in crate::delta) rows_written: AtomicU64,
    /// The table's folder.
    pub(super) store: Arc<dyn ObjectStore>,
    next_file: AtomicUsize,
    /// What is deleted if the transaction ends now.
    uncommitted: Mutex<Vec<Path>>,
    /// Shared by the files that are being stored, for which a deletion waits.
    storing: Arc<RwLock<()>>,
}

impl Staging {
    pub(in crate::delta) fn new(store: Arc<dyn ObjectStore>) -> Arc<Self> {
        let id = Uuid::new_v4();
        Self::open(store, id, format!("{id}.parquet"))
    }

    /// For files that `transaction` will [adopt](Self::adopt), perhaps in another process.
    pub(super) fn on_behalf_of(transaction: Uuid, store: Arc<dyn ObjectStore>) -> Arc<Self> {
        let id = Uuid::new_v4();
        Self::open(store, id, format!("{id}-{transaction}.parquet"))
    }

    fn open(store: Arc<dyn ObjectStore>, id: Uuid, ending: String) -> Arc<Self> {
        OPEN.lock().insert(id);
        Arc::new(Self {
            id,
            ending,
            rows_written: AtomicU64::new(0),
            store,
            next_file: AtomicUsize::new(0),
            uncommitted: Mutex::default(),
            storing: Arc::new(RwLock::new(())),
        })
    }

    /// `start` is a folder and the beginning of a name.
    pub(super) fn new_parquet_file(&self, start: &str) -> Result<Path> {
        let number = self.next_file.fetch_add(1, Relaxed);
        self.claim(&format!("{start}-{number:05}-{}", self.ending))
    }

    /// Writes the transaction's one file of deletion vectors.
    pub(in crate::delta) async fn put_vectors(&self, bytes: Vec<u8>) -> Result<()> {
        let key = self.claim(&format!("deletion_vector_{}.bin", self.id))?;
        let store = Arc::clone(&self.store);
        let put = async move {
            let put = store.put(&key, bytes.into()).await;
            put.map(drop).map_err(storage_error)
        };
        self.see_through(Box::pin(put)).await
    }

    /// Runs the request that makes a file appear to its end, even if the statement is cancelled.
    /// A dropped request could still take effect, after the file's deletion.
    pub(super) async fn see_through(&self, put: BoxFuture<'static, Result<()>>) -> Result<()> {
        let storing = Arc::clone(&self.storing).read_owned().await;
        let task = tokio::spawn(async move {
            let _storing = storing;
            put.await
        });
        let stopped = |_| error!(ServerShuttingDown, "The write was stopped");
        task.await.map_err(stopped)?
    }

    fn claim(&self, name: &str) -> Result<Path> {
        let key = Path::parse(name).map_err(|cause| storage_error(cause.into()))?;
        self.uncommitted.lock().push(key.clone());
        Ok(key)
    }

    /// Takes over a file that was written on our behalf, by its path in the log.
    pub(super) fn adopt(&self, path: &str) -> Result<()> {
        let key = Path::from_url_path(path).map_err(|cause| storage_error(cause.into()))?;
        self.uncommitted.lock().push(key);
        Ok(())
    }

    /// Takes over the files that were written on our behalf and never reported. No commit names
    /// them, so they are deleted. Those that this misses are left to a vacuum.
    pub(super) async fn adopt_strays(&self) {
        let known: HashSet<Path> = self.uncommitted.lock().iter().cloned().collect();
        let search = self.store.list(None).try_for_each(|file| {
            if file.location.as_ref().ends_with(&self.ending) && !known.contains(&file.location) {
                self.uncommitted.lock().push(file.location);
            }
            std::future::ready(Ok(()))
        });
        if !matches!(timeout(STRAY_SEARCH_TIME, search).await, Ok(Ok(()))) {
            warn!("Files of a failed attempt at a write may be left");
        }
    }

    /// A point from which [`Self::discard_since`] can undo.
    pub(in crate::delta) fn mark(&self) -> usize {
        self.uncommitted.lock().len()
    }

    pub(in crate::delta) async fn discard_since(&self, mark: usize) {
        let keys = {
            let mut uncommitted = self.uncommitted.lock();
            let mark = mark.min(uncommitted.len());
            uncommitted.split_off(mark)
        };
        delete(Arc::clone(&self.store), Arc::clone(&self.storing), keys).await;
    }

    /// Spares the files that a commit is about to name, by their paths in the log. From then on
    /// only [`Self::condemn`] can have them deleted, so a commit in doubt loses none.
    pub(in crate::delta) fn spare(&self, paths: &[String]) -> Vec<Path> {
        let names: HashSet<_> = paths.iter().map(|path| file_name(path)).collect();
        let is_named = |key: &mut Path| key.filename().is_some_and(|name| names.contains(name));
        self.uncommitted.lock().extract_if(.., is_named).collect()
    }

    pub(in crate::delta) fn condemn(&self, keys: Vec<Path>) {
        self.uncommitted.lock().extend(keys);
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        OPEN.lock().remove(&self.id);
        let keys = std::mem::take(self.uncommitted.get_mut());
        if let (false, Ok(runtime)) = (keys.is_empty(), Handle::try_current()) {
            runtime.spawn(delete(
                Arc::clone(&self.store),
                Arc::clone(&self.storing),
                keys,
            ));
        }
    }
}

/// A file that stays does no harm, and is left to a vacuum.
async fn delete(store: Arc<dyn ObjectStore>, storing: Arc<RwLock<()>>, keys: Vec<Path>) {
    drop(storing.write().await);
    let delete = move |key: Path| {
        let store = Arc::clone(&store);
        async move {
            match store.delete(&key).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => warn!("An uncommitted file is left: {}", storage_error(error)),
            }
        }
    };
    stream::iter(keys)
        .for_each_concurrent(CONCURRENT_DELETES, delete)
        .await;
}
