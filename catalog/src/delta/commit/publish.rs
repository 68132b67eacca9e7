//! Puts a commit in the log, under the first version that no rival has taken.

use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error as StoreError, PutMode};
use sandbar_common::{Error, ErrorCode, Result, bail, error};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use super::conflict::{ConflictCheck, IsolationLevel};
use super::entry::{Attempt, Entry, Taken, Timestamps};
use super::operation::Operation;
use super::properties::ISOLATION_LEVEL;
use super::row_tracking::tracks_rows;
use super::settle::Changes;
use super::staged::Staged;
use super::transaction::Transaction;
use crate::delta::history::{CONCURRENT_COMMITS, Commit, CommitInfo};
use crate::delta::kernel::{LOG_FOLDER, commit_path};
use crate::delta::snapshot::Snapshot;
use crate::delta::{AsOf, deletion_vector, maintenance};
use crate::storage::storage_error;

/// Races that a commit may lose. Each loss is a rival's success, so this is far above real use.
const MOST_RACES: u32 = 200;
const LONGEST_PAUSE_MICROS: u64 = 20_000;
/// How often a version is tried while the store neither takes it nor shows who has it.
pub(super) const TRIES_IN_DOUBT: u32 = 4;
pub(super) const PAUSE_IN_DOUBT: Duration = Duration::from_millis(50);

impl Transaction {
    pub(super) async fn publish(&self, changes: &Changes) -> Result<i64> {
        let (staged, view, base) = (self.staged(), self.snapshot().await?, &self.0.base);
        let apps = self.0.app_versions.lock().clone();
        let entry = Entry::new(base.as_deref(), &view, changes, staged.changes_rows, &apps);
        let mut entry = entry.await?;
        if entry.is_empty() {
            return Ok(view.version());
        }
        let redefines = entry.redefines();
        let level = view.configuration().get(ISOLATION_LEVEL);
        let isolation = if !staged.changes_rows && !redefines {
            IsolationLevel::SnapshotIsolation
        } else if redefines || level.is_some_and(|it| it.eq_ignore_ascii_case("serializable")) {
            IsolationLevel::Serializable
        } else {
            IsolationLevel::WriteSerializable
        };
        let settings = &self.0.author.settings;
        entry.info = self.info(&staged, changes, isolation, redefines);
        let mode = self.0.access.storage.commit_mode(settings).await?;
        let minds_appends = isolation == IsolationLevel::Serializable;
        let mut check = ConflictCheck::new(&view, &self.0.reads, changes, &apps, minds_appends);

        let spared = self.0.staging.spare(&named_files(changes)?);
        let landed = match base {
            Some(base) => self.append(base, &entry, &mode, &mut check).await,
            None => self.create(&entry, &mode).await,
        };
        if landed
            .as_ref()
            .is_err_and(|it| it.code() != ErrorCode::CommitOutcomeUnknown)
        {
            self.0.staging.condemn(spared);
        }
        let version = landed?;
        self.0.table.committed.notify_waiters();
        if self.publish_ratified(&mode).await {
            self.checkpoint_if_due(&view, version).await;
        }
        Ok(version as i64)
    }

    fn info(
        &self,
        staged: &Staged,
        changes: &Changes,
        isolation: IsolationLevel,
        redefines: bool,
    ) -> Value {
        let base = &self.0.base;
        let operation = Operation::of_all(&staged.operations, base.is_none(), staged.writes > 0);
        let only_adds = changes.removed.is_empty() && changes.marked.is_empty() && !redefines;
        let mut info = json!({
            "userName": self.0.author.user,
            "operation": operation.name,
            "operationParameters": operation.parameters,
            "operationMetrics": operation.metrics(staged.counts, changes, self.0.started.elapsed()),
            "isolationLevel": format!("{isolation:?}"),
            "isBlindAppend": only_adds && self.0.reads.is_empty(),
            "engineInfo": concat!("Sandbar/", env!("CARGO_PKG_VERSION")),
            "txnId": self.0.staging.id.to_string(),
        });
        if let Some(base) = base {
            info["readVersion"] = base.version().into();
        }
        if tracks_rows(staged.kernel.table_configuration()) {
            info["tags"] = json!({"delta.rowTracking.preserved": "true"});
        }
        info
    }

    /// A catalog manages a table only from its first version on.
    async fn create(&self, entry: &Entry, mode: &PutMode) -> Result<u64> {
        let first = entry.attempt(0, Taken::default())?;
        // Version 0 may have been cleaned from a log that goes on.
        if self.has_log().await? || self.put(&first, mode).await?.is_some() {
            let location = self.location();
            bail!(TableAlreadyExists, "A table already exists at {location}");
        }
        Ok(0)
    }

    async fn append(
        &self,
        base: &Snapshot,
        entry: &Entry,
        mode: &PutMode,
        check: &mut ConflictCheck<'_>,
    ) -> Result<u64> {
        let highest_row_id = match entry.needs_row_ids() {
            true => base.highest_row_id().await?,
            false => None,
        };
        // The writers of one process queue up, instead of racing each other.
        let _turn = self.0.table.committing.lock().await;
        let mut version = self.admit_known_rivals(base, check).await? + 1;
        for race in 1..=MOST_RACES {
            let taken = Taken {
                millis: self.time_to_exceed(entry, version - 1).await?,
                row_id: highest_row_id.max(check.highest_row_id),
            };
            let attempt = entry.attempt(version, taken)?;
            let rival = match &self.0.access.managed {
                Some(managed) => self.ratify(managed, &attempt, mode).await?,
                None => self.put(&attempt, mode).await?,
            };
            let Some(rival) = rival else {
                return Ok(version);
            };
            check.admit(&rival)?;
            version += 1;
            let longest = LONGEST_PAUSE_MICROS.min(u64::from(race) * 1000);
            sleep(Duration::from_micros(rand::random_range(0..longest))).await;
            while let Some(rival) = Commit::read(&self.0.access, version).await? {
                check.admit(&rival)?;
                version += 1;
            }
        }
        Err(self.conflict(&format!("other writers came first {MOST_RACES} times")))
    }

