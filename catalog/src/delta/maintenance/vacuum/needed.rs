//! The files that the versions of a period, and their change feed, need.
//!
//! A version that was current in the period has only files that are still live, or that a commit of
//! the period removed. Those commits are read, since a checkpoint keeps no change files and lets
//! tombstones expire. Tombstones count too, since a commit's time may be wrong.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, StringArray, StructArray};
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::actions::get_commit_schema;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{DeltaResult, Engine, SnapshotRef};
use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use sandbar_common::{ErrorCode, Result, error};

use crate::delta::deletion_vector;
use crate::delta::files::{child, read_vector};
use crate::delta::history::{CONCURRENT_COMMITS, Commit};
use crate::delta::snapshot::Snapshot;
use crate::storage::{TableStorage, storage_error};

type Vector = Option<Box<DeletionVectorDescriptor>>;

pub(super) struct NeededFiles {
    storage: TableStorage,
    /// As the log writes them.
    paths: HashSet<String>,
}

impl NeededFiles {
    /// `start` is in microseconds since the epoch.
    pub(super) async fn since(latest: &Snapshot, start: i64) -> Result<Self> {
        let (table, kernel) = (latest.table(), Arc::clone(latest.kernel()));
        let mut needed = Self {
            storage: table.storage.clone(),
            paths: HashSet::default(),
        };
        for file in latest.files().await?.files() {
            needed.add(&file.path, &file.deleted)?;
        }
        let commits = stream::iter((0..=kernel.version()).rev());
        let commits = commits.map(|version| Commit::read(table, version));
        let mut commits = pin!(commits.buffered(CONCURRENT_COMMITS));
        while let Some(Some(commit)) = commits.try_next().await?
            && commit.info.time >= start
        {
            let files = commit.adds.iter().chain(&commit.removes);
            for file in files.chain(&commit.change_files) {
                needed.add(&file.path, &file.deletion_vector)?;
            }
        }
        let read = move |engine: &dyn Engine| tombstones(engine, &kernel, start);
        for (path, vector) in table.log.run(read).await? {
            needed.add(&path, &vector)?;
        }
        Ok(needed)
    }

    fn add(&mut self, path: &str, vector: &Vector) -> Result<()> {
        self.paths.insert(path.to_owned());
        if let Some(vector) = vector {
            self.paths.extend(deletion_vector::path_of(vector)?);
        }
        Ok(())
    }

    /// Those of `files`, which are relative to the table's folder, that are not needed.
    pub(super) async fn others(self, files: Vec<Path>) -> Result<Vec<Path>> {
        let sift = tokio::task::spawn_blocking(move || self.sift(files)).await;
        sift.map_err(|cause| error!(Internal, "Cannot compare files: {cause}"))?
    }

    /// Files are compared by where they lie, since a log has many ways to spell one. The bucket is
    /// left out, as it too has several names.
    fn sift(&self, files: Vec<Path>) -> Result<Vec<Path>> {
        let mut places = HashSet::default();
        for path in &self.paths {
            match self.storage.resolve(path) {
                Ok(url) => places.extend(place_of(&url)?),
                // An old file of a shallow clone, which lies elsewhere.
                Err(error) if error.code() == ErrorCode::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        let Some(folder) = place_of(self.storage.root())? else {
            return Ok(Vec::new());
        };
        let is_local = self.storage.root().scheme() == "file";
        let is_unneeded = |file: &Path| {
            let place = folder.join(file.as_ref());
            // No writer makes links, and a needed file may be reached through this one.
            !(places.contains(&place) || is_local && place.is_symlink())
        };
        Ok(files.into_iter().filter(is_unneeded).collect())
    }
}

/// The key of a file, with local links followed; `None` for a local file that is not there.
fn place_of(url: &url::Url) -> Result<Option<PathBuf>> {
    let key = Path::from_url_path(url.path()).map_err(|cause| storage_error(cause.into()))?;
    let place = PathBuf::from(format!("/{key}"));
    if url.scheme() != "file" {
        return Ok(Some(place));
    }
    match place.canonicalize() {
        Ok(real) => Ok(Some(real)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(error!(FilesystemError, "Cannot access /{key}: {cause}")),
    }
}

/// The files that were removed at `start` or later.
fn tombstones(
    engine: &dyn Engine,
    snapshot: &SnapshotRef,
    start: i64,
) -> DeltaResult<Vec<(String, Vector)>> {
    let schema = get_commit_schema().project(&["remove"])?;
    let mut found = Vec::new();
    for batch in snapshot.log_segment().read_actions(engine, schema)? {
        let batch = ArrowEngineData::try_from_engine_data(batch?.actions)?;
        let Some(removes) = batch.record_batch().column(0).as_struct_opt() else {
            return Err(delta_kernel::Error::generic("its removes are no actions"));
        };
        let paths: &StringArray = child(removes, "path")?;
        let times: &Int64Array = child(removes, "deletionTimestamp")?;
        let vectors: &StructArray = child(removes, "deletionVector")?;
        for (row, millis) in times.iter().enumerate() {
            let is_recent = millis.is_some_and(|millis| millis.saturating_mul(1000) >= start);
            if removes.is_valid(row) && is_recent {
                found.push((paths.value(row).to_owned(), read_vector(vectors, row)?));
            }
        }
    }
    Ok(found)
}
