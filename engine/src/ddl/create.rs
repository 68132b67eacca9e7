//! `CREATE TABLE`.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use futures::{FutureExt, TryFutureExt};
use sandbar_catalog::ObjectKind;
use sandbar_catalog::delta::{Operation, TableDefinition, Transaction};
use sandbar_common::{ErrorCode, Result, TableName, bail};
use sandbar_sql_ext::ddl::{CreateTable, IfExists};

use crate::run::{Request, Response};
use crate::write::Change;

const COMMAND: &str = "CREATE TABLE";

impl Request {
    pub(super) async fn create_table(&self, create: &CreateTable) -> Result<Response> {
        let name = self.qualify(&create.name)?;
        let respond = |rows| match create.query {
            Some(_) => Response::Count("SELECT", rows),
            None => Response::Done(COMMAND),
        };
        let existing = self.kind(&name).await?;
        match (existing, create.if_exists) {
            (None, _) | (Some(ObjectKind::Table), IfExists::Replace) => {}
            (Some(_), IfExists::Ignore) => {
                self.finish(self.change(&name, COMMAND)?).await?;
                return Ok(respond(0));
            }
            (Some(ObjectKind::Table), _) => {
                bail!(TableAlreadyExists, "Table '{name}' already exists")
            }
            (Some(ObjectKind::View), _) => {
                bail!(TableAlreadyExists, "View '{name}' already exists")
            }
        }
        let rows = match &create.query {
            Some(query) => Some(self.plan_query(query).await?),
            None => None,
        };
        let columns = rows.as_ref().map(|rows| Arc::clone(&rows.schema));
        let (definition, location) = self.definition(create, columns).await?;

        let mut change = self.change(&name, COMMAND)?;
        if existing.is_some() || change.is_dropped() {
            self.replace_table(&mut change, &name, definition, location)
                .await?;
        } else {
            self.new_table(&mut change, &name, definition, location)
                .await?;
        }
        let mut count = 0;
        if let Some(rows) = rows.filter(|_| create.with_data) {
            let (transaction, write) = (self.open(&mut change).await?, Operation::new("WRITE"));
            count = self.append(transaction, write, rows).await?;
        }
        match self.finish(change).await {
            Err(error)
                if error.code() == ErrorCode::TableAlreadyExists
                    && create.if_exists == IfExists::Ignore =>
            {
                Ok(respond(0))
            }
            finished => finished.map(|()| respond(count)),
        }
    }

    async fn new_table(
        &self,
        change: &mut Change,
        name: &TableName,
        definition: TableDefinition,
        location: Option<String>,
    ) -> Result<()> {
        let catalog = Arc::clone(self.catalog(Some(&name.catalog))?);
        let new = catalog.site_table(name, location.as_deref(), self.catalogs());
        let new = new.await?;
        let author = self.author(&name.catalog)?;
        let transaction = new.table().begin_create(definition, author).await?;
        let engine = Arc::clone(&self.session.engine);
        let publish = move |transaction: Transaction, context: Arc<TaskContext>| {
            async move {
                let commit = transaction.commit(context).map_ok(drop);
                catalog.publish_table(&new, commit, &engine.catalogs).await
            }
            .boxed()
        };
        change.create(transaction, Box::new(publish));
        Ok(())
    }

    /// One more version of the same table, also where the transaction has dropped it.
    async fn replace_table(
        &self,
        change: &mut Change,
        name: &TableName,
        definition: TableDefinition,
        location: Option<String>,
    ) -> Result<()> {
        let catalog = self.catalog(Some(&name.catalog))?;
        if change.is_dropped() {
            if catalog.kind(name).await? != Some(ObjectKind::Table) {
                bail!(
                    AutocommitWriteConflict,
                    "A view cannot become a table in one transaction. COMMIT after the DROP"
                );
            }
            change.clear();
        }
        if let Some(location) = location
            && (change.is_created() || !catalog.has_location(name, &location).await?)
        {
            bail!(
                NotSupported,
                "Table '{name}' can be replaced only where it is. Leave out the location, or \
                 drop the table in a transaction of its own"
            );
        }
        self.open(change).await?.replace(definition).await
    }
}
