//! The table that an ingest writes to, by its name or its location.

use std::sync::Arc;

use sandbar_catalog::Catalog;
use sandbar_catalog::delta::{AsOf, Author, DeltaTable, Snapshot, Transaction};
use sandbar_common::{Result, TableName, bail, error};
use sandbar_sql_ext::parse_table_name;

use crate::Engine;

const EXPIRY: &str = "delta.setTransactionRetentionDuration";

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Name(&'a str),
    /// A path or URL, reached with the storage settings of the default catalog.
    Location(&'a str),
}

pub struct Table {
    pub(super) engine: Arc<Engine>,
    pub(super) author: Author,
    /// For messages.
    pub(super) shown: String,
    source: Source,
    id: String,
}

enum Source {
    Named(Arc<Catalog>, TableName),
    Located(Arc<DeltaTable>),
}

/// A table as it was at one moment.
pub struct Version {
    pub(super) table: Arc<Table>,
    pub(super) snapshot: Arc<Snapshot>,
    delta: Arc<DeltaTable>,
}

impl Table {
    /// The table has to exist. Its history will show `user`.
    pub async fn open(engine: &Arc<Engine>, place: Place<'_>, user: &str) -> Result<Arc<Self>> {
        let catalogs = &engine.catalogs;
        let catalog = |name: Option<&str>| {
            let name = name.or(catalogs.default_catalog()).ok_or_else(|| {
                error!(
                    MissingCatalogName,
                    "There is no default catalog. Name one with --set sql.default-catalog=NAME"
                )
            })?;
            catalogs.get(name).map(Arc::clone)
        };
        let (catalog, shown, source) = match place {
            Place::Location(location) => {
                let catalog = catalog(None)?;
                let table = catalog.table_at(location)?;
                (catalog, location.to_owned(), Source::Located(table))
            }
            Place::Name(text) => {
                let name = parse_table_name(text)?;
                let catalog = catalog(name.catalog())?;
                let schema = name.schema().unwrap_or(catalogs.default_schema());
                let name = TableName::new(catalog.name(), schema, name.table());
                let shown = name.to_string();
                (Arc::clone(&catalog), shown, Source::Named(catalog, name))
            }
        };
        let snapshot = source.resolve().await?.snapshot(AsOf::Latest).await?;
        let table = Arc::new(Self {
            engine: Arc::clone(engine),
            author: Author {
                user: user.to_owned(),
                settings: catalog.write_settings().clone(),
            },
            shown,
            source,
            id: snapshot.table_id().to_owned(),
        });
        table.latest().await?.begin()?;
        Ok(table)
    }

    /// The id in its metadata.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Fails if the application versions that were committed may be gone.
    pub async fn latest(self: &Arc<Self>) -> Result<Version> {
        let (delta, shown) = (self.source.resolve().await?, &self.shown);
        let snapshot = delta.snapshot(AsOf::Latest).await?;
        if snapshot.table_id() != self.id {
            bail!(
                TableNotFound,
                "Another table has taken the place of '{shown}'. Start the ingest again to fill it"
            );
        }
        let mut keys = snapshot.configuration().keys();
        if keys.any(|key| key.eq_ignore_ascii_case(EXPIRY)) {
            bail!(
                NotSupported,
                "Table '{shown}' has the property {EXPIRY}. Its offsets would expire, and messages \
                 would land twice. Unset the property"
            );
        }
        Ok(Version {
            table: Arc::clone(self),
            snapshot,
            delta,
        })
    }
}

impl Source {
    async fn resolve(&self) -> Result<Arc<DeltaTable>> {
        match self {
            Self::Named(catalog, name) => catalog.table(&name.schema, &name.table).await,
            Self::Located(table) => Ok(Arc::clone(table)),
        }
    }
}

impl Version {
    pub fn has_column(&self, name: &str) -> bool {
        self.snapshot.schema().fields().find(name).is_some()
    }

    pub async fn app_version(&self, app_id: &str) -> Result<Option<i64>> {
        self.snapshot.app_version(app_id).await
    }

    /// Its value in the last [`Self::append`] that had it, if that is still in the log.
    pub async fn last_parameter(&self, name: &str) -> Result<Option<String>> {
        self.snapshot.last_parameter(name).await
    }

    pub(super) fn begin(&self) -> Result<Transaction> {
        let author = self.table.author.clone();
        self.delta.begin(Arc::clone(&self.snapshot), author)
    }
}
