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

pub(super) const INSERT: Option<&str> = Some("insert");
const DELETE: Option<&str> = Some("delete");

/// Each with the type of its changes, as in [`ChangedFile`].
type Files = Vec<(DataFile, Option<&'static str>)>;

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
        let files = match recorded(commit) {
            Some(files) => files,
            // Without the feed, a writer removes files whose rows it only copies to others.
            None if !new.records_changes() && removal(commit).is_some() => bail!(
                InvalidFunctionArgument,
                "Change Data Feed is not enabled at version {}. \
                 Version contains 'remove' entries without 'cdc' entries",
                commit.version
            ),
            None => derive(commit, &added)?,
        };
        changed.extend(checked(files, commit, [old, new], latest)?);
        added.record(commit);
        definition = next.unwrap_or(definition);
    }
    Ok(changed)
}

pub(super) async fn read_commits(
    latest: &Snapshot,
    versions: RangeInclusive<u64>,
) -> Result<Vec<Commit>> {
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

/// `old` and `new` are the table's definitions before and after the commit.
pub(super) fn checked(
    files: Files,
    commit: &Commit,
    [old, new]: [&Definition; 2],
    latest: &Snapshot,
) -> Result<Vec<ChangedFile>> {
    let (version, time) = (commit.version, commit.info.time);
    let check = |(file, change_type): (DataFile, Option<&'static str>)| {
        let written_under = if change_type == DELETE { old } else { new };
        written_under.ensure_readable(version)?;
        file.ensure_confined(latest.table())?;
        Ok(ChangedFile {
            file,
            change_type,
            version,
            time,
        })
    };
    files.into_iter().map(check).collect()
}

/// The changes of a commit that says what they are.
pub(super) fn recorded(commit: &Commit) -> Option<Files> {
    let files = commit.change_files.iter();
    let files = Vec::from_iter(files.map(|it| (it.to_file(&commit.info), None)));
    (!files.is_empty() || is_merge_without_effect(&commit.info)).then_some(files)
}

/// The changes of any other commit.
pub(super) fn derive(commit: &Commit, added: &AddedFiles) -> Result<Files> {
    let (add_of, mut files) = (by_path(&commit.adds), Vec::new());
    for remove in commit.removes.iter().filter(|it| changes_data(it)) {
        let deleted = difference(added.removed_by(remove, commit)?, add_of.get(&remove.path));
        files.extend(deleted.map(|file| (file, DELETE)));
    }
    files.extend(inserted(commit));
    Ok(files)
}

pub(super) fn inserted(commit: &Commit) -> Files {
    let remove_of = by_path(&commit.removes);
    let adds = commit.adds.iter().filter(|it| changes_data(it));
    let files = adds.filter_map(|it| difference(it.to_file(&commit.info), remove_of.get(&it.path)));
    files.map(|file| (file, INSERT)).collect()
}

pub(super) enum Removal {
    Alone,
    WithNewRows,
}

/// `None` if the commit removes no rows. A file that only gets a larger deletion vector adds none.
pub(super) fn removal(commit: &Commit) -> Option<Removal> {
    let remove_of = by_path(&commit.removes);
    let gone = |file: &FileAction| file.deletion_vector.as_ref().map(|it| it.cardinality);
    let has_new_rows = |add: &FileAction| {
        let before = remove_of.get(&add.path);
        changes_data(add) && before.is_none_or(|before| gone(add) <= gone(before))
    };
    (!remove_of.is_empty()).then(|| match commit.adds.iter().any(has_new_rows) {
        true => Removal::WithNewRows,
        false => Removal::Alone,
    })
}

/// The rows that a file has on one side of the commit, and lacks on the other. They keep that
/// side's statistics, since the other's need not cover them.
fn difference(mut file: DataFile, other_side: Option<&&FileAction>) -> Option<DataFile> {
    if let Some(other) = other_side {
        file.only = Some(other.deletion_vector.clone()?);
    }
    Some(file)
}

/// Those that change rows.
fn by_path(actions: &[FileAction]) -> HashMap<&String, &FileAction> {
    let actions = actions.iter().filter(|it| changes_data(it));
    actions.map(|action| (&action.path, action)).collect()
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
pub(super) struct AddedFiles<'a> {
    /// By path: the files that such a `remove` names, once their `add` has been seen.
    wanted: HashMap<&'a str, Option<Arc<DataFile>>>,
}

impl<'a> AddedFiles<'a> {
    pub(super) async fn new(latest: &Arc<Snapshot>, commits: &'a [Commit]) -> Result<Self> {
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
