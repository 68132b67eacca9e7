//! Unity Catalog. Its general API serves to browse, and its Delta API to create tables and to
//! commit to those that it manages.

mod client;
mod commits;
mod credentials;
mod definition;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryFutureExt;
use sandbar_common::ErrorCode::{AlreadyExists, NotFound};
use sandbar_common::settings::CatalogSettings;
use sandbar_common::{Error, Result, TableName, bail, error};
use serde_json::{Value, json};

use super::service::{Failure, optional, text, texts_by_key};
use super::spark_view::SparkView;
use super::{
    Custody, Entry, ForeignEntry, Handle, Metastore, NewEntry, SchemaEntry, TableEntry, View,
    schema_exists, schema_not_empty, schema_not_found, table_exists, table_not_found,
};
use crate::delta::{AsOf, DeltaTable, ManagingCatalog};
use crate::storage::{Subject, Trust, Vendor, Voucher};
use client::{Client, Request};
use commits::{ManagedTable, StagingTable};
use credentials::UnityVendor;
use definition::Definition;

pub(super) struct Unity {
    client: Arc<Client>,
    vends_credentials: bool,
}

impl Unity {
    pub fn new(settings: &CatalogSettings) -> Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new(settings)?),
            vends_credentials: settings.unity.vended_credentials,
        })
    }

    /// A schema or a table in the general API, unless it has a name that Unity cannot have.
    fn object(&self, kind: &str, names: &[&str]) -> Option<Request> {
        let full_name = format!("{}.{}", self.client.catalog, names.join("."));
        let is_valid = names.iter().all(|name| ensure_valid(name).is_ok());
        is_valid.then(|| self.client.general(&[kind, &full_name]))
    }

    async fn describe(&self, kind: &str, names: &[&str]) -> Result<Option<Value>> {
        let Some(request) = self.object(kind, names) else {
            return Ok(None);
        };
        match optional(self.client.read(request).await)? {
            Some(info) if name_of(&info).is_none() => Err(self.client.json.unexpected("name")),
            info => Ok(info),
        }
    }

    async fn table_info(&self, name: &TableName) -> Result<Option<Value>> {
        self.describe("tables", &[&name.schema, &name.table]).await
    }

    /// Whether the table of this name has `value` as its `field`.
    async fn has(&self, name: &TableName, field: &str, value: &str) -> Result<bool> {
        let found = self.table_info(name).await?.and_then(|it| text(&it[field]));
        Ok(found.is_some_and(|it| it.trim_end_matches('/') == value.trim_end_matches('/')))
    }

    async fn table_id(&self, name: &TableName) -> Result<String> {
        let info = self.table_info(name).await?;
        let info = info.ok_or_else(|| table_not_found(name))?;
        text(&info["table_id"]).ok_or_else(|| self.client.json.unexpected("table with an id"))
    }

    async fn list_tables<T>(
        &self,
        schema: &str,
        convert: impl Fn(&Value) -> Option<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        let request = self.client.general(&["tables"]);
        let request = request.with("catalog_name", &self.client.catalog);
        let request = request.with("schema_name", schema);
        let tables = self.client.list(request, "tables", convert).await;
        optional(tables).map(Option::unwrap_or_default)
    }

    fn entry_of(&self, name: TableName, info: &Value) -> Entry {
        let (properties, location) = (&info["properties"], text(&info["storage_location"]));
        let table_type = info["table_type"].as_str().unwrap_or_default();
        match table_type {
            "VIEW" => return self.view_of(&name.catalog, info),
            _ if table_type.ends_with("VIEW") => {
                let kind = table_type.to_lowercase().replace('_', " ");
                return Entry::Foreign(ForeignEntry::View(format!("a {kind}")));
            }
            "MANAGED" | "EXTERNAL" if info["data_source_format"] == "DELTA" => {}
            _ => {
                let format = text(&info["data_source_format"]).filter(|it| it != "DELTA");
                let format = format.unwrap_or_else(|| table_type.to_owned());
                return Entry::Foreign(ForeignEntry::Table { format, location });
            }
        }
        let Some((location, id)) = location.zip(text(&info["table_id"])) else {
            return Entry::Foreign(ForeignEntry::WithoutLocation);
        };
        let required_properties = commits::required_properties(properties, &id);
        Entry::Table(TableEntry {
            trust: Trust::OwnFolder,
            is_managed: table_type == "MANAGED",
            handle: Some(Handle {
                name,
                id,
                location: location.clone(),
                required_properties,
            }),
            location,
        })
    }

    fn view_of(&self, catalog: &str, info: &Value) -> Entry {
        let mut columns = Vec::from_iter(info["columns"].as_array().into_iter().flatten());
        columns.sort_by_key(|column| column["position"].as_i64());
        let field = |column: &Value| {
            let field = column["type_json"].as_str().unwrap_or_default();
            let field: Value = serde_json::from_str(field).unwrap_or_default();
            let metadata = json!({"comment": column["comment"]});
            json!({"name": column["name"], "type": field["type"], "metadata": metadata})
        };
        let view = SparkView {
            sql: info["view_definition"].as_str().unwrap_or_default(),
            properties: &texts_by_key(&info["properties"]),
            fields: columns.into_iter().map(field).collect(),
            comment: info["comment"].as_str(),
        };
        view.into_entry(catalog, &[&self.client.catalog.to_lowercase()])
    }

    fn vendor(&self, subject: Subject, location: &str) -> Option<Arc<dyn Vendor>> {
        let location = location.to_owned();
        self.vendor_of(Voucher { subject, location })
    }

    /// `missing` and `taken` are our words for Unity's two usual refusals.
    async fn change<F>(
        &self,
        request: Request,
        (missing, taken): (Error, Error),
        is_done: impl Fn() -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        let reword = |failure: Failure| {
            let failure = failure.reworded(NotFound, || missing.clone());
            failure.reworded(AlreadyExists, || taken.clone())
        };
        let send = || self.client.send(&request).map_ok(drop).map_err(reword);
        self.client.retries.change(send, is_done).await
    }
}

