//! Messages that are decoded together.

use std::ops::Range;

#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// Those of one partition are in order.
    pub messages: Vec<Message>,
}

#[derive(Clone)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    pub time: Option<Time>,
    pub content: Content,
}

#[derive(Clone, Copy)]
pub struct Time {
    pub millis: i64,
    /// Else the producer has set it.
    pub is_of_broker: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Content {
    /// Where it is in the chunk's bytes.
    Bytes(Range<usize>),
    Tombstone,
    /// The offsets up to here have nothing to read: they are transactions' markers, or their
    /// messages were aborted or compacted away.
    Gap,
}

impl Chunk {
    pub fn store(&mut self, payload: &[u8]) -> Content {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(payload);
        Content::Bytes(start..self.bytes.len())
    }

    pub fn payload(&self, message: usize) -> Option<&[u8]> {
        match &self.messages[message].content {
            Content::Bytes(range) => Some(&self.bytes[range.clone()]),
            Content::Tombstone | Content::Gap => None,
        }
    }
}
