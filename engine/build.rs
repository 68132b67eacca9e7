//! Gives the build an identity: a digest of the sources that decide what a plan means.
//!
//! Plans have no stable form, so the nodes of a cluster must be alike, which a version number does
//! not show.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

const SOURCES: [&str; 7] = [
    "../Cargo.lock",
    "../catalog/src",
    "../columnar/src",
    "../common/src",
    "../exec/src",
    "../sql-ext/src",
    "src",
];

fn main() -> io::Result<()> {
    let mut digest = DefaultHasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        add(Path::new(source), &mut digest)?;
    }
    // Rows are routed by hashes, which need not agree between kinds of processor.
    let processor = env::var("CARGO_CFG_TARGET_ARCH").map_err(io::Error::other)?;
    let (version, digest) = (env!("CARGO_PKG_VERSION"), digest.finish());
    println!("cargo::rustc-env=SANDBAR_BUILD={version}+{digest:016x}.{processor}");
    Ok(())
}

fn add(path: &Path, digest: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        return entries.iter().try_for_each(|entry| add(entry, digest));
    }
    if path
        .extension()
        .is_some_and(|it| it == "rs" || it == "lock")
    {
        fs::read(path)?.hash(digest);
    }
    Ok(())
}
