//! All that a writer needs to know of a table and a session, in a form that can go to a worker.

use std::sync::Arc;

use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::table_configuration::TableConfiguration;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use sandbar_common::Result;
use sandbar_common::settings::{Codec, WriteSettings};
use serde::{Deserialize, Serialize};

use crate::Catalogs;
use crate::delta::commit::COMPRESSION_CODEC;
use crate::delta::domains::Clustering;
use crate::delta::schema::TableSchema;
use crate::delta::snapshot::Snapshot;
use crate::delta::table::TableAccess;
use crate::delta::wire::{RemoteTable, damaged, unencodable};

#[derive(Debug)]
pub(in crate::delta) struct Blueprint {
    pub(super) table: Arc<TableAccess>,
    pub(super) definition: TableConfiguration,
    pub(super) schema: Arc<TableSchema>,
    pub(super) clustering: Clustering,
    pub(super) options: FileOptions,
}

/// The [`WriteSettings`] that shape files.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct FileOptions {
    #[serde(with = "CodecName")]
    codec: Codec,
    page_size: usize,
    page_values: usize,
    pub(super) file_size: usize,
    pub(super) row_group_size: usize,
    pub(super) part_size: usize,
    pub(super) open_partitions: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Codec")]
enum CodecName {
    None,
    Snappy,
    Lz4,
    Zstd,
    Gzip,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RemoteBlueprint {
    table: RemoteTable,
    /// The metadata and the protocol, which the kernel reads only from JSON.
    actions: String,
    version: u64,
    clustering: Clustering,
    options: FileOptions,
}

impl Blueprint {
    pub(in crate::delta) async fn of(table: &Snapshot, settings: &WriteSettings) -> Result<Self> {
        Ok(Self {
            clustering: table.clustering().await?,
            table: Arc::clone(table.table()),
            definition: table.kernel().table_configuration().clone(),
            schema: Arc::clone(table.table_schema()),
            options: FileOptions {
                codec: codec_of(table).unwrap_or(settings.codec),
                page_size: settings.page_size.0 as usize,
                page_values: settings.page_values.get(),
                file_size: settings.target_file_size.0 as usize,
                row_group_size: settings.row_group_size.0 as usize,
                part_size: settings.part_size.0 as usize,
                open_partitions: settings.open_partitions.get(),
            },
        })
    }

    pub(super) fn to_remote(&self) -> Result<RemoteBlueprint> {
        let actions = (self.definition.metadata(), self.definition.protocol());
        Ok(RemoteBlueprint {
            table: RemoteTable::of(&self.table)?,
            actions: serde_json::to_string(&actions).map_err(unencodable)?,
            version: self.definition.version(),
            clustering: self.clustering.clone(),
            options: self.options,
        })
    }
}

impl RemoteBlueprint {
    pub(super) fn open(self, catalogs: &Catalogs) -> Result<Blueprint> {
        let table = self.table.open(catalogs)?;
        let (metadata, protocol): (Metadata, Protocol) =
            serde_json::from_str(&self.actions).map_err(damaged)?;
        let root = table.storage.root().clone();
        let definition = TableConfiguration::try_new(metadata, protocol, root, self.version);
        let definition = definition.map_err(damaged)?;
        Ok(Blueprint {
            table,
            schema: Arc::new(TableSchema::new(&definition)?),
            definition,
            clustering: self.clustering,
            options: self.options,
        })
    }
}

impl FileOptions {
    pub(super) fn parquet_properties(&self) -> WriterProperties {
        let compression = match self.codec {
            Codec::None => Compression::UNCOMPRESSED,
            Codec::Snappy => Compression::SNAPPY,
            Codec::Lz4 => Compression::LZ4_RAW,
            Codec::Zstd => Compression::ZSTD(Default::default()),
            Codec::Gzip => Compression::GZIP(Default::default()),
        };
        WriterProperties::builder()
            .set_compression(compression)
            .set_data_page_size_limit(self.page_size.max(1))
            .set_data_page_row_count_limit(self.page_values)
            .build()
    }
}

/// The one that the table asks for, if we have it.
fn codec_of(table: &Snapshot) -> Option<Codec> {
    let asked = table.configuration().get(COMPRESSION_CODEC)?;
    match asked.to_lowercase().as_str() {
        "uncompressed" | "none" => Some(Codec::None),
        "snappy" => Some(Codec::Snappy),
        "lz4" | "lz4_raw" => Some(Codec::Lz4),
        "zstd" => Some(Codec::Zstd),
        "gzip" => Some(Codec::Gzip),
        _ => None,
    }
}
