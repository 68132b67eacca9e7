//! The socket and its two buffers.

use std::future::pending;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use pgwire::messages::Message;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, NoticeResponse};
use sandbar_common::bail;
use sandbar_engine::{Outcome, Session};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::failure::{Failure, LIMIT_EXCEEDED, PROTOCOL_VIOLATION, Result, without_nul};
use crate::net::{MAX_REQUEST_SIZE, Socket};

const READ_SIZE: usize = 16 << 10;
/// Output is sent when the client waits for it, or when there is this much.
const FLUSH_SIZE: usize = 64 << 10;
/// How much of a client's later requests is read while a query runs.
const READ_AHEAD: usize = 1 << 20;

pub struct Wire {
    socket: Socket,
    input: BytesMut,
    pub output: Vec<u8>,
}

impl Wire {
    /// `input` is what has already been read from the socket.
    pub fn new(socket: Socket, input: BytesMut) -> Self {
        Self {
            socket,
            input,
            output: Vec::new(),
        }
    }

    /// The type and body of the next message. Nothing is lost if the future is dropped.
    pub async fn receive(&mut self, idle_limit: Duration) -> Result<(u8, Bytes)> {
        loop {
            if let Some(&[kind, length @ ..]) = self.input.first_chunk::<5>() {
                let length = u32::from_be_bytes(length) as usize;
                if length < 4 {
                    return Err(Failure::new(PROTOCOL_VIOLATION, "Invalid message length"));
                } else if length > MAX_REQUEST_SIZE {
                    let limit = MAX_REQUEST_SIZE >> 20;
                    let message =
                        format!("A message of {length} bytes is over the {limit} MB limit");
                    return Err(Failure::new(LIMIT_EXCEEDED, message));
                } else if self.input.len() > length {
                    self.input.advance(5);
                    return Ok((kind, self.input.split_to(length - 4).freeze()));
                }
            }
            let Ok(read) = timeout(idle_limit, self.read_more()).await else {
                bail!(IdleTimeout, "The connection was idle for {idle_limit:?}");
            };
            read?;
        }
    }

    async fn read_more(&mut self) -> Result<()> {
        self.input.reserve(READ_SIZE);
        match self.socket.read_buf(&mut self.input).await? {
            0 => Err(Failure::Disconnected),
            _ => Ok(()),
        }
    }

    /// Awaits `work`, and drops it if the client leaves first.
    pub async fn while_connected<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let disconnected = async {
            while self.input.len() < READ_AHEAD {
                self.read_more().await?;
            }
            pending().await
        };
        tokio::select! {
            biased;
            output = work => Ok(output),
            failure = disconnected => failure,
        }
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        let mut encoded = BytesMut::with_capacity(message.message_length() + 1);
        message
            .encode(&mut encoded)
            .map_err(|cause| Failure::new(LIMIT_EXCEEDED, cause.to_string()))?;
        self.output.extend_from_slice(&encoded);
        Ok(())
    }

    pub fn complete(&mut self, tag: impl Into<String>) -> Result<()> {
        self.send(CommandComplete::new(tag.into()))
    }

    /// Sends the outcome's notice, if it has one and the client has not turned notices off.
    pub fn notify(&mut self, outcome: &Outcome, session: &Session) -> Result<()> {
        let is_wanted = || {
            let least = session.variable("client_min_messages");
            !matches!(least.as_deref(), Some("warning" | "error"))
        };
        let Some(notice) = outcome.notice().filter(|_| is_wanted()) else {
            return Ok(());
        };
        self.send(NoticeResponse::new(vec![
            (b'S', "NOTICE".to_owned()),
            (b'V', "NOTICE".to_owned()),
            (b'C', "00000".to_owned()),
            (b'M', without_nul(notice)),
        ]))
    }

    pub fn suspend(&mut self) -> Result<()> {
        self.send(PortalSuspended::new())
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= FLUSH_SIZE
    }

    /// Waits for as long as the client does not read, which is what holds a query back.
    pub async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.output).await?;
        self.socket.flush().await?;
        self.output.clear();
        self.output.shrink_to(4 * FLUSH_SIZE);
        Ok(())
    }

    /// Ends the connection, saying why to a client that is still there.
    pub async fn close(mut self, reason: Failure) {
        if let Some(response) = reason.response("FATAL")
            && self.send(response).is_ok()
        {
            let _ = self.flush().await;
        }
    }
}
