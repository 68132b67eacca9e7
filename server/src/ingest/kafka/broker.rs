//! What we ask of Kafka apart from messages: the topic's offsets, and our share of its partitions.
//!
//! This client is the group's member, and fetches nothing. A thread of its own polls it, so a slow
//! commit does not cost us our place.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use sandbar_common::{Error, Result, bail, error};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

const POLL_TIME: Duration = Duration::from_millis(20);
pub const REQUEST_TIME: Duration = Duration::from_secs(3);
/// For the first answer only. A later outage is waited out.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const LEAVE_TIME: Duration = Duration::from_secs(3);

/// By partition, the offsets that can be read.
pub type Spans = BTreeMap<i32, Range<i64>>;

pub struct Broker {
    pub topic: String,
    pub config: ClientConfig,
    client: Arc<BaseConsumer<Member>>,
    leaving: CancellationToken,
    left: CancellationToken,
}

/// The right to read some partitions. They are not given up while it is held.
pub struct Turn {
    pub share: Share,
    _guard: OwnedMutexGuard<()>,
}

#[derive(Clone)]
pub struct Share {
    pub partitions: BTreeSet<i32>,
    /// Canceled when the partitions change, or the ingest stops.
    pub over: CancellationToken,
}

struct Member {
    stop: CancellationToken,
    share: Mutex<Share>,
    turn: Arc<tokio::sync::Mutex<()>>,
    last_problem: Mutex<String>,
    /// What no retry would mend.
    refusal: OnceLock<Error>,
}

impl Broker {
    /// A refusal by the brokers raises `stop`.
    pub fn connect(
        config: ClientConfig,
        topic: &str,
        stop: &CancellationToken,
    ) -> Result<Arc<Self>> {
        let member = Member {
            share: Mutex::new(Share {
                partitions: BTreeSet::new(),
                over: stop.child_token(),
            }),
            stop: stop.clone(),
            turn: Arc::default(),
            last_problem: Mutex::default(),
            refusal: OnceLock::new(),
        };
        let mut own = config.clone();
        own.set("auto.offset.reset", "latest");
        own.set_log_level(RDKafkaLogLevel::Debug);
        let broker = Arc::new(Self {
            topic: topic.to_owned(),
            config,
            client: Arc::new(own.create_with_context(member).map_err(failure)?),
            leaving: CancellationToken::new(),
            left: CancellationToken::new(),
        });
        let polled = Arc::clone(&broker);
        spawn_thread("kafka-member", move || polled.poll())?;
        Ok(broker)
    }

    fn poll(&self) {
        while !self.leaving.is_cancelled() {
            // Other errors have been through `Member::error`.
            if let Some(Err(cause @ KafkaError::MessageConsumptionFatal(_))) =
                self.client.poll(POLL_TIME)
            {
                self.client.context().refuse(failure(cause));
            }
        }
        if self.client.close_queue().is_ok() {
            while !self.client.closed() {
                self.client.poll(POLL_TIME);
            }
        }
        self.left.cancel();
    }

    /// Lets the group share out our partitions at once. Fails if the brokers have refused us.
    pub async fn leave(&self) -> Result<()> {
        self.leaving.cancel();
        let _ = tokio::time::timeout(LEAVE_TIME, self.left.cancelled()).await;
        let refusal = self.client.context().refusal.get();
        refusal.cloned().map_or(Ok(()), Err)
    }

    pub fn join_group(&self) -> Result<()> {
        self.client.subscribe(&[&self.topic]).map_err(failure)
    }

    /// In place of [`Self::join_group`].
    pub fn take_all(&self, partitions: impl Iterator<Item = i32>) {
        self.client
            .context()
            .change_share(|own| own.extend(partitions));
    }

    /// Waits until we have partitions. `None` once the ingest stops.
    pub async fn next_turn(&self) -> Option<Turn> {
        let member = self.client.context();
        while !member.stop.is_cancelled() {
            let guard = Arc::clone(&member.turn).lock_owned().await;
            let share = member.share.lock().clone();
            if !share.partitions.is_empty() {
                return Some(Turn {
                    share,
                    _guard: guard,
                });
            }
            drop(guard);
            share.over.cancelled().await;
        }
        None
    }

