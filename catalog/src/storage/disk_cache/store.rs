//! Answers range reads from whole pages, and fetches the missing ones together.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use sandbar_common::error;

use super::DiskCache;
use crate::storage::errors::{carry, not_implemented};

const LOOKUPS_AT_ONCE: usize = 16;
/// A range comes from a file's own footer, which may be damaged. No real one spans so many pages.
const MOST_PAGES: u64 = 1 << 20;

impl DiskCache {
    /// `owner` names the catalog and the bucket. `identity` tells apart files of one name.
    pub(in crate::storage) fn in_front_of(
        self: &Arc<Self>,
        store: Arc<dyn ObjectStore>,
        owner: String,
        identity: u64,
    ) -> Arc<dyn ObjectStore> {
        let cache = self.clone();
        Arc::new(CachedStore {
            cache,
            store,
            owner,
            identity,
        })
    }
}

struct CachedStore {
    cache: Arc<DiskCache>,
    store: Arc<dyn ObjectStore>,
    owner: String,
    identity: u64,
}

impl CachedStore {
    /// What the keys of a file's pages start with. It changes once in each time to live, at a
    /// moment that differs between files, so that they do not all expire at once.
    fn file_key(&self, key: &Path) -> String {
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos();
        let period = (now + u128::from(self.identity)) / self.cache.ttl.as_nanos().max(1);
        let (owner, identity, page_size) = (&self.owner, self.identity, self.cache.page_size);
        format!("{owner}/{key}\n{identity:x} {period:x} {page_size:x}")
    }

    fn page_numbers(&self, range: &Range<u64>) -> Range<u64> {
        if range.is_empty() {
            return 0..0;
        }
        range.start / self.cache.page_size..range.end.div_ceil(self.cache.page_size)
    }

    async fn pages(&self, key: &Path, numbers: Vec<u64>) -> Result<BTreeMap<u64, Bytes>> {
        let (cache, size) = (&self.cache.pages, self.cache.page_size);
        let file = self.file_key(key);
        // Without one, as on a full disk, nothing is cached.
        let secret = &self.cache.secrets.of(key.as_ref()).ok();
        let page_key = |number: u64| format!("{file} {number:x}");
        // A page that cannot be read back is a miss like any other.
        let lookups = stream::iter(numbers).map(|number| async move {
            let entry = cache.get(&page_key(number)).await.ok().flatten();
            let page = entry.and_then(|entry| secret.as_ref()?.open(entry.value()));
            (number, page)
        });
        let found: Vec<_> = lookups.buffered(LOOKUPS_AT_ONCE).collect().await;

        let (mut pages, mut missing) = (BTreeMap::new(), Vec::new());
        for (number, page) in found {
            match page {
                Some(page) => pages.extend([(number, page)]),
                None => missing.push(number),
            }
        }
        if !missing.is_empty() {
            let range = |number: &u64| number * size..(number + 1).saturating_mul(size);
            let fetched = self
                .store
                .get_ranges(key, &missing.iter().map(range).collect_vec())
                .await?;
            for (number, page) in missing.into_iter().zip(fetched) {
                if let Some(sealed) = secret.as_ref().and_then(|secret| secret.seal(&page)) {
                    cache.insert(page_key(number), sealed);
                }
                pages.insert(number, page);
            }
        }
        Ok(pages)
    }

    fn assemble(&self, range: &Range<u64>, pages: &BTreeMap<u64, Bytes>) -> Bytes {
        let pieces = pages.range(self.page_numbers(range)).map(|(number, page)| {
            let within =
                |offset: u64| offset.saturating_sub(number * self.cache.page_size) as usize;
            page.slice(within(range.start).min(page.len())..within(range.end).min(page.len()))
        });
        match &pieces.collect_vec()[..] {
            [only] => only.clone(),
            several => several.concat().into(),
        }
    }

    fn bad_range(&self, key: &Path, range: &Range<u64>) -> object_store::Error {
        carry(error!(
            FilesystemError,
            "{}/{key} has no bytes {range:?}", self.store
        ))
    }
}

#[async_trait]
impl ObjectStore for CachedStore {
    async fn get_ranges(&self, key: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut numbers = Vec::new();
        for range in ranges {
            let own = self.page_numbers(range);
            if own.end - own.start > MOST_PAGES {
                return Err(self.bad_range(key, range));
            }
            numbers.extend(own);
        }
        numbers.sort_unstable();
        numbers.dedup();
        let pages = self.pages(key, numbers).await?;
        let read = |range: &Range<u64>| match self.assemble(range, &pages) {
            bytes if bytes.is_empty() && !range.is_empty() => Err(self.bad_range(key, range)),
            bytes => Ok(bytes),
        };
        ranges.iter().map(read).collect()
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.store.get_opts(key, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(not_implemented("put"))
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(not_implemented("multipart upload"))
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([Err(not_implemented("delete"))]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(not_implemented("copy"))
    }
}

impl fmt::Display for CachedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.store)
    }
}

impl fmt::Debug for CachedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachedStore").field(&self.store).finish()
    }
}
