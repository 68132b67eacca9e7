//! A transaction on one table: how it begins, what it shows, and how it ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use datafusion::execution::TaskContext;
use delta_kernel::Engine;
use delta_kernel::table_configuration::TableConfiguration;
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use sandbar_common::settings::WriteSettings;
use sandbar_common::{Result, bail};
use url::Url;

use super::alter::TableChange;
use super::conflict::Reads;
use super::definition::{Definition, TableDefinition};
use super::features::{ensure_honoured, ensure_writable};
use super::operation::Operation;
use super::properties::STATISTICS_COLUMNS;
use super::settle::Changes;
use super::staged::Staged;
use super::{actions, alter};
use crate::delta::kernel::{KernelLog, ROOT, commit_path};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::{DeltaTable, TableAccess};
use crate::delta::write::{Staging, has_statistics};
use crate::storage::{TableStorage, storage_error};

/// Who writes, and with which settings.
#[derive(Clone, Debug)]
pub struct Author {
    pub user: String,
    pub settings: WriteSettings,
}

/// A handle on changes that become one commit. It serves one statement at a time, and each
/// statement stages all of its change or nothing. Dropping the last handle rolls back.
#[derive(Clone, Debug)]
pub struct Transaction(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) table: Arc<DeltaTable>,
    pub(super) access: Arc<TableAccess>,
    /// What the transaction started from; `None` if it creates the table.
    pub(super) base: Option<Arc<Snapshot>>,
    pub(super) author: Author,
    pub(super) staging: Arc<Staging>,
    pub(super) reads: Arc<Reads>,
    pub(super) started: Instant,
    /// By application id. They belong to the commit, so no savepoint undoes them.
    pub(super) app_versions: Mutex<BTreeMap<String, i64>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    staged: Arc<Staged>,
    /// These two are derived from `staged` when they are first needed.
    view: Option<Arc<Snapshot>>,
    prepared: Option<Arc<Changes>>,
}

/// What a transaction had staged at one moment.
#[derive(Clone, Debug)]
pub struct Savepoint(Transaction, Arc<Staged>);

impl Savepoint {
    /// Undoes the later statements. Their files go when the transaction ends, and what they read
    /// still counts.
    pub fn restore(&self) {
        self.0.stage(|staged| staged.clone_from(&self.1));
    }
}

impl DeltaTable {
    /// `read` is a snapshot of this table, which need no longer be the latest.
    pub fn begin(self: &Arc<Self>, read: Arc<Snapshot>, author: Author) -> Result<Transaction> {
        ensure_writable(&read)?;
        let staged = Staged::new(Arc::clone(read.kernel()), Some(Arc::clone(&read)));
        let access = Arc::clone(read.table());
        Ok(Transaction::new(self, access, staged, author))
    }

    /// The commit fails if a table has come to be at this location.
    pub async fn begin_create(
        self: &Arc<Self>,
        definition: TableDefinition,
        author: Author,
    ) -> Result<Transaction> {
        let mut definition = Definition::new(definition, None, &author.settings)?;
        let access = self.new_access()?;
        definition.keep_books(None, &access)?;
        let table = definition.configuration(0)?;
        ensure_honoured(&table, &access)?;
        // The kernel makes snapshots only from logs, so it gets one in memory.
        let memory = TableStorage::for_store(self.location().clone(), Arc::new(InMemory::new()));
        let log = KernelLog::new(&memory)?;
        let first = actions::lines(actions::definition(&table, None)?);
        let put = log.store().put(&commit_path(0), first.into()).await;
        put.map_err(storage_error)?;
        let mut builder = delta_kernel::Snapshot::builder_for(ROOT);
        if table.is_catalog_managed() {
            builder = builder.with_max_catalog_version(0);
        }
        let read = |engine: &dyn Engine| builder.build(engine);
        let mut staged = Staged::new(log.run(read).await?, None);
        staged.operations.push(definition.operation("CREATE TABLE"));
        staged.clustering = Some(definition.clustering);
        Ok(Transaction::new(self, access, staged, author))
    }
}

impl Transaction {
    fn new(
        table: &Arc<DeltaTable>,
        access: Arc<TableAccess>,
        staged: Staged,
        author: Author,
    ) -> Self {
        Self(Arc::new(Shared {
            table: Arc::clone(table),
            staging: Staging::new(Arc::clone(access.log.store())),
            access,
            base: staged.base.clone(),
            author,
            reads: Arc::default(),
            started: Instant::now(),
            app_versions: Mutex::default(),
            state: Mutex::new(State {
                staged: Arc::new(staged),
                view: None,
                prepared: None,
            }),
        }))
    }

    pub fn location(&self) -> &Url {
        self.0.table.location()
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint(self.clone(), self.staged())
    }

    pub(in crate::delta) fn author(&self) -> &Author {
        &self.0.author
    }

    /// The rows that have gone into new files so far.
    pub fn rows_written(&self) -> u64 {
        self.0.staging.rows_written.load(Relaxed)
    }

