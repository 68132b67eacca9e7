//! Catalogs, schemas, tables and their keys.
//!
//! The listings come from SQL in the caller's session, so they show just what SQL would.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::sql::{
    CommandGetCatalogs, CommandGetDbSchemas, CommandGetTableTypes, CommandGetTables,
};
use futures::TryStreamExt;
use sandbar_common::cast::cast_exactly;
use sandbar_common::names::quote_identifier;
use sandbar_common::{Result, TableName};
use sandbar_engine::Session;

use super::statement::Prepared;
use super::unlistable;

/// Delta tables have no keys.
pub fn primary_keys() -> RecordBatch {
    let rest = [
        Field::new("key_name", DataType::Utf8, true),
        Field::new("key_sequence", DataType::Int32, false),
    ];
    no_rows(column_name("").into_iter().chain(rest))
}

pub fn foreign_keys() -> RecordBatch {
    let rest = [
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    no_rows(["pk_", "fk_"].into_iter().flat_map(column_name).chain(rest))
}

fn column_name(prefix: &str) -> [Field; 4] {
    [
        ("catalog", true),
        ("db_schema", true),
        ("table", false),
        ("column", false),
    ]
    .map(|(part, is_nullable)| {
        Field::new(format!("{prefix}{part}_name"), DataType::Utf8, is_nullable)
    })
}

fn no_rows(fields: impl Iterator<Item = Field>) -> RecordBatch {
    RecordBatch::new_empty(Arc::new(Schema::new(Vec::from_iter(fields))))
}

pub fn table_types(command: CommandGetTableTypes) -> Result<RecordBatch> {
    let mut types = command.into_builder();
    types.append("TABLE");
    types.append("VIEW");
    types.build().map_err(unlistable)
}

pub async fn catalogs(session: &Arc<Session>, command: CommandGetCatalogs) -> Result<RecordBatch> {
    let mut catalogs = command.into_builder();
    for catalog in catalog_names(session, None).await? {
        catalogs.append(catalog);
    }
    catalogs.build().map_err(unlistable)
}

pub async fn schemas(session: &Arc<Session>, command: CommandGetDbSchemas) -> Result<RecordBatch> {
    let catalogs = catalog_names(session, command.catalog.as_deref()).await?;
    let mut schemas = command.into_builder();
    for catalog in catalogs {
        let sql = format!("SHOW SCHEMAS FROM {}", quote_identifier(&catalog));
        for [schema] in select(session, &sql).await? {
            schemas.append(&catalog, schema);
        }
    }
    schemas.build().map_err(unlistable)
}

pub async fn tables(session: &Arc<Session>, command: CommandGetTables) -> Result<RecordBatch> {
    let mut matching = CommandGetTables {
        include_schema: false,
        ..command.clone()
    }
    .into_builder();
    for catalog in catalog_names(session, command.catalog.as_deref()).await? {
        let sql = format!(
            "SELECT table_schema, table_name, table_type FROM {}.information_schema.tables",
            quote_identifier(&catalog)
        );
        for [schema, table, kind] in select(session, &sql).await? {
            let kind = kind.trim_start_matches("BASE ");
            matching
                .append(&catalog, schema, table, kind, &Schema::empty())
                .map_err(unlistable)?;
        }
    }
    let matching = matching.build().map_err(unlistable)?;
    if !command.include_schema {
        return Ok(matching);
    }

    // Columns cost a read of the log, so only the tables that passed the filters are opened.
    let mut described = command.into_builder();
    for [catalog, schema, table, kind] in strings(&matching)? {
        let name = TableName::new(&catalog, &schema, &table);
        let query = Prepared::new(session.clone(), &format!("SELECT * FROM {name}"))?;
        let columns = match query.describe().await {
            Ok(schemas) => schemas.columns,
            // One broken table must not hide the others.
            Err(error) if matching.num_rows() > 1 => {
                tracing::warn!("Listing {name} without its columns: {error}");
                Arc::new(Schema::empty())
            }
            Err(error) => return Err(error),
        };
        described
            .append(catalog, schema, table, kind, &columns)
            .map_err(unlistable)?;
    }
    described.build().map_err(unlistable)
}

async fn catalog_names(session: &Arc<Session>, only: Option<&str>) -> Result<Vec<String>> {
    let names = select(session, "SHOW CATALOGS")
        .await?
        .into_iter()
        .map(|[name]| name);
    Ok(names
        .filter(|name| only.is_none_or(|only| only == name))
        .collect())
}

pub async fn select<const N: usize>(session: &Arc<Session>, sql: &str) -> Result<Vec<[String; N]>> {
    let mut batches = Prepared::new(session.clone(), sql)?
        .query(Vec::new())
        .await?
        .batches;
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        rows.extend(strings(&batch)?);
    }
    Ok(rows)
}

/// The first `N` columns, by row.
fn strings<const N: usize>(batch: &RecordBatch) -> Result<Vec<[String; N]>> {
    let columns = batch
        .columns()
        .iter()
        .take(N)
        .map(|column| cast_exactly(column, &DataType::Utf8));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let value = |column: usize, row| columns[column].as_string::<i32>().value(row).to_owned();
    Ok((0..batch.num_rows())
        .map(|row| std::array::from_fn(|column| value(column, row)))
        .collect())
}
