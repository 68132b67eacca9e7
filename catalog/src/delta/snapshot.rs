//! One version of a table: its schema at once, its files on first use.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use delta_kernel::snapshot::SnapshotBuilder;
use delta_kernel::table_features::Operation;
use delta_kernel::{DeltaResult, Engine, SnapshotRef};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use sandbar_common::{Error, ErrorCode, Result};
use tokio::sync::OnceCell;
use url::Url;

use super::commit::{Reads, Staged};
use super::domains::Clustering;
use super::files::{self, DataFile, FileSet};
use super::history::explain_unreadable_log;
use super::kernel::ROOT;
use super::managed::Ratified;
use super::scan::DeltaProvider;
use super::schema::TableSchema;
use super::table::TableAccess;

/// How many earlier versions the latest one keeps at hand.
const EARLIER_VERSIONS: usize = 4;

#[derive(Debug)]
pub struct Snapshot {
    table: Arc<TableAccess>,
    kernel: SnapshotRef,
    schema: Arc<TableSchema>,
    /// The table's newest version when this one was read.
    latest_version: i64,
    /// Empty in the newest version itself.
    latest: Weak<Snapshot>,
    files: OnceCell<Arc<FileSet>>,
    pub(super) clustering: OnceCell<Clustering>,
    /// The files of an earlier version, until ours have been derived from them.
    base: Mutex<Option<(u64, Arc<FileSet>)>>,
    /// Most recently used first.
    earlier: Mutex<Vec<Arc<Snapshot>>>,
    /// Set in a transaction's view of the table, whose scans are its reads.
    staged: Option<(Arc<Staged>, Arc<Reads>)>,
}

impl Snapshot {
    pub fn version(&self) -> i64 {
        self.kernel.version() as i64
    }

    pub fn location(&self) -> &Url {
        self.table.storage.root()
    }

