//! The keys of a catalog file, apart from those of storage and of writing.

mod metastore;

use super::access::SecuritySettings;
use super::declare::Key;
use super::properties::Properties;
use super::storage::{
    AzureSettings, DiskCacheSettings, FileSystemSettings, GcsSettings, S3Settings,
};
use super::write::WriteSettings;
use crate::Result;
pub use metastore::{
    GlueSettings, MetastoreKind, MetastoreSettings, ThriftAddress, ThriftSettings, UnitySettings,
};

#[derive(Clone, Debug)]
pub struct CatalogSettings {
    pub name: String,
    pub metastore: MetastoreSettings,
    pub thrift: ThriftSettings,
    pub glue: GlueSettings,
    pub unity: UnitySettings,
    pub security: SecuritySettings,
    pub read: ReadSettings,
    pub write: WriteSettings,
    pub file_systems: FileSystemSettings,
    pub s3: S3Settings,
    pub azure: AzureSettings,
    pub gcs: GcsSettings,
    pub disk_cache: DiskCacheSettings,
    /// How many bytes a local warehouse may hold. Only that of a session's temporary tables has a
    /// limit.
    pub max_warehouse_size: Option<u64>,
}

impl CatalogSettings {
    /// Each group of keys, under its heading in the manual.
    pub(super) const GROUPS: &[(&str, &[Key])] = &[
        ("Metastore", MetastoreSettings::KEYS),
        ("Thrift metastore", ThriftSettings::KEYS),
        ("Glue", GlueSettings::KEYS),
        ("Unity Catalog", UnitySettings::KEYS),
        ("Access rules", SecuritySettings::KEYS),
        ("Reading", ReadSettings::KEYS),
        ("Writing", WriteSettings::KEYS),
        ("File systems", FileSystemSettings::KEYS),
        ("S3", S3Settings::KEYS),
        ("Azure", AzureSettings::KEYS),
        ("Google Cloud Storage", GcsSettings::KEYS),
        ("Disk cache", DiskCacheSettings::KEYS),
    ];

    pub(super) fn read(name: &str, properties: &Properties) -> Result<Self> {
        let settings = Self {
            name: name.to_owned(),
            metastore: MetastoreSettings::read(properties)?,
            thrift: ThriftSettings::read(properties)?,
            glue: GlueSettings::read(properties)?,
            unity: UnitySettings::read(properties)?,
            security: SecuritySettings::read(properties)?,
            read: ReadSettings::read(properties)?,
            write: WriteSettings::read(properties)?,
            file_systems: FileSystemSettings::read(properties)?,
            s3: S3Settings::read(properties)?,
            azure: AzureSettings::read(properties)?,
            gcs: GcsSettings::read(properties)?,
            disk_cache: DiskCacheSettings::read(properties)?,
            max_warehouse_size: None,
        };
        settings.check_metastore(properties)?;
        settings.s3.check(properties)?;
        settings.azure.check(properties)?;
        settings.gcs.check(properties)?;
        settings.disk_cache.check(properties)?;
        Ok(settings)
    }
}

settings! {
    /// How tables are read.
    pub struct ReadSettings {
        /// Give the optimizer row counts and bounds from the log.
        table_statistics: bool = "delta.table-statistics-enabled", default "true";
        /// Refuse to scan a partitioned table without a filter on a partition column.
        require_partition_filter: bool = "delta.query-partition-filter-required", default "false";
        /// Number of tables whose snapshots stay in memory.
        cached_tables: usize = "delta.metadata.cache-size", default "1000";
        /// Skip pages by Parquet's page index.
        use_column_index: bool = "parquet.use-column-index", default "true";
        /// Skip row groups by Parquet's Bloom filters.
        use_bloom_filter: bool = "parquet.use-bloom-filter", default "true";
        /// Distrust the statistics in Parquet footers.
        ignore_parquet_statistics: bool = "parquet.ignore-statistics", default "false";
    }
}