    pub async fn partitions(&self) -> Result<Vec<i32>> {
        let started = Instant::now();
        let found = loop {
            let asked = self.ask(|client, topic| {
                let metadata = client.fetch_metadata(Some(topic), REQUEST_TIME)?;
                let Some(topic) = metadata.topics().first() else {
                    return Ok(Err(RDKafkaErrorCode::UnknownTopicOrPartition));
                };
                Ok(match topic.error() {
                    Some(code) => Err(code.into()),
                    None => Ok(Vec::from_iter(topic.partitions().iter().map(|it| it.id()))),
                })
            });
            match asked.await {
                Ok(found) => break found,
                Err(_) if started.elapsed() < CONNECT_TIME => tokio::time::sleep(POLL_TIME).await,
                Err(_) => bail!(
                    KafkaError,
                    "No broker of {} answers. {}",
                    self.config.get("bootstrap.servers").unwrap_or_default(),
                    self.client.context().last_problem.lock()
                ),
            }
        };
        found.map_err(|code| error!(KafkaError, "Cannot read topic '{}': {code}", self.topic))
    }

    pub async fn spans(&self, partitions: Vec<i32>) -> Result<Spans> {
        let starts = self.offsets(partitions.clone(), Offset::Beginning).await?;
        let ends = self.offsets(partitions, Offset::End).await?;
        let pairs = starts.into_iter().zip(ends.into_values());
        Ok(pairs
            .map(|((partition, start), end)| (partition, start..end))
            .collect())
    }

    /// The offset that `place` stands for in each partition.
    pub async fn offsets(&self, partitions: Vec<i32>, place: Offset) -> Result<BTreeMap<i32, i64>> {
        let asked = self.ask(move |client, topic| {
            let places = partition_list(topic, partitions.into_iter().map(|it| (it, place)))?;
            let found = client.offsets_for_times(places, REQUEST_TIME)?;
            let mut offsets = BTreeMap::new();
            for element in found.elements() {
                element.error()?;
                let Offset::Offset(offset) = element.offset() else {
                    return Err(KafkaError::OffsetFetch(
                        RDKafkaErrorCode::OffsetNotAvailable,
                    ));
                };
                offsets.insert(element.partition(), offset);
            }
            Ok(offsets)
        });
        asked.await
    }

    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&BaseConsumer<Member>, &str) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (client, topic) = (Arc::clone(&self.client), self.topic.clone());
        let answer = tokio::task::spawn_blocking(move || request(&client, &topic)).await;
        let answer = answer.map_err(|cause| error!(Internal, "A request has failed: {cause}"))?;
        answer.map_err(|cause| failure(cause).context(format!("Topic '{}'", self.topic)))
    }
}

impl Member {
    fn change_share(&self, change: impl FnOnce(&mut BTreeSet<i32>)) {
        let mut share = self.share.lock();
        change(&mut share.partitions);
        std::mem::replace(&mut share.over, self.stop.child_token()).cancel();
    }

    fn refuse(&self, error: Error) {
        self.refusal.get_or_init(|| error);
        self.stop.cancel();
    }
}

impl ClientContext for Member {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        match error.rdkafka_error_code() {
            Some(AllBrokersDown | PartitionEOF) => {}
            Some(
                Authentication
                | SaslAuthenticationFailed
                | TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | InconsistentGroupProtocol
                | InvalidGroupId
                | InvalidSessionTimeout,
            ) => self.refuse(error!(KafkaError, "{reason}")),
            _ => {
                warn!("Kafka: {reason}");
                reason.clone_into(&mut self.last_problem.lock());
            }
        }
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            let revoked = BTreeSet::from_iter(list.elements().iter().map(|it| it.partition()));
            self.change_share(|own| own.retain(|it| !revoked.contains(it)));
            // The next owner should find our last commit.
            drop(self.turn.blocking_lock());
        }
    }

    fn post_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            if let Err(cause) = client.pause(list) {
                warn!("Kafka: {cause}");
            }
            self.change_share(|own| {
                own.extend(list.elements().iter().map(|it| it.partition()));
                info!("The group has given us the partitions {own:?}");
            });
        }
    }
}

pub fn partition_list(
    topic: &str,
    offsets: impl Iterator<Item = (i32, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

/// The process does not wait for it: closing a client can take as long as a broker is down.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(work);
    let spawned = spawned.map_err(|cause| error!(Internal, "Cannot start a thread: {cause}"));
    spawned.map(drop)
}

pub fn failure(cause: KafkaError) -> Error {
    error!(KafkaError, "{cause}")
}
