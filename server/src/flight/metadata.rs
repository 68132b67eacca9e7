//! What the server is, and its catalogs, schemas and tables.
//!
//! The listings come from SQL in the caller's session, so they show just what SQL would.

use std::sync::Arc;

use arrow::ARROW_VERSION;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    CommandGetCatalogs, CommandGetDbSchemas, CommandGetSqlInfo, CommandGetTableTypes,
    CommandGetTables, SqlInfo, SqlSupportedTransaction,
};
use futures::TryStreamExt;
use sandbar_common::cast::cast_exactly;
use sandbar_common::names::quote_identifier;
use sandbar_common::{Error, Result, TableName, error};
use sandbar_engine::Session;

use super::statement::Prepared;
use crate::VERSION;

pub fn sql_info(command: CommandGetSqlInfo) -> Result<RecordBatch> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "Sandbar");
    info.append(SqlInfo::FlightSqlServerVersion, VERSION);
    info.append(SqlInfo::FlightSqlServerArrowVersion, ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, false);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(
        SqlInfo::FlightSqlServerTransaction,
        SqlSupportedTransaction::None as i32,
    );
    info.append(SqlInfo::FlightSqlServerCancel, false);
    info.append(SqlInfo::FlightSqlServerBulkIngestion, false);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    let info = info.build().map_err(internal)?;
    command.into_builder(&info).build().map_err(internal)
}

pub fn table_types(command: CommandGetTableTypes) -> Result<RecordBatch> {
    let mut types = command.into_builder();
    types.append("TABLE");
    types.append("VIEW");
    types.build().map_err(internal)
}

pub async fn catalogs(session: &Arc<Session>, command: CommandGetCatalogs) -> Result<RecordBatch> {
    let mut catalogs = command.into_builder();
    for catalog in catalog_names(session, None).await? {
        catalogs.append(catalog);
    }
    catalogs.build().map_err(internal)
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
    schemas.build().map_err(internal)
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
                .map_err(internal)?;
        }
    }
    let matching = matching.build().map_err(internal)?;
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
            .map_err(internal)?;
    }
    described.build().map_err(internal)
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

async fn select<const N: usize>(session: &Arc<Session>, sql: &str) -> Result<Vec<[String; N]>> {
    let mut batches = Prepared::new(session.clone(), sql)?.query().await?.batches;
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
        .map(|column| cast_exactly(column, &DataType::Utf8));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let value = |column: usize, row| columns[column].as_string::<i32>().value(row).to_owned();
    Ok((0..batch.num_rows())
        .map(|row| std::array::from_fn(|column| value(column, row)))
        .collect())
}

fn internal(cause: FlightError) -> Error {
    error!(Internal, "Cannot build the listing: {cause}")
}
