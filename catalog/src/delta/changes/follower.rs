//! A table's changes one commit at a time, for a reader that goes on as the table grows.
//!
//! Where the feed is on, a commit gives its changes. Where it is off, a commit gives the rows that
//! it adds, and one that removes rows is an error unless the reader has chosen to ignore that.

use std::sync::Arc;

use chrono::Utc;
use datafusion::catalog::TableProvider;
use sandbar_common::{Result, bail};

use super::definition::{Definition, redefines};
use super::files::{self, AddedFiles, ChangedFile, INSERT};
use super::range::{ChangeRange, ChangeStart};
use super::{ensure_names_are_free, provider_of};
use crate::delta::history::{Commit, display_time};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::AsOf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FollowStart {
    /// All rows of the latest version, as if it had inserted them.
    Snapshot,
    /// The latest version without any rows, which tells the reader where it stands.
    Latest,
    /// It may be the one after the latest.
    Version(i64),
    /// The first commit at or after this time, in microseconds since the epoch.
    Timestamp(i64),
}

/// The options of Flink's Delta source. With either, no row is reported as gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ignore {
    Nothing,
    /// Without the feed, a commit may remove rows if it adds none.
    Deletes,
    /// Without the feed, a commit may also rewrite files, whose rows then come again.
    Changes,
}

pub struct Follower {
    /// Has the columns that changes are given in.
    table: Arc<Snapshot>,
    /// The commits up to this one are read with the columns that the follower began with.
    began_at: u64,
    /// What the last commit left; `None` until one is read.
    definition: Option<Definition>,
    /// Taken by the first step.
    start: Option<FollowStart>,
    next: u64,
    end: Option<i64>,
    ignore: Ignore,
}

impl Follower {
    /// `end` is the last version to give.
    pub async fn new(
        latest: &Arc<Snapshot>,
        start: FollowStart,
        end: Option<i64>,
        ignore: Ignore,
    ) -> Result<Self> {
        let first = first_version(latest, start).await?;
        // A reader that resumes after its end is done, and not at fault.
        let may_be_done = matches!(start, FollowStart::Version(1..));
        let table = match end {
            Some(end) if end < first as i64 - i64::from(may_be_done) => bail!(
                InvalidFunctionArgument,
                "The range of changes ends before it starts: from version {first} to version {end}"
            ),
            Some(end) if end < latest.version() => latest.version_for_changes(end as u64).await?,
            _ => Arc::clone(latest),
        };
        ensure_names_are_free(&table)?;
        Ok(Self {
            began_at: table.kernel().version(),
            table,
            definition: None,
            start: Some(start),
            next: first,
            end,
            ignore,
        })
    }

    /// A version with the columns of the last changes given.
    pub fn table(&self) -> &Snapshot {
        &self.table
    }

    /// No rows, in those columns.
    pub fn no_changes(&self) -> Arc<dyn TableProvider> {
        provider_of(&self.table, Vec::new(), true)
    }

    pub fn next_version(&self) -> i64 {
        self.next as i64
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some_and(|end| self.next_version() > end)
    }

    /// Whether the table, as it is now, has the next version.
    pub fn can_advance(&self, latest: &Snapshot) -> Result<bool> {
        let [ours, now] = [&*self.table, latest].map(|it| it.kernel().table_configuration());
        if ours.metadata().id() != now.metadata().id() || latest.version() + 1 < self.next_version()
        {
            bail!(
                TableNotFound,
                "It has been dropped, and another table has taken its place"
            );
        }
        Ok(latest.version() >= self.next_version())
    }

    /// The changes of the next version, which `latest` must have.
    pub async fn advance(&mut self, latest: &Arc<Snapshot>) -> Result<Arc<dyn TableProvider>> {
        let files = match self.start.take() {
            Some(FollowStart::Snapshot) => all_rows(&self.table).await?,
            Some(FollowStart::Latest) => Vec::new(),
            _ => self.read_commit(latest).await?,
        };
        self.next += 1;
        let [ours, now] = [&self.table, latest].map(|it| it.kernel().table_configuration());
        // An old snapshot would hold on to its list of files.
        if ours.metadata() == now.metadata() && ours.protocol() == now.protocol() {
            self.table = Arc::clone(latest);
        }
        let shows_removals = self.ignore == Ignore::Nothing;
        Ok(provider_of(&self.table, files, shows_removals))
    }

