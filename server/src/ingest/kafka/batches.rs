//! librdkafka's call for many messages at once, which the `rdkafka` crate does not wrap. Its own
//! `poll` allocates and reads the clock for each message.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::NonNull;

use rdkafka::bindings::{
    rd_kafka_consume_batch_queue, rd_kafka_message_destroy, rd_kafka_message_errstr,
    rd_kafka_message_t, rd_kafka_message_timestamp, rd_kafka_queue_destroy,
    rd_kafka_queue_get_consumer, rd_kafka_queue_t, rd_kafka_timestamp_type_t as TimeType,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use sandbar_common::{Result, error};

use super::chunk::Time;

/// Few enough to be still in the processor's cache when they are copied.
const BATCH_MESSAGES: usize = 256;
const WAIT_MILLIS: i32 = 20;

/// The queue of a client that has subscribed to nothing. This call cannot serve a rebalance.
pub struct Batches<'c> {
    queue: NonNull<rd_kafka_queue_t>,
    /// The last batch, which we own.
    messages: Vec<*mut rd_kafka_message_t>,
    client: PhantomData<&'c BaseConsumer>,
}

/// A message, or an error in its place.
#[derive(Clone, Copy)]
pub struct Fetched<'b> {
    fields: &'b rd_kafka_message_t,
    /// librdkafka's calls read what lies around the fields.
    whole: *const rd_kafka_message_t,
}

impl<'c> Batches<'c> {
    pub fn of(client: &'c BaseConsumer) -> Result<Self> {
        // SAFETY: the client is alive, and outlives the queue.
        let queue = unsafe { rd_kafka_queue_get_consumer(client.client().native_ptr()) };
        Ok(Self {
            queue: NonNull::new(queue).ok_or_else(|| error!(Internal, "A client has no queue"))?,
            messages: Vec::with_capacity(BATCH_MESSAGES),
            client: PhantomData,
        })
    }

    /// Waits for a moment, and may give nothing.
    pub fn next_batch(&mut self) -> impl Iterator<Item = Fetched<'_>> {
        self.release();
        let (queue, room) = (self.queue.as_ptr(), self.messages.as_mut_ptr());
        // SAFETY: there is room for so many pointers, and the call says how many it has written.
        unsafe {
            let count = rd_kafka_consume_batch_queue(queue, WAIT_MILLIS, room, BATCH_MESSAGES);
            self.messages.set_len(usize::try_from(count).unwrap_or(0));
        }
        // SAFETY: each stays valid until `release`, which the borrow of `self` rules out.
        self.messages.iter().map(|it| Fetched {
            fields: unsafe { &**it },
            whole: *it,
        })
    }

    fn release(&mut self) {
        for message in self.messages.drain(..) {
            // SAFETY: we own it, and it is gone from the list.
            unsafe { rd_kafka_message_destroy(message) }
        }
    }
}

impl Drop for Batches<'_> {
    fn drop(&mut self) {
        self.release();
        // SAFETY: this gives back the reference that `of` took.
        unsafe { rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

impl<'b> Fetched<'b> {
    pub fn partition(self) -> i32 {
        self.fields.partition
    }

    /// At the end of a partition, that of its next message.
    pub fn offset(self) -> i64 {
        self.fields.offset
    }

    pub fn error(self) -> Option<RDKafkaErrorCode> {
        (self.fields.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR)
            .then(|| self.fields.err.into())
    }

    /// Of the error.
    pub fn reason(self) -> String {
        // SAFETY: the message is valid, and the text is NULL or a C string that lives as long.
        let text = unsafe {
            let text = rd_kafka_message_errstr(self.whole);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        text.unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn payload(self) -> Option<&'b [u8]> {
        let start = NonNull::new(self.fields.payload.cast::<u8>())?;
        // SAFETY: the message has so many bytes there.
        Some(unsafe { std::slice::from_raw_parts(start.as_ptr(), self.fields.len) })
    }

    pub fn time(self) -> Option<Time> {
        let mut kind = TimeType::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is valid, and librdkafka's own.
        let millis = unsafe { rd_kafka_message_timestamp(self.whole, &mut kind) };
        (millis != -1).then_some(Time {
            millis,
            is_of_broker: kind == TimeType::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME,
        })
    }
}
