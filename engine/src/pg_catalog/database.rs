//! One catalog as one statement sees it. Each part is read when it is first needed, and only once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Weak};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sandbar_catalog::{Catalog, ObjectKind, View};
use sandbar_common::{Error, ErrorCode, Result, TableName};
use tokio::sync::OnceCell;

use super::PG_CATALOG;
use super::definition::Definition;
use super::details::{Details, size};
use super::oids::{self, Range};
use crate::Session;
use crate::access::Rights;
use crate::pipeline::Pipeline;
use crate::run::Request;
use crate::run::information_schema::{self, CONCURRENT_LOOKUPS, each};
use crate::run::listing::Listing;
use crate::session::Variables;
use crate::temporary;

pub(super) struct Database {
    /// `None` in a session without a catalog.
    listing: Option<Listing>,
    /// If the session has made a temporary table, those that it has now.
    temporary: Option<(Listing, BTreeSet<String>)>,
    pub rights: Rights,
    pub variables: Arc<Variables>,
    pub pipeline: Arc<Pipeline>,
    pub context: Arc<sandbar_sql_ext::Session>,
    /// A plan that outlives its session must not keep it open.
    pub session: Weak<Session>,
    pub pid: i32,
    pub(super) namespaces: OnceCell<Vec<Namespace>>,
    pub(super) relations: OnceCell<Relations>,
    entries: Known<Entry>,
    details: Known<Details>,
    sizes: Known<i64>,
}

/// What has been read of each table. `None` is that of a broken one.
type Known<T> = Mutex<HashMap<TableName, Option<Arc<T>>>>;

pub(super) struct Namespace {
    pub oid: i64,
    pub name: String,
}

/// A table or a view.
#[derive(Clone)]
pub(super) struct Relation {
    /// The OIDs are 0 in `information_schema`, which does not have to list every schema.
    pub oid: i64,
    pub namespace: i64,
    pub name: TableName,
}

#[derive(Default)]
pub(super) struct Relations {
    pub all: Vec<Relation>,
    by_oid: HashMap<i64, usize>,
    by_name: HashMap<(String, String), usize>,
}

/// What the metastore says of a relation.
#[derive(Default)]
pub(super) struct Entry {
    pub is_view: bool,
    /// Unless it is in a dialect that we cannot read.
    pub view: Option<View>,
}

impl Relation {
    pub fn is_temporary(&self) -> bool {
        self.name.catalog == temporary::NAME
    }

    /// Whether it is in one of the schemas that describe the others.
    pub fn is_own(&self) -> bool {
        [PG_CATALOG, information_schema::NAME].contains(&self.name.schema.as_str())
    }
}

impl Relations {
    pub fn by_oid(&self, oid: i64) -> Option<&Relation> {
        self.by_oid.get(&oid).map(|at| &self.all[*at])
    }

    pub fn by_name(&self, schema: &str, table: &str) -> Option<&Relation> {
        let at = self.by_name.get(&(schema.to_owned(), table.to_owned()))?;
        Some(&self.all[*at])
    }
}

impl Database {
    pub fn new(request: &Request, catalog: Option<&Arc<Catalog>>) -> Self {
        Self {
            listing: catalog.map(|catalog| Listing::new(request, catalog)),
            temporary: (request.session.temporary.catalog())
                .map(|own| (Listing::new(request, own), request.temporary_names.clone())),
            rights: request.rights(),
            variables: Arc::clone(&request.variables),
            pipeline: Arc::clone(&request.pipeline),
            context: Arc::clone(&request.context),
            session: Arc::downgrade(&request.session),
            pid: request.session.client.pid,
            namespaces: OnceCell::new(),
            relations: OnceCell::new(),
            entries: Known::default(),
            details: Known::default(),
            sizes: Known::default(),
        }
    }

    pub fn name(&self) -> &str {
        self.listing.as_ref().map_or("", |it| it.catalog.name())
    }