    async fn read_commit(&mut self, latest: &Arc<Snapshot>) -> Result<Vec<ChangedFile>> {
        let commits = files::read_commits(latest, self.next..=self.next).await?;
        let [commit] = &commits[..] else {
            bail!(Internal, "A version is not one commit");
        };
        let mut old = match self.definition.take() {
            Some(known) => known,
            None => Definition::found_by(commit, latest, &self.table).await?,
        };
        if commit.version > self.began_at && redefines(commit) {
            self.table = latest.version_for_changes(commit.version).await?;
            ensure_names_are_free(&self.table)?;
            old = old.shown_as(&self.table);
        }
        let next = old.after(commit, &self.table)?;
        let new = next.as_ref().unwrap_or(&old);
        let files = match files::recorded(commit) {
            Some(files) => files,
            None if new.records_changes() && self.ignore == Ignore::Nothing => {
                files::derive(commit, &AddedFiles::new(latest, &commits).await?)?
            }
            None if new.records_changes() => files::inserted(commit),
            None => self
                .ensure_ignored(commit)
                .map(|()| files::inserted(commit))?,
        };
        let files = files::checked(files, commit, [&old, new], latest)?;
        self.definition = Some(next.unwrap_or(old));
        Ok(files)
    }

    fn ensure_ignored(&self, commit: &Commit) -> Result<()> {
        let (what, option, effect) = match (self.ignore, files::removal(commit)) {
            (Ignore::Changes, _) | (_, None) | (Ignore::Deletes, Some(files::Removal::Alone)) => {
                return Ok(());
            }
            (_, Some(files::Removal::Alone)) => ("deletes rows", "ignore_deletes", "pass over it"),
            (_, Some(files::Removal::WithNewRows)) => (
                "updates or rewrites rows",
                "ignore_changes",
                "get its new files, with the unchanged rows that they repeat",
            ),
        };
        bail!(
            NotSupported,
            "Version {} {what}, and the change feed is off there. Add {option} => true to {effect}",
            commit.version
        )
    }
}

async fn first_version(latest: &Arc<Snapshot>, start: FollowStart) -> Result<u64> {
    let current = latest.kernel().version();
    let time = match start {
        FollowStart::Snapshot | FollowStart::Latest => return Ok(current),
        FollowStart::Version(version) => {
            let version = u64::try_from(version).ok().filter(|it| *it <= current + 1);
            let Some(version) = version else {
                bail!(
                    InvalidFunctionArgument,
                    "starting_version must be from 0 to {}, the table's next version",
                    current + 1
                );
            };
            return Ok(version);
        }
        FollowStart::Timestamp(time) => time,
    };
    if latest.commit_time(current).await? >= Some(time) {
        let (start, end) = (ChangeStart::AtTimestamp(time), AsOf::Latest);
        return Ok(*ChangeRange { start, end }.resolve(latest).await?.start());
    }
    if time > Utc::now().timestamp_micros() {
        let time = display_time(time);
        bail!(
            InvalidFunctionArgument,
            "starting_timestamp, {time}, is in the future"
        );
    }
    Ok(current + 1)
}

async fn all_rows(table: &Snapshot) -> Result<Vec<ChangedFile>> {
    let version = table.kernel().version();
    // A checkpoint can outlast its commit.
    let time = table.commit_time(version).await?;
    let time = time.unwrap_or_else(|| Utc::now().timestamp_micros());
    let files = table.files().await?.files().iter().map(|file| ChangedFile {
        file: file.duplicate(),
        change_type: INSERT,
        version,
        time,
    });
    Ok(files.collect())
}
