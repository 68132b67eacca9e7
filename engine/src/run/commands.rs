//! Statements that act on a catalog: schemas and procedures.

use datafusion::common::SchemaReference;
use sandbar_catalog::Catalog;
use sandbar_common::ErrorCode::{self, InvalidProcedureArgument};
use sandbar_common::{Result, bail};
use sandbar_sql_ext::{Constant, Invocation};

use super::{Request, information_schema};

impl Request {
    pub(super) async fn create_schema(
        &self,
        name: &SchemaReference,
        if_not_exists: bool,
        location: Option<&str>,
    ) -> Result<()> {
        let (catalog, schema) = self.schema(name)?;
        self.ensure_changeable("CREATE SCHEMA", schema)?;
        let created = catalog.create_schema(schema, location).await;
        ignore(
            created,
            if_not_exists.then_some(ErrorCode::SchemaAlreadyExists),
        )
    }

    pub(super) async fn drop_schema(&self, name: &SchemaReference, if_exists: bool) -> Result<()> {
        let (catalog, schema) = self.schema(name)?;
        self.ensure_changeable("DROP SCHEMA", schema)?;
        ignore(
            catalog.drop_schema(schema).await,
            if_exists.then_some(ErrorCode::SchemaNotFound),
        )
    }

    pub(super) async fn use_schema(&self, name: &SchemaReference) -> Result<()> {
        let (catalog, schema) = self.schema(name)?;
        if schema != information_schema::NAME && !catalog.schema_exists(schema).await? {
            bail!(
                SchemaNotFound,
                "Schema '{}.{schema}' does not exist",
                catalog.name()
            );
        }
        self.session.update_variables(|variables, _| {
            variables.use_schema(catalog.name(), schema);
            Ok(())
        })
    }

    pub(super) async fn call(&self, call: &Invocation) -> Result<()> {
        let catalog = self.catalog(call.name.catalog())?;
        match (call.name.schema(), call.name.table()) {
            (Some("system"), "register_table") => self.register_table(catalog, call).await,
            (Some("system"), "unregister_table") => self.unregister_table(catalog, call).await,
            (Some("system"), "flush_metadata_cache") => self.flush_cache(catalog, call).await,
            _ => bail!(
                ProcedureNotFound,
                "Procedure not registered: {}. There are system.register_table, \
                 system.unregister_table and system.flush_metadata_cache",
                call.name
            ),
        }
    }

    async fn register_table(&self, catalog: &Catalog, call: &Invocation) -> Result<()> {
        let parameters = ["schema_name", "table_name", "table_location"];
        let [schema, table, location] = call.bind(parameters, InvalidProcedureArgument)?;
        let (schema, table) = self.named_table(schema, table)?;
        let location = self.text("table_location", location, InvalidProcedureArgument)?;
        self.ensure_changeable("register_table", &schema)?;
        catalog.register_table(&schema, &table, &location).await
    }

    async fn unregister_table(&self, catalog: &Catalog, call: &Invocation) -> Result<()> {
        let [schema, table] = call.bind(["schema_name", "table_name"], InvalidProcedureArgument)?;
        let (schema, table) = self.named_table(schema, table)?;
        self.ensure_changeable("unregister_table", &schema)?;
        catalog.unregister_table(&schema, &table).await
    }

    async fn flush_cache(&self, catalog: &Catalog, call: &Invocation) -> Result<()> {
        match call.bind(["schema_name", "table_name"], InvalidProcedureArgument)? {
            [None, None] => catalog.flush_metadata_cache(None).await,
            [schema, table] => {
                let (schema, table) = self.named_table(schema, table)?;
                catalog.flush_metadata_cache(Some((&schema, &table))).await
            }
        }
    }

    fn named_table(
        &self,
        schema: Option<&Constant>,
        table: Option<&Constant>,
    ) -> Result<(String, String)> {
        let schema = self.text("schema_name", schema, InvalidProcedureArgument)?;
        let table = self.text("table_name", table, InvalidProcedureArgument)?;
        Ok((schema.to_lowercase(), table.to_lowercase()))
    }

    fn ensure_changeable(&self, command: &str, schema: &str) -> Result<()> {
        if self.transaction.is_some() {
            bail!(
                AutocommitWriteConflict,
                "{command} cannot be rolled back, so it cannot run inside a transaction. End the \
                 transaction with ROLLBACK, and run it with your client's autocommit on"
            );
        }
        if schema == information_schema::NAME {
            bail!(
                PermissionDenied,
                "{command} cannot change {schema}, which is built in"
            );
        }
        Ok(())
    }
}

/// `IF [NOT] EXISTS`. Trying and ignoring the error leaves no gap for a rival, as a check would.
fn ignore(result: Result<()>, harmless: Option<ErrorCode>) -> Result<()> {
    match result {
        Err(error) if Some(error.code()) == harmless => Ok(()),
        result => result,
    }
}
