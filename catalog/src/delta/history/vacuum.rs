//! Refuses an earlier version whose files are gone, so that its answer never depends on what
//! happens to be cached.

use std::pin::pin;
use std::sync::Arc;

use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::{Error, Result, error};
use url::Url;

use super::commit::{CONCURRENT_COMMITS, Commit};
use crate::delta::deletion_vector;
use crate::delta::files::{DataFile, StoredFile};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::TableAccess;

/// So many files are looked for at once. More are first compared with the latest version's.
const CONCURRENT_CHECKS: usize = 64;

impl Snapshot {
    pub(in crate::delta) fn ensure_not_vacuumed<'a>(
        &self,
        files: impl Iterator<Item = &'a Arc<DataFile>>,
    ) -> impl Future<Output = Result<()>> + Send {
        let is_latest = self.version() == self.latest_version();
        let files: Vec<_> = if is_latest {
            Vec::new()
        } else {
            files.cloned().collect()
        };
        async move {
            let files = self.without_current(files).await?;
            match first_missing(self.table(), &files).await? {
                Some(missing) => Err(self.explain_missing(&missing).await?),
                None => Ok(()),
            }
        }
    }

    /// A vacuum leaves the files of the latest version alone.
    async fn without_current(&self, mut files: Vec<Arc<DataFile>>) -> Result<Vec<Arc<DataFile>>> {
        fn identity(file: &DataFile) -> (&str, Option<&str>) {
            let vector = file.deleted.as_ref();
            (
                &file.path,
                vector.map(|vector| vector.path_or_inline_dv.as_str()),
            )
        }
        if files.len() > CONCURRENT_CHECKS
            && let Some(latest) = self.latest()
        {
            let current = latest.files().await?.files().iter();
            let current: HashSet<_> = current.map(|file| identity(file)).collect();
            files.retain(|file| !current.contains(&identity(file)));
        }
        Ok(files)
    }

    /// A version is whole if every file that a later commit removed is still there.
    async fn explain_missing(&self, missing: &Url) -> Result<Error> {
        let (table, location, version) = (self.table(), self.location(), self.kernel().version());
        let latest = self.latest_version() as u64;
        let readable = self.readable_versions().await?;
        let mut first_whole = readable.last().map_or(latest, |range| *range.start());
        let later = stream::iter((version.max(first_whole) + 1..=latest).rev());
        let mut later = pin!(
            later
                .map(|at| Commit::read(table, at))
                .buffered(CONCURRENT_COMMITS)
        );
        while let Some(Some(commit)) = later.try_next().await? {
            let removed = commit.removes.iter();
            let removed: Vec<_> = removed
                .map(|it| Arc::new(it.to_file(&commit.info)))
                .collect();
            if first_missing(table, &removed).await?.is_some() {
                first_whole = commit.version;
                break;
            }
        }
        Ok(if first_whole > version {
            error!(
                InvalidArguments,
                "Version {version} of the table at {location} has been vacuumed: {missing} is \
                 missing. Available versions: {first_whole} to {latest}"
            )
        } else {
            error!(
                FilesystemError,
                "File {missing} is missing, although the log lists it"
            )
        })
    }
}

async fn first_missing(table: &TableAccess, files: &[Arc<DataFile>]) -> Result<Option<Url>> {
    Ok(missing_files(table, files, 1).await?.pop())
}

/// Looks for the data files and their deletion vectors, many of which can share one file, until
/// `most` are found to be missing.
pub(in crate::delta) async fn missing_files(
    table: &TableAccess,
    files: &[Arc<DataFile>],
    most: usize,
) -> Result<Vec<Url>> {
    let (mut stored, mut vector_paths) = (Vec::new(), HashSet::default());
    for file in files {
        stored.push(StoredFile::data(table, file)?);
        if let Some(vector) = &file.deleted
            && let Some(path) = deletion_vector::path_of(vector)?
            && vector_paths.insert(path.clone())
        {
            stored.push(StoredFile::deletion_vectors(table, &path)?);
        }
    }
    let checks = stream::iter(stored).map(|file| async move {
        Ok::<_, Error>((!file.exists().await?).then(|| file.url().clone()))
    });
    let mut checks = pin!(checks.buffered(CONCURRENT_CHECKS));
    let mut missing = Vec::new();
    while missing.len() < most
        && let Some(found) = checks.try_next().await?
    {
        missing.extend(found);
    }
    Ok(missing)
}
