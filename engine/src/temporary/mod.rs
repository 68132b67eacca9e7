//! A session's temporary tables.
//!
//! They are Delta tables in a catalog that only their session can reach, so every statement works
//! on them as on any other. Its warehouse is a folder that is deleted when the session ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::TableReference;
use parking_lot::Mutex;
use sandbar_catalog::{Catalog, Catalogs};
use sandbar_common::settings::{Settings, Sources};
use sandbar_common::{Result, TableName, bail, error};
use sandbar_sql_ext::ddl::{CreateTable, CreateView, Ddl};
use sandbar_sql_ext::{Statement, UPLOADED_TABLE};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::Engine;
use crate::run::{Request, Response};
use crate::write::Staging;

/// The name of both the catalog and its schema.
pub(crate) use sandbar_sql_ext::TEMPORARY_SCHEMA as NAME;

const MAX_TABLES: usize = 1_000;

#[derive(Default)]
pub(crate) struct Temporary {
    /// Made for the first table.
    warehouse: OnceCell<Warehouse>,
    committed: Mutex<BTreeSet<String>>,
}

struct Warehouse {
    catalogs: Catalogs,
    _folder: TempDir,
}

impl Warehouse {
    async fn open(engine: &Engine) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("sandbar-session-")
            .tempdir();
        let folder = folder.map_err(|cause| {
            error!(
                FilesystemError,
                "Cannot make a folder for temporary tables: {cause}"
            )
        })?;
        let mut settings = Settings::load(&Sources {
            warehouse: Some(folder.path().to_owned()),
            ..Sources::default()
        })?;
        for catalog in &mut settings.catalogs {
            catalog.max_warehouse_size = Some(engine.max_temporary_size);
            NAME.clone_into(&mut catalog.name);
        }
        let catalogs = Catalogs::open_private(&settings, Arc::clone(&engine.cache)).await?;
        catalogs.get(NAME)?.create_schema(NAME, None).await?;
        Ok(Self {
            catalogs,
            _folder: folder,
        })
    }
}

impl Temporary {
    pub fn catalog(&self) -> Option<&Arc<Catalog>> {
        self.warehouse.get()?.catalogs.get(NAME).ok()
    }

    /// The tables that the transaction sees.
    pub fn names(&self, staging: &Staging) -> BTreeSet<String> {
        let mut names = self.committed.lock().clone();
        for (name, exists) in staging.temporary_tables() {
            match exists {
                true => names.insert(name),
                false => names.remove(&name),
            };
        }
        names
    }

    /// Called after a commit that has changed the catalog.
    pub async fn refresh(&self) -> Result<()> {
        if let Some(catalog) = self.catalog() {
            let names = catalog.tables(NAME).await?;
            *self.committed.lock() = names.into_iter().collect();
        }
        Ok(())
    }

    async fn drop_all(&self) -> Result<()> {
        if let Some(Warehouse { catalogs, .. }) = self.warehouse.get()
            && !self.committed.lock().is_empty()
        {
            let catalog = catalogs.get(NAME)?;
            catalog.drop_schema(NAME, true, catalogs).await?;
            catalog.create_schema(NAME, None).await?;
            self.committed.lock().clear();
        }
        Ok(())
    }
}

impl Request {
    /// As in Postgres, a temporary table hides another of its name.
    pub(crate) fn as_temporary(&self, name: &TableReference) -> Option<TableName> {
        let is_temporary = match name {
            TableReference::Bare { table } if table.as_ref() == UPLOADED_TABLE => {
                self.upload.get().is_some()
            }
            TableReference::Bare { table } => self.temporary_names.contains(table.as_ref()),
            TableReference::Partial { schema, .. } => self.is_temporary_schema(schema),
            TableReference::Full { .. } => false,
        };
        is_temporary.then(|| TableName::new(NAME, NAME, name.table()))
    }

    /// Those among which the table's catalog is.
    pub(crate) fn catalogs_of(&self, name: &TableName) -> &Catalogs {
        match self.session.temporary.warehouse.get() {
            Some(warehouse) if name.catalog == NAME => &warehouse.catalogs,
            _ => self.catalogs(),
        }
    }

    pub(crate) fn is_temporary_schema(&self, schema: &str) -> bool {
        schema == NAME && self.session.temporary.catalog().is_some()
    }

    /// Readies the place of what the statement creates. If a temporary table hides the name of a
    /// new lasting object, this gives the statement with that name's schema.
    pub(crate) async fn placed(&self, statement: &Statement) -> Result<Option<Statement>> {
        let Statement::Ddl(ddl) = statement else {
            return Ok(None);
        };
        let (Ddl::CreateTable(CreateTable { name, .. }) | Ddl::CreateView(CreateView { name, .. })) =
            ddl.as_ref()
        else {
            return Ok(None);
        };
        if name.schema() == Some(NAME) {
            if self.session.client.carries_session {
                bail!(
                    NotSupported,
                    "Temporary tables need a session on the server, which Trino's protocol does \
                     not have"
                );
            }
            if self.temporary_names.len() >= MAX_TABLES {
                bail!(
                    GenericUserError,
                    "A session can have {MAX_TABLES} temporary tables. Drop some"
                );
            }
            let open = || Box::pin(Warehouse::open(&self.session.engine));
            self.session
                .temporary
                .warehouse
                .get_or_try_init(open)
                .await?;
            return Ok(None);
        }
        if self.as_temporary(name).is_none() {
            return Ok(None);
        }
        let mut ddl = Ddl::clone(ddl);
        if let Ddl::CreateTable(CreateTable { name, .. })
        | Ddl::CreateView(CreateView { name, .. }) = &mut ddl
        {
            *name = TableReference::partial(self.variables.schema(), name.table());
        }
        Ok(Some(Statement::Ddl(Arc::new(ddl))))
    }

    /// Gives `command` back as its tag.
    pub(crate) async fn discard_temporary(&self, command: &'static str) -> Result<&'static str> {
        if self.in_transaction() {
            bail!(
                AutocommitWriteConflict,
                "{command} cannot run inside a transaction"
            );
        }
        Box::pin(self.session.temporary.drop_all()).await?;
        Ok(command)
    }

    /// `CREATE TEMPORARY TABLE ... ON COMMIT DROP`
    pub(crate) async fn create_until_commit(&self, ddl: &Arc<Ddl>) -> Result<Response> {
        let (Ddl::CreateTable(create), true) = (ddl.as_ref(), self.in_transaction()) else {
            bail!(
                NotInTransaction,
                "ON COMMIT DROP needs a transaction. Send BEGIN first"
            );
        };
        let name = TableName::new(NAME, NAME, create.name.table());
        let is_new = !self.temporary_names.contains(&name.table);
        let response = Box::pin(self.execute(&Statement::Ddl(Arc::clone(ddl)))).await?;
        if is_new && !self.staging.never_publish(&name) {
            bail!(
                NotSupported,
                "ON COMMIT DROP cannot reuse the name of a table that this transaction has dropped"
            );
        }
        Ok(response)
    }
}
