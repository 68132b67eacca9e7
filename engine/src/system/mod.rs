//! The `system` catalog: tables about the server and its other catalogs, with Trino's columns.
//!
//! Each table shows only what its reader may see.

mod health;
mod information;
mod jdbc;
mod metadata;
mod provider;
mod rows;
pub(crate) mod runtime;
mod walk;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{SchemaReference, TableReference};
use sandbar_common::{Result, TableName, bail, error};

use crate::run::{Request, information_schema};
use provider::{Definition, SystemTable};
use walk::Source;

pub(crate) const NAME: &str = "system";
const METADATA: &str = "metadata";
const RUNTIME: &str = "runtime";
const TABLE_HEALTH: &str = "table_health";

/// The schemas before [`RUNTIME`], in order.
const SCHEMAS: [(&str, &[Definition]); 3] = [
    (information_schema::NAME, information::TABLES),
    ("jdbc", jdbc::TABLES),
    (METADATA, metadata::TABLES),
];

/// Whether this is the named catalog, or else the session's. One that is configured under the same
/// name hides it.
pub(crate) fn is_named(request: &Request, catalog: Option<&str>) -> bool {
    catalog.or(request.variables.catalog.as_deref()) == Some(NAME)
        && request.catalogs().get(NAME).is_err()
}

/// What `name` stands for, if it is the one short name that holds in every catalog.
pub(crate) fn full_name(name: &TableReference) -> Option<TableReference> {
    let is_short =
        (name.catalog(), name.schema(), name.table()) == (None, Some(NAME), TABLE_HEALTH);
    is_short.then(|| TableReference::full(NAME, METADATA, TABLE_HEALTH))
}

/// The schema's own name, if it is in this catalog.
pub(crate) fn schema_named<'a>(
    request: &Request,
    name: &'a SchemaReference,
) -> Result<Option<&'a str>> {
    let catalog = match name {
        SchemaReference::Bare { .. } => None,
        SchemaReference::Full { catalog, .. } => Some(catalog.as_ref()),
    };
    let schema = is_named(request, catalog).then(|| name.schema_name());
    schema.map(|it| tables(it).map(|_| it)).transpose()
}

/// In order.
pub(crate) fn schemas() -> Vec<String> {
    let names = SCHEMAS.iter().map(|(name, _)| *name);
    names.chain([RUNTIME]).map(Into::into).collect()
}

/// In order.
pub(crate) fn tables(schema: &str) -> Result<Vec<String>> {
    let mut names: Vec<String> = match definitions(schema) {
        Some(tables) => tables.iter().map(|table| table.name.into()).collect(),
        None if schema == RUNTIME => runtime::TABLES.iter().map(|&name| name.into()).collect(),
        None => bail!(SchemaNotFound, "Schema '{NAME}.{schema}' does not exist"),
    };
    names.sort();
    Ok(names)
}

pub(crate) async fn table(request: &Request, name: &TableName) -> Result<Arc<dyn TableProvider>> {
    let missing = || error!(TableNotFound, "Table '{name}' does not exist");
    if name.schema == RUNTIME {
        return runtime::table(request, &name.table)?.ok_or_else(missing);
    }
    tables(&name.schema)?;
    let definition = definition(name).ok_or_else(missing)?;
    let own = is_named(request, Some(NAME)).then(|| Source::System(request.rights()));
    let mut sources = Vec::from_iter(own);
    if name.schema != information_schema::NAME {
        for catalog in request.listed_catalogs() {
            sources.push(Source::Delta(request.listing(&catalog).await));
        }
    }
    Ok(Arc::new(SystemTable::new(definition, request, sources)))
}

fn columns(name: &TableName) -> Option<SchemaRef> {
    match name.schema.as_str() {
        RUNTIME => runtime::schema(&name.table),
        _ => definition(name).map(Definition::schema),
    }
}

fn definitions(schema: &str) -> Option<&'static [Definition]> {
    let found = SCHEMAS.iter().find(|(name, _)| *name == schema);
    found.map(|(_, tables)| *tables)
}

fn definition(name: &TableName) -> Option<&'static Definition> {
    let tables = definitions(&name.schema)?;
    tables.iter().find(|table| table.name == name.table)
}
