//! A table at a location, and the snapshot that is kept current for it.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use sandbar_common::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use url::Url;

use super::cache::ColumnCache;
use super::commit::AppVersions;
use super::history::CommitTimes;
use super::kernel::KernelLog;
use super::log_tail::{LogChange, LogTail};
use super::managed::{ManagingCatalog, Ratified};
use super::managed_log::ManagedLog;
use super::snapshot::Snapshot;
use crate::storage::TableStorage;

/// Which version of a table to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AsOf {
    Latest,
    Version(i64),
    /// Microseconds since the epoch, in UTC.
    Timestamp(i64),
}

/// The catalog's settings for reads.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadOptions {
    pub use_statistics_for_planning: bool,
    pub use_column_index: bool,
    pub use_bloom_filter: bool,
    pub ignore_parquet_statistics: bool,
    pub require_partition_filter: bool,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            use_statistics_for_planning: true,
            use_column_index: true,
            use_bloom_filter: true,
            ignore_parquet_statistics: false,
            require_partition_filter: false,
        }
    }
}

#[derive(Debug)]
pub struct DeltaTable {
    storage: TableStorage,
    cache: Arc<ColumnCache>,
    options: ReadOptions,
    managed: Option<Arc<ManagedLog>>,
    latest: RwLock<Option<Arc<Latest>>>,
    /// Statements that find the same new commit wait for one replay of it.
    refreshing: tokio::sync::Mutex<()>,
    /// Held while a transaction looks for its version.
    pub(super) committing: tokio::sync::Mutex<()>,
    pub(super) committed: Notify,
}

#[derive(Debug)]
struct Latest {
    snapshot: Arc<Snapshot>,
    /// `None` if a catalog knows the latest version.
    tail: Option<LogTail>,
}

/// What all the versions of one table share. A table that is deleted and rebuilt in the same
/// folder gets a new one, and with it a new `epoch`, so nothing cached for the old table is found.
#[derive(Debug)]
pub(super) struct TableAccess {
    /// Random, since workers cache under it too, and outlive their coordinator.
    pub(super) epoch: u64,
    /// The id in the table's metadata, once a snapshot has been read.
    pub(super) id: OnceLock<String>,
    pub(super) storage: TableStorage,
    pub(super) log: KernelLog,
    pub(super) managed: Option<Arc<ManagedLog>>,
    pub(super) commit_times: CommitTimes,
    pub(super) app_versions: AppVersions,
    pub(super) cache: Arc<ColumnCache>,
    pub(super) options: ReadOptions,
}

impl TableAccess {
    pub(super) fn ratified(&self) -> Option<Arc<Ratified>> {
        self.managed.as_ref().map(|managed| managed.known())
    }

    /// For a scan of all that is in some files, which nobody will read again.
    pub(super) fn without_cache(&self) -> Arc<Self> {
        Arc::new(Self {
            epoch: self.epoch,
            id: self.id.clone(),
            storage: self.storage.clone(),
            log: self.log.clone(),
            managed: self.managed.clone(),
            commit_times: CommitTimes::default(),
            app_versions: AppVersions::default(),
            cache: ColumnCache::with_limits(0, 0, 0),
            options: ReadOptions {
                require_partition_filter: false,
                ..self.options
            },
        })
    }
}

impl DeltaTable {
    pub fn new(storage: TableStorage, cache: Arc<ColumnCache>, options: ReadOptions) -> Arc<Self> {
        Self::managed_by(None, storage, cache, options)
    }

    /// With a `catalog`, the table's protocol must have the feature `catalogManaged`.
    pub fn managed_by(
        catalog: Option<Arc<dyn ManagingCatalog>>,
        storage: TableStorage,
        cache: Arc<ColumnCache>,
        options: ReadOptions,
    ) -> Arc<Self> {
        Arc::new(Self {
            storage,
            cache,
            options,
            managed: catalog.map(ManagedLog::new),
            latest: RwLock::default(),
            refreshing: tokio::sync::Mutex::default(),
            committing: tokio::sync::Mutex::default(),
            committed: Notify::new(),
        })
    }

    pub fn location(&self) -> &Url {
        self.storage.root()
    }

    pub fn is_catalog_managed(&self) -> bool {
        self.managed.is_some()
    }

    /// Ends with the first commit that this process makes to the table after the call.
    pub fn next_commit(&self) -> impl Future<Output = ()> + Send + '_ {
        self.committed.notified()
    }

    /// Checks the log for new commits on every call, so the result is never stale.
    pub async fn snapshot(self: &Arc<Self>, as_of: AsOf) -> Result<Arc<Snapshot>> {
        self.latest().await?.as_of(as_of).await
    }

    async fn latest(&self) -> Result<Arc<Snapshot>> {
        let mut known = self.latest.read().clone();
        let mut change = self.change_since(known.as_deref()).await?;
        if let (Some(known), LogChange::None) = (&known, change) {
            return Ok(Arc::clone(&known.snapshot));
        }
        let _refreshing = self.refreshing.lock().await;
        let current = self.latest.read().clone();
        if current.as_ref().map(Arc::as_ptr) != known.as_ref().map(Arc::as_ptr) {
            known = current;
            change = self.change_since(known.as_deref()).await?;
        }
        let snapshot = match (known, change) {
            (Some(known), LogChange::None) => return Ok(Arc::clone(&known.snapshot)),
            (Some(known), LogChange::Appended) => known.snapshot.refreshed().await?,
            _ => Snapshot::load(self.new_access()?).await?,
        };
        let latest = Latest {
            tail: match self.managed {
                Some(_) => None,
                None => Some(LogTail::of(&snapshot).await?),
            },
            snapshot: Arc::clone(&snapshot),
        };
        *self.latest.write() = Some(Arc::new(latest));
        Ok(snapshot)
    }

    async fn change_since(&self, known: Option<&Latest>) -> Result<LogChange> {
        let ratified = match &self.managed {
            Some(managed) => Some(managed.refresh().await?),
            None => None,
        };
        let Some(Latest { snapshot, tail }) = known else {
            return Ok(LogChange::Replaced);
        };
        match tail {
            Some(tail) => tail.change(&snapshot.table().log).await,
            None if ratified > Some(snapshot.kernel().version()) => Ok(LogChange::Appended),
            None => Ok(LogChange::None),
        }
    }

    pub(super) fn new_access(&self) -> Result<Arc<TableAccess>> {
        Ok(Arc::new(TableAccess {
            epoch: rand::random(),
            id: OnceLock::new(),
            log: KernelLog::new(&self.storage)?,
            managed: self.managed.clone(),
            commit_times: CommitTimes::default(),
            app_versions: AppVersions::default(),
            storage: self.storage.clone(),
            cache: Arc::clone(&self.cache),
            options: self.options,
        }))
    }
}
