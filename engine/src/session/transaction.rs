//! `BEGIN` to `COMMIT`, as the session sees it. [`Staging`] holds what happens in between.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sandbar_common::Result;

use super::{Session, TransactionStatus, Variables};
use crate::run::Request;
use crate::write::Staging;

pub(super) struct Transaction {
    pub staging: Arc<Staging>,
    /// What a rollback goes back to.
    variables: Arc<Variables>,
    pub has_failed: bool,
}

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        match &self.state.lock().transaction {
            None => TransactionStatus::Idle,
            Some(transaction) if transaction.has_failed => TransactionStatus::Failed,
            Some(_) => TransactionStatus::Open,
        }
    }

    /// Whether a transaction is open that has changed something.
    pub fn has_uncommitted_changes(&self) -> bool {
        let state = self.state.lock();
        let transaction = state.transaction.as_ref();
        transaction.is_some_and(|transaction| transaction.staging.has_changes())
    }

    /// Reports an error that arose outside the session, such as in parsing.
    pub fn fail_transaction(&self) {
        if let Some(transaction) = &mut self.state.lock().transaction {
            transaction.has_failed = true;
        }
    }

    /// As in Postgres, inside a transaction this only sets the mode.
    pub(crate) fn begin(&self, is_read_only: Option<bool>) {
        let mut state = self.state.lock();
        let variables = Arc::clone(&state.variables);
        state.transaction.get_or_insert_with(|| Transaction {
            staging: Arc::new(Staging::new(variables.is_read_only())),
            variables,
            has_failed: false,
        });
        drop(state);
        self.set_transaction(is_read_only);
    }

    pub(crate) fn set_transaction(&self, is_read_only: Option<bool>) {
        if let (Some(transaction), Some(mode)) = (&self.state.lock().transaction, is_read_only) {
            transaction.staging.is_read_only.store(mode, Relaxed);
        }
    }

    /// Returns the tag of what happened: to commit a failed transaction is to roll it back.
    pub(crate) async fn end_transaction(
        &self,
        request: &Request,
        wants_commit: bool,
    ) -> Result<&'static str> {
        let transaction = self.state.lock().transaction.take();
        let Some(transaction) = transaction else {
            return Ok(if wants_commit { "COMMIT" } else { "ROLLBACK" });
        };
        transaction.staging.end();
        let outcome = match wants_commit && !transaction.has_failed {
            true => request
                .commit(&transaction.staging)
                .await
                .map(|()| "COMMIT"),
            false => Ok("ROLLBACK"),
        };
        if outcome != Ok("COMMIT") {
            self.state.lock().variables = transaction.variables;
        }
        outcome
    }
}

/// Fails the transaction if a statement is dropped while it runs, as it may have staged a part.
pub(super) struct Unfinished<'a>(pub Option<&'a Session>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            session.fail_transaction();
        }
    }
}
