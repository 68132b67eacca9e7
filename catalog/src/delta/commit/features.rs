//! Table features: which of them we can write, and the lowest protocol that has those in use.

use std::collections::BTreeSet;

use delta_kernel::schema::{DataType, StructField};
use delta_kernel::table_configuration::TableConfiguration;
use itertools::Itertools;
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};
use url::Url;

use super::column_types::{any_field, any_type};
use super::properties::is_on;
use crate::delta::snapshot::Snapshot;

/// From these versions on, a protocol lists its features.
const LISTING_READER: i32 = 3;
const LISTING_WRITER: i32 = 7;

/// What a writer has to honour, each with the reader and writer versions that imply it.
const HONOURED: &[(&str, i32, i32)] = &[
    ("appendOnly", 1, 2),
    ("invariants", 1, 2),
    ("checkConstraints", 1, 3),
    ("changeDataFeed", 1, 4),
    ("generatedColumns", 1, 4),
    ("columnMapping", 2, 5),
    ("allowColumnDefaults", 1, LISTING_WRITER),
    ("domainMetadata", 1, LISTING_WRITER),
    ("deletionVectors", LISTING_READER, LISTING_WRITER),
    ("timestampNtz", LISTING_READER, LISTING_WRITER),
    ("typeWidening", LISTING_READER, LISTING_WRITER),
    ("typeWidening-preview", LISTING_READER, LISTING_WRITER),
    ("v2Checkpoint", LISTING_READER, LISTING_WRITER),
    ("vacuumProtocolCheck", LISTING_READER, LISTING_WRITER),
];
const IDENTITY_COLUMNS: (&str, i32, i32) = ("identityColumns", 1, 6);

/// The one gate for writes.
pub(in crate::delta) fn ensure_writable(snapshot: &Snapshot) -> Result<()> {
    ensure_honoured(snapshot.kernel().table_configuration(), snapshot.location())
}

pub(super) fn ensure_honoured(table: &TableConfiguration, location: &Url) -> Result<()> {
    let (protocol, schema) = (table.protocol(), table.logical_schema());
    let version = protocol.min_writer_version();
    if version > LISTING_WRITER {
        bail!(
            NotSupported,
            "Cannot write the table at {location}: it needs writer version {version}"
        );
    }
    let is_identity = |field: &StructField| {
        let mut keys = field.metadata.keys();
        keys.any(|key| key.starts_with("delta.identity."))
    };
    let is_variant = |data_type: &DataType| matches!(data_type, DataType::Variant(_));
    let configuration = table.metadata().configuration();
    // Some features ask nothing of a writer until they are used.
    let is_refused = |name: &String| match name.as_str() {
        "identityColumns" => schema.fields().any(|it| any_field(it, &is_identity)),
        "inCommitTimestamp" => is_on(configuration, "delta.enableInCommitTimestamps"),
        "variantType" | "variantType-preview" | "variantShredding" | "variantShredding-preview" => {
            schema
                .fields()
                .any(|it| any_type(&it.data_type, &is_variant))
        }
        name => honoured(name).is_none(),
    };
    let listed = protocol.writer_features().unwrap_or_default().iter();
    let features = listed.map(ToString::to_string);
    let implied = (version == IDENTITY_COLUMNS.2).then(|| IDENTITY_COLUMNS.0.to_owned());
    let refused = features.chain(implied).filter(is_refused).join(", ");
    if !refused.is_empty() {
        bail!(
            NotSupported,
            "Cannot write the table at {location}: these writer features are not supported: \
             {refused}"
        );
    }
    Ok(())
}

/// The feature of this name, in any case, if we can write it.
pub(super) fn honoured(name: &str) -> Option<&'static str> {
    let mut names = HONOURED.iter().map(|(name, ..)| *name);
    names.find(|known| known.eq_ignore_ascii_case(name))
}

/// A `protocol` action.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub(super) min_reader_version: i32,
    pub(super) min_writer_version: i32,
    reader_features: Option<Vec<String>>,
    writer_features: Option<Vec<String>>,
}

/// The lowest that writers in use make.
impl Default for Protocol {
    fn default() -> Self {
        Self {
            min_reader_version: 1,
            min_writer_version: 2,
            reader_features: None,
            writer_features: None,
        }
    }
}

impl Protocol {
    /// The lowest protocol that is no lower than this or than `versions`, and has `needed`.
    pub(super) fn raised(&self, needed: &BTreeSet<&str>, versions: (i32, i32)) -> Self {
        let mut raised = self.clone();
        let (reader, writer) = (self.min_reader_version, self.min_writer_version);
        let (mut new_reader, mut new_writer) = (reader.max(versions.0), writer.max(versions.1));
        let needed = HONOURED.iter().filter(|(name, ..)| needed.contains(name));
        for (_, reader, writer) in needed.clone() {
            (new_reader, new_writer) = (new_reader.max(*reader), new_writer.max(*writer));
        }
        new_writer = match new_reader {
            LISTING_READER => LISTING_WRITER,
            2 => new_writer.max(5),
            _ => new_writer,
        };
        (raised.min_reader_version, raised.min_writer_version) = (new_reader, new_writer);
        if new_writer < LISTING_WRITER {
            return raised;
        }
        // A table keeps the features that its old version implied.
        let implied = HONOURED.iter().chain([&IDENTITY_COLUMNS]);
        let implied =
            implied.filter(|it| writer < LISTING_WRITER && it.1 <= reader && it.2 <= writer);
        let listed = raised.writer_features.get_or_insert_default();
        for (name, ..) in implied.chain(needed) {
            add(listed, name);
        }
        if new_reader == LISTING_READER {
            let for_readers = raised.reader_features.get_or_insert_default();
            for (name, reader, _) in HONOURED {
                if *reader > 1 && listed.iter().any(|listed| listed == name) {
                    add(for_readers, name);
                }
            }
        }
        raised
    }
}

fn add(features: &mut Vec<String>, name: &str) {
    if !features.iter().any(|listed| listed == name) {
        features.push(name.to_owned());
    }
}
