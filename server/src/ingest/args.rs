//! The flags of `sandbar ingest`, which are kafka-delta-ingest's and then a few of our own.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueEnum;
use sandbar_common::settings::{Settings, Sources};
use sandbar_common::{Result, bail};

use crate::args::CatalogArgs;

const DEFAULT_NAME: &str = "kafka_delta_ingest";
const MAX_LATENCY_SECONDS: u64 = 24 * 60 * 60;

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct IngestArgs {
    /// The topic, whose messages are JSON objects
    #[arg(env = "KAFKA_TOPIC")]
    pub topic: String,
    /// An existing table: a path or URL, or with --warehouse or --conf a name
    #[arg(env = "TABLE_LOCATION")]
    pub table: String,
    /// The brokers, separated by commas
    #[arg(short, long, env = "KAFKA_BROKERS", default_value = "localhost:9092")]
    pub kafka: String,
    /// Ingesters of one group share the topic's partitions
    #[arg(short = 'g', long, visible_alias = "consumer_group")]
    #[arg(env = "KAFKA_CONSUMER_GROUP", default_value = DEFAULT_NAME)]
    pub consumer_group_id: String,
    /// The name under which the table keeps this topic's offsets
    #[arg(short, long, env = "APP_ID", default_value = DEFAULT_NAME)]
    pub app_id: String,
    /// Where to start in a partition for which the table has no offset
    #[arg(short = 'o', long, env = "KAFKA_AUTO_OFFSET_RESET")]
    #[arg(value_enum, default_value = "earliest")]
    pub auto_offset_reset: OffsetReset,
    /// Start after these offsets, if the table has none: {"0":123,"1":321}
    #[arg(long, env = "KAFKA_SEEK_OFFSETS", value_name = "JSON", value_parser = offsets)]
    pub seek_offsets: Option<BTreeMap<i32, i64>>,
    /// Land what the topic has now, and exit
    #[arg(short, long, env = "ENDS_AT_LATEST_OFFSETS")]
    pub ends_at_latest_offsets: bool,
    /// Commit at the latest so long after a message was read
    #[arg(short = 'l', long, env = "ALLOWED_LATENCY", value_name = "SECONDS")]
    #[arg(default_value = "300", value_parser = clap::value_parser!(u64).range(..=MAX_LATENCY_SECONDS))]
    pub allowed_latency: u64,
    /// Commit sooner once the messages have this size
    #[arg(short = 'b', long, env = "MIN_BYTES_PER_FILE", value_name = "BYTES")]
    #[arg(default_value = "134217728")]
    pub min_bytes_per_file: usize,
    /// Decode at most so many messages at a time
    #[arg(short, long, env = "MAX_MESSAGES_PER_BATCH", value_name = "COUNT")]
    #[arg(default_value = "5000")]
    pub max_messages_per_batch: NonZeroUsize,
    /// Set a key to a JMESPath expression, or to kafka.offset and the like; repeatable
    #[arg(short, long, env = "TRANSFORMS", value_name = "KEY: SOURCE")]
    pub transform: Vec<String>,
    /// The table for bad messages. Without one, the first of them stops the ingest
    #[arg(long, env = "DLQ_TABLE_LOCATION", value_name = "TABLE")]
    pub dlq_table_location: Option<String>,
    /// Like --transform, for the dead letters
    #[arg(long, env = "DLQ_TRANSFORMS", value_name = "KEY: SOURCE")]
    #[arg(requires = "dlq_table_location")]
    pub dlq_transform: Vec<String>,
    /// Always on: checkpoints are written at the table's interval
    #[arg(short, long = "checkpoints", env = "WRITE_CHECKPOINTS")]
    _checkpoints: bool,
    /// A setting of librdkafka, such as security.protocol=SASL_SSL; repeatable
    #[arg(short = 'K', long, value_name = "KEY=VALUE")]
    pub kafka_setting: Vec<String>,
    /// A file of such settings, one on each line. Unlike flags, it is hidden from other users
    #[arg(long, value_name = "FILE")]
    pub kafka_settings_file: Option<PathBuf>,
    /// Add a column or nested field for each new key
    #[arg(long)]
    pub evolve_schema: bool,
    /// Serve /metrics on this port; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    pub metrics_port: Option<u16>,
    /// The address for /metrics, which needs no login
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1")]
    pub metrics_host: String,
    /// Folder with config.properties and catalog/<name>.properties
    #[arg(long, value_name = "DIR")]
    pub conf: Option<PathBuf>,
    #[command(flatten)]
    pub refused: Refused,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OffsetReset {
    Earliest,
    Latest,
}

/// What kafka-delta-ingest does and we do not.
#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct Refused {
    #[arg(hide = true, long, env = "AVRO_REGISTRY")]
    avro: Option<String>,
    #[arg(hide = true, long = "soe-avro")]
    soe_avro: Option<String>,
    #[arg(hide = true, long, env = "JSON_REGISTRY")]
    json: Option<String>,
    #[arg(hide = true, long, env = "DECOMPRESS_GZIP")]
    decompress_gzip: bool,
    #[arg(hide = true, short, long, env = "STATSD_ENDPOINT")]
    statsd_endpoint: Option<String>,
}

impl IngestArgs {
    pub fn has_catalog(&self) -> bool {
        self.catalogs.warehouse.is_some() || self.conf.is_some()
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut catalogs = self.catalogs.clone();
        if !self.has_catalog() {
            // A location needs a catalog only for its settings.
            catalogs.warehouse = Some(self.table.clone().into());
        }
        catalogs.load(Sources {
            conf: self.conf.clone(),
            ..Sources::default()
        })
    }
}

impl Refused {
    pub fn ensure_unused(&self) -> Result<()> {
        let has_registry = self.json.as_ref().is_some_and(|it| it.starts_with("http"));
        let (flag, advice) = if self.avro.is_some() || self.soe_avro.is_some() {
            ("Avro (--avro, --soe-avro)", "Messages must be JSON")
        } else if has_registry {
            (
                "A schema registry (--json URL)",
                "Messages must be plain JSON",
            )
        } else if self.decompress_gzip {
            ("--decompress_gzip", "Kafka's own compression needs no flag")
        } else if self.statsd_endpoint.is_some() {
            ("--statsd_endpoint", "Use --metrics_port, for Prometheus")
        } else {
            return Ok(());
        };
        bail!(NotSupported, "{flag} is not supported. {advice}")
    }
}

fn offsets(text: &str) -> Result<BTreeMap<i32, i64>, &'static str> {
    let is_valid = |map: &BTreeMap<i32, i64>| map.values().all(|it| (-1..i64::MAX).contains(it));
    let offsets = serde_json::from_str(text).ok().filter(is_valid);
    offsets.ok_or(r#"expected an offset for each partition, as in {"0":123,"1":321}"#)
}
