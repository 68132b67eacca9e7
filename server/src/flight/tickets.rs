//! Results between `GetFlightInfo` and `DoGet`.
//!
//! A ticket stands for one run of a statement, never for its text, so no `DoGet` can run anything
//! twice. The first takes the stream. A retry gets the very same messages if the result was small
//! and read to its end, and otherwise an error: never a part of the result, or a newer one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::FlightData;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use sandbar_common::{Result, bail};

use super::handles::{Handles, new_handle};

const MAX_UNREAD: usize = 256;
const MAX_KEPT: usize = 16;
const MAX_KEPT_SIZE: usize = 1 << 20;
const LIFETIME: Duration = Duration::from_secs(300);

/// Ends after the first error.
pub type Messages = BoxStream<'static, Result<FlightData>>;

pub struct Tickets {
    unread: Handles<Messages>,
    kept: Arc<Handles<Vec<Result<FlightData>>>>,
}

impl Default for Tickets {
    fn default() -> Self {
        Self {
            unread: Handles::new(MAX_UNREAD, LIFETIME),
            kept: Arc::new(Handles::new(MAX_KEPT, LIFETIME)),
        }
    }
}

impl Tickets {
    pub fn issue(&self, messages: Messages) -> Bytes {
        let ticket = new_handle();
        self.unread.insert(ticket.clone(), messages);
        ticket
    }

    pub fn redeem(&self, ticket: &[u8]) -> Result<Messages> {
        if let Some(messages) = self.unread.remove(ticket) {
            Ok(self.keep_if_small(Bytes::copy_from_slice(ticket), messages))
        } else if let Some(messages) = self.kept.get(ticket) {
            Ok(stream::iter(messages).boxed())
        } else {
            bail!(
                NotFound,
                "The ticket has been used, has expired, or belongs to another connection. \
                 Run the query again"
            )
        }
    }

    pub fn expire(&self, now: Instant) {
        self.unread.expire(now);
        self.kept.expire(now);
    }

    fn keep_if_small(&self, ticket: Bytes, mut messages: Messages) -> Messages {
        let kept = self.kept.clone();
        let (mut copy, mut size) = (Some(Vec::new()), 0);
        let copying = stream::poll_fn(move |cx| {
            let message = futures::ready!(messages.poll_next_unpin(cx));
            if let Some(Ok(data)) = &message {
                size += data.data_header.len() + data.data_body.len();
            }
            if size > MAX_KEPT_SIZE {
                copy = None;
            } else if let Some(copy) = &mut copy {
                copy.extend(message.clone());
            }
            if !matches!(message, Some(Ok(_)))
                && let Some(whole) = copy.take()
            {
                kept.insert(ticket.clone(), whole);
            }
            message.into()
        });
        copying.boxed()
    }
}