    /// In milliseconds, for an in-commit timestamp that follows the version `previous`.
    async fn time_to_exceed(&self, entry: &Entry, previous: u64) -> Result<Option<i64>> {
        if entry.timestamps == Timestamps::Off {
            return Ok(None);
        }
        let info = CommitInfo::read(&self.0.access, previous).await?;
        Ok(info.map(|info| match entry.timestamps {
            // Readers go by one or the other for a commit that has no in-commit timestamp.
            Timestamps::Beginning => info.modified_millis.max(info.time / 1000),
            _ => info.time / 1000,
        }))
    }

    async fn has_log(&self) -> Result<bool> {
        let mut log = self.0.access.log.store().list(Some(&LOG_FOLDER.into()));
        Ok(log.try_next().await.map_err(storage_error)?.is_some())
    }

    /// Gives the latest version. A free name alone does not make a version the next one: the log
    /// may have been cleaned, or the table dropped or rebuilt.
    async fn admit_known_rivals(
        &self,
        base: &Snapshot,
        check: &mut ConflictCheck<'_>,
    ) -> Result<u64> {
        let latest = self.0.table.snapshot(AsOf::Latest).await;
        if latest.is_err() && matches!(self.has_log().await, Ok(false)) {
            let location = self.location();
            bail!(
                TableNotFound,
                "The table at {location} has been dropped. Nothing was committed"
            );
        }
        let latest = latest?;
        let (read, last) = (base.kernel().version(), latest.kernel().version());
        let [ours, theirs] =
            [base, &*latest].map(|it| it.kernel().table_configuration().metadata());
        if ours.id() != theirs.id() || last < read {
            return Err(self.conflict("another table has taken its place"));
        }
        let access = &*self.0.access;
        let rivals = stream::iter(read + 1..=last).map(|version| Commit::read(access, version));
        let mut rivals = pin!(rivals.buffered(CONCURRENT_COMMITS));
        while let Some(rival) = rivals.try_next().await? {
            let gone = || self.conflict("the commits since it was read are no longer in its log");
            check.admit(&rival.ok_or_else(gone)?)?;
        }
        Ok(last)
    }

    /// Gives the rival that has this version, or `None` if we have it.
    ///
    /// No failure is taken at its word. A request can take effect although its reply is lost, and
    /// the client's own retry then finds the name taken. So the log decides, by the commit's id.
    async fn put(&self, attempt: &Attempt, mode: &PutMode) -> Result<Option<Commit>> {
        let (log, version) = (&self.0.access.log, attempt.version);
        let path = commit_path(version);
        let (mut may_land_later, mut tries) = (false, 0);
        loop {
            let put = log
                .store()
                .put_opts(&path, attempt.text.clone(), mode.clone().into());
            let Err(failure) = put.await else {
                return Ok(None);
            };
            let is_refusal = matches!(failure, StoreError::PermissionDenied { .. });
            may_land_later |= log.local_folder().is_none() && !is_refusal;
            let failure = storage_error(failure);
            match Commit::read(&self.0.access, version).await {
                Ok(Some(found)) if !self.is_author_of(&found) => return Ok(Some(found)),
                Ok(Some(_)) if self.is_durable() => return Ok(None),
                Ok(None) if !may_land_later => return Err(failure),
                _ => tries += 1,
            }
            if tries == TRIES_IN_DOUBT {
                return Err(self.unknown_outcome(version, &failure));
            }
            sleep(PAUSE_IN_DOUBT * tries).await;
        }
    }

    pub(super) fn is_author_of(&self, commit: &Commit) -> bool {
        commit.info.fields["txnId"] == self.0.staging.id.to_string()
    }

    pub(super) fn unknown_outcome(&self, version: u64, failure: &Error) -> Error {
        error!(
            CommitOutcomeUnknown,
            "It is not known whether version {version} of the table at {} was committed; see its \
             $history before you run this again. {}",
            self.location(),
            failure.message()
        )
    }

    /// On a local disk, a put that failed after its file appeared has not synced the folder.
    pub(super) fn is_durable(&self) -> bool {
        let sync = |folder| std::fs::File::open(folder).and_then(|folder| folder.sync_all());
        let folder = self.0.access.log.local_folder();
        folder.is_none_or(|folder| sync(folder).is_ok())
    }

    fn conflict(&self, cause: &str) -> Error {
        error!(
            TransactionConflict,
            "Cannot commit to the table at {}: {cause}. Nothing was committed; run it again",
            self.location()
        )
    }

    async fn checkpoint_if_due(&self, view: &Snapshot, version: u64) {
        let settings = &self.0.author.settings;
        if version > 0
            && version.is_multiple_of(view.checkpoint_interval(settings))
            && let Err(error) =
                maintenance::checkpoint(&self.0.table, version as i64, settings).await
        {
            let location = self.location();
            warn!("Version {version} of the table at {location} has no checkpoint: {error}");
        }
    }
}

/// The paths of the files that a commit needs.
fn named_files(changes: &Changes) -> Result<Vec<String>> {
    let files = changes.added.iter().chain(&changes.change_files);
    let mut paths = Vec::from_iter(files.map(|file| file.path.to_string()));
    for vector in changes.marked.iter().flat_map(|(_, new)| &new.deleted) {
        paths.extend(deletion_vector::path_of(vector)?);
    }
    Ok(paths)
}
