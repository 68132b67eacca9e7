//! Looking after a table: checkpoints, the layout of its files, old versions, and statistics.
//!
//! What changes the table's files goes through a [`Transaction`]. A vacuum, a
//! checkpoint and statistics make no commit.
//!
//! Background maintenance follows a table's [`wishes`], rewrites files by [`tiers`], keeps a
//! [`pace`], and gives way to [`claims`].

mod checkpoint;
mod claims;
mod cubes;
mod health;
mod log_retention;
mod optimize;
mod pace;
mod progress;
mod purge;
mod restore;
mod retention;
mod statistics;
mod tiers;
mod turns;
mod vacuum;
mod wishes;
mod zorder;

use std::sync::Arc;

use datafusion::execution::TaskContext;
use sandbar_common::{Result, error};

use super::Transaction;
use super::files::{DataFile, Totals};
pub(super) use checkpoint::checkpoint;
pub use checkpoint::finish_upkeep;
pub use claims::{Claim, Unclaimed};
pub use health::Health;
pub use optimize::{FileChoice, Layout, Rewrite};
pub use pace::Pace;
pub use progress::UpkeepProgress;
pub use restore::Restore;
pub(super) use statistics::ExtendedStatistics;
pub use statistics::{Analysis, AnalyzeOptions};
pub use tiers::Step;
pub use vacuum::VacuumRetention;
pub(super) use wishes::{AUTO_COMPACT, AUTO_OPTIMIZE, AUTO_VACUUM};
pub use wishes::{LogMark, Wishes};

fn bytes_of(files: &[Arc<DataFile>]) -> u64 {
    Totals::of(files).bytes
}

/// A commit that has begun goes on if its statement is canceled, and keeps `held` until it ends.
async fn commit_to_the_end(
    transaction: Transaction,
    context: Arc<TaskContext>,
    held: impl Send + 'static,
) -> Result<()> {
    let commit = tokio::spawn(async move {
        let _held = held;
        transaction.commit(context).await
    });
    let outcome = commit.await;
    outcome.map_err(|cause| error!(Internal, "The commit was cut short: {cause}"))??;
    Ok(())
}
