//! `$history` and `$transactions`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, MapArray, MapBuilder, MapFieldNames, StringBuilder,
    StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field};
use sandbar_common::Result;
use serde_json::Value;

use super::commits::CommitColumns;
use crate::delta::history::{CommitInfo, read_actions_as_json};
use crate::delta::schema::{instant_type, json_field};
use crate::delta::table::TableAccess;

#[derive(Debug)]
pub(super) struct History;

impl CommitColumns for History {
    type Row = CommitInfo;
    const MAX_BATCH: usize = 256;

    async fn read(table: &TableAccess, version: u64) -> Result<Option<CommitInfo>> {
        CommitInfo::read(table, version).await
    }

    fn columns(rows: &[CommitInfo]) -> Result<Vec<(Field, ArrayRef)>> {
        let values = |name: &'static str| rows.iter().map(move |row| &row.fields[name]);
        let texts = |name| Arc::new(values(name).map(text).collect::<StringViewArray>());
        let maps = |name| {
            let entries = values(name).map(|value| {
                let entries = value.as_object()?.iter();
                Some(entries.map(|(key, value)| (key, text(value))))
            });
            text_maps(entries).map(Arc::new)
        };
        let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.time));
        let read_versions: Int64Array = values("readVersion").map(Value::as_i64).collect();
        let blind_appends: BooleanArray = values("isBlindAppend").map(Value::as_bool).collect();
        let columns: [(&str, ArrayRef); _] = [
            ("timestamp", Arc::new(times.with_data_type(instant_type()))),
            ("user_id", texts("userId")),
            ("user_name", texts("userName")),
            ("operation", texts("operation")),
            ("operation_parameters", maps("operationParameters")?),
            ("cluster_id", texts("clusterId")),
            ("read_version", Arc::new(read_versions)),
            ("isolation_level", texts("isolationLevel")),
            ("is_blind_append", Arc::new(blind_appends)),
            ("operation_metrics", maps("operationMetrics")?),
        ];
        let field = |name, values: &ArrayRef| Field::new(name, values.data_type().clone(), true);
        Ok(columns
            .map(|(name, values)| (field(name, &values), values))
            .into())
    }
}

/// Spark writes every parameter and metric as a string; others use numbers and objects too.
fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.into()),
        other => Some(other.to_string().into()),
    }
}

/// A column of type `MAP(VARCHAR, VARCHAR)`.
pub(super) fn text_maps<K: AsRef<str>, V: AsRef<str>>(
    maps: impl IntoIterator<Item = Option<impl IntoIterator<Item = (K, Option<V>)>>>,
) -> Result<MapArray> {
    let names = MapFieldNames {
        entry: "entries".into(),
        key: "key".into(),
        value: "value".into(),
    };
    let mut column = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
    for map in maps {
        let is_valid = map.is_some();
        for (key, value) in map.into_iter().flatten() {
            column.keys().append_value(key);
            column.values().append_option(value);
        }
        column.append(is_valid)?;
    }
    Ok(column.finish())
}

#[derive(Debug)]
pub(super) struct Transactions;

impl CommitColumns for Transactions {
    type Row = String;
    /// A row is as large as its commit.
    const MAX_BATCH: usize = 16;

    async fn read(table: &TableAccess, version: u64) -> Result<Option<String>> {
        read_actions_as_json(table, version).await
    }

    fn columns(rows: &[String]) -> Result<Vec<(Field, ArrayRef)>> {
        Ok(vec![(
            json_field("transaction", DataType::Utf8View),
            Arc::new(StringViewArray::from_iter_values(rows)),
        )])
    }
}