    /// The columns as declared, `NOT NULL` included. Names are in lower case, as Trino shows them.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema.declared)
    }

    pub fn partition_columns(&self) -> Vec<String> {
        let columns = self.schema.partition_columns();
        columns.map(|column| column.field.name().clone()).collect()
    }

    /// What data files call a column. With column mapping, it outlasts a rename.
    pub fn physical_name(&self, column: &str) -> Option<&str> {
        let mut columns = self.schema.columns.iter();
        Some(&columns.find(|it| it.field.name() == column)?.physical_name)
    }

    /// The id in the table's metadata. A table that is dropped and made again has another.
    pub fn table_id(&self) -> &str {
        self.kernel.table_configuration().metadata().id()
    }

    pub fn comment(&self) -> Option<&str> {
        self.kernel.table_configuration().metadata().description()
    }

    pub fn configuration(&self) -> &HashMap<String, String> {
        self.kernel.metadata_configuration()
    }

    /// The table's rows, with [`HIDDEN_COLUMNS`](super::HIDDEN_COLUMNS) appended on request.
    pub fn provider(self: &Arc<Self>, with_hidden_columns: bool) -> Arc<dyn TableProvider> {
        Arc::new(DeltaProvider::of_snapshot(self, with_hidden_columns))
    }

    /// What an update must pass on beside a row's new values, to keep what SQL does not show.
    pub fn carried_columns(&self) -> Vec<String> {
        let columns = self.schema.carried();
        columns.map(|column| column.field.name().clone()).collect()
    }

    /// The table's rows, with the [carried columns](Self::carried_columns) and then
    /// [`ROW_ID_COLUMN`](super::ROW_ID_COLUMN) at the end.
    pub fn provider_with_row_ids(
        self: &Arc<Self>,
        with_hidden_columns: bool,
    ) -> Arc<dyn TableProvider> {
        Arc::new(DeltaProvider::of_snapshot(self, with_hidden_columns).with_row_ids())
    }

    pub(super) fn staged(&self) -> Option<&Staged> {
        self.staged.as_ref().map(|(staged, _)| &**staged)
    }

    pub(super) fn reads(&self) -> Option<&Reads> {
        self.staged.as_ref().map(|(_, reads)| &**reads)
    }

    /// The same version, whose scans neither fill the cache nor need a partition filter.
    pub(super) fn without_cache(&self) -> Arc<Self> {
        Arc::new(Self {
            table: self.table.without_cache(),
            kernel: Arc::clone(&self.kernel),
            schema: Arc::clone(&self.schema),
            latest_version: self.latest_version,
            latest: self.latest.clone(),
            files: self.files.clone(),
            clustering: self.clustering.clone(),
            base: Mutex::new(self.base.lock().clone()),
            earlier: Mutex::default(),
            staged: self.staged.clone(),
        })
    }

    pub(super) fn table(&self) -> &Arc<TableAccess> {
        &self.table
    }

    pub(super) fn kernel(&self) -> &SnapshotRef {
        &self.kernel
    }

    pub(super) fn table_schema(&self) -> &Arc<TableSchema> {
        &self.schema
    }

    pub(super) fn latest_version(&self) -> i64 {
        self.latest_version
    }

    pub(super) fn latest(&self) -> Option<Arc<Self>> {
        self.latest.upgrade()
    }

    /// A file's full location as `"$path"` shows it: a URI, but with its path decoded.
    pub(super) fn display_path(&self, file: &DataFile) -> Result<String> {
        let url = self.table.storage.resolve(&file.path)?;
        Ok(percent_decode_str(url.as_str())
            .decode_utf8_lossy()
            .into_owned())
    }

    pub(super) async fn files(&self) -> Result<&Arc<FileSet>> {
        let list = || async {
            if let Some((staged, _)) = &self.staged {
                return staged.files().await;
            }
            let base = self.base.lock().clone();
            let files = match files::list(&self.table, &self.kernel, base).await {
                Err(error) => {
                    let kernel = self.reread_after(error).await?;
                    files::list(&self.table, &kernel, None).await?
                }
                Ok(files) => files,
            };
            *self.base.lock() = None;
            Ok(Arc::new(files))
        };
        self.files.get_or_try_init(list).await
    }

    /// This version, from the files that the log has now.
    pub(super) async fn reread(&self) -> Result<SnapshotRef> {
        replay(&self.table, Some(self.kernel.version())).await
    }

    /// The commits that this version was read from may have given way to a checkpoint. If not,
    /// `error` stands.
    pub(super) async fn reread_after(&self, error: Error) -> Result<SnapshotRef> {
        if error.code() == ErrorCode::PermissionDenied {
            return Err(error);
        }
        let is_other = |it: &SnapshotRef| {
            it.log_segment() != self.kernel.log_segment()
                && it.table_configuration() == self.kernel.table_configuration()
        };
        self.reread().await.ok().filter(is_other).ok_or(error)
    }

    pub(super) fn of_staged(
        table: &Arc<TableAccess>,
        staged: &Arc<Staged>,
        reads: &Arc<Reads>,
    ) -> Result<Arc<Self>> {
        let mut view = Self::new(Arc::clone(table), Arc::clone(&staged.kernel), None)?;
        view.staged = Some((Arc::clone(staged), Arc::clone(reads)));
        Ok(Arc::new(view))
    }

    /// The latest version, read from scratch.
    pub(super) async fn load(table: Arc<TableAccess>) -> Result<Arc<Self>> {
        let kernel = replay(&table, None).await?;
        Self::new(table, kernel, None).map(Arc::new)
    }

    /// The latest version, for which only the commits after this one are read.
    pub(super) async fn refreshed(&self) -> Result<Arc<Self>> {
        let (known, ratified) = (Arc::clone(&self.kernel), self.table.ratified());
        let update = move |engine: &dyn Engine| {
            let builder = delta_kernel::Snapshot::builder_from(known);
            build(builder, ratified.as_deref(), engine)
        };
        let kernel = match self.table.log.run(update).await {
            Ok(kernel) => kernel,
            Err(_) => replay(&self.table, None).await?,
        };
        let (old, new) = (
            self.kernel.table_configuration(),
            kernel.table_configuration(),
        );
        let same_columns = old.metadata() == new.metadata();
        let refreshed = Self::new(Arc::clone(&self.table), kernel, None)?;
        if same_columns {
            let ours = self.files.get().cloned();
            let ours = ours.map(|files| (self.kernel.version(), files));
            *refreshed.base.lock() = ours.or_else(|| self.base.lock().clone());
        }
        Ok(Arc::new(refreshed))
    }

    /// This version or one before it.
    pub(super) async fn at_version(self: &Arc<Self>, version: u64) -> Result<Arc<Self>> {
        if version == self.kernel.version() {
            return Ok(Arc::clone(self));
        }
        let is_wanted = |snapshot: &Arc<Self>| snapshot.kernel.version() == version;
        let known = self.earlier.lock().iter().find(|s| is_wanted(s)).cloned();
        let snapshot = match known {
            Some(snapshot) => snapshot,
            None => {
                let kernel = replay(&self.table, Some(version)).await?;
                let table = Arc::clone(&self.table);
                Arc::new(Self::new(table, kernel, Some(self))?)
            }
        };
        let mut earlier = self.earlier.lock();
        earlier.retain(|other| !is_wanted(other));
        earlier.insert(0, Arc::clone(&snapshot));
        earlier.truncate(EARLIER_VERSIONS);
        Ok(snapshot)
    }

    fn new(
        table: Arc<TableAccess>,
        kernel: SnapshotRef,
        latest: Option<&Arc<Self>>,
    ) -> Result<Self> {
        let metadata = kernel.table_configuration().metadata();
        table.id.get_or_init(|| metadata.id().to_owned());
        let schema = TableSchema::new(kernel.table_configuration());
        let location = table.storage.root();
        let schema =
            schema.map_err(|e| e.context(format!("Cannot read the table at {location}")))?;
        Ok(Self {
            latest_version: latest.map_or(kernel.version() as i64, |latest| latest.latest_version),
            latest: latest.map(Arc::downgrade).unwrap_or_default(),
            table,
            kernel,
            schema: Arc::new(schema),
            files: OnceCell::new(),
            clustering: OnceCell::new(),
            base: Mutex::default(),
            earlier: Mutex::default(),
            staged: None,
        })
    }
}

