//! The keys for writing tables, and the session properties that override some of them.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::value::{DataSize, Value};
use crate::{Result, bail, error};

choices! {
    pub enum Codec {
        None = "NONE",
        Snappy = "SNAPPY",
        Lz4 = "LZ4",
        Zstd = "ZSTD",
        Gzip = "GZIP",
    }
}

choices! {
    pub enum CannedAcl {
        None = "NONE",
        Private = "PRIVATE",
        PublicRead = "PUBLIC_READ",
        PublicReadWrite = "PUBLIC_READ_WRITE",
        AuthenticatedRead = "AUTHENTICATED_READ",
        BucketOwnerRead = "BUCKET_OWNER_READ",
        BucketOwnerFullControl = "BUCKET_OWNER_FULL_CONTROL",
    }
}

settings! {
    /// How tables are written.
    pub struct WriteSettings {
        /// `NONE`, `SNAPPY`, `LZ4`, `ZSTD` or `GZIP`.
        codec: Codec = "delta.compression-codec", default "ZSTD";
        /// Size at which a data file is closed and the next begun.
        target_file_size: DataSize = "delta.target-max-file-size", default "1GB";
        /// Files that a writer keeps open. Further partitions wait in a temporary file.
        open_partitions: NonZeroUsize = "delta.max-partitions-per-writer", default "100";
        /// Commits between checkpoints, unless the table says otherwise.
        checkpoint_interval: NonZeroUsize =
            "delta.default-checkpoint-writing-interval", default "10";
        /// Whether checkpoints may carry statistics as structs.
        checkpoint_statistics: bool =
            "delta.checkpoint-row-statistics-writing.enabled", default "true";
        /// Whether new tables get deletion vectors.
        deletion_vectors: bool = "delta.deletion-vectors-enabled", default "false";
        /// Whether a new table's folder gets a random suffix.
        unique_location: bool = "delta.unique-table-location", default "true";
        /// Shortest duration that vacuum may retain.
        vacuum_min_retention: Duration = "delta.vacuum.min-retention", default "7d";
        /// Commit even on a store that cannot detect a rival. Safe only with a single writer.
        non_concurrent_writes: bool = "delta.enable-non-concurrent-writes", default "false";
        /// `false` for an S3 store that rejects conditional requests. It needs the key above.
        conditional_writes: bool =
            "delta.s3.transaction-log-conditional-writes.enabled" | "s3.exclusive-create",
            default "true";
        /// Size at which a row group ends. It also ends at 1,048,576 rows.
        row_group_size: DataSize =
            "parquet.writer.row-group-size" | "parquet.writer.block-size", default "128MB";
        /// Size of a page.
        page_size: DataSize = "parquet.writer.page-size", default "1MB";
        /// Number of rows in a page.
        page_values: NonZeroUsize = "parquet.writer.page-value-count", default "60000";
        /// Size of a part of an upload. S3 needs at least 5MB.
        part_size: DataSize =
            "s3.streaming.part-size" | "hive.s3.streaming.part-size", default "16MB";
        /// With any value but `NONE`, writes to S3 are refused: uploads carry no ACL.
        canned_acl: CannedAcl = "s3.canned-acl" | "hive.s3.upload-acl-type", default "NONE";
    }
}

/// A setting that `SET SESSION <catalog>.<name>` overrides.
pub struct SessionProperty {
    pub name: &'static str,
    pub type_name: &'static str,
    pub description: &'static str,
    get: fn(&WriteSettings) -> String,
    set: fn(&mut WriteSettings, &str) -> Result<(), String>,
}

macro_rules! session_property {
    ($name:literal, $type_name:literal, $field:ident, $show:expr, $description:literal) => {
        SessionProperty {
            name: $name,
            type_name: $type_name,
            description: $description,
            get: |settings| $show(settings.$field),
            set: |settings, text| Value::parse(text).map(|value| settings.$field = value),
        }
    };
}

impl WriteSettings {
    pub const SESSION_PROPERTIES: &[SessionProperty] = &[
        session_property!(
            "compression_codec",
            "varchar",
            codec,
            codec_text,
            "The codec of new data files"
        ),
        session_property!(
            "parquet_writer_page_size",
            "varchar",
            page_size,
            size_text,
            "The size of a Parquet page"
        ),
        session_property!(
            "parquet_writer_page_value_count",
            "integer",
            page_values,
            count_text,
            "The number of rows in a Parquet page"
        ),
        session_property!(
            "parquet_writer_row_group_size",
            "varchar",
            row_group_size,
            size_text,
            "The size at which a Parquet row group ends"
        ),
        session_property!(
            "target_max_file_size",
            "varchar",
            target_file_size,
            size_text,
            "The size at which a data file is closed"
        ),
        session_property!(
            "vacuum_min_retention",
            "varchar",
            vacuum_min_retention,
            duration_text,
            "The shortest duration that vacuum may retain"
        ),
    ];

    pub fn session_value(&self, name: &str) -> Option<String> {
        session_property(name).map(|property| (property.get)(self))
    }

    pub fn set_session_value(&mut self, name: &str, text: &str) -> Result<()> {
        let Some(property) = session_property(name) else {
            bail!(
                InvalidSessionProperty,
                "Session property '{name}' does not exist"
            );
        };
        (property.set)(self, text.trim())
            .map_err(|problem| error!(InvalidSessionProperty, "{name} is invalid: {problem}"))
    }
}

fn session_property(name: &str) -> Option<&'static SessionProperty> {
    let mut all = WriteSettings::SESSION_PROPERTIES.iter();
    all.find(|property| property.name.eq_ignore_ascii_case(name))
}

fn codec_text(codec: Codec) -> String {
    format!("{codec:?}").to_uppercase()
}

fn count_text(count: NonZeroUsize) -> String {
    count.to_string()
}

fn size_text(size: DataSize) -> String {
    let units = [("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10)];
    in_whole_units(size.0.into(), &units, "B")
}

fn duration_text(duration: Duration) -> String {
    let units = [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("s", 1000),
    ];
    in_whole_units(duration.as_millis(), &units, "ms")
}

/// `count` in the first of `units` that divides it.
fn in_whole_units(count: u128, units: &[(&str, u128)], smallest: &str) -> String {
    match units.iter().find(|(_, scale)| count.is_multiple_of(*scale)) {
        Some((unit, scale)) => format!("{}{unit}", count / scale),
        None => format!("{count}{smallest}"),
    }
}
