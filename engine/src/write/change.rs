//! The rules of a transaction: what it may change, what it sees of that, and how it commits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::BoxFuture;
use sandbar_catalog::delta::{AsOf, Author, Snapshot, Transaction};
use sandbar_common::{Error, Result, TableName, bail, error};
use tokio::sync::OwnedMutexGuard;

use super::staging::{Effect, Pending, Publish, Staging};
use crate::run::Request;

/// One statement's right to change one object. A schema is named with an empty table.
pub(crate) struct Change {
    name: TableName,
    command: String,
    staging: Arc<Staging>,
    opened: Option<Transaction>,
    _turn: OwnedMutexGuard<()>,
}

impl Change {
    /// Whether the transaction has dropped the object.
    pub fn is_dropped(&self) -> bool {
        self.staging.effect(&self.name) == Some(Effect::Drop)
    }

    /// Whether the transaction has created the table.
    pub fn is_created(&self) -> bool {
        self.staging.is_created(&self.name)
    }

    /// Forgets what the transaction was going to do.
    pub fn clear(&mut self) {
        self.stage(None);
    }

    /// Stages a new table. `publish` runs in place of the plain commit.
    pub fn create(&mut self, transaction: Transaction, publish: Publish) {
        self.stage(Some(Pending::Writes {
            transaction,
            publish: Some(publish),
        }));
    }

    /// Leaves `action` for the commit. Only a drop can follow other work, which it discards.
    pub fn defer(&mut self, effect: Effect, action: BoxFuture<'static, Result<()>>) -> Result<()> {
        if effect != Effect::Drop && self.staging.has_changes() {
            return Err(not_atomic(&self.command, &self.name));
        }
        self.stage(Some(Pending::Deferred { effect, action }));
        Ok(())
    }

    fn stage(&mut self, pending: Option<Pending>) {
        self.opened = None;
        *self.staging.staged.lock() = pending.map(|pending| (self.name.clone(), pending));
    }
}

fn shown(name: &TableName) -> String {
    match name.table.is_empty() {
        true => format!("{}.{}", name.catalog, name.schema),
        false => name.to_string(),
    }
}

fn not_atomic(command: &str, changed: &TableName) -> Error {
    error!(
        AutocommitWriteConflict,
        "{command} cannot commit atomically with this transaction's change to '{}'. COMMIT between \
         the two, or turn your client's autocommit on",
        shown(changed)
    )
}

impl Request {
    pub fn change(&self, name: &TableName, command: &str) -> Result<Change> {
        self.ensure_writable(command)?;
        if name.schema == "information_schema" {
            bail!(
                PermissionDenied,
                "{command} cannot change {}, which is built in",
                name.schema
            );
        }
        let turn = turn(&self.staging, command)?;
        if let Some((changed, pending)) = &*self.staging.staged.lock()
            && (changed != name
                || matches!(pending, Pending::Deferred { effect, .. } if *effect != Effect::Drop))
        {
            return Err(not_atomic(command, changed));
        }
        Ok(Change {
            name: name.clone(),
            command: command.to_owned(),
            staging: Arc::clone(&self.staging),
            opened: None,
            _turn: turn,
        })
    }

