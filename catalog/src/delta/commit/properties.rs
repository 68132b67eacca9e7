//! The table properties that Delta or we give a meaning, and the values that we accept for them.

use std::collections::HashMap;

use delta_kernel::table_properties::TableProperties;
use sandbar_common::{Result, bail};

use crate::delta::maintenance::{AUTO_COMPACT, AUTO_OPTIMIZE, AUTO_VACUUM};

pub(super) const APPEND_ONLY: &str = "delta.appendOnly";
pub(super) const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
pub(super) const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
pub(super) const CHECKPOINT_POLICY: &str = "delta.checkpointPolicy";
pub(super) const COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
pub(in crate::delta) const COMPRESSION_CODEC: &str = "delta.parquet.compression.codec";
pub(super) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub(super) const ISOLATION_LEVEL: &str = "delta.isolationLevel";
pub(super) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(super) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(in crate::delta) const PROTECTED_VERSION: &str =
    "delta.requireCheckpointProtectionBeforeVersion";
pub(super) const ROW_TRACKING: &str = "delta.enableRowTracking";
pub(super) const ROW_TRACKING_SUSPENDED: &str = "delta.rowTrackingSuspended";
pub(super) const TYPE_WIDENING: &str = "delta.enableTypeWidening";
pub(super) const VARIANT_SHREDDING: &str = "delta.enableVariantShredding";
pub(super) const STATISTICS_COLUMNS: &str = "delta.dataSkippingStatsColumns";
pub(super) const READER_VERSION: &str = "delta.minReaderVersion";
pub(super) const WRITER_VERSION: &str = "delta.minWriterVersion";
pub(super) const CONSTRAINT_PREFIX: &str = "delta.constraints.";
pub(super) const FEATURE_PREFIX: &str = "delta.feature.";

#[derive(Clone, Copy)]
enum Values {
    OneOf(&'static [&'static str]),
    /// The switch of a feature that we cannot write, which only this value leaves off.
    Off(&'static str),
    AtLeast(i32),
    Interval,
    Columns,
}

const FLAG: Values = Values::OneOf(&["true", "false"]);

const KNOWN: &[(&str, Values)] = &[
    (APPEND_ONLY, FLAG),
    (CHANGE_FEED, FLAG),
    (CHECKPOINT_INTERVAL, Values::AtLeast(1)),
    (CHECKPOINT_POLICY, Values::OneOf(&["classic", "v2"])),
    (COMMIT_TIMESTAMPS, FLAG),
    (
        COMPRESSION_CODEC,
        Values::OneOf(&["zstd", "snappy", "gzip", "lz4_raw", "uncompressed", "none"]),
    ),
    (DELETION_VECTORS, FLAG),
    (
        ISOLATION_LEVEL,
        Values::OneOf(&["Serializable", "WriteSerializable"]),
    ),
    (MAPPING_MODE, Values::OneOf(&["none", "name", "id"])),
    (MAX_COLUMN_ID, Values::AtLeast(0)),
    (PROTECTED_VERSION, Values::AtLeast(0)),
    (ROW_TRACKING, FLAG),
    (ROW_TRACKING_SUSPENDED, FLAG),
    (STATISTICS_COLUMNS, Values::Columns),
    (TYPE_WIDENING, FLAG),
    (VARIANT_SHREDDING, FLAG),
    (READER_VERSION, Values::OneOf(&["1", "2", "3"])),
    (
        WRITER_VERSION,
        Values::OneOf(&["1", "2", "3", "4", "5", "6", "7"]),
    ),
    (AUTO_COMPACT, FLAG),
    (AUTO_OPTIMIZE, FLAG),
    (AUTO_VACUUM, FLAG),
    ("delta.autoOptimize.optimizeWrite", FLAG),
    ("delta.checkpoint.writeStatsAsJson", FLAG),
    ("delta.checkpoint.writeStatsAsStruct", FLAG),
    ("delta.dataSkippingNumIndexedCols", Values::AtLeast(-1)),
    ("delta.deletedFileRetentionDuration", Values::Interval),
    ("delta.enableExpiredLogCleanup", FLAG),
    ("delta.enableIcebergCompatV1", Values::Off("false")),
    ("delta.enableIcebergCompatV2", Values::Off("false")),
    ("delta.enableIcebergCompatV3", Values::Off("false")),
    ("delta.logRetentionDuration", Values::Interval),
    ("delta.parquet.format.version", Values::Off("1.0.0")),
    ("delta.randomizeFilePrefixes", FLAG),
    ("delta.setTransactionRetentionDuration", Values::Interval),
];

/// Spark reads a flag in any case.
pub(super) fn is_on(configuration: &HashMap<String, String>, key: &str) -> bool {
    let value = configuration.get(key);
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// A key in the spelling that every reader knows.
pub(super) fn canonical_key(key: &str) -> String {
    let lower = key.to_lowercase();
    match KNOWN.iter().find(|(it, _)| it.eq_ignore_ascii_case(key)) {
        Some((known, _)) => (*known).to_owned(),
        None if lower.starts_with(CONSTRAINT_PREFIX) || lower.starts_with(FEATURE_PREFIX) => lower,
        None => key.to_owned(),
    }
}

/// The same for the value of a canonical `key`. Other keys outside `delta.` are the user's own.
pub(super) fn canonical_value(key: &str, value: &str) -> Result<String> {
    let Some((_, values)) = KNOWN.iter().find(|(known, _)| *known == key) else {
        let is_free = key.starts_with(CONSTRAINT_PREFIX) || key.starts_with(FEATURE_PREFIX);
        if !is_free && key.to_lowercase().starts_with("delta.") {
            bail!(
                InvalidTableProperty,
                "Table property '{key}' is unknown or not supported"
            );
        }
        return Ok(value.to_owned());
    };
    let text = value.trim();
    let kernel_reads = |text: &String| {
        let parsed = TableProperties::from([(key, text.as_str())]);
        parsed.unknown_properties.is_empty()
    };
    let (canonical, expected) = match *values {
        Values::OneOf(choices) => {
            let choice = choices.iter().find(|it| it.eq_ignore_ascii_case(text));
            (choice.map(ToString::to_string), choices.join(" or "))
        }
        Values::Off(off) if off.eq_ignore_ascii_case(text) => return Ok(off.to_owned()),
        Values::Off(off) => bail!(
            NotSupported,
            "Table property '{key}' can only be '{off}': tables with that feature cannot be written"
        ),
        Values::AtLeast(least) => {
            let number = text.parse::<i32>().ok().filter(|number| *number >= least);
            let expected = format!("a whole number of at least {least}");
            (number.map(|number| number.to_string()), expected)
        }
        Values::Interval => {
            let lower = text.to_lowercase();
            let words = Vec::from_iter(lower.trim_start_matches("interval").split_whitespace());
            // The kernel passes over further words, and overflows on a huge count.
            let is_simple = matches!(words[..], [count, _] if count.parse::<u32>().is_ok());
            let interval = is_simple.then(|| format!("interval {}", words.join(" ")));
            let expected = "a duration in one unit, such as 'interval 7 days'".to_owned();
            (interval.filter(kernel_reads), expected)
        }
        Values::Columns => {
            let expected = "a list of columns, such as 'a, b.c'".to_owned();
            (Some(text.to_owned()).filter(kernel_reads), expected)
        }
    };
    match canonical {
        Some(canonical) => Ok(canonical),
        None => bail!(
            InvalidTableProperty,
            "Table property '{key}' must be {expected}, not '{value}'"
        ),
    }
}
