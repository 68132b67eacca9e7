//! The JSON of Trino's `.trinoSchema` files, as far as Delta tables use it.

use std::collections::BTreeMap;

use bytes::Bytes;
use sandbar_common::{Result, TableName, bail};
use serde::Deserialize;
use serde_json::json;

use crate::metastore::{SchemaEntry, TableEntry};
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
}

impl TableFile {
    /// An external table, with the placeholder column and format that Spark and Trino record.
    pub fn encode(writer_version: &str, location: &str) -> Bytes {
        let file = json!({
            "writerVersion": writer_version,
            "owner": OWNER,
            "tableType": "EXTERNAL_TABLE",
            "dataColumns": [{"name": "col", "type": "array<string>", "properties": {}}],
            "partitionColumns": [],
            "parameters": {
                "EXTERNAL": "TRUE",
                "location": location,
                PROVIDER: "DELTA",
                CONFINED: "true",
            },
            "storageFormat": "SEQUENCEFILE",
            "serdeParameters": {"path": location},
            "externalLocation": location,
            "columnStatistics": {},
        });
        format!("{file:#}\n").into()
    }

    /// `others` is the trust in an entry that Sandbar did not write.
    pub fn into_entry(mut self, name: &TableName, others: Trust) -> Result<TableEntry> {
        if self.table_type.ends_with("VIEW") {
            bail!(
                UnsupportedTableType,
                "'{name}' is a view, and views are not supported"
            );
        }
        if !self
            .parameters
            .get(PROVIDER)
            .is_some_and(|it| it.eq_ignore_ascii_case("delta"))
        {
            let format = self
                .parameters
                .get("table_type")
                .or(self.parameters.get(PROVIDER));
            let format = format.map_or("Hive", String::as_str);
            bail!(
                UnsupportedTableType,
                "'{name}' is not a Delta Lake table: its format is {format}"
            );
        }
        let Some(location) = self.serde_parameters.remove("path") else {
            bail!(
                MetastoreError,
                "The entry of '{name}' has no path among its serdeParameters"
            );
        };
        let is_ours = self.parameters.contains_key(CONFINED);
        Ok(TableEntry {
            location,
            trust: if is_ours { Trust::Confined } else { others },
            is_managed: self.table_type == "MANAGED_TABLE",
        })
    }
}