fn name_of(info: &Value) -> Option<String> {
    info["name"].as_str().map(str::to_lowercase)
}

fn ensure_valid(name: &str) -> Result<()> {
    if name.is_empty() || name.contains(|c: char| c.is_control() || "./ ".contains(c)) {
        bail!(
            InvalidArguments,
            "Invalid name '{name}': in Unity Catalog it cannot hold a dot, a slash or a space"
        );
    }
    Ok(())
}

fn no_views() -> Error {
    error!(
        NotSupported,
        "Unity Catalog holds views in Spark's SQL, which Sandbar does not write. Create the view \
         in a catalog with another metastore"
    )
}

#[async_trait]
impl Metastore for Unity {
    async fn schemas(&self) -> Result<BTreeSet<String>> {
        let request = self.client.general(&["schemas"]);
        let request = request.with("catalog_name", &self.client.catalog);
        let names = self.client.list(request, "schemas", name_of).await?;
        Ok(names.into_iter().collect())
    }

    async fn schema(&self, schema: &str) -> Result<Option<SchemaEntry>> {
        let info = self.describe("schemas", &[schema]).await?;
        Ok(info.map(|info| SchemaEntry {
            location: text(&info["storage_root"]),
        }))
    }

    async fn create_schema(&self, schema: &str, entry: SchemaEntry) -> Result<()> {
        ensure_valid(schema)?;
        let catalog = &self.client.catalog;
        let mut body = json!({"name": schema, "catalog_name": catalog});
        if let Some(location) = entry.location {
            body["storage_root"] = json!(location);
        }
        let request = self.client.general(&["schemas"]).post(body);
        let missing = error!(MetastoreError, "Unity Catalog has no catalog '{catalog}'");
        let is_done = || self.schema(schema).map_ok(|found| found.is_some());
        self.change(request, (missing, schema_exists(schema)), is_done)
            .await
    }

    async fn drop_schema(&self, schema: &str) -> Result<()> {
        let request = self.object("schemas", &[schema]);
        let request = request.ok_or_else(|| schema_not_found(schema))?;
        if !self.tables(schema).await?.is_empty() {
            return Err(schema_not_empty(schema));
        }
        let refusals = (schema_not_found(schema), schema_not_empty(schema));
        let is_done = || self.schema(schema).map_ok(|found| found.is_none());
        self.change(request.delete(), refusals, is_done).await
    }

    async fn tables(&self, schema: &str) -> Result<BTreeSet<String>> {
        let names = self.list_tables(schema, name_of).await?;
        Ok(names.into_iter().collect())
    }

    async fn entry(&self, name: &TableName) -> Result<Option<Entry>> {
        let info = self.table_info(name).await?;
        Ok(info.map(|info| self.entry_of(name.clone(), &info)))
    }

