//! Work that runs beside its caller, and stops when the caller does.

use std::panic::resume_unwind;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::common::spawn_buffered;
use futures::FutureExt;
use futures::future::BoxFuture;
use sandbar_common::{Result, bail};
use tokio::task::JoinSet;

/// About as many batches as are encoded at once.
const BATCHES_AHEAD: usize = 4;

/// Lets the next rows be computed while these are encoded.
pub(in crate::delta) fn read_ahead(rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
    spawn_buffered(rows, BATCHES_AHEAD)
}

/// Tasks of which only so many run at a time.
pub(in crate::delta) struct Tasks<T> {
    limit: usize,
    running: JoinSet<Result<(usize, T)>>,
    done: Vec<(usize, T)>,
}

impl<T: Send + 'static> Tasks<T> {
    pub(in crate::delta) fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(1),
            running: JoinSet::new(),
            done: Vec::new(),
        }
    }

    /// Waits for a free place. Fails if an earlier task has.
    pub(in crate::delta) fn start<F: Future<Output = Result<T>> + Send + 'static>(
        &mut self,
        task: F,
    ) -> impl Future<Output = Result<()>> + Send {
        // Or the task's state would be a part of its starter's, at each level.
        self.start_boxed(task.boxed())
    }

    async fn start_boxed(&mut self, task: BoxFuture<'static, Result<T>>) -> Result<()> {
        self.wait_until(self.limit - 1).await?;
        let position = self.running.len() + self.done.len();
        self.running
            .spawn(async move { Ok((position, task.await?)) });
        Ok(())
    }

    /// The results, in the order in which the tasks were started.
    pub(in crate::delta) async fn finish(mut self) -> Result<Vec<T>> {
        self.wait_until(0).await?;
        self.done.sort_by_key(|(position, _)| *position);
        Ok(self.done.into_iter().map(|(_, result)| result).collect())
    }

    async fn wait_until(&mut self, still_running: usize) -> Result<()> {
        while self.running.len() > still_running
            && let Some(joined) = self.running.join_next().await
        {
            match joined.map_err(|stopped| stopped.try_into_panic()) {
                Ok(Ok(result)) => self.done.push(result),
                Ok(Err(error)) => {
                    // The others must start no file after the caller has cleaned up.
                    self.running.shutdown().await;
                    return Err(error);
                }
                Err(Ok(panic)) => resume_unwind(panic),
                Err(Err(_)) => bail!(ServerShuttingDown, "The write was stopped"),
            }
        }
        Ok(())
    }
}