    /// The table with what is staged. Each scan of it counts as a read of this transaction.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let mut state = self.0.state.lock();
        if let Some(view) = &state.view {
            return Ok(Arc::clone(view));
        }
        let view = Snapshot::of_staged(&self.0.access, &state.staged, &self.0.reads)?;
        Ok(Arc::clone(state.view.insert(view)))
    }

    pub async fn alter(&self, change: TableChange) -> Result<()> {
        let view = self.snapshot().await?;
        if let Some(what) = change.needs_empty_table() {
            if !view.files().await?.files().is_empty() {
                bail!(NotSupported, "Cannot add {what} to a table that has rows");
            }
            self.0.reads.record_whole_table();
        }
        let mut definition = Definition::of(&view).await?;
        let clustered_by = definition.clustering.clone();
        let operation = alter::apply(change, &mut definition)?;
        for path in definition
            .clustering
            .iter()
            .filter(|it| !clustered_by.contains(it))
        {
            if !has_statistics(view.kernel().table_configuration(), path)?
                && !view.files().await?.files().is_empty()
            {
                bail!(
                    NotSupported,
                    "Cannot cluster by a column that the table's files have no statistics for. \
                     Add it to '{STATISTICS_COLUMNS}', and OPTIMIZE the table with ZORDER BY it"
                );
            }
        }
        self.redefine(definition, operation)
    }

    /// Removes every row, and gives the table a new definition. Its history stays.
    pub async fn replace(&self, definition: TableDefinition) -> Result<()> {
        let view = self.snapshot().await?;
        let old = Definition::of(&view).await?;
        let definition = Definition::new(definition, Some(old), &self.0.author.settings)?;
        let files = view.files().await?.files();
        self.ensure_may_remove(&view, !files.is_empty())?;
        let operation = definition.operation("CREATE OR REPLACE TABLE");
        self.redefine(definition, Some(operation))?;
        self.0.reads.record_whole_table();
        self.stage(|staged| {
            staged.remove_rows_of(files);
            staged.counts = Default::default();
            staged.sequences = Default::default();
        });
        Ok(())
    }

    /// Brings back the columns, properties and clustering of an earlier version.
    pub(in crate::delta) async fn restore_metadata(&self, old: &Snapshot) -> Result<()> {
        let view = self.snapshot().await?;
        let current = Definition::of(&view).await?;
        let mut restored = Definition::of(old).await?.succeeding(&current);
        restored.keep_identity_marks(&current)?;
        self.redefine(restored, None)?;
        self.0.reads.record_whole_table();
        Ok(())
    }

    pub(super) fn redefine(
        &self,
        mut definition: Definition,
        operation: Option<Operation>,
    ) -> Result<()> {
        definition.keep_books(self.committed_definition(), &self.0.access)?;
        let kernel = Arc::clone(&self.staged().kernel);
        let table = definition.configuration(kernel.version())?;
        ensure_honoured(&table, &self.0.access)?;
        let kernel = delta_kernel::Snapshot::try_new(kernel.log_segment().clone(), table);
        let kernel = Arc::new(kernel.map_err(super::definition::invalid)?);
        self.stage(|staged| {
            staged.kernel = kernel;
            staged.clustering = Some(definition.clustering);
            if let Some(operation) = operation {
                operation.add_to(&mut staged.operations);
            }
        });
        Ok(())
    }

    /// Does the long part of the commit. Dropping this future leaves the transaction as it was.
    pub async fn prepare(&self, context: Arc<TaskContext>) -> Result<()> {
        self.prepared(&context).await.map(drop)
    }

    /// Gives the new version, or the one that was read if nothing has changed.
    pub async fn commit(self, context: Arc<TaskContext>) -> Result<i64> {
        let outcome = match self.prepared(&context).await {
            Ok(changes) => Box::pin(self.publish(&changes)).await,
            Err(error) => Err(error),
        };
        // After a success, these are the files that the commit has no use for.
        self.0.staging.discard_since(0).await;
        outcome
    }

    async fn prepared(&self, context: &Arc<TaskContext>) -> Result<Arc<Changes>> {
        let known = self.0.state.lock().prepared.clone();
        if let Some(changes) = known {
            return Ok(changes);
        }
        Box::pin(self.record_identity_marks()).await?;
        let changes = Arc::new(
            self.undoing_on_failure(Box::pin(self.settle(context)))
                .await?,
        );
        self.0.state.lock().prepared = Some(Arc::clone(&changes));
        Ok(changes)
    }

    /// Deletes the files of `work` if it fails.
    pub(super) async fn undoing_on_failure<T>(&self, work: BoxFuture<'_, Result<T>>) -> Result<T> {
        let mark = self.0.staging.mark();
        let error = match work.await {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        self.0.staging.discard_since(mark).await;
        Err(error)
    }

    pub(super) fn committed_definition(&self) -> Option<&TableConfiguration> {
        let base = self.0.base.as_ref()?;
        Some(base.kernel().table_configuration())
    }

    pub(super) fn staged(&self) -> Arc<Staged> {
        Arc::clone(&self.0.state.lock().staged)
    }

    pub(super) fn stage(&self, change: impl FnOnce(&mut Staged)) {
        let mut state = self.0.state.lock();
        (state.view, state.prepared) = (None, None);
        change(Arc::make_mut(&mut state.staged));
    }
}
