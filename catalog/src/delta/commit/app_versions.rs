//! How far each application has written to a table, which the log keeps in `txn` actions.
//!
//! An application commits its version with its rows, and a rival with the same application id is a
//! conflict. So of two commits that start from one version of it, one at most lands.

use std::collections::HashMap;
use std::pin::pin;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use delta_kernel::actions::LOG_TXN_SCHEMA;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{DeltaResult, Engine, SnapshotRef};
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::{Result, bail};
use tokio::sync::Mutex;

use super::transaction::Transaction;
use crate::delta::history::{CONCURRENT_COMMITS, Commit};
use crate::delta::snapshot::Snapshot;

/// Further behind than this, a checkpoint is the shorter way.
const MOST_COMMITS_TO_CATCH_UP: u64 = 100;

/// Those of the newest table version that was asked about. A later one adds only its new commits.
#[derive(Debug, Default)]
pub(in crate::delta) struct AppVersions(Mutex<Option<Known>>);

#[derive(Debug)]
struct Known {
    table_version: u64,
    by_app: HashMap<String, Logged>,
}

#[derive(Clone, Copy, Debug)]
struct Logged {
    version: i64,
    updated_millis: Option<i64>,
    /// It holds from this version of the table on, and perhaps from an earlier one.
    since: u64,
}

impl Snapshot {
    /// The version that the application last committed, unless that has expired. What a
    /// transaction has staged does not count.
    pub async fn app_version(&self, app_id: &str) -> Result<Option<i64>> {
        let committed = match self.staged().map(|staged| &staged.base) {
            None => self,
            Some(Some(base)) => base,
            Some(None) => return Ok(None),
        };
        let expiry = committed.transaction_expiry();
        let is_live = |it: &Logged| it.updated_millis.is_none() || it.updated_millis > expiry;
        let logged = committed.logged_app_version(app_id).await?;
        Ok(logged.filter(is_live).map(|logged| logged.version))
    }

    async fn logged_app_version(&self, app_id: &str) -> Result<Option<Logged>> {
        let version = self.kernel().version();
        let mut cached = self.table().app_versions.0.lock().await;
        if let Some(known) = &mut *cached {
            known.catch_up(self).await?;
            let logged = known.by_app.get(app_id).copied();
            if known.table_version >= version && logged.is_none_or(|it| it.since <= version) {
                return Ok(logged);
            }
        }
        let replayed = self.read_log(replay).await?;
        let logged = replayed.by_app.get(app_id).copied();
        if cached.as_ref().is_none_or(|it| it.table_version < version) {
            *cached = Some(replayed);
        }
        Ok(logged)
    }
}

impl Known {
    /// Stays behind if the commits are many, or have been cleaned up.
    async fn catch_up(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (table, last) = (&**snapshot.table(), snapshot.kernel().version());
        if last > self.table_version + MOST_COMMITS_TO_CATCH_UP {
            return Ok(());
        }
        let commits = stream::iter(self.table_version + 1..=last);
        let commits = commits.map(|version| Commit::read(table, version));
        let mut commits = pin!(commits.buffered(CONCURRENT_COMMITS));
        while let Some(Some(commit)) = commits.try_next().await? {
            for action in commit.app_versions {
                let logged = Logged {
                    version: action.version,
                    updated_millis: action.last_updated,
                    since: commit.version,
                };
                self.by_app.insert(action.app_id, logged);
            }
            self.table_version = commit.version;
        }
        Ok(())
    }
}

fn replay(snapshot: SnapshotRef, engine: &dyn Engine) -> DeltaResult<Known> {
    let mut known = Known {
        table_version: snapshot.version(),
        by_app: HashMap::new(),
    };
    let log = snapshot.log_segment();
    for batch in log.read_actions(engine, LOG_TXN_SCHEMA.clone())? {
        let batch = ArrowEngineData::try_from_engine_data(batch?.actions)?;
        let damaged = || delta_kernel::Error::generic("a txn action is damaged");
        add_earlier(&mut known, batch.record_batch()).ok_or_else(damaged)?;
    }
    Ok(known)
}

/// The log comes newest first, so an application's first action is its last.
fn add_earlier(known: &mut Known, batch: &RecordBatch) -> Option<()> {
    let actions = batch.column_by_name("txn")?.as_struct_opt()?;
    let numbers = |name| {
        actions
            .column_by_name(name)?
            .as_primitive_opt::<Int64Type>()
    };
    let (versions, times) = (numbers("version")?, numbers("lastUpdated")?);
    let ids = actions.column_by_name("appId")?.as_string_opt::<i32>()?;
    for row in (0..actions.len()).filter(|row| actions.is_valid(*row) && ids.is_valid(*row)) {
        let logged = Logged {
            version: versions.is_valid(row).then(|| versions.value(row))?,
            updated_millis: times.is_valid(row).then(|| times.value(row)),
            since: known.table_version,
        };
        let app_id = ids.value(row).to_owned();
        known.by_app.entry(app_id).or_insert(logged);
    }
    Some(())
}

impl Transaction {
    /// Makes the commit record `version`, on the condition that the application is still at the
    /// version `seen`. The commit is then made even if no row changes.
    pub async fn set_app_version(
        &self,
        app_id: &str,
        seen: Option<i64>,
        version: i64,
    ) -> Result<()> {
        if self.snapshot().await?.app_version(app_id).await? != seen {
            bail!(
                TransactionConflict,
                "Another writer has committed to the table at {} as application '{app_id}'",
                self.location()
            );
        }
        let mut versions = self.0.app_versions.lock();
        versions.insert(app_id.to_owned(), version);
        Ok(())
    }
}
