//! The keys of a catalog file, apart from those of storage.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::declare::Key;
use super::properties::Properties;
use super::storage::{
    AzureSettings, DiskCacheSettings, FileSystemSettings, GcsSettings, S3Settings,
};
use super::value::DataSize;
use crate::Result;

#[derive(Clone, Debug)]
pub struct CatalogSettings {
    pub name: String,
    pub metastore: MetastoreSettings,
    pub read: ReadSettings,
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
        ("File systems", FileSystemSettings::KEYS),
        ("S3", S3Settings::KEYS),
        ("Azure", AzureSettings::KEYS),
        ("Google Cloud Storage", GcsSettings::KEYS),
        ("Disk cache", DiskCacheSettings::KEYS),
        ("Writing (checked, but without effect)", WriteSettings::KEYS),
    ];

    pub(super) fn read(name: &str, properties: &Properties) -> Result<Self> {
        WriteSettings::read(properties)?;
        let settings = Self {
            name: name.to_owned(),
            metastore: MetastoreSettings::read(properties)?,
            read: ReadSettings::read(properties)?,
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

choices! {
    enum Codec {
        None = "NONE",
        Snappy = "SNAPPY",
        Lz4 = "LZ4",
        Zstd = "ZSTD",
        Gzip = "GZIP",
    }
}

choices! {
    enum CannedAcl {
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
    /// Trino's keys for writing tables. No statement writes one, so they are only checked.
    struct WriteSettings {
        /// `NONE`, `SNAPPY`, `LZ4`, `ZSTD` or `GZIP`.
        codec: Option<Codec> = "delta.compression-codec";
        /// Size of a written file.
        target_file_size: Option<DataSize> = "delta.target-max-file-size";
        /// Size at which an idle writer closes its file.
        idle_file_size: Option<DataSize> = "delta.idle-writer-min-file-size";
        /// Number of partitions that a writer keeps open.
        open_partitions: Option<NonZeroUsize> = "delta.max-partitions-per-writer";
        /// Number of commits between checkpoints.
        checkpoint_interval: Option<NonZeroUsize> = "delta.default-checkpoint-writing-interval";
        /// Whether checkpoints carry statistics.
        checkpoint_statistics: Option<bool> = "delta.checkpoint-row-statistics-writing.enabled";
        /// Whether writes gather extended statistics.
        collect_statistics: Option<bool> = "delta.extended-statistics.collect-on-write";
        /// Whether new tables get deletion vectors.
        deletion_vectors: Option<bool> = "delta.deletion-vectors-enabled";
        /// Whether a new table's folder gets a random suffix.
        unique_location: Option<bool> = "delta.unique-table-location";
        /// Shortest duration that vacuum may retain.
        vacuum_min_retention: Option<Duration> = "delta.vacuum.min-retention";
        /// Whether to commit on a store that cannot detect a rival.
        non_concurrent_writes: Option<bool> = "delta.enable-non-concurrent-writes";
        /// Whether commits on S3 are conditional.
        conditional_writes: Option<bool> =
            "delta.s3.transaction-log-conditional-writes.enabled" | "s3.exclusive-create";
        /// Size of a row group.
        row_group_size: Option<DataSize> =
            "parquet.writer.row-group-size" | "parquet.writer.block-size";
        /// Size of a page.
        page_size: Option<DataSize> = "parquet.writer.page-size";
        /// Number of values in a page.
        page_values: Option<NonZeroUsize> = "parquet.writer.page-value-count";
        /// Size of a part of an upload.
        part_size: Option<DataSize> = "s3.streaming.part-size" | "hive.s3.streaming.part-size";
        /// Canned ACL of uploads, such as `BUCKET_OWNER_FULL_CONTROL`.
        canned_acl: Option<CannedAcl> = "s3.canned-acl" | "hive.s3.upload-acl-type";
    }
}
