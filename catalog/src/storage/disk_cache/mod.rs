//! `fs.cache`: pages of data files, kept on local disk across restarts.

mod secrets;
mod store;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use foyer::{
    BlockEngineConfig, CombinedDeviceBuilder, DeviceBuilder, FsDeviceBuilder, HybridCache,
    HybridCacheBuilder, HybridCachePolicy,
};
use sandbar_common::settings::DiskCacheSettings;
use sandbar_common::{Result, bail, error};
use tokio::runtime::{Builder, Runtime};
use tracing::warn;

use secrets::Secrets;

const FOLDER: &str = "sandbar";
const LOCK: &str = "lock";
/// Recent pages. Repeated reads are the column cache's work, so this is small.
const MEMORY_BYTES: usize = 16 << 20;
/// Pages on their way to disk. Those that do not fit are not cached.
const WRITE_BUFFER_BYTES: usize = 64 << 20;
/// Each block is a file that stays open, so a larger cache gets larger blocks.
const BLOCKS: u64 = 256;
const LARGEST_BLOCK: u64 = 2 << 30;
/// Eviction needs a few blocks, each with room for a page and its header.
const LEAST_PAGES: u64 = 16;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Foyer deadlocks if its runtime shuts down while it evicts a block, so it gets one that never
/// does. Busy queries cannot hold up its writes there, either.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("disk-cache").enable_all().build()
});

/// The caches of a server. Catalogs that name the same folders share one.
#[derive(Default)]
pub(crate) struct DiskCaches(Vec<(DiskCacheSettings, Option<Arc<DiskCache>>)>);

impl DiskCaches {
    pub async fn open(&mut self, settings: &DiskCacheSettings) -> Result<Option<Arc<DiskCache>>> {
        if !settings.enabled {
            return Ok(None);
        }
        for (other, cache) in &self.0 {
            if other == settings {
                return Ok(cache.clone());
            }
            if other
                .directories
                .iter()
                .any(|folder| settings.directories.contains(folder))
            {
                bail!(
                    ConfigurationInvalid,
                    "catalogs that share a folder in fs.cache.directories need equal fs.cache settings"
                );
            }
        }
        let cache = DiskCache::open(settings).await?.map(Arc::new);
        self.0.push((settings.clone(), cache.clone()));
        Ok(cache)
    }
}

pub(crate) struct DiskCache {
    pages: HybridCache<String, Bytes>,
    secrets: Secrets,
    page_size: u64,
    ttl: Duration,
    _locks: Vec<File>,
}

impl DiskCache {
    /// `None` if another process has the folders, as the server does while `sandbar sql` runs.
    async fn open(settings: &DiskCacheSettings) -> Result<Option<Self>> {
        let failed = |cause| error!(ConfigurationInvalid, "Cannot open the disk cache: {cause}");
        let runtime = RUNTIME.as_ref();
        let runtime = runtime.map_err(|cause| error!(Internal, "Cannot start threads: {cause}"))?;
        let page_size = settings.page_size.0;
        let (mut devices, mut locks) = (CombinedDeviceBuilder::new(), Vec::new());
        let (mut capacities, mut secrets) = (Vec::new(), None);
        for (index, directory) in settings.directories.iter().enumerate() {
            let folder = directory.join(FOLDER);
            let unusable = |cause| {
                error!(
                    ConfigurationInvalid,
                    "Cannot use {}: {cause}",
                    folder.display()
                )
            };
            let Some(lock) = lock(&folder).map_err(unusable)? else {
                warn!(
                    "Another process uses {}, so this one has no disk cache",
                    folder.display()
                );
                return Ok(None);
            };
            let own = Secrets::within(&folder);
            own.prepare(&folder, LOCK).map_err(unusable)?;
            own.erase_older_than(settings.ttl).map_err(unusable)?;
            secrets.get_or_insert(own);
            let capacity = capacity(settings, index, &folder).map_err(unusable)?;
            if capacity < LEAST_PAGES * page_size {
                let folder = directory.display();
                bail!(
                    ConfigurationInvalid,
                    "The cache in {folder} must hold {LEAST_PAGES} pages or more"
                );
            }
            let device = FsDeviceBuilder::new(&folder).with_capacity(capacity as usize);
            devices = devices.with_device(device.build().map_err(failed)?);
            locks.push(lock);
            capacities.push(capacity);
        }
        let Some(secrets) = secrets else {
            bail!(ConfigurationInvalid, "fs.cache.directories names no folder");
        };
        let total: u64 = capacities.iter().sum();
        let smallest = capacities.into_iter().min().unwrap_or(total);
        let block_size = (total / BLOCKS).max(LEAST_PAGES * page_size);
        let block_size = block_size.min(smallest / 4).min(LARGEST_BLOCK);
        let engine = BlockEngineConfig::new(devices.build().map_err(failed)?)
            .with_block_size(block_size as usize)
            .with_buffer_pool_size(WRITE_BUFFER_BYTES)
            .with_submit_queue_size_threshold(WRITE_BUFFER_BYTES);
        let pages = HybridCacheBuilder::new()
            .with_policy(HybridCachePolicy::WriteOnInsertion)
            .memory(MEMORY_BYTES)
            .with_weighter(|key: &String, page: &Bytes| key.len() + page.len())
            .storage()
            .with_engine_config(engine)
            .with_spawner(runtime.handle().clone().into())
            .build()
            .await
            .map_err(failed)?;
        Ok(Some(Self {
            pages,
            secrets,
            page_size,
            ttl: settings.ttl,
            _locks: locks,
        }))
    }
}

/// Makes the cached pages of the files with these keys unreadable, whichever catalog or process
/// cached them.
pub(super) async fn erase(settings: &DiskCacheSettings, keys: Vec<String>) -> Result<()> {
    let directories = settings.directories.clone();
    let erase = move || {
        let mut folders = directories.iter().map(|directory| directory.join(FOLDER));
        folders.try_for_each(|folder| Secrets::within(&folder).erase(&keys))
    };
    let erased = tokio::task::spawn_blocking(erase).await;
    erased
        .unwrap_or_else(|cause| Err(cause.into()))
        .map_err(|cause| error!(FilesystemError, "Cannot erase from the disk cache: {cause}"))
}

/// Finishes the writes under way before the folders are unlocked.
impl Drop for DiskCache {
    fn drop(&mut self) {
        let (pages, (closed, wait)) = (self.pages.clone(), mpsc::channel());
        let spawner = self.pages.storage().spawner();
        spawner.spawn(async move { closed.send(pages.close().await).is_ok() });
        if !matches!(wait.recv_timeout(CLOSE_TIMEOUT), Ok(Ok(()))) {
            warn!("The disk cache did not close cleanly, so its newest pages may be lost");
        }
    }
}

/// Makes the folder, for this user only since it holds tables' data, and locks it.
fn lock(folder: &Path) -> std::io::Result<Option<File>> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let file = File::create(folder.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn capacity(settings: &DiskCacheSettings, index: usize, folder: &Path) -> std::io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    let disk = disk.f_blocks.saturating_mul(disk.f_frsize);
    let size = settings.max_sizes.get(index).map(|size| size.0);
    let share = settings
        .max_disk_shares
        .get(index)
        .map(|share| share.of(disk));
    Ok(size.or(share).unwrap_or_default().min(disk))
}
