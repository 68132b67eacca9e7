//! What one transaction has read, and what it will do when it commits.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::execution::TaskContext;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sandbar_catalog::delta::{Savepoint, Transaction};
use sandbar_common::{Result, TableName, error};
use tokio::sync::OwnedMutexGuard;

use super::idempotent::Writes;
use crate::session::Snapshots;
use crate::temporary;

/// Dropping it is the rollback.
pub(crate) struct Staging {
    pub snapshots: Snapshots,
    pub is_read_only: AtomicBool,
    has_ended: AtomicBool,
    /// Delta has no commit that spans tables, so all but one at most are temporary tables, which
    /// nobody else can see or conflict with.
    pub(super) staged: Mutex<Vec<(TableName, Pending)>>,
    pub(super) writes: Mutex<Writes>,
    /// Held by the statement that is changing something. Flight SQL can run several at once.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub(super) enum Pending {
    Writes {
        transaction: Transaction,
        /// For a new table: commits it and gives it its name.
        publish: Option<Once<Publish>>,
    },
    Deferred {
        effect: Effect,
        action: Once<BoxFuture<'static, Result<()>>>,
    },
}

/// An action that savepoints share, and that the commit takes.
pub(super) struct Once<T>(Arc<Mutex<Option<T>>>);

impl<T> Once<T> {
    pub fn new(action: T) -> Self {
        Self(Arc::new(Mutex::new(Some(action))))
    }

    pub fn take(&self) -> Result<T> {
        let action = self.0.lock().take();
        action.ok_or_else(|| error!(Internal, "The transaction has already committed"))
    }
}

impl<T> Clone for Once<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

pub(crate) type Publish =
    Box<dyn FnOnce(Transaction, Arc<TaskContext>) -> BoxFuture<'static, Result<()>> + Send>;

/// What an action that waits for `COMMIT` will do to its object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Drop,
    /// No query can tell that it has not happened yet, and it may be canceled at any point.
    SameRows,
    Other,
}

impl Staging {
    pub fn new(is_read_only: bool) -> Self {
        Self {
            snapshots: Snapshots::default(),
            is_read_only: is_read_only.into(),
            has_ended: false.into(),
            staged: Mutex::default(),
            writes: Mutex::default(),
            turn: Arc::default(),
        }
    }

    pub fn end(&self) {
        self.has_ended.store(true, SeqCst);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    pub fn has_changes(&self) -> bool {
        !self.staged.lock().is_empty()
    }

    /// A function that brings back what is staged now.
    pub fn restorer(&self) -> impl Fn(&Self) -> Result<()> + Send + use<> {
        let (staged, is_read_only) = (self.staged.lock().clone(), self.is_read_only.load(SeqCst));
        let tables = Vec::from_iter(staged.iter().filter_map(|(_, pending)| match pending {
            Pending::Writes { transaction, .. } => Some(transaction.savepoint()),
            Pending::Deferred { .. } => None,
        }));
        let writes = self.writes.lock().clone();
        move |staging| {
            let _turn = staging.take_turn("ROLLBACK TO SAVEPOINT")?;
            tables.iter().for_each(Savepoint::restore);
            staging.staged.lock().clone_from(&staged);
            staging.writes.lock().clone_from(&writes);
            staging.is_read_only.store(is_read_only, SeqCst);
            Ok(())
        }
    }

    pub fn take_turn(&self, command: &str) -> Result<OwnedMutexGuard<()>> {
        Arc::clone(&self.turn).try_lock_owned().map_err(|_| {
            error!(
                AutocommitWriteConflict,
                "{command} cannot run while another statement of its transaction is writing"
            )
        })
    }

    /// The temporary tables that are changed here, and whether each then exists.
    pub fn temporary_tables(&self) -> Vec<(String, bool)> {
        let staged = self.staged.lock();
        let own = staged.iter().filter(|(name, _)| is_temporary(name));
        let tables = own.filter_map(|(name, pending)| match pending {
            Pending::Writes { .. } => Some((name.table.clone(), true)),
            Pending::Deferred { effect, .. } => {
                (*effect == Effect::Drop).then(|| (name.table.clone(), false))
            }
        });
        tables.collect()
    }

    /// Makes the commit forget a new table. `false` if the table is not new.
    pub fn never_publish(&self, name: &TableName) -> bool {
        match self.staged.lock().iter_mut().find(|(own, _)| own == name) {
            Some((
                _,
                Pending::Writes {
                    publish: Some(publish),
                    ..
                },
            )) => {
                let forget: Publish = Box::new(|_, _| Box::pin(async { Ok(()) }));
                *publish = Once::new(forget);
                true
            }
            _ => false,
        }
    }

    /// What `look` finds in the work that is pending on `name`.
    pub(super) fn pending<T>(
        &self,
        name: &TableName,
        look: impl FnOnce(&Pending) -> Option<T>,
    ) -> Option<T> {
        let staged = self.staged.lock();
        look(&staged.iter().find(|(own, _)| own == name)?.1)
    }

    pub fn transaction(&self, name: &TableName) -> Option<Transaction> {
        self.pending(name, |pending| match pending {
            Pending::Writes { transaction, .. } => Some(transaction.clone()),
            Pending::Deferred { .. } => None,
        })
    }

    /// The writes to a table that is not temporary.
    pub(super) fn lasting_transaction(&self) -> Option<(TableName, Transaction)> {
        let staged = self.staged.lock();
        match staged.iter().find(|(name, _)| !is_temporary(name))? {
            (name, Pending::Writes { transaction, .. }) => {
                Some((name.clone(), transaction.clone()))
            }
            (_, Pending::Deferred { .. }) => None,
        }
    }

    pub(super) fn effect(&self, name: &TableName) -> Option<Effect> {
        self.pending(name, |pending| match pending {
            Pending::Writes { .. } => None,
            Pending::Deferred { effect, .. } => Some(*effect),
        })
    }

    pub(super) fn is_created(&self, name: &TableName) -> bool {
        let has_publish = |pending: &Pending| match pending {
            Pending::Writes { publish, .. } => Some(publish.is_some()),
            Pending::Deferred { .. } => None,
        };
        self.pending(name, has_publish) == Some(true)
    }
}

pub(super) fn is_temporary(name: &TableName) -> bool {
    name.catalog == temporary::NAME
}
