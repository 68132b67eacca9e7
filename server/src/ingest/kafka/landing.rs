//! Reads some partitions from the table's offsets on, and commits what it reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use rdkafka::Offset;
use sandbar_common::{Error, ErrorCode, Result, error};
use sandbar_engine::ingest::{Advance, Append, Decoder, Rows, Version};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::broker::{Spans, Turn};
use super::chunk::{Chunk, Content, Message};
use super::dead_letters::DeadLetters;
use super::reader::{self, Route};
use super::transform::Transforms;
use super::{Ingest, offsets};

const PAUSE_IN_OUTAGE: Duration = Duration::from_secs(1);
/// So that decoding goes on during a commit.
const DECODED_AHEAD: usize = 32;

pub enum Ending {
    TurnOver,
    ReachedEnds,
}

pub struct Landing<'i> {
    ingest: &'i Ingest,
    /// By partition, the last offset in the table.
    committed: BTreeMap<i32, Option<i64>>,
    dead_letters: Option<DeadLetters<'i>>,
    /// For the newest schema. The tasks that decode share it.
    decoder: Arc<Mutex<Arc<Decoder>>>,
    pending: Option<Pending>,
    latency: Duration,
    has_noted_unknown_keys: bool,
}

/// The next commit.
struct Pending {
    version: Version,
    append: Append,
    due: Instant,
    /// By partition, the last offset that it covers.
    reached: BTreeMap<i32, i64>,
    bytes: usize,
    rows: usize,
    tombstones: usize,
}

struct Decoded {
    chunk: Chunk,
    decoder: Arc<Decoder>,
    rows: Rows,
}

impl Decoded {
    async fn new(chunk: Chunk, decoder: Arc<Decoder>, transforms: Arc<Transforms>) -> Result<Self> {
        let task = tokio::task::spawn_blocking(move || {
            let rows = decoder.decode(&transforms.over(&chunk))?;
            Ok(Self {
                chunk,
                decoder,
                rows,
            })
        });
        let outcome = task.await;
        outcome.map_err(|cause| error!(Internal, "Cannot decode messages: {cause}"))?
    }
}

impl<'i> Landing<'i> {
    /// `until` has the offsets to end at, if any. `latency` is that of the first commit.
    pub(super) async fn run(
        ingest: &'i Ingest,
        turn: &Turn,
        until: Option<&Spans>,
        latency: Duration,
    ) -> Result<Ending> {
        let partitions = Vec::from_iter(turn.share.partitions.iter().copied());
        let committed = async {
            let (version, mut committed) = (ingest.table.latest().await?, BTreeMap::new());
            for partition in partitions {
                let app_id = offsets::app_id(&ingest.args, partition);
                committed.insert(partition, version.app_version(&app_id).await?);
            }
            Ok(committed)
        };
        let (dead_letters, committed) = match &ingest.dead_letters {
            Some(table) => {
                let (letters, committed) = table.resume(committed).await?;
                (Some(letters), committed)
            }
            None => (None, committed.await?),
        };
        let decoder = Decoder::new(&ingest.table.latest().await?)?;
        let mut landing = Self {
            ingest,
            committed,
            dead_letters,
            decoder: Arc::new(Mutex::new(Arc::new(decoder))),
            pending: None,
            latency,
            has_noted_unknown_keys: false,
        };
        let ending = landing.land(turn, until).await;
        ingest.metrics.forget_partitions();
        ending
    }