    /// The names of all catalogs that the user may see.
    pub fn catalogs(&self) -> Vec<String> {
        let session = self.session.upgrade();
        let all = session.iter().flat_map(|it| it.engine.catalogs.iter());
        let seen = all.filter(|it| self.rights.sees_catalog(it.name()));
        seen.map(|it| it.name().to_owned()).collect()
    }

    /// The schemas of `SHOW SCHEMAS`.
    pub async fn schemas(&self) -> Result<Vec<String>> {
        match &self.listing {
            Some(listing) => listing.schemas().await,
            None => Ok(Vec::new()),
        }
    }

    /// The relations in these schemas, without OIDs.
    pub async fn listed(&self, schemas: &[String]) -> Result<Vec<Relation>> {
        let Some(listing) = &self.listing else {
            return Ok(Vec::new());
        };
        let list = async |schema| match self.tables(listing, schema).await {
            // It was dropped since it was listed.
            Err(error) if error.code() == ErrorCode::SchemaNotFound => Ok(Vec::new()),
            listed => listed,
        };
        let lists = Vec::from_iter(schemas.iter().map(String::as_str).map(list));
        let lists = stream::iter(lists).buffered(CONCURRENT_LOOKUPS);
        let lists: Vec<_> = lists.try_collect().await?;
        let named = schemas
            .iter()
            .zip(&lists)
            .flat_map(|(schema, tables)| tables.iter().map(|table| self.relation(schema, table)));
        Ok(named.collect())
    }

    async fn tables(&self, listing: &Listing, schema: &str) -> Result<Vec<String>> {
        match &self.temporary {
            Some((_, names)) if schema == temporary::NAME => Ok(names.iter().cloned().collect()),
            _ => listing.tables(schema).await,
        }
    }

    fn listing_of(&self, name: &TableName) -> Option<&Listing> {
        match &self.temporary {
            Some((listing, _)) if name.catalog == temporary::NAME => Some(listing),
            _ => self.listing.as_ref(),
        }
    }

    pub fn relation(&self, schema: &str, table: &str) -> Relation {
        let catalog = match &self.temporary {
            Some(_) if schema == temporary::NAME => temporary::NAME,
            _ => self.name(),
        };
        Relation {
            oid: 0,
            namespace: 0,
            name: TableName::new(catalog, schema, table),
        }
    }

    /// `pg_catalog` comes first.
    pub async fn namespaces(&self) -> Result<&[Namespace]> {
        let list = || async {
            let (oid, name) = (oids::PG_CATALOG, PG_CATALOG.to_owned());
            let (mut all, mut taken) = (vec![Namespace { oid, name }], HashSet::new());
            for name in self.schemas().await? {
                if ![PG_CATALOG, temporary::NAME].contains(&name.as_str()) {
                    let oid = Range::Schema.free_oid(&[&name], &mut taken);
                    all.push(Namespace { oid, name });
                }
            }
            all.extend(self.temporary.as_ref().map(|_| Namespace {
                oid: oids::TEMPORARY,
                name: temporary::NAME.to_owned(),
            }));
            Ok::<_, Error>(all)
        };
        Ok(self.namespaces.get_or_try_init(list).await?)
    }

    pub async fn relations(&self) -> Result<&Relations> {
        self.relations
            .get_or_try_init(|| self.list_relations())
            .await
    }

    async fn list_relations(&self) -> Result<Relations> {
        let namespaces = &self.namespaces().await?[1..];
        let schemas = Vec::from_iter(namespaces.iter().map(|it| it.name.clone()));
        let mut all = Vec::from_iter(Definition::all(PG_CATALOG).map(|own| Relation {
            oid: own.oid,
            namespace: oids::PG_CATALOG,
            ..self.relation(PG_CATALOG, own.name)
        }));
        let listed = self.listed(&schemas).await?;
        let namespaces: HashMap<_, _> = namespaces.iter().map(|it| (&it.name, it.oid)).collect();
        let mut taken = HashSet::new();
        for Relation { name, .. } in listed {
            all.push(Relation {
                oid: Range::Relation.free_oid(&[&name.schema, &name.table], &mut taken),
                namespace: namespaces.get(&name.schema).copied().unwrap_or_default(),
                name,
            });
        }
        let key = |it: &Relation| (it.name.schema.clone(), it.name.table.clone());
        Ok(Relations {
            by_oid: all.iter().map(|it| it.oid).zip(0..).collect(),
            by_name: all.iter().map(key).zip(0..).collect(),
            all,
        })
    }

