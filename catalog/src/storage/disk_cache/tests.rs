use std::ops::Range;

use object_store::memory::InMemory;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::prelude::*;
use sandbar_common::ErrorCode;

use super::*;
use crate::testing::{Sandbox, code};

const SIZE: u64 = 50_000;

fn settings(sandbox: &Sandbox, size: &str) -> DiskCacheSettings {
    let overrides = [
        ("fs.cache.enabled", "true"),
        ("fs.cache.directories", &sandbox.text("cache")),
        ("fs.cache.max-sizes", size),
        ("fs.cache.page-size", "4kB"),
        ("fs.cache.ttl", "100000d"),
    ];
    sandbox.settings(&overrides).catalogs.remove(0).disk_cache
}

async fn open(settings: &DiskCacheSettings) -> Arc<DiskCache> {
    DiskCaches::default().open(settings).await.unwrap().unwrap()
}

async fn store_with(content: &[u8]) -> Arc<dyn ObjectStore> {
    let store = Arc::new(InMemory::new());
    store
        .put(&Key::from("f"), content.to_vec().into())
        .await
        .unwrap();
    store
}

async fn read(store: &Arc<dyn ObjectStore>, range: Range<u64>) -> object_store::Result<Bytes> {
    Ok(store.get_ranges(&Key::from("f"), &[range]).await?.remove(0))
}

#[tokio::test]
async fn cached_ranges_equal_the_files() {
    let (sandbox, mut random) = (Sandbox::new(), StdRng::seed_from_u64(1));
    let content = Vec::from_iter((0..SIZE).map(|_| random.random::<u8>()));
    let (cache, origin) = (
        open(&settings(&sandbox, "4MB")).await,
        store_with(&content).await,
    );
    for round in 0..300 {
        let ranges = Vec::from_iter((0..3).map(|_| {
            let start = random.random_range(0..=SIZE);
            start..SIZE.min(start + [0, 1, 4096, 20_000].choose(&mut random).unwrap())
        }));
        let store = cache.in_front_of(origin.clone(), "lake".into(), round / 5);
        let expected = ranges
            .iter()
            .map(|range| &content[range.start as usize..range.end as usize]);
        assert!(
            store.get_ranges(&Key::from("f"), &ranges).await.unwrap() == Vec::from_iter(expected)
        );
    }
    let store = cache.in_front_of(origin, "lake".into(), 0);
    assert!(
        read(&store, SIZE..SIZE + 1).await.is_err() && read(&store, 0..u64::MAX).await.is_err()
    );
}

#[tokio::test]
async fn pages_outlive_the_process_but_not_the_file() {
    let sandbox = Sandbox::new();
    let settings = settings(&sandbox, "4MB");
    let cache = open(&settings).await;
    let store = cache.in_front_of(store_with(b"old").await, "lake".into(), 1);
    assert_eq!(read(&store, 0..3).await.unwrap(), "old");
    drop((store, cache));

    let (cache, rebuilt) = (open(&settings).await, store_with(b"new").await);
    for (owner, identity, expected) in [("lake", 1, "old"), ("lake", 2, "new"), ("other", 1, "new")]
    {
        let store = cache.in_front_of(rebuilt.clone(), owner.into(), identity);
        assert_eq!(read(&store, 0..3).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn an_erased_file_cannot_be_read_from_the_cache_or_its_disk() {
    let (sandbox, text) = (Sandbox::new(), "a deleted row");
    let settings = settings(&sandbox, "4MB");
    let cache = open(&settings).await;
    let store = cache.in_front_of(store_with(text.as_bytes()).await, "lake".into(), 1);
    assert_eq!(read(&store, 0..13).await.unwrap(), text);
    let gone = cache.in_front_of(Arc::new(InMemory::new()), "lake".into(), 1);
    erase(&settings, vec!["other".into()]).await.unwrap();
    assert_eq!(read(&gone, 0..13).await.unwrap(), text);
    erase(&settings, vec!["f".into()]).await.unwrap();
    assert!(read(&gone, 0..13).await.is_err());

    drop((store, gone, cache));
    let files = settings.directories[0].join(FOLDER).read_dir().unwrap();
    let contents = files.filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    let disk = contents.collect::<Vec<_>>().concat();
    let holds = |text: &str| disk.windows(text.len()).any(|it| it == text.as_bytes());
    assert!(holds("lake/f") && !holds(text));
}

#[tokio::test]
async fn a_folder_has_one_cache() {
    let (sandbox, mut caches) = (Sandbox::new(), DiskCaches::default());
    let invalid = Some(ErrorCode::ConfigurationInvalid);
    assert_eq!(code(caches.open(&settings(&sandbox, "8kB")).await), invalid);
    let first = caches
        .open(&settings(&sandbox, "4MB"))
        .await
        .unwrap()
        .unwrap();
    let second = caches
        .open(&settings(&sandbox, "4MB"))
        .await
        .unwrap()
        .unwrap();
    assert!(Arc::ptr_eq(&first, &second));
    assert_eq!(code(caches.open(&settings(&sandbox, "8MB")).await), invalid);
    assert!(
        DiskCaches::default()
            .open(&settings(&sandbox, "4MB"))
            .await
            .unwrap()
            .is_none()
    );
}
