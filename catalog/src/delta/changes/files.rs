//! The files that hold the changes of each commit.
//!
//! A commit's change files, if it has any, are all of its changes. Otherwise the files that it
//! adds are inserts and those that it removes are deletes, but for a file that it does both to:
//! there the two deletion vectors tell which rows went, or came back.

use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::{Result, bail, error};

use super::definition::Definition;
use crate::delta::files::DataFile;
use crate::delta::history::{CONCURRENT_COMMITS, Commit, CommitInfo, FileAction, LogListing};
use crate::delta::snapshot::Snapshot;

const INSERT: Option<&str> = Some("insert");
const DELETE: Option<&str> = Some("delete");

pub(super) struct ChangedFile {
    pub(super) file: DataFile,
    /// `None` for a change file, whose rows have their own.
    pub(super) change_type: Option<&'static str>,
    pub(super) version: u64,
    pub(super) time: i64,
}

/// `last` is the table at the end of `versions`.
pub(super) async fn list(
    latest: &Arc<Snapshot>,
    last: &Snapshot,
    versions: RangeInclusive<u64>,
) -> Result<Vec<ChangedFile>> {
    let commits = read_commits(latest, versions).await?;
    let mut definition = Definition::before(&commits, latest, last).await?;
    let mut added = AddedFiles::new(latest, &commits).await?;
    let mut changed = Vec::new();
    for commit in &commits {
        let next = definition.after(commit, last)?;
        let (old, new) = (&definition, next.as_ref().unwrap_or(&definition));
        let files = if !commit.change_files.is_empty() {
            let files = commit.change_files.iter();
            files.map(|it| (it.to_file(&commit.info), None)).collect()
        } else if is_merge_without_effect(&commit.info) {
            Vec::new()
        } else {
            // Without the feed, a writer removes files whose rows it only copies to others.
            if !new.records_changes() && commit.removes.iter().any(changes_data) {
                bail!(
                    InvalidFunctionArgument,
                    "Change Data Feed is not enabled at version {}. \
                     Version contains 'remove' entries without 'cdc' entries",
                    commit.version
                );
            }
            derive(commit, &added)?
        };
        for (file, change_type) in files {
            let written_under = if change_type == DELETE { old } else { new };
            written_under.ensure_readable(commit.version)?;
            file.ensure_confined(latest.table())?;
            let (version, time) = (commit.version, commit.info.time);
            changed.push(ChangedFile {
                file,
                change_type,
                version,
                time,
            });
        }
        added.record(commit);
        definition = next.unwrap_or(definition);
    }
    Ok(changed)
}

async fn read_commits(latest: &Snapshot, versions: RangeInclusive<u64>) -> Result<Vec<Commit>> {
    let (table, first) = (latest.table(), *versions.start());
    let reads = stream::iter(versions).map(|version| Commit::read(table, version));
    let mut reads = pin!(reads.buffered(CONCURRENT_COMMITS));
    let mut commits = Vec::new();
    while let Some(commit) = reads.try_next().await? {
        let Some(commit) = commit else {
            let (missing, current) = (first + commits.len() as u64, latest.kernel().version());
            let available = match LogListing::read(table)
                .await?
                .first_commit_leading_to(current)
            {
                oldest if oldest > current => "no version".to_owned(),
                oldest => format!("versions {oldest} to {current}"),
            };
            bail!(
                BadData,
                "Delta Lake log entries are missing for version {missing} of the table at {}. \
                 Changes are available for {available}",
                latest.location()
            );
        };
        commits.push(commit);
    }
    Ok(commits)
}

/// The changes of a commit that has no change files.
fn derive(commit: &Commit, added: &AddedFiles) -> Result<Vec<(DataFile, Option<&'static str>)>> {
    let adds = || commit.adds.iter().filter(|it| changes_data(it));
    let removes = || commit.removes.iter().filter(|it| changes_data(it));
    let add_of: HashMap<_, _> = adds().map(|add| (&add.path, add)).collect();
    let remove_of: HashMap<_, _> = removes().map(|remove| (&remove.path, remove)).collect();
    // The rows that a file has on one side of the commit, and lacks on the other. They keep that
    // side's statistics, since the other's need not cover them.
    let difference = |mut file: DataFile, other_side: Option<&&FileAction>| {
        if let Some(other) = other_side {
            file.only = Some(other.deletion_vector.clone()?);
        }
        Some(file)
    };
    let mut files = Vec::new();
    for remove in removes() {
        let deleted = difference(added.removed_by(remove, commit)?, add_of.get(&remove.path));
        files.extend(deleted.map(|file| (file, DELETE)));
    }
    for add in adds() {
        let inserted = difference(add.to_file(&commit.info), remove_of.get(&add.path));
        files.extend(inserted.map(|file| (file, INSERT)));
    }
    Ok(files)
}

fn changes_data(action: &FileAction) -> bool {
    action.data_change != Some(false)
}

/// Spark's `MERGE` may rewrite files, and call that a change, although it changed no row.
fn is_merge_without_effect(info: &CommitInfo) -> bool {
    let counts = [
        "numTargetRowsInserted",
        "numTargetRowsUpdated",
        "numTargetRowsDeleted",
    ];
    let is_zero = |count: &&str| info.fields["operationMetrics"][*count] == "0";
    info.fields["operation"] == "MERGE" && counts.iter().all(is_zero)
}

/// Supplies the size and partition values that a `remove` may leave out, as Trino's do.
struct AddedFiles<'a> {
    /// By path: the files that such a `remove` names, once their `add` has been seen.
    wanted: HashMap<&'a str, Option<Arc<DataFile>>>,
}

impl<'a> AddedFiles<'a> {
    async fn new(latest: &Arc<Snapshot>, commits: &'a [Commit]) -> Result<Self> {
        let mut wanted = HashMap::default();
        let derived = commits
            .iter()
            .filter(|commit| commit.change_files.is_empty());
        for remove in derived.flat_map(|commit| &commit.removes) {
            if changes_data(remove) && (remove.size.is_none() || remove.partition_values.is_none())
            {
                wanted.insert(remove.path.as_str(), None);
            }
        }
        if !wanted.is_empty()
            && let Some(version) = commits
                .first()
                .and_then(|first| first.version.checked_sub(1))
        {
            let before = latest.version_for_changes(version).await?;
            for file in before.files().await?.files() {
                if let Some(slot) = wanted.get_mut(&*file.path) {
                    *slot = Some(Arc::clone(file));
                }
            }
        }
        Ok(Self { wanted })
    }

    fn record(&mut self, commit: &Commit) {
        for add in &commit.adds {
            if let Some(slot) = self.wanted.get_mut(add.path.as_str()) {
                *slot = Some(Arc::new(add.to_file(&commit.info)));
            }
        }
    }

    fn removed_by(&self, remove: &FileAction, commit: &Commit) -> Result<DataFile> {
        let mut file = remove.to_file(&commit.info);
        if let Some(added) = self.wanted.get(remove.path.as_str()) {
            let (version, path) = (commit.version, &remove.path);
            let added = added.as_ref().ok_or_else(|| {
                error!(
                    InvalidTable,
                    "Version {version} removes {path}, which the table did not have"
                )
            })?;
            (file.size, file.modified_millis) = (added.size, added.modified_millis);
            file.partition_values.clone_from(&added.partition_values);
        }
        Ok(file)
    }
}
