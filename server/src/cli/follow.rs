//! Prints a result that need not end.

use std::future::pending;
use std::io;
use std::os::fd::AsFd;
use std::pin::pin;

use futures::TryStreamExt;
use sandbar_engine::Rows;
use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;
use tokio::signal::unix::SignalKind;

use super::output::Printer;
use super::{Stop, print};
use crate::serve::listen_for;

/// Holds no row back, and stops between two of them.
pub(super) async fn print_as_they_come(mut rows: Rows, mut printer: Printer) -> Result<(), Stop> {
    let mut interrupts = listen_for(SignalKind::interrupt())?;
    let mut closed = pin!(output_closed());
    let ending = loop {
        let batch = tokio::select! {
            biased;
            _ = interrupts.recv() => break Err(Stop::Interrupted),
            () = &mut closed => return Err(Stop::OutputClosed),
            batch = rows.try_next() => batch?,
        };
        let Some(batch) = batch else { break Ok(()) };
        print(&printer.render(&batch)?)?;
        print(&printer.flush())?;
    };
    print(&printer.finish()).and(ending)
}

/// Returns when a pipe's reader has left, which a write would show only with the next commit.
async fn output_closed() {
    // A file cannot be watched, and never closes.
    let output = io::stdout().as_fd().try_clone_to_owned();
    if let Ok(output) = output.and_then(Sender::from_owned_fd_unchecked)
        && output.ready(Interest::ERROR).await.is_ok()
    {
        return;
    }
    pending().await
}
