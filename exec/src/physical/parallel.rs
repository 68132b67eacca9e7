//! Spreads the work of one step over the cores. Dropping a step's future stops its tasks.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryFutureExt};
use sandbar_common::take_turns;

/// Enough rows to be worth handing to another core, and few enough to keep all of them busy.
const RANGE_ROWS: usize = 1 << 15;

/// A step that several partitions wait for. Whichever of them is polled moves it on.
pub(crate) type SharedStep<T> = Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>;

pub(crate) fn share<T>(step: impl Future<Output = Result<T>> + Send + 'static) -> SharedStep<T>
where
    T: Send + Sync + 'static,
{
    step.map_ok(Arc::new).map_err(Arc::new).boxed().shared()
}

/// Runs each job in a task of its own, unless there is only one.
pub(crate) async fn each<T, F>(jobs: impl IntoIterator<Item = F>) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let jobs: Vec<F> = jobs.into_iter().collect();
    let jobs = match <[F; 1]>::try_from(jobs) {
        Ok([only]) => return Ok(vec![only.await?]),
        Err(jobs) => jobs,
    };
    let tasks: Vec<_> = jobs.into_iter().map(SpawnedTask::spawn).collect();
    try_join_all(tasks.into_iter().map(|task| async {
        let joined = task.join_unwind().await;
        joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }))
    .await
}

/// Calls `work` on ranges that together cover `0..rows`, in at most `cores` tasks.
pub(crate) async fn each_range(
    rows: usize,
    cores: usize,
    work: impl Fn(Range<usize>) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let shared = Arc::new((work, AtomicUsize::new(0)));
    let tasks = rows.div_ceil(RANGE_ROWS).min(cores);
    let jobs = (0..tasks).map(|_| {
        let shared = Arc::clone(&shared);
        async move {
            let (work, taken) = &*shared;
            loop {
                let start = taken.fetch_add(RANGE_ROWS, Relaxed);
                if start >= rows {
                    return Ok(());
                }
                work(start..rows.min(start + RANGE_ROWS))?;
                take_turns().await;
            }
        }
    });
    each(jobs.collect::<Vec<_>>()).await.map(drop)
}