    async fn land(&mut self, turn: &Turn, until: Option<&Spans>) -> Result<Ending> {
        let (ingest, over) = (self.ingest, &turn.share.over);
        let Some(routes) = over.run_until_cancelled(self.routes(until)).await else {
            return Ok(Ending::TurnOver);
        };
        let most_messages = ingest.args.max_messages_per_batch.get();
        let chunks = reader::read(&ingest.broker, routes?, most_messages)?;
        let (decoder, transforms) = (Arc::clone(&self.decoder), Arc::clone(&ingest.transforms));
        let decode = move |chunk| {
            let decoder = Arc::clone(&*decoder.lock());
            Decoded::new(chunk, decoder, Arc::clone(&transforms))
        };
        // Unlike `try_buffered`, this keeps an error behind the chunks that came before it.
        let decoding = chunks.map_ok(decode).map(|it| async { it?.await });
        let mut decoding = decoding.buffered(ingest.concurrency).boxed();
        let (ready, mut decoded) = mpsc::channel(DECODED_AHEAD);
        let _decoding = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(next) = decoding.next().await
                && ready.send(next).await.is_ok()
            {}
        }));
        let ending = loop {
            let due = self.pending.as_ref().map(|pending| pending.due);
            tokio::select! {
                biased;
                () = over.cancelled() => break Ok(Ending::TurnOver),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.commit().await?;
                }
                next = decoded.recv() => match next {
                    Some(Ok(next)) => self.take(next).await?,
                    Some(Err(error)) => break Err(error),
                    None => break Ok(Ending::ReachedEnds),
                },
            }
        };
        self.commit().await?;
        if ending
            .as_ref()
            .is_err_and(|it| it.code() == ErrorCode::KafkaError)
        {
            // If offsets are gone, this tells which.
            over.run_until_cancelled(self.routes(until))
                .await
                .transpose()?;
        }
        ending
    }

    async fn routes(&self, until: Option<&Spans>) -> Result<BTreeMap<i32, Route>> {
        let (broker, mut routes) = (&self.ingest.broker, BTreeMap::new());
        let spans = loop {
            match broker.spans(self.committed.keys().copied().collect()).await {
                Ok(spans) => break spans,
                Err(error) => warn!("Waiting for Kafka. {error}"),
            }
            sleep(PAUSE_IN_OUTAGE).await;
        };
        for ((partition, last), span) in self.committed.iter().zip(spans.values()) {
            let (from, start) = match *last {
                Some(last) => {
                    offsets::ensure_continuous(&broker.topic, *partition, last, span)?;
                    (Offset::Offset(last + 1), last + 1)
                }
                None => (Offset::Beginning, span.start),
            };
            let end = until.and_then(|ends| ends.get(partition));
            let wanted = start..end.map_or(i64::MAX, |span| span.end);
            self.ingest.metrics.track(*partition, start..span.end);
            routes.insert(*partition, Route { from, wanted });
        }
        Ok(routes)
    }

    async fn take(&mut self, decoded: Decoded) -> Result<()> {
        let (mut pending, chunk, rows) = self.fit(decoded).await?;
        let mut rows = pending.append.check(rows)?;
        rows.bad.sort_by_key(|(message, _)| *message);
        let (mut taken, mut stop) = (&chunk.messages[..], None);
        if let Some(letters) = &mut self.dead_letters {
            if letters.are_ahead() {
                rows.retain(|message| !letters.has(&chunk.messages[message]))?;
            }
            for (at, cause) in &rows.bad {
                let (message, payload) = (&chunk.messages[*at], chunk.payload(*at));
                let error = bad_message(self.ingest, message, cause);
                letters.add(message, payload.unwrap_or_default(), &error);
            }
        } else if let Some((first, cause)) = rows.bad.first().cloned() {
            rows.retain(|message| message < first)?;
            taken = &taken[..first];
            stop = Some(bad_message(self.ingest, &chunk.messages[first], &cause));
        }
        pending.append.write(&rows).await?;
        for run in taken.chunk_by(|a, b| a.partition == b.partition) {
            let last = run.last().map(|it| (it.partition, it.offset));
            pending.reached.extend(last);
        }
        pending.tombstones += taken
            .iter()
            .filter(|it| it.content == Content::Tombstone)
            .count();
        pending.rows += rows.count();
        pending.bytes += chunk.bytes.len();
        let is_due = pending.bytes >= self.ingest.args.min_bytes_per_file
            || self.dead_letters.as_ref().is_some_and(DeadLetters::are_due);
        self.pending = Some(pending);
        if is_due || stop.is_some() {
            self.commit().await?;
        }
        match stop {
            Some(error) => Err(error!(
                BadMessage,
                "{}. All before it is committed. With --dlq_table_location, it would be set aside",
                error.message()
            )),
            None => Ok(()),
        }
    }

    /// Gives the commit that the chunk will be in, and its rows for that commit's schema.
    async fn fit(&mut self, mut decoded: Decoded) -> Result<(Pending, Chunk, Rows)> {
        let transforms = Arc::clone(&self.ingest.transforms);
        loop {
            let pending = match self.pending.take() {
                Some(pending) => pending,
                None => self.begin().await?,
            };
            let decoder = Arc::clone(&*self.decoder.lock());
            if !Arc::ptr_eq(&decoder, &decoded.decoder) {
                decoded = Decoded::new(decoded.chunk, decoder, Arc::clone(&transforms)).await?;
            }
            if decoded.rows.has_unknown_keys && self.ingest.args.evolve_schema {
                let messages = transforms.over(&decoded.chunk);
                let growth = pending.version.grow(&messages, &decoded.rows).await?;
                if growth.changes_schema {
                    if pending.reached.is_empty() {
                        let version = growth.commit().await?;
                        info!("Version {version} has the new keys as columns and fields");
                    } else {
                        self.pending = Some(pending);
                        self.commit().await?;
                    }
                    continue;
                }
                growth.apply_refusals(&mut decoded.rows)?;
            } else if decoded.rows.has_unknown_keys && !self.has_noted_unknown_keys {
                warn!("Keys that the table lacks are left out. --evolve_schema would add them");
                self.has_noted_unknown_keys = true;
            }
            return Ok((pending, decoded.chunk, decoded.rows));
        }
    }

    async fn begin(&self) -> Result<Pending> {
        let version = self.ingest.table.latest().await?;
        let mut decoder = Arc::clone(&*self.decoder.lock());
        if !decoder.fits(&version) {
            decoder = Arc::new(Decoder::new(&version)?);
            *self.decoder.lock() = Arc::clone(&decoder);
        }
        Ok(Pending {
            append: version.append(&decoder, &[]).await?,
            version,
            due: Instant::now() + self.latency,
            reached: BTreeMap::new(),
            bytes: 0,
            rows: 0,
            tombstones: 0,
        })
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(pending) = self.pending.take().filter(|it| !it.reached.is_empty()) else {
            return Ok(());
        };
        let (args, metrics) = (&self.ingest.args, &self.ingest.metrics);
        let letters = match &mut self.dead_letters {
            Some(letters) => letters.commit().await?,
            None => 0,
        };
        metrics.dead_letters.inc_by(letters as u64);
        let advances = pending.reached.iter().map(|(partition, offset)| Advance {
            app_id: offsets::app_id(args, *partition),
            seen: self.committed.get(partition).copied().flatten(),
            version: *offset,
        });
        let version = pending.append.commit(&Vec::from_iter(advances)).await?;
        for (partition, offset) in pending.reached {
            self.committed.insert(partition, Some(offset));
            metrics.advance(partition, offset + 1);
            if let Some(letters) = &mut self.dead_letters {
                letters.forget(partition, offset);
            }
        }
        self.latency = Duration::from_secs(args.allowed_latency);
        let (rows, tombstones, lag) = (pending.rows, pending.tombstones, metrics.lag());
        metrics.commits.inc();
        metrics.rows.inc_by(rows as u64);
        metrics.tombstones.inc_by(tombstones as u64);
        info!(
            version,
            rows,
            dead_letters = letters,
            tombstones,
            lag,
            "Committed"
        );
        Ok(())
    }
}

fn bad_message(ingest: &Ingest, message: &Message, cause: &Error) -> Error {
    let Message {
        partition, offset, ..
    } = message;
    let (topic, cause) = (&ingest.args.topic, cause.message());
    error!(
        BadMessage,
        "Topic '{topic}', partition {partition}, offset {offset}: {cause}"
    )
}
