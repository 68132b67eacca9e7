//! `system.metadata`: catalogs, comments, and the properties that statements accept.

use datafusion::arrow::array::RecordBatch;
use sandbar_common::Result;

use super::provider::Definition;
use super::rows::Rows;
use super::walk::{Listed, Source, Walk};
use crate::run::information_schema::each;

pub(super) const LABELS: [&str; 3] = ["catalog_name", "schema_name", "table_name"];
const PROPERTY_COLUMNS: &str = "catalog_name property_name default_value type description";

pub(super) const TABLES: &[Definition] = &[
    Definition {
        name: "analyze_properties",
        columns: PROPERTY_COLUMNS,
        fill: Some(|walk| Box::pin(async { properties(walk, ANALYZE_PROPERTIES) })),
    },
    Definition {
        name: "catalogs",
        columns: "catalog_name connector_id connector_name",
        fill: Some(|walk| Box::pin(async { catalogs(walk) })),
    },
    Definition {
        name: "column_properties",
        columns: PROPERTY_COLUMNS,
        fill: None,
    },
    Definition {
        name: "materialized_view_properties",
        columns: PROPERTY_COLUMNS,
        fill: None,
    },
    Definition {
        name: "materialized_views",
        columns: "catalog_name schema_name name storage_catalog storage_schema storage_table \
                  freshness last_fresh_time:timestamp comment definition",
        fill: None,
    },
    Definition {
        name: "schema_properties",
        columns: PROPERTY_COLUMNS,
        fill: Some(|walk| Box::pin(async { properties(walk, SCHEMA_PROPERTIES) })),
    },
    Definition {
        name: "table_comments",
        columns: "catalog_name schema_name table_name comment",
        fill: Some(|walk| Box::pin(table_comments(walk))),
    },
    super::health::TABLE,
    Definition {
        name: "table_properties",
        columns: PROPERTY_COLUMNS,
        fill: Some(|walk| Box::pin(async { properties(walk, TABLE_PROPERTIES) })),
    },
];

/// The name, the type, the description and the default, which is empty where a setting gives it.
type Property = [&'static str; 4];

#[rustfmt::skip]
const ANALYZE_PROPERTIES: &[Property] = &[
    ["columns", "array(varchar)", "The columns to analyze", ""],
    ["files_modified_after", "timestamp(6) with time zone", "Leaves out older files", ""],
    ["mode", "varchar", "INCREMENTAL or FULL_REFRESH", "INCREMENTAL"],
];

const SCHEMA_PROPERTIES: &[Property] = &[["location", "varchar", "Where new tables go", ""]];

#[rustfmt::skip]
const TABLE_PROPERTIES: &[Property] = &[
    ["auto_optimize", "boolean", "Whether the server compacts and clusters the table", ""],
    ["auto_vacuum", "boolean", "Whether the server vacuums the table", ""],
    ["change_data_feed_enabled", "boolean", "Whether writes record their changes", ""],
    ["checkpoint_interval", "bigint", "The commits between checkpoints", ""],
    ["clustered_by", "array(varchar)", "The clustering columns", "[]"],
    ["column_mapping_mode", "varchar", "NONE, NAME or ID", "NONE"],
    ["deletion_vectors_enabled", "boolean", "Whether deleted rows are only marked", ""],
    ["extra_properties", "map(varchar, varchar)", "Delta's own properties", ""],
    ["location", "varchar", "The table's folder", ""],
    ["partitioned_by", "array(varchar)", "The partition columns", "[]"],
];

fn catalogs(walk: &Walk) -> Result<RecordBatch> {
    Rows::of(walk.sources)
        .text("catalog_name", Source::name)
        .text("connector_id", Source::name)
        .text("connector_name", |source| match source {
            Source::Delta(_) => "delta_lake",
            Source::System(_) => super::NAME,
        })
        .finish(walk.schema)
}

fn properties(walk: &Walk, properties: &[Property]) -> Result<RecordBatch> {
    let sources = walk.sources.iter();
    let sources = sources.filter(|source| matches!(source, Source::Delta(_)));
    let rows = sources.flat_map(|source| properties.iter().map(move |it| (source, it)));
    Rows::of(&rows.collect::<Vec<_>>())
        .text("catalog_name", |(source, _)| source.name())
        .text("property_name", |(_, [name, ..])| name)
        .text("type", |(_, [_, type_name, ..])| type_name)
        .text("description", |(_, [.., description, _])| description)
        .text("default_value", |(_, [.., default])| default)
        .finish(walk.schema)
}

async fn table_comments(walk: &Walk<'_>) -> Result<RecordBatch> {
    let tables = walk.tables(LABELS).await?;
    let comments = each(tables.iter().map(Listed::comment).collect()).await?;
    Rows::of(&tables.iter().zip(comments).collect::<Vec<_>>())
        .names(LABELS, |(table, _)| &table.name)
        .text_or_null("comment", |(_, comment)| comment.as_ref()?.as_deref())
        .finish(walk.schema)
}
