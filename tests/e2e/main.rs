//! Drives the real `sandbar` executable through real clients, on free loopback ports.

// Clippy exempts test functions from these, but not their helpers.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cli;
mod flight;
mod harness;
mod lifecycle;
mod locations;
mod minio;
mod postgres;
mod postgres_messages;
mod slt;
mod workers;
