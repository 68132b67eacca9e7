//! The offsets that a table holds, and where a partition starts that has none.
//!
//! As in kafka-delta-ingest, a partition's `txn` action is named `APP_ID-PARTITION`, and its
//! version is the last offset that was dealt with.

use std::ops::Range;
use std::sync::Arc;

use sandbar_common::{Result, bail};
use sandbar_engine::ingest::{Advance, Decoder, Table};

use super::broker::Spans;
use crate::ingest::args::{IngestArgs, OffsetReset};

pub fn app_id(args: &IngestArgs, partition: i32) -> String {
    format!("{}-{partition}", args.app_id)
}

/// Commits the starts that `--seek_offsets` and `--auto_offset_reset latest` ask for. Were the
/// latest offsets not committed, a restart would find later ones and skip what came between.
pub async fn commit_starts(table: &Arc<Table>, args: &IngestArgs, spans: &Spans) -> Result<()> {
    let version = table.latest().await?;
    let sought = args.seek_offsets.clone().unwrap_or_default();
    if let Some(partition) = sought.keys().find(|it| !spans.contains_key(it)) {
        bail!(
            InvalidArguments,
            "--seek_offsets names partition {partition}, which topic '{}' does not have",
            args.topic
        );
    }
    // Once this is there, a partition without an offset was empty then, or did not exist.
    let marker = format!("{}-latest", args.app_id);
    let skips = args.auto_offset_reset == OffsetReset::Latest
        && version.app_version(&marker).await?.is_none();
    let mut advances = Vec::from_iter(skips.then_some(Advance {
        app_id: marker,
        seen: None,
        version: 0,
    }));
    for (partition, span) in spans {
        let app_id = app_id(args, *partition);
        let seen = version.app_version(&app_id).await?;
        let version = match (sought.get(partition).copied(), seen) {
            (Some(sought), Some(seen)) if sought <= seen => continue,
            (Some(sought), _) if sought >= span.end => bail!(
                InvalidArguments,
                "--seek_offsets has {sought} for partition {partition}, which ends at offset {}",
                span.end - 1
            ),
            (Some(sought), Some(seen)) if sought >= span.start => bail!(
                InvalidArguments,
                "--seek_offsets would skip messages: it has {sought} for partition {partition}, \
                 and the table is at offset {seen}"
            ),
            (Some(sought), _) => sought,
            (None, None) if skips && span.end > 0 => span.end - 1,
            (None, _) => continue,
        };
        advances.push(Advance {
            app_id,
            seen,
            version,
        });
    }
    if !advances.is_empty() {
        let append = version.append(&Decoder::new(&version)?, &[]).await?;
        append.commit(&advances).await?;
    }
    Ok(())
}

/// Fails unless the partition, which has `span`, still has all that follows the offset `last`.
pub fn ensure_continuous(topic: &str, partition: i32, last: i64, span: &Range<i64>) -> Result<()> {
    if last >= span.end {
        bail!(
            KafkaError,
            "The table is at offset {last} of topic '{topic}', partition {partition}, which ends \
             at offset {}. If this is another topic than before, give another --app_id",
            span.end - 1
        );
    }
    if last + 1 < span.start {
        let gone = span.start - 1;
        bail!(
            KafkaError,
            "Kafka has deleted offsets {} to {gone} of topic '{topic}', partition {partition}, \
             which are not in the table. To go on without them, pass \
             --seek_offsets '{{\"{partition}\":{gone}}}'",
            last + 1
        );
    }
    Ok(())
}
