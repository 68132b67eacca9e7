//! The JSON of Trino's `.trinoSchema` files, as far as Delta tables and views use it.

use std::collections::BTreeMap;

use bytes::Bytes;
use sandbar_common::{Result, TableName, bail};
use serde::Deserialize;
use serde_json::json;

use crate::metastore::{Entry, ForeignEntry, NewEntry, SchemaEntry, TableEntry, View};
use crate::storage::Trust;

const PROVIDER: &str = "spark.sql.sources.provider";
/// Marks an entry whose location came from SQL.
const CONFINED: &str = "sandbar.confined";
/// Trino's file has no place for a schema's location.
const SCHEMA_LOCATION: &str = "sandbar.location";
const OWNER: &str = "sandbar";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SchemaFile {
    pub writer_version: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

impl SchemaFile {
    pub fn encode(writer_version: &str, entry: &SchemaEntry) -> Bytes {
        let location = entry
            .location
            .iter()
            .map(|location| (SCHEMA_LOCATION, location));
        let file = json!({
            "writerVersion": writer_version,
            "ownerName": OWNER,
            "ownerType": "USER",
            "parameters": BTreeMap::from_iter(location),
        });
        format!("{file:#}\n").into()
    }

    pub fn into_entry(mut self) -> SchemaEntry {
        let location = self.parameters.remove(SCHEMA_LOCATION);
        SchemaEntry { location }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TableFile {
    table_type: String,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    #[serde(default)]
    serde_parameters: BTreeMap<String, String>,
    external_location: Option<String>,
    view_original_text: Option<String>,
}

impl TableFile {
    /// With the placeholder columns and format that Spark and Trino record.
    pub fn encode(writer_version: &str, entry: NewEntry) -> Bytes {
        let mut file = match entry {
            NewEntry::Managed(location) | NewEntry::External(location) => json!({
                "owner": OWNER,
                "tableType": "MANAGED_TABLE",
                "dataColumns": [{"name": "col", "type": "array<string>", "properties": {}}],
                "parameters": {"location": location, PROVIDER: "DELTA", CONFINED: "true"},
                "storageFormat": "SEQUENCEFILE",
                "serdeParameters": {"path": location},
            }),
            NewEntry::View(view) => json!({
                "owner": view.owner.as_deref().unwrap_or(OWNER),
                "tableType": "VIRTUAL_VIEW",
                "dataColumns": [{"name": "dummy", "type": "string", "properties": {}}],
                "parameters": {"presto_view": "true", "comment": "Presto View"},
                "serdeParameters": {},
                "viewOriginalText": view.encode(),
                "viewExpandedText": "/* Presto View */",
            }),
        };
        if let NewEntry::External(location) = entry {
            file["tableType"] = json!("EXTERNAL_TABLE");
            file["parameters"]["EXTERNAL"] = json!("TRUE");
            file["externalLocation"] = json!(location);
        }
        file["writerVersion"] = json!(writer_version);
        file["partitionColumns"] = json!([]);
        file["columnStatistics"] = json!({});
        format!("{file:#}\n").into()
    }

    /// `others` is the trust in an entry that Sandbar did not write.
    pub fn into_entry(mut self, name: &TableName, others: Trust) -> Result<Entry> {
        if self.table_type.ends_with("VIEW") {
            let view = self.view_original_text.as_deref().and_then(View::decode);
            return Ok(match view {
                Some(view) => Entry::View(Box::new(view)),
                None => Entry::Foreign(ForeignEntry::View),
            });
        }
        let provider = self.parameters.get(PROVIDER);
        if !provider.is_some_and(|it| it.eq_ignore_ascii_case("delta")) {
            let format = self.parameters.get("table_type").or(provider);
            return Ok(Entry::Foreign(ForeignEntry::Table {
                format: format.map_or("Hive", String::as_str).to_owned(),
                location: self.external_location,
            }));
        }
        let Some(location) = self.serde_parameters.remove("path") else {
            bail!(
                MetastoreError,
                "The entry of '{name}' has no path among its serdeParameters"
            );
        };
        let is_ours = self.parameters.contains_key(CONFINED);
        Ok(Entry::Table(TableEntry {
            location,
            trust: if is_ours { Trust::Confined } else { others },
            is_managed: self.table_type == "MANAGED_TABLE",
        }))
    }
}
