//! Statements that return no rows: which of them the protocol can carry, what each changes in the
//! client's session, and Trino's name for it.

use std::sync::Arc;

use sandbar_common::{Result, bail};
use sandbar_engine::{Outcome, Parsed, Statement, TransactionStatus};

use super::headers::{Changes, Sent, TIME_ZONE, Transaction, USED_VERSION};
use super::submission::Submission;

/// The variable that holds the session's schema.
const SEARCH_PATH: &str = "search_path";

pub struct Update {
    /// Trino's `updateType`.
    pub kind: &'static str,
    pub count: Option<u64>,
    pub warning: Option<String>,
}

impl Update {
    /// `tag` is Postgres's.
    pub fn new(
        statement: &Statement,
        tag: &'static str,
        count: Option<u64>,
        warning: Option<String>,
    ) -> Self {
        let kind = match (statement, tag) {
            (Statement::Set { name, .. }, _) if name == TIME_ZONE => "SET TIME ZONE",
            (_, "SET") => "SET SESSION",
            (_, "RESET") => "RESET SESSION",
            (_, "BEGIN") => "START TRANSACTION",
            (_, "INSERT 0") => "INSERT",
            (_, "SELECT") => "CREATE TABLE",
            (_, "DEALLOCATE ALL") => "DEALLOCATE",
            _ => tag,
        };
        Self {
            kind,
            count,
            warning,
        }
    }
}

/// A header can hold any text, so this repeats what `PREPARE` refuses.
pub fn preparable(parsed: Parsed) -> Result<Statement> {
    match parsed.statement {
        Statement::Prepare { .. } | Statement::Execute { .. } | Statement::Deallocate(_) => bail!(
            NotSupported,
            "A prepared statement cannot be PREPARE, EXECUTE or DEALLOCATE"
        ),
        statement => Ok(statement),
    }
}

/// Refuses what would have no effect on the client's next statement.
pub fn check(sent: &Sent, statement: &Statement) -> Result<()> {
    match (statement, &sent.transaction) {
        (Statement::Begin { .. }, Transaction::Unsupported) => bail!(
            NotSupported,
            "Client does not support transactions: it sends no X-Trino-Transaction-Id"
        ),
        (Statement::Begin { .. }, Transaction::Open(_)) => {
            bail!(NotSupported, "Nested transactions are not supported")
        }
        (Statement::SetLocal { .. }, _) => bail!(
            NotSupported,
            "SET LOCAL is not supported over Trino's protocol. Use SET SESSION"
        ),
        (Statement::Deallocate(Some(name)), _) => sent.prepared(name).map(drop),
        (_, Transaction::Open(_)) => Ok(()),
        (Statement::Commit | Statement::Rollback, _) => {
            bail!(NotInTransaction, "No transaction in progress")
        }
        _ => Ok(()),
    }
}

/// Records what the statement has changed. A transaction can end in an error, too.
pub fn settle(
    submission: &Submission,
    outcome: Result<Outcome>,
    changes: &mut Changes,
) -> Result<Outcome> {
    let Submission {
        service,
        session,
        user,
        sent,
        statement,
    } = submission;
    let is_idle = session.transaction_status() == TransactionStatus::Idle;
    if let (Transaction::Open(id), true) = (&sent.transaction, is_idle) {
        service.transactions.remove(id, user);
        changes.end_transaction()?;
    }
    let outcome = outcome?;
    let Outcome::Done { command, .. } = outcome else {
        return Ok(outcome);
    };
    match statement {
        Statement::Begin { .. } => {
            let id = service.transactions.insert(user, Arc::clone(session))?;
            changes.start_transaction(&id)?;
        }
        Statement::Commit if command == "ROLLBACK" => bail!(
            TransactionAborted,
            "The transaction was rolled back, because one of its statements failed"
        ),
        Statement::Use(_) => changes.use_schema(session.catalog(), session.schema())?,
        Statement::Set { name, .. } | Statement::Reset(Some(name)) if name == SEARCH_PATH => {
            changes.use_schema(session.catalog(), session.schema())?;
        }
        Statement::Set { name, value: None } | Statement::Reset(Some(name)) => {
            changes.reset(name)?;
        }
        Statement::Set {
            name,
            value: Some(value),
        } => changes.set(name, value)?,
        Statement::Prepare { name, text, .. } => changes.prepare(name, text)?,
        Statement::Deallocate(Some(name)) => changes.deallocate(&sent.prepared(name)?.0)?,
        _ => {}
    }
    if let Statement::Set { name, .. } | Statement::Reset(Some(name)) = statement {
        changes.forget_spellings(name, &sent.carried)?;
    }
    match session.last_used_version() {
        same if same == sent.carried.used_version => {}
        Some(used) => changes.set(USED_VERSION, &used)?,
        None => changes.reset(USED_VERSION)?,
    }
    if matches!(statement, Statement::Reset(None) | Statement::DiscardAll) {
        let mut variables = sent.carried.variables.iter();
        variables.try_for_each(|(name, _)| changes.reset(name))?;
    }
    if matches!(
        statement,
        Statement::Deallocate(None) | Statement::DiscardAll
    ) {
        let mut prepared = sent.prepared.iter();
        prepared.try_for_each(|(name, _)| changes.deallocate(name))?;
    }
    Ok(outcome)
}