    async fn entries(&self, catalog: &str, schema: &str) -> Result<Vec<(String, Result<Entry>)>> {
        let entry = |info: &Value| {
            let table = name_of(info)?;
            let entry = self.entry_of(TableName::new(catalog, schema, &table), info);
            Some((table, Ok(entry)))
        };
        let mut entries = self.list_tables(schema, entry).await?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn custody(&self, table: &Handle) -> Custody {
        let (name, id) = (table.name.clone(), table.id.clone());
        let Some(required_properties) = table.required_properties.clone() else {
            return Custody {
                credentials: self.vendor(Subject::Table(id), &table.location),
                commits: None,
            };
        };
        let subject = Subject::CatalogManagedTable {
            schema: name.schema.clone(),
            table: name.table.clone(),
        };
        Custody {
            credentials: self.vendor(subject, &table.location),
            commits: Some(Arc::new(ManagedTable {
                client: self.client.clone(),
                name,
                id,
                required_properties,
            })),
        }
    }

    fn credentials_for(&self, location: &str) -> Option<Arc<dyn Vendor>> {
        self.vendor(Subject::Location, location)
    }

    fn vendor_of(&self, voucher: Voucher) -> Option<Arc<dyn Vendor>> {
        let client = self.client.clone();
        let vendor: Arc<dyn Vendor> = Arc::new(UnityVendor { client, voucher });
        self.vends_credentials.then_some(vendor)
    }

    fn owns_folders(&self) -> bool {
        true
    }

    async fn allot(&self, name: &TableName) -> Result<Option<(String, Custody)>> {
        ensure_valid(&name.table)?;
        let request = self.client.in_schema(&name.schema, &["staging-tables"]);
        let request = request.await?.post(json!({"name": name.table}));
        // A second attempt gets a folder of its own, and nothing is ever written to the first.
        let reply = match self.client.read(request).await {
            Err(error) if error.code() == AlreadyExists => return Err(table_exists(name)),
            reply => optional(reply)?.ok_or_else(|| schema_not_found(&name.schema))?,
        };
        let Some((id, location)) = text(&reply["table-id"]).zip(text(&reply["location"])) else {
            return Err(self.client.json.unexpected("staging table"));
        };
        let commits: Arc<dyn ManagingCatalog> = Arc::new(StagingTable::new(&reply, &id));
        let custody = Custody {
            credentials: self.vendor(Subject::StagingTable(id), &location),
            commits: Some(commits),
        };
        Ok(Some((location, custody)))
    }

    async fn create_from_log(
        &self,
        name: &TableName,
        entry: NewEntry<'_>,
        table: &Arc<DeltaTable>,
    ) -> Result<()> {
        ensure_valid(&name.table)?;
        let (table_type, location) = match entry {
            NewEntry::Managed(location) => ("MANAGED", location),
            NewEntry::External(location) => ("EXTERNAL", location),
            NewEntry::View(_) => return Err(no_views()),
        };
        let snapshot = table.snapshot(AsOf::Latest).await?;
        let (actions, timestamp) = snapshot.definition_actions().await?;
        let mut body = Definition(&actions).for_create()?;
        body["name"] = json!(name.table);
        body["table-type"] = json!(table_type);
        body["location"] = json!(location);
        body["last-commit-timestamp-ms"] = json!(timestamp);
        let request = self.client.in_schema(&name.schema, &["tables"]).await?;
        let refusals = (schema_not_found(&name.schema), table_exists(name));
        let is_done = || self.has(name, "storage_location", location);
        self.change(request.post(body), refusals, is_done).await
    }

    /// A table comes with its log, so this is a view.
    async fn create(&self, _: &TableName, _: NewEntry<'_>) -> Result<()> {
        Err(no_views())
    }

    async fn replace_view(&self, _: &TableName, _: &View) -> Result<()> {
        Err(no_views())
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        ensure_valid(&to.table)?;
        if from.schema != to.schema {
            bail!(
                NotSupported,
                "Unity Catalog cannot move a table to another schema"
            );
        }
        let id = self.table_id(from).await?;
        let request = self.client.in_table(from, &["rename"]).await?;
        let request = request.post(json!({"new-name": to.table}));
        let refusals = (table_not_found(from), table_exists(to));
        let is_done = || self.has(to, "table_id", &id);
        self.change(request, refusals, is_done).await
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let id = self.table_id(name).await?;
        let request = self.object("tables", &[&name.schema, &name.table]);
        let request = request.ok_or_else(|| table_not_found(name))?;
        let refusals = (table_not_found(name), table_exists(name));
        let is_done = || self.has(name, "table_id", &id).map_ok(|is_there| !is_there);
        self.change(request.delete(), refusals, is_done).await
    }
}
