//! A commit's actions, as the log spells them.

use delta_kernel::table_configuration::TableConfiguration;
use sandbar_common::{Error, Result, error};
use serde_json::{Map, Value, json};

use crate::delta::files::{DataFile, RowTracking};
use crate::delta::schema::TableSchema;
use crate::delta::write::partition_of;

pub(super) fn lines(actions: impl IntoIterator<Item = Value>) -> String {
    let mut text = String::new();
    for action in actions {
        text += &action.to_string();
        text.push('\n');
    }
    text
}

/// The protocol and the metadata of `table`, as far as they are not those of `before`.
pub(in crate::delta) fn definition(
    table: &TableConfiguration,
    before: Option<&TableConfiguration>,
) -> Result<Vec<Value>> {
    let mut actions = Vec::new();
    if before.is_none_or(|before| before.protocol() != table.protocol()) {
        actions.push(json!({"protocol": serde_json::to_value(table.protocol()).map_err(failed)?}));
    }
    if before.is_none_or(|before| before.metadata() != table.metadata()) {
        actions.push(json!({"metaData": metadata(table)?}));
    }
    Ok(actions)
}

/// The body of a `metaData` action.
pub(super) fn metadata(table: &TableConfiguration) -> Result<Value> {
    let mut metadata = serde_json::to_value(table.metadata()).map_err(failed)?;
    if let Some(members) = metadata.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    Ok(metadata)
}

fn failed(cause: serde_json::Error) -> Error {
    error!(Internal, "Cannot encode a table's definition: {cause}")
}

pub(super) fn add(file: &DataFile, schema: &TableSchema, changes_rows: bool) -> Value {
    let mut add = describe(file, schema, changes_rows);
    add["modificationTime"] = file.modified_millis.into();
    if !file.statistics.json.is_empty() {
        add["stats"] = Value::from(&*file.statistics.json);
    }
    if let Some(cluster) = &file.cluster {
        add["clusteringProvider"] = cluster.provider.as_str().into();
    }
    json!({"add": add})
}

pub(super) fn remove(file: &DataFile, schema: &TableSchema, changes_rows: bool, now: i64) -> Value {
    let mut remove = describe(file, schema, changes_rows);
    remove["deletionTimestamp"] = now.into();
    remove["extendedFileMetadata"] = true.into();
    json!({"remove": remove})
}

pub(super) fn change_file(file: &DataFile, schema: &TableSchema) -> Value {
    json!({"cdc": describe(file, schema, false)})
}

pub(super) fn app_version(app_id: &str, version: i64, now: i64) -> Value {
    json!({"txn": {"appId": app_id, "version": version, "lastUpdated": now}})
}

/// `action` is the body of an `add` or a `remove`.
pub(super) fn track(action: &mut Value, tracking: RowTracking) {
    action["baseRowId"] = tracking.first_row_id.into();
    action["defaultRowCommitVersion"] = tracking.commit_version.into();
}

fn describe(file: &DataFile, schema: &TableSchema, changes_rows: bool) -> Value {
    let names = schema
        .partition_columns()
        .map(|it| it.physical_name.clone());
    let mut values: Map<String, Value> = names.map(|name| (name, Value::Null)).collect();
    for (name, value) in partition_of(file, schema).iter() {
        values.insert(name.clone(), value.as_str().into());
    }
    let mut action = json!({
        "path": &*file.path,
        "partitionValues": values,
        "size": file.size,
        "dataChange": changes_rows,
    });
    if let Some(vector) = &file.deleted {
        action["deletionVector"] = json!({
            "storageType": vector.storage_type.to_string(),
            "pathOrInlineDv": vector.path_or_inline_dv,
            "sizeInBytes": vector.size_in_bytes,
            "cardinality": vector.cardinality,
        });
        if let Some(offset) = vector.offset {
            action["deletionVector"]["offset"] = offset.into();
        }
    }
    if let Some(tracking) = file.tracking {
        track(&mut action, tracking);
    }
    if let Some(cluster) = &file.cluster {
        action["tags"] = json!(cluster.tags);
    }
    action
}
