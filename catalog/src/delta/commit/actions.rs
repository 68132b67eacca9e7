//! A commit's actions, as the log spells them.

use delta_kernel::table_configuration::TableConfiguration;
use sandbar_common::{Result, error};
use serde_json::{Map, Value, json};

use super::settle::Changes;
use crate::delta::files::DataFile;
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
pub(super) fn definition(
    table: &TableConfiguration,
    before: Option<&TableConfiguration>,
) -> Result<Vec<Value>> {
    let failed = |cause| error!(Internal, "Cannot encode a table's definition: {cause}");
    let mut actions = Vec::new();
    if before.is_none_or(|before| before.protocol() != table.protocol()) {
        actions.push(json!({"protocol": serde_json::to_value(table.protocol()).map_err(failed)?}));
    }
    if before.is_none_or(|before| before.metadata() != table.metadata()) {
        let mut metadata = serde_json::to_value(table.metadata()).map_err(failed)?;
        if let Some(members) = metadata.as_object_mut() {
            members.retain(|_, value| !value.is_null());
        }
        actions.push(json!({"metaData": metadata}));
    }
    Ok(actions)
}

/// A removed file has the partition columns of `before`, which a replaced table has lost.
pub(super) fn files<'a>(
    changes: &'a Changes,
    [before, after]: [&'a TableSchema; 2],
    changes_rows: bool,
    now: i64,
) -> impl Iterator<Item = Value> + 'a {
    let (unmarked, marked) = (changes.marked.iter(), changes.marked.iter());
    let removed = changes.removed.iter().chain(unmarked.map(|(old, _)| old));
    let removes = removed.map(move |file| {
        let mut remove = describe(file, before, changes_rows);
        remove["deletionTimestamp"] = now.into();
        remove["extendedFileMetadata"] = true.into();
        json!({"remove": remove})
    });
    let added = changes.added.iter().chain(marked.map(|(_, new)| new));
    let adds = added.map(move |file| {
        let mut add = describe(file, after, changes_rows);
        add["modificationTime"] = file.modified_millis.into();
        if !file.statistics.json.is_empty() {
            add["stats"] = Value::from(&*file.statistics.json);
        }
        json!({"add": add})
    });
    let change_files = changes.change_files.iter();
    let change_files = change_files.map(move |file| json!({"cdc": describe(file, after, false)}));
    removes.chain(adds).chain(change_files)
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
    action
}