    /// The table's transaction: the one that is staged, or else a new one on the version read.
    pub async fn open<'c>(&self, change: &'c mut Change) -> Result<&'c Transaction> {
        let name = change.name.clone();
        self.ensure_visible(&name)?;
        let transaction = match self.staging.transaction(&name) {
            Some(staged) => staged,
            None => {
                let snapshots = &self.staging.snapshots;
                let (table, read) = snapshots.get(self.catalogs(), &name, AsOf::Latest).await?;
                let transaction = table.begin(read, self.author(&name.catalog)?)?;
                change.stage(Some(Pending::Writes {
                    transaction: transaction.clone(),
                    publish: None,
                }));
                transaction
            }
        };
        Ok(change.opened.insert(transaction))
    }

    /// Commits now, unless a transaction is open.
    pub async fn finish(&self, change: Change) -> Result<()> {
        if self.staging.has_ended() {
            bail!(
                TransactionAborted,
                "The transaction ended while {} was running, and without it",
                change.command
            );
        }
        drop(change);
        match self.in_transaction() {
            true => Ok(()),
            false => self.commit(&self.staging).await,
        }
    }

    /// Does what is staged. That can be canceled up to the step that others can see.
    pub async fn commit(&self, staging: &Staging) -> Result<()> {
        let _turn = turn(staging, "COMMIT")?;
        let staged = staging.staged.lock().take();
        let context = Arc::clone(&self.pipeline.task_context);
        let action = match staged.map(|(_, pending)| pending) {
            None => return Ok(()),
            Some(Pending::Deferred {
                effect: Effect::SameRows,
                action,
            }) => return action.await,
            Some(Pending::Deferred { action, .. }) => action,
            Some(Pending::Writes {
                transaction,
                publish,
            }) => {
                transaction.prepare(Arc::clone(&context)).await?;
                match publish {
                    Some(publish) => publish(transaction, context),
                    None => Box::pin(async { transaction.commit(context).await.map(drop) }),
                }
            }
        };
        self.running.uninterrupted(action).await
    }

    /// For a statement that no transaction can hold.
    pub fn ensure_autocommit(&self, command: &str) -> Result<()> {
        self.ensure_writable(command)?;
        if self.in_transaction() {
            bail!(
                AutocommitWriteConflict,
                "{command} cannot be rolled back, so it cannot run inside a transaction. End the \
                 transaction with ROLLBACK, and run it with your client's autocommit on"
            );
        }
        Ok(())
    }

    /// The user, and the session's settings for writing to that catalog.
    pub fn author(&self, catalog: &str) -> Result<Author> {
        let catalog = self.catalogs().get(catalog)?;
        let settings = self.variables.write_settings(catalog.name());
        Ok(Author {
            user: self.session.user.clone(),
            settings: settings.unwrap_or(catalog.write_settings()).clone(),
        })
    }

    /// Whether the table exists, if the transaction has created or dropped it.
    pub fn staged_table(&self, name: &TableName) -> Option<bool> {
        match self.staging.effect(name) {
            Some(Effect::Drop) => Some(false),
            _ => self.staging.is_created(name).then_some(true),
        }
    }

    /// The object that the transaction changes.
    pub fn staged_name(&self) -> Option<TableName> {
        let staged = self.staging.staged.lock();
        staged.as_ref().map(|(name, _)| name.clone())
    }

    /// A table as the transaction sees it, with its own writes.
    pub async fn snapshot(&self, name: &TableName, as_of: AsOf) -> Result<Arc<Snapshot>> {
        self.ensure_visible(name)?;
        let snapshots = match (as_of, self.staging.transaction(name)) {
            (AsOf::Latest, Some(staged)) => return staged.snapshot().await,
            (AsOf::Latest, None) => &self.staging.snapshots,
            // Old versions do not change, so a transaction need not hold on to them.
            _ => &self.old_versions,
        };
        Ok(snapshots.get(self.catalogs(), name, as_of).await?.1)
    }

    /// Fails if what the name stands for is not what the catalog says.
    pub fn ensure_visible(&self, name: &TableName) -> Result<()> {
        match self.staging.effect(name) {
            Some(Effect::Drop) => bail!(TableNotFound, "Table '{name}' does not exist"),
            Some(Effect::Other) => bail!(
                AutocommitWriteConflict,
                "This transaction's change to '{name}' takes effect at COMMIT. COMMIT before you \
                 use it, or turn your client's autocommit on"
            ),
            Some(Effect::SameRows) | None => Ok(()),
        }
    }

    fn ensure_writable(&self, command: &str) -> Result<()> {
        if self.staging.is_read_only.load(Relaxed) {
            bail!(
                ReadOnlyViolation,
                "Cannot run {command} in a read-only transaction"
            );
        }
        Ok(())
    }
}

fn turn(staging: &Staging, command: &str) -> Result<OwnedMutexGuard<()>> {
    Arc::clone(&staging.turn).try_lock_owned().map_err(|_| {
        error!(
            AutocommitWriteConflict,
            "{command} cannot run while another statement of its transaction is writing"
        )
    })
}
