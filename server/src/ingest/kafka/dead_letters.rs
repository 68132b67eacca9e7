//! Bad messages, as rows of a table of their own.
//!
//! Their commit comes before that of the good rows, so after a crash between the two they are read
//! again. Whether a message is bad may have changed by then, with the table or the transforms. So
//! each commit lists the offsets of its letters, and those very messages are passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use data_encoding::BASE64;
use sandbar_common::{Error, Result, bail};
use sandbar_engine::ingest::{Advance, Decoder, Table};
use serde_json::json;
use serde_json::value::RawValue;

use super::chunk::{Chunk, Message};
use super::transform::Transforms;
use crate::ingest::IngestArgs;

/// A commit is made at either of these.
const MOST_LETTERS: usize = 10_000;
const MOST_BYTES: usize = 32 << 20;

pub struct DeadLetterTable {
    table: Arc<Table>,
    transforms: Transforms,
    /// Of its application ids. With the main table's id, several ingests can share the table.
    prefix: String,
}

/// Those of one landing.
pub struct DeadLetters<'t> {
    to: &'t DeadLetterTable,
    partitions: BTreeMap<i32, Lettered>,
    unwritten: Chunk,
}

#[derive(Default)]
struct Lettered {
    /// Of the partition's `txn` action. No letter has a higher offset.
    version: Option<i64>,
    /// The letters' offsets that the main table has not reached.
    ahead: BTreeSet<i64>,
}

impl DeadLetterTable {
    pub async fn new(table: Arc<Table>, main: &Table, args: &IngestArgs) -> Result<Self> {
        if table.id() == main.id() {
            bail!(
                InvalidArguments,
                "The dead letters need a table of their own"
            );
        }
        let version = table.latest().await?;
        let transforms = Transforms::parse(&args.dlq_transform, &args.topic)?;
        for key in ["base64_bytes", "json_string"] {
            if !version.has_column(key) && !args.dlq_transform.iter().any(|it| it.contains(key)) {
                bail!(
                    ColumnNotFound,
                    "The dead-letter table has no column '{key}', so messages would be lost"
                );
            }
        }
        Ok(Self {
            table,
            transforms,
            prefix: format!("{}-{}", args.app_id, main.id()),
        })
    }

    fn app_id(&self, partition: i32) -> String {
        format!("{}-{partition}", self.prefix)
    }

    /// `reached` reads the main table's offsets. It runs second, since a list leaves out what the
    /// main table had reached when it was written.
    pub async fn resume(
        &self,
        reached: impl Future<Output = Result<BTreeMap<i32, Option<i64>>>>,
    ) -> Result<(DeadLetters<'_>, BTreeMap<i32, Option<i64>>)> {
        let version = self.table.latest().await?;
        let (reached, mut partitions) = (reached.await?, BTreeMap::new());
        for (partition, reached) in &reached {
            let app_id = self.app_id(*partition);
            let mut lettered = Lettered {
                version: version.app_version(&app_id).await?,
                ..Lettered::default()
            };
            if lettered.version > *reached {
                let list = version.last_parameter(&app_id).await?;
                match list.and_then(|list| serde_json::from_str(&list).ok()) {
                    Some(offsets) => lettered.ahead = offsets,
                    None => tracing::warn!(
                        "The last dead letters of partition {partition} may be written again: \
                         their commit is no longer in the log"
                    ),
                }
                lettered.ahead.retain(|offset| Some(*offset) > *reached);
            }
            partitions.insert(*partition, lettered);
        }
        let letters = DeadLetters {
            to: self,
            partitions,
            unwritten: Chunk::default(),
        };
        Ok((letters, reached))
    }
}

impl DeadLetters<'_> {
    /// Whether the letter of some message that is still to be read has been written.
    pub fn are_ahead(&self) -> bool {
        self.partitions.values().any(|it| !it.ahead.is_empty())
    }

    pub fn has(&self, message: &Message) -> bool {
        let lettered = self.partitions.get(&message.partition);
        lettered.is_some_and(|it| it.ahead.contains(&message.offset))
    }

    pub fn are_due(&self) -> bool {
        self.unwritten.messages.len() >= MOST_LETTERS || self.unwritten.bytes.len() >= MOST_BYTES
    }

    /// The letter has kafka-delta-ingest's fields.
    pub fn add(&mut self, message: &Message, payload: &[u8], error: &Error) {
        let is_json = |text: &&str| serde_json::from_str::<&RawValue>(text).is_ok();
        let json = str::from_utf8(payload).ok().filter(is_json);
        let letter = json!({
            "base64_bytes": json.is_none().then(|| BASE64.encode(payload)),
            "json_string": json,
            "error": error.message(),
            "timestamp": chrono::Utc::now().timestamp_micros(),
        });
        let content = self.unwritten.store(letter.to_string().as_bytes());
        self.unwritten.messages.push(Message {
            content,
            ..message.clone()
        });
    }

    /// Gives the number of letters. After a failure, this must not be used again.
    pub async fn commit(&mut self) -> Result<usize> {
        let letters = std::mem::take(&mut self.unwritten);
        if letters.messages.is_empty() {
            return Ok(0);
        }
        let mut highest = BTreeMap::new();
        for letter in &letters.messages {
            let lettered = self.partitions.entry(letter.partition).or_default();
            lettered.ahead.insert(letter.offset);
            highest.insert(letter.partition, letter.offset);
        }
        let (mut advances, mut lists) = (Vec::new(), Vec::new());
        for (partition, offset) in highest {
            let lettered = self.partitions.entry(partition).or_default();
            // It always moves, so that a rival's letters are a conflict.
            let version = lettered.version.map_or(offset, |it| offset.max(it + 1));
            let app_id = self.to.app_id(partition);
            lists.push((app_id.clone(), json!(lettered.ahead).to_string()));
            advances.push(Advance {
                app_id,
                seen: lettered.version.replace(version),
                version,
            });
        }
        let version = self.to.table.latest().await?;
        let decoder = Decoder::new(&version)?;
        let mut append = version.append(&decoder, &lists).await?;
        let rows = append.check(decoder.decode(&self.to.transforms.over(&letters))?)?;
        if let Some((_, error)) = rows.bad.first() {
            return Err(error
                .clone()
                .context("A letter does not fit the dead-letter table"));
        }
        append.write(&rows).await?;
        append.commit(&advances).await?;
        Ok(rows.count())
    }

    /// Called once the main table has committed up to `offset`.
    pub fn forget(&mut self, partition: i32, offset: i64) {
        if let Some(lettered) = self.partitions.get_mut(&partition) {
            lettered.ahead.retain(|it| *it > offset);
        }
    }
}