    /// Asks the metastore, and opens no log.
    pub async fn read_entries(&self, relations: &[&Relation]) -> Result<()> {
        let Some(listing) = &self.listing else {
            return Ok(());
        };
        let stored = relations
            .iter()
            .filter(|it| !it.is_own() && !it.is_temporary());
        let names = unknown(&self.entries, stored);
        let read = async |name: TableName| {
            let is_view = listing.kind(name.clone()).await? == Some(ObjectKind::View);
            let view = match is_view {
                true => listing.view(name).await?,
                false => None,
            };
            Ok(Entry { is_view, view })
        };
        let entries = each(names.iter().cloned().map(read).collect()).await?;
        remember(&self.entries, names, entries);
        Ok(())
    }

    /// Opens the logs.
    pub async fn read_details(&self, relations: &[&Relation]) -> Result<()> {
        let names = unknown(&self.details, relations.iter());
        let read = |name| Details::read(self, self.listing_of(name), name);
        let details = each(names.iter().map(read).collect()).await?;
        remember(&self.details, names, details);
        Ok(())
    }

    pub async fn read_sizes(&self, relations: &[&Relation]) -> Result<()> {
        let allowed = relations
            .iter()
            .filter(|it| self.rights.reads_whole(&it.name));
        let names = unknown(&self.sizes, allowed.filter(|it| !it.is_own()));
        let read = |name| size(self.listing_of(name), &self.pipeline, name);
        let sizes = each(names.iter().map(read).collect()).await?;
        remember(&self.sizes, names, sizes);
        Ok(())
    }

    /// How many logs [`Self::read_details`] would open.
    pub fn count_unread(&self, relations: &[&Relation]) -> usize {
        unknown(&self.details, relations.iter().filter(|it| !it.is_own())).len()
    }

    /// Whatever is not known to be a view is a table.
    pub fn entry(&self, relation: &Relation) -> Arc<Entry> {
        recall(&self.entries, relation).unwrap_or_default()
    }

    pub fn details(&self, relation: &Relation) -> Option<Arc<Details>> {
        recall(&self.details, relation)
    }

    pub fn size(&self, relation: &Relation) -> Option<i64> {
        recall(&self.sizes, relation).map(|size| *size)
    }

    /// The text of a constraint in a log that has been read.
    pub fn constraint(&self, oid: i64) -> Option<String> {
        let details = self.details.lock();
        let mut checks = details.values().flatten().flat_map(|it| &it.checks);
        checks
            .find(|check| check.oid == oid)
            .map(|it| it.sql.clone())
    }
}

fn unknown<'r, T>(
    known: &Known<T>,
    relations: impl Iterator<Item = &'r &'r Relation>,
) -> Vec<TableName> {
    let (known, mut seen) = (known.lock(), HashSet::new());
    let names = relations.map(|relation| &relation.name);
    let names = names.filter(|name| !known.contains_key(name) && seen.insert(*name));
    names.cloned().collect()
}

fn remember<T>(known: &Known<T>, names: Vec<TableName>, values: Vec<Option<T>>) {
    let values = values.into_iter().map(|value| value.map(Arc::new));
    known.lock().extend(names.into_iter().zip(values));
}

fn recall<T>(known: &Known<T>, relation: &Relation) -> Option<Arc<T>> {
    known.lock().get(&relation.name).cloned().flatten()
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
