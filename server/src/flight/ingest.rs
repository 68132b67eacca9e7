//! Bulk ingest: an upload becomes a table, or more of its rows, in one commit.

use std::sync::Arc;

use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use sandbar_common::names::quote_identifier;
use sandbar_common::{ErrorCode, Result, bail};
use sandbar_engine::{Load, Outcome, Session, TableReference};

use super::statement::{Prepared, WriteOptions};
use super::upload::Upload;
use super::{malformed, unsupported};

pub async fn run(
    session: &Arc<Session>,
    command: CommandStatementIngest,
    mut write_options: WriteOptions,
    rows: Upload,
) -> Result<Outcome> {
    write_options.extend(command.options.clone());
    let table = table(session, &command);
    let options = command.table_definition_options.unwrap_or_default();
    let if_missing = options.if_not_exist();
    let create = if command.temporary {
        Load::CreateTemporary
    } else {
        Load::Create
    };
    let mode = match (options.if_exists(), if_missing) {
        (TableExistsOption::Unspecified, TableNotExistOption::Unspecified) => {
            return Err(malformed("it does not say whether the table may exist"));
        }
        (TableExistsOption::Append, TableNotExistOption::Create) => {
            match find(session, &table).await {
                Err(error) if error.code() == ErrorCode::TableNotFound => create,
                found => found.map(|()| Load::Append)?,
            }
        }
        (TableExistsOption::Append, _) => Load::Append,
        (TableExistsOption::Replace, _) if command.temporary => {
            return Err(unsupported("Replacing a temporary table"));
        }
        (TableExistsOption::Replace, TableNotExistOption::Create) => Load::Replace,
        (TableExistsOption::Replace, _) => find(session, &table).await.map(|()| Load::Replace)?,
        (_, TableNotExistOption::Create) => create,
        _ => {
            find(session, &table).await?;
            bail!(TableAlreadyExists, "Table '{table}' already exists");
        }
    };
    let text = format!("-- Bulk ingest into {}", table.to_quoted_string());
    session
        .load(&text, table, mode, write_options, rows.schema, rows.batches)
        .await
}

fn table(session: &Session, command: &CommandStatementIngest) -> TableReference {
    let given = |name: &Option<String>| {
        name.as_ref()
            .filter(|it| !it.is_empty())
            .map(|it| it.to_lowercase())
    };
    let table = command.table.to_lowercase();
    match (given(&command.catalog), given(&command.schema)) {
        (None, None) => TableReference::bare(table),
        (None, Some(schema)) => TableReference::partial(schema, table),
        (Some(catalog), schema) => {
            let schema = schema.or_else(|| session.schema()).unwrap_or_default();
            TableReference::full(catalog, schema, table)
        }
    }
}

async fn find(session: &Arc<Session>, table: &TableReference) -> Result<()> {
    let parts = Vec::from_iter(table.to_vec().iter().map(|part| quote_identifier(part)));
    let statement = Prepared::new(session.clone(), &format!("DESCRIBE {}", parts.join(".")))?;
    statement.describe().await.map(drop)
}
