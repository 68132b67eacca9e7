//! Schema evolution: gives the table the columns and nested fields that messages bring.

use std::collections::HashSet;
use std::sync::Arc;

use sandbar_catalog::delta::{TableChange, Transaction};
use sandbar_common::{Error, ErrorKind, Result};

use super::{Messages, Rows, Table, Version};
use crate::files::json::additions;

/// A change of the schema that is not committed yet.
pub struct Growth {
    table: Arc<Table>,
    transaction: Transaction,
    pub changes_schema: bool,
    /// The messages whose keys the table cannot take.
    refused: Vec<(usize, Error)>,
}

impl Version {
    /// `rows` were decoded from `messages`.
    pub async fn grow(&self, messages: &dyn Messages, rows: &Rows) -> Result<Growth> {
        let mut growth = Growth {
            table: Arc::clone(&self.table),
            transaction: self.begin()?,
            changes_schema: false,
            refused: Vec::new(),
        };
        if growth.add(messages, &rows.messages).await.is_ok() {
            return Ok(growth);
        }
        for message in &rows.messages {
            match growth.add(messages, &[*message]).await {
                Err(error) if error.code().kind() == ErrorKind::User => {
                    growth.refused.push((*message, error));
                }
                added => added?,
            }
        }
        Ok(growth)
    }
}

impl Growth {
    async fn add(&mut self, messages: &dyn Messages, chosen: &[usize]) -> Result<()> {
        let schema = self.transaction.snapshot().await?.schema();
        let fields = additions(&schema, messages, chosen)?;
        if !fields.is_empty() {
            let savepoint = self.transaction.savepoint();
            let change = TableChange::EvolveSchema(fields);
            self.transaction.alter(change).await?;
            // A definition that is valid may still be one that cannot be read.
            let readable = self.transaction.snapshot().await;
            readable.inspect_err(|_| savepoint.restore())?;
            self.changes_schema = true;
        }
        Ok(())
    }

    pub async fn commit(&self) -> Result<i64> {
        self.table.commit(self.transaction.clone()).await
    }

    /// Counts the messages that were refused as bad.
    pub fn apply_refusals(self, rows: &mut Rows) -> Result<()> {
        let refused: HashSet<_> = self.refused.iter().map(|(message, _)| *message).collect();
        rows.retain(|message| !refused.contains(&message))?;
        rows.bad.extend(self.refused);
        Ok(())
    }
}