async fn replay(table: &TableAccess, version: Option<u64>) -> Result<SnapshotRef> {
    let ratified = table.ratified();
    let read = move |engine: &dyn Engine| {
        let builder = || match version {
            Some(version) => delta_kernel::Snapshot::builder_for(ROOT).at_version(version),
            None => delta_kernel::Snapshot::builder_for(ROOT),
        };
        match build(builder(), ratified.as_deref(), engine) {
            // A version from before the catalog took the table over.
            Err(delta_kernel::Error::MaxCatalogVersion(_)) if version.is_some() => {
                build(builder(), None, engine)
            }
            built => built,
        }
    };
    let error = match table.log.run(read.clone()).await {
        Ok(snapshot) => return Ok(snapshot),
        Err(error) => error,
    };
    if error.code() != ErrorCode::InvalidTable {
        return Err(error);
    }
    // `_last_checkpoint` is only a hint, and may name a checkpoint that is incomplete or gone.
    match table.log.without_checkpoint_hint().run(read).await {
        Ok(snapshot) => Ok(snapshot),
        Err(error) => Err(explain_unreadable_log(table, version, error).await),
    }
}

/// The one gate for reads: we know every reader feature, and the log has lost no beginning.
fn build(
    mut builder: SnapshotBuilder,
    ratified: Option<&Ratified>,
    engine: &dyn Engine,
) -> DeltaResult<SnapshotRef> {
    if let Some(ratified) = ratified {
        builder = ratified.inform(builder)?;
    }
    let snapshot = builder.build(engine)?;
    let configuration = snapshot.table_configuration();
    configuration.ensure_operation_supported(Operation::Scan)?;
    let segment = snapshot.log_segment();
    let first_commit = segment.listed.ascending_commit_files.first();
    if segment.checkpoint_version.is_none() && first_commit.is_some_and(|c| c.version > 0) {
        return Err(delta_kernel::Error::generic("version 0 is missing"));
    }
    Ok(snapshot)
}
