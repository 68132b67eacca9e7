//! The text of `SHOW CREATE`, laid out as Trino does.

use datafusion::arrow::datatypes::Field;
use sandbar_catalog::delta::Snapshot;
use sandbar_common::TableName;
use sandbar_common::names::{field_type_name, quote_identifier, quote_string};

pub(super) fn schema(catalog: &str, schema: &str, location: Option<&str>) -> String {
    let name = format!("{}.{}", quote_identifier(catalog), quote_identifier(schema));
    match location {
        Some(location) => {
            let location = format!("location = {}", quote_string(location));
            format!("CREATE SCHEMA {name}\nWITH {}", block([location]))
        }
        None => format!("CREATE SCHEMA {name}"),
    }
}

pub(super) fn table(name: &TableName, snapshot: &Snapshot) -> String {
    let columns = block(snapshot.schema().fields().iter().map(|field| column(field)));
    let comment = snapshot
        .comment()
        .map(|text| format!("\nCOMMENT {}", quote_string(text)));
    let comment = comment.unwrap_or_default();
    format!(
        "CREATE TABLE {name} {columns}{comment}\nWITH {}",
        block(properties(snapshot))
    )
}

pub(super) fn comment(field: &Field) -> Option<&str> {
    field.metadata().get("comment").map(String::as_str)
}

fn column(field: &Field) -> String {
    let mut text = format!(
        "{} {}",
        quote_identifier(field.name()),
        field_type_name(field)
    );
    if !field.is_nullable() {
        text += " NOT NULL";
    }
    if let Some(comment) = comment(field) {
        text += &format!(" COMMENT {}", quote_string(comment));
    }
    text
}

/// The table properties that Trino has names for, in its order.
fn properties(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let setting = |key| snapshot.configuration().get(key);
    let flag = |key| setting(key).map(|value| value.eq_ignore_ascii_case("true").to_string());
    let interval = setting("delta.checkpointInterval").and_then(|text| text.parse::<u64>().ok());
    let mapping = setting("delta.columnMapping.mode").map(|mode| mode.to_uppercase());
    let location = snapshot.location().as_str().trim_end_matches('/');
    let partitions: Vec<_> = snapshot
        .partition_columns()
        .iter()
        .map(|c| quote_string(c))
        .collect();
    let properties = [
        (
            "change_data_feed_enabled",
            flag("delta.enableChangeDataFeed"),
        ),
        (
            "checkpoint_interval",
            interval.map(|commits| commits.to_string()),
        ),
        (
            "column_mapping_mode",
            mapping
                .filter(|mode| mode != "NONE")
                .map(|m| quote_string(&m)),
        ),
        (
            "deletion_vectors_enabled",
            flag("delta.enableDeletionVectors"),
        ),
        ("location", Some(quote_string(location))),
        (
            "partitioned_by",
            (!partitions.is_empty()).then(|| format!("ARRAY[{}]", partitions.join(","))),
        ),
    ];
    properties
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} = {}", value?)))
}

fn block(items: impl IntoIterator<Item = String>) -> String {
    format!(
        "(\n   {}\n)",
        items.into_iter().collect::<Vec<_>>().join(",\n   ")
    )
}
