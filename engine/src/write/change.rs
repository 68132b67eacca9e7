//! The rules of a transaction: what it may change, what it sees of that, and how it commits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::{BoxFuture, join_all};
use sandbar_catalog::delta::{AsOf, Author, Snapshot, Transaction};
use sandbar_common::{Error, Result, TableName, bail, error};
use tokio::sync::OwnedMutexGuard;

use super::staging::{Effect, Once, Pending, Publish, Staging, is_temporary};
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
            publish: Some(Once::new(publish)),
        }));
    }

    /// Leaves `action` for the commit. Only a drop can follow other work, which it discards.
    pub fn defer(&mut self, effect: Effect, action: BoxFuture<'static, Result<()>>) -> Result<()> {
        if effect != Effect::Drop && self.staging.pending(&self.name, |_| Some(())).is_some() {
            return Err(not_atomic(&self.command, &self.name));
        }
        let action = Once::new(action);
        self.stage(Some(Pending::Deferred { effect, action }));
        Ok(())
    }

    fn stage(&mut self, pending: Option<Pending>) {
        self.opened = None;
        let mut staged = self.staging.staged.lock();
        staged.retain(|(name, _)| *name != self.name);
        staged.extend(pending.map(|pending| (self.name.clone(), pending)));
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
        let turn = self.staging.take_turn(command)?;
        for (changed, pending) in self.staging.staged.lock().iter() {
            let is_last =
                matches!(pending, Pending::Deferred { effect, .. } if *effect != Effect::Drop);
            let is_in_the_way = match changed == name {
                true => is_last,
                false => !is_temporary(changed) && !is_temporary(name),
            };
            if is_in_the_way {
                return Err(not_atomic(command, changed));
            }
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
                let (snapshots, catalogs) = (&self.staging.snapshots, self.catalogs_of(&name));
                let (table, read) = snapshots.get(catalogs, &name, AsOf::Latest).await?;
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
    pub(super) async fn commit_staged(&self, staging: &Staging) -> Result<()> {
        let _turn = staging.take_turn("COMMIT")?;
        let staged = std::mem::take(&mut *staging.staged.lock());
        let (mut lasting, mut temporary) = (None, Vec::new());
        for (name, pending) in staged {
            match (self.last_step(pending).await?, is_temporary(&name)) {
                (None, _) => {}
                (Some(step), true) => temporary.push(step),
                (step, false) => lasting = step,
            }
        }
        if lasting.is_none() && temporary.is_empty() {
            return Ok(());
        }
        let session = Arc::clone(&self.session);
        // The lasting change goes first, because only it can lose to a rival.
        let steps = async move {
            if let Some(step) = lasting {
                step.await?;
            }
            if temporary.is_empty() {
                return Ok(());
            }
            let outcomes = join_all(temporary).await;
            let refreshed = session.temporary.refresh().await;
            let outcome = outcomes
                .into_iter()
                .chain([refreshed])
                .collect::<Result<()>>();
            outcome.map_err(|error| error.context("All but a temporary table was committed"))
        };
        self.running.uninterrupted(steps).await
    }

    /// Does the part of a commit that can be canceled, and gives what is left.
    async fn last_step(&self, pending: Pending) -> Result<Option<BoxFuture<'static, Result<()>>>> {
        let context = Arc::clone(&self.pipeline.task_context);
        Ok(Some(match pending {
            Pending::Deferred {
                effect: Effect::SameRows,
                action,
            } => return action.take()?.await.map(|()| None),
            Pending::Deferred { action, .. } => action.take()?,
            Pending::Writes {
                transaction,
                publish,
            } => {
                transaction.prepare(Arc::clone(&context)).await?;
                match publish {
                    Some(publish) => publish.take()?(transaction, context),
                    None => Box::pin(async { transaction.commit(context).await.map(drop) }),
                }
            }
        }))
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
        let catalog = self.catalog(Some(catalog))?;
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

    /// The object that the transaction changes, apart from temporary tables.
    pub fn staged_name(&self) -> Option<TableName> {
        let staged = self.staging.staged.lock();
        let mut names = staged.iter().map(|(name, _)| name);
        names.find(|name| !is_temporary(name)).cloned()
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
        Ok(snapshots.get(self.catalogs_of(name), name, as_of).await?.1)
    }

    /// Fails if what the name stands for is not what the catalog says.
    pub fn ensure_visible(&self, name: &TableName) -> Result<()> {
        self.catalog(Some(&name.catalog))?;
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
