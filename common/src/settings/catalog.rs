//! The keys of a catalog file, apart from those of storage and of writing.

use super::declare::Key;
use super::properties::Properties;
use super::storage::{
    AzureSettings, DiskCacheSettings, FileSystemSettings, GcsSettings, S3Settings,
};
use super::write::WriteSettings;
use crate::Result;

#[derive(Clone, Debug)]
pub struct CatalogSettings {
    pub name: String,
    pub metastore: MetastoreSettings,
    pub read: ReadSettings,
    pub write: WriteSettings,
    pub file_systems: FileSystemSettings,
    pub s3: S3Settings,
    pub azure: AzureSettings,
    pub gcs: GcsSettings,
    pub disk_cache: DiskCacheSettings,
}

impl CatalogSettings {
    /// Each group of keys, under its heading in the manual.
    pub(super) const GROUPS: &[(&str, &[Key])] = &[
        ("Metastore", MetastoreSettings::KEYS),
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
            read: ReadSettings::read(properties)?,
            write: WriteSettings::read(properties)?,
            file_systems: FileSystemSettings::read(properties)?,
            s3: S3Settings::read(properties)?,
            azure: AzureSettings::read(properties)?,
            gcs: GcsSettings::read(properties)?,
            disk_cache: DiskCacheSettings::read(properties)?,
        };
        settings.s3.check(properties)?;
        settings.azure.check(properties)?;
        settings.gcs.check(properties)?;
        settings.disk_cache.check(properties)?;
        Ok(settings)
    }
}

settings! {
    /// Which tables a catalog has, and where they may lie.
    pub struct MetastoreSettings {
        /// Folder or URL of the file metastore: the catalog's warehouse. Required.
        directory: String = "hive.metastore.catalog.dir";
        /// Show the Delta tables that lie in the warehouse unregistered. `true` with `--warehouse`.
        discover_tables: bool = "delta.discover-tables", default "false";
        /// Allow `register_table`. `true` with `--warehouse`.
        register_table: bool = "delta.register-table-procedure.enabled", default "false";
        /// Prefixes outside the warehouse where tables may lie. `--allow-location` adds to them.
        allowed_locations: Vec<String> = "delta.allowed-locations";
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
