//! Creating schemas, and dropping and renaming anything.

use std::sync::Arc;

use datafusion::common::{SchemaReference, TableReference};
use sandbar_catalog::ObjectKind;
use sandbar_common::{ErrorCode, Result, TableName, bail};
use sandbar_sql_ext::ddl::Target;

use super::{by_kind, ignore};
use crate::run::{Request, information_schema};
use crate::write::Effect;

impl Request {
    pub(super) async fn create_schema(
        &self,
        name: &SchemaReference,
        if_not_exists: bool,
        location: Option<String>,
    ) -> Result<()> {
        let (catalog, schema) = self.schema(name)?;
        let name = TableName::new(catalog.name(), schema, "");
        let change = self.change(&name, "CREATE SCHEMA")?;
        if catalog.schema_exists(schema).await? {
            if if_not_exists {
                return self.finish(change).await;
            }
            bail!(SchemaAlreadyExists, "Schema '{schema}' already exists");
        }
        let catalog = Arc::clone(catalog);
        let create = async move {
            let created = catalog.create_schema(&name.schema, location.as_deref());
            let harmless = if_not_exists.then_some(ErrorCode::SchemaAlreadyExists);
            ignore(created.await, harmless)
        };
        self.finish_with(change, Effect::Other, create).await
    }

    pub(super) async fn drop_schema(
        &self,
        name: &SchemaReference,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let (catalog, schema) = self.schema(name)?;
        let name = TableName::new(catalog.name(), schema, "");
        let change = self.change(&name, "DROP SCHEMA")?;
        if if_exists && !catalog.schema_exists(schema).await? {
            return self.finish(change).await;
        }
        if !catalog.tables(schema).await?.is_empty() && !cascade {
            bail!(
                SchemaNotEmpty,
                "Cannot drop non-empty schema '{schema}'. With CASCADE, its tables and views are \
                 dropped too"
            );
        }
        let (catalog, engine) = (Arc::clone(catalog), Arc::clone(&self.session.engine));
        let drop = async move {
            let dropped = catalog.drop_schema(&name.schema, cascade, &engine.catalogs);
            ignore(
                dropped.await,
                if_exists.then_some(ErrorCode::SchemaNotFound),
            )
        };
        self.finish_with(change, Effect::Other, drop).await
    }

    pub(super) async fn rename_schema(&self, name: &SchemaReference, to: &str) -> Result<()> {
        let (catalog, schema) = self.schema(name)?;
        let name = TableName::new(catalog.name(), schema, "");
        let change = self.change(&name, "ALTER SCHEMA")?;
        catalog.schema_location(schema).await?;
        if to == information_schema::NAME || catalog.schema_exists(to).await? {
            bail!(SchemaAlreadyExists, "Schema '{to}' already exists");
        }
        let (catalog, to) = (Arc::clone(catalog), to.to_owned());
        let rename = async move { catalog.rename_schema(&name.schema, &to).await };
        self.finish_with(change, Effect::Other, rename).await
    }

    pub(super) async fn drop_object(&self, target: &Target, command: &'static str) -> Result<()> {
        let name = self.qualify(&target.name)?;
        let catalog = Arc::clone(self.catalog(Some(&name.catalog))?);
        let kind = by_kind(target, ObjectKind::Table, ObjectKind::View);
        let existing = self.kind(&name).await?;
        let mut change = self.change(&name, command)?;
        if existing.is_none() {
            if target.if_exists {
                return self.finish(change).await;
            }
            let what = by_kind(target, "Table", "View");
            bail!(TableNotFound, "{what} '{name}' does not exist");
        }
        if change.is_created() && !target.is_view {
            change.clear();
            return self.finish(change).await;
        }
        catalog.ensure_kind(&name, kind).await?;
        let harmless = target.if_exists.then_some(ErrorCode::TableNotFound);
        let engine = Arc::clone(&self.session.engine);
        let drop = async move {
            let dropped = catalog.drop_object(&name, kind, &engine.catalogs).await;
            ignore(dropped, harmless)
        };
        self.finish_with(change, Effect::Drop, drop).await
    }

    pub(super) async fn rename(
        &self,
        target: &Target,
        to: &TableReference,
        command: &'static str,
    ) -> Result<()> {
        let name = self.qualify(&target.name)?;
        let catalog = Arc::clone(self.catalog(Some(&name.catalog))?);
        let kind = by_kind(target, ObjectKind::Table, ObjectKind::View);
        // As in Trino, what the new name leaves out is that of the old one.
        let to = TableName::new(
            to.catalog().unwrap_or(&name.catalog),
            to.schema().unwrap_or(&name.schema),
            to.table(),
        );
        if to.catalog != name.catalog {
            bail!(NotSupported, "A rename cannot move to another catalog");
        }
        let existing = self.kind(&name).await?;
        let change = self.change(&name, command)?;
        if existing.is_none() && target.if_exists {
            return self.finish(change).await;
        }
        // Renaming what this transaction made is refused below, for its true cause.
        if !change.is_created() {
            catalog.ensure_kind(&name, kind).await?;
        }
        catalog.ensure_free(&to).await?;
        let engine = Arc::clone(&self.session.engine);
        let rename = async move {
            catalog.rename(&name, &to, kind).await?;
            engine.maintenance.notice(&to);
            Ok(())
        };
        self.finish_with(change, Effect::Other, rename).await
    }
}
