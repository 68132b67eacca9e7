//! Fetches partitions from given offsets, on a thread of its own.
//!
//! Each landing has a new client, which is in no group. So no message can be left over from before
//! a seek or a rebalance.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{Stream, stream};
use rdkafka::Offset;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use sandbar_common::{Result, bail};
use tokio::sync::mpsc;

use super::batches::{Batches, Fetched};
use super::broker::{Broker, REQUEST_TIME, failure, partition_list, spawn_thread};
use super::chunk::{Chunk, Content, Message};

const MAX_CHUNK_MESSAGES: usize = 8192;
const MAX_CHUNK_BYTES: usize = 4 << 20;
const MAX_CHUNK_AGE: Duration = Duration::from_millis(100);
const CHUNKS_AHEAD: usize = 8;

/// Where to read one partition.
pub struct Route {
    pub from: Offset,
    /// The offsets that are wanted.
    pub wanted: Range<i64>,
}

struct Reader {
    /// Those that are still wanted, of the partitions that have some.
    wanted: BTreeMap<i32, Range<i64>>,
    most_messages: usize,
    chunk: Chunk,
}

/// The stream ends after the last wanted offset, or after an error. Dropping it stops the thread.
pub fn read(
    broker: &Broker,
    mut routes: BTreeMap<i32, Route>,
    most_messages: usize,
) -> Result<impl Stream<Item = Result<Chunk>> + use<>> {
    routes.retain(|_, route| !route.wanted.is_empty());
    let starts = routes.iter().map(|(partition, it)| (*partition, it.from));
    let starts = partition_list(&broker.topic, starts).map_err(failure)?;
    let mut config = broker.config.clone();
    // The group's member reports the same troubles.
    config.set_log_level(RDKafkaLogLevel::Emerg);
    let client: BaseConsumer = config.create().map_err(failure)?;
    let topic = broker.topic.clone();
    let mut reader = Reader {
        wanted: routes
            .into_iter()
            .map(|(it, route)| (it, route.wanted))
            .collect(),
        most_messages: most_messages.min(MAX_CHUNK_MESSAGES),
        chunk: Chunk::default(),
    };
    let (chunks, mut received) = mpsc::channel(CHUNKS_AHEAD);
    spawn_thread("kafka-reader", move || {
        // A partition whose leader is not yet known would rest for half a second.
        client.fetch_metadata(Some(&topic), REQUEST_TIME).ok();
        let assigned = client.assign(&starts).map_err(failure);
        let read = assigned.and_then(|()| Batches::of(&client));
        let read = read.and_then(|mut it| reader.run(&mut it, &chunks));
        reader.send(&chunks);
        if let Err(error) = read {
            let _ = chunks.blocking_send(Err(error));
        }
        drop(chunks);
    })?;
    Ok(stream::poll_fn(move |waker| received.poll_recv(waker)))
}

impl Reader {
    fn run(&mut self, batches: &mut Batches, chunks: &mpsc::Sender<Result<Chunk>>) -> Result<()> {
        let mut sent = Instant::now();
        while !self.wanted.is_empty() && !chunks.is_closed() {
            for fetched in batches.next_batch() {
                self.take(fetched)?;
                let Chunk { bytes, messages } = &self.chunk;
                if messages.len() >= self.most_messages || bytes.len() >= MAX_CHUNK_BYTES {
                    self.send(chunks);
                    sent = Instant::now();
                }
            }
            if sent.elapsed() >= MAX_CHUNK_AGE {
                self.send(chunks);
                sent = Instant::now();
            }
        }
        Ok(())
    }

    fn take(&mut self, fetched: Fetched) -> Result<()> {
        let (partition, offset) = (fetched.partition(), fetched.offset());
        let is_end = match fetched.error() {
            None => false,
            Some(RDKafkaErrorCode::PartitionEOF) => true,
            Some(code) if is_passing(code) => return Ok(()),
            // librdkafka would go on after some, such as a batch that it cannot decompress.
            Some(_) => bail!(
                KafkaError,
                "Cannot read partition {partition} at offset {offset}: {}",
                fetched.reason()
            ),
        };
        let Some(wanted) = self.wanted.get_mut(&partition) else {
            return Ok(());
        };
        let is_gap = is_end || offset >= wanted.end;
        let offset = if is_gap {
            offset.min(wanted.end) - 1
        } else {
            offset
        };
        if offset < wanted.start {
            return Ok(());
        }
        wanted.start = offset + 1;
        if wanted.start == wanted.end {
            self.wanted.remove(&partition);
        }
        let (time, content) = match fetched.payload() {
            _ if is_gap => (None, Content::Gap),
            Some(payload) => (fetched.time(), self.chunk.store(payload)),
            None => (None, Content::Tombstone),
        };
        self.chunk.messages.push(Message {
            partition,
            offset,
            time,
            content,
        });
        Ok(())
    }

    fn send(&mut self, chunks: &mpsc::Sender<Result<Chunk>>) {
        if self.chunk.messages.is_empty() {
            return;
        }
        let next = Chunk {
            bytes: Vec::with_capacity(self.chunk.bytes.len() / 8 * 9),
            messages: Vec::with_capacity(self.chunk.messages.len()),
        };
        // A landing that has ended wants no more.
        let _ = chunks.blocking_send(Ok(std::mem::replace(&mut self.chunk, next)));
    }
}

/// librdkafka tries again from the same offset.
fn is_passing(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        BrokerTransportFailure
            | AllBrokersDown
            | Resolve
            | OperationTimedOut
            | RequestTimedOut
            | NetworkException
            | BrokerNotAvailable
            | LeaderNotAvailable
            | NotLeaderForPartition
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator
    )
}
