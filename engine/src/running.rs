//! Where statements run, and how they are stopped.
//!
//! Query work has its own runtime, so that a heavy scan cannot stall logins or cancellation.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, select};
use sandbar_common::{Error, Result, error};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{JoinError, unconstrained};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::queries::Record;

/// Planning recurses as deep as the parser's limits allow. Only the pages used cost memory.
const STACK_BYTES: usize = 256 << 20;

pub(crate) struct QueryRuntime {
    /// Taken only when dropped.
    runtime: Option<Runtime>,
    handle: Handle,
    statements: TaskTracker,
    draining: CancellationToken,
    shutdown: CancellationToken,
}

impl QueryRuntime {
    pub fn new() -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(|error| error!(Internal, "Cannot start the query threads: {error}"))?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            statements: TaskTracker::new(),
            draining: CancellationToken::new(),
            shutdown: CancellationToken::new(),
        })
    }

    pub fn spawn<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        spawn(&self.handle, work)
    }

    /// A signal for a session's statements, which shutdown also raises.
    pub fn cancellation(&self) -> CancellationToken {
        self.shutdown.child_token()
    }

    /// Runs `work` for as long as the runtime lives.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.handle.spawn(work);
    }

    pub fn admit(&self, record: Arc<Record>) -> Result<Running> {
        // Counted before the check, so that `drain` cannot miss it.
        let _counted = self.statements.token();
        if self.is_draining() {
            return Err(shutting_down());
        }
        Ok(Running(Arc::new(Admitted {
            record,
            handle: self.handle.clone(),
            shutdown: self.shutdown.clone(),
            committed: OnceLock::new(),
            _counted,
        })))
    }

    pub fn is_draining(&self) -> bool {
        self.statements.is_closed()
    }

    /// For a statement that would never end by itself: the error to end it with, once a drain begins.
    pub async fn draining(&self) -> Error {
        self.draining.cancelled().await;
        shutting_down()
    }

    pub async fn drain(&self, grace: Duration) {
        self.statements.close();
        self.draining.cancel();
        if tokio::time::timeout(grace, self.statements.wait())
            .await
            .is_err()
        {
            tracing::warn!("Canceling the statements that are still running");
        }
        self.shutdown.cancel();
    }
}

impl Drop for QueryRuntime {
    /// A plain drop blocks, which async code must not.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// One statement's right to run. A drain waits until every copy is gone.
#[derive(Clone)]
pub(crate) struct Running(Arc<Admitted>);

struct Admitted {
    record: Arc<Record>,
    handle: Handle,
    shutdown: CancellationToken,
    /// The outcome of the step that cannot be taken back.
    committed: OnceLock<Result<()>>,
    _counted: TaskTrackerToken,
}

/// Ends a statement whose client did not wait for its end.
impl Drop for Admitted {
    fn drop(&mut self) {
        match self.committed.get() {
            Some(outcome) => self.record.end(outcome.as_ref().err()),
            None => self.record.end(Some(&self.cancellation())),
        };
    }
}

impl Admitted {
    fn cancellation(&self) -> Error {
        match self.record.error() {
            Some(error) => error,
            None if self.shutdown.is_cancelled() => shutting_down(),
            None => error!(UserCanceled, "Query was canceled"),
        }
    }
}

impl Running {
    pub fn record(&self) -> &Arc<Record> {
        &self.0.record
    }

    /// Starts `work` on the query runtime. It stops when the statement is canceled, even if nobody
    /// is waiting for it, or when the returned future is dropped.
    pub fn spawn<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = spawn(&self.0.handle, self.clone().unless_canceled(work));
        // The task may be in a long step, such as planning, and the client should not wait for it.
        self.clone().unless_canceled(task)
    }

    /// Like [`Self::spawn`], for the work with which the statement ends.
    pub fn spawn_last<F>(&self, work: F) -> impl Future<Output = Result<()>> + use<F>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let running = self.clone();
        let task = spawn(&self.0.handle, async move {
            let work = AssertUnwindSafe(running.clone().unless_canceled(work)).catch_unwind();
            let outcome = work.await.unwrap_or_else(|panic| Err(panicked(panic)));
            running.record().end(outcome.as_ref().err());
            outcome
        });
        self.clone().unless_canceled(task)
    }

    /// Runs `work` to its end, whatever becomes of the statement. From now on that cannot be
    /// canceled, so a client that is told of a cancellation knows that nothing was done.
    pub async fn uninterrupted(
        &self,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        let record = self.record();
        if !(record.is_committing).get_or_init(|| !record.canceled.is_cancelled()) {
            return Err(self.0.cancellation());
        }
        let running = self.clone();
        let task = self.0.handle.spawn(async move {
            let outcome = work.await;
            running.0.committed.get_or_init(|| outcome.clone());
            outcome
        });
        outcome(task.await)
    }

    /// Also keeps the statement's time limits.
    pub async fn unless_canceled<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut work, record) = (pin!(work), self.record());
        // Busy work leaves nothing of the task's budget, and a timer without one never fires.
        let stopped = pin!(unconstrained(record.stopped()));
        if !record.canceled.is_cancelled()
            && let Either::Left((result, _)) = select(&mut work, stopped).await
        {
            return result;
        }
        match record.is_committing.get_or_init(|| false) {
            true => work.await,
            false => Err(self.0.cancellation()),
        }
    }
}

/// A panic becomes an error, and dropping the future stops the task.
fn spawn<T, F>(handle: &Handle, work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    AbortOnDropHandle::new(handle.spawn(work)).map(outcome)
}

fn outcome<T>(joined: Result<Result<T>, JoinError>) -> Result<T> {
    joined.unwrap_or_else(|error| {
        Err(error
            .try_into_panic()
            .map_or_else(|_| shutting_down(), panicked))
    })
}

pub(crate) fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
    error!(
        Internal,
        "The statement failed unexpectedly: {}",
        message.unwrap_or("no reason given")
    )
}

fn shutting_down() -> Error {
    error!(ServerShuttingDown, "Server is shutting down")
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use sandbar_common::ErrorCode;
    use tokio::sync::oneshot;

    use super::*;
    use crate::queries::tests::record;

    fn admit(runtime: &QueryRuntime) -> Running {
        runtime.admit(record(runtime.cancellation())).unwrap()
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_the_runtime_goes_on() {
        let runtime = QueryRuntime::new().unwrap();
        let result: Result<()> = admit(&runtime)
            .spawn(async { panic!("index {} is out", 7) })
            .await;
        let message = "GENERIC_INTERNAL_ERROR: The statement failed unexpectedly: index 7 is out";
        assert_eq!(result.unwrap_err().to_string(), message);
        assert_eq!(admit(&runtime).spawn(async { Ok(1) }).await, Ok(1));
    }

    #[tokio::test]
    async fn work_stops_when_dropped_or_canceled_with_nobody_waiting() {
        let runtime = QueryRuntime::new().unwrap();
        for is_dropped in [true, false] {
            let canceled = runtime.cancellation();
            let (held, released) = oneshot::channel::<()>();
            let mut work = Some(runtime.admit(record(canceled.clone())).unwrap().spawn(
                async move {
                    let _held = held;
                    pending::<Result<()>>().await
                },
            ));
            match is_dropped {
                true => drop(work.take()),
                false => canceled.cancel(),
            }
            assert!(released.await.is_err());
            if let Some(work) = work {
                assert_eq!(work.await.unwrap_err().code(), ErrorCode::UserCanceled);
            }
        }
    }

    #[tokio::test]
    async fn a_commit_that_has_begun_outlives_a_cancellation_and_none_begins_after_one() {
        let runtime = QueryRuntime::new().unwrap();
        let canceled = runtime.cancellation();
        let running = runtime.admit(record(canceled.clone())).unwrap();
        let ((begin, begun), (finish, finished)) = (oneshot::channel(), oneshot::channel());
        let inner = running.clone();
        let commit = async move {
            begin.send(()).unwrap();
            finished.await.unwrap()
        };
        let work = running.spawn(async move { inner.uninterrupted(commit).await });
        begun.await.unwrap();
        canceled.cancel();
        let mut work = pin!(work);
        assert!(futures::poll!(&mut work).is_pending());
        finish.send(Ok(())).unwrap();
        assert_eq!(work.await, Ok(()));

        let late = runtime.admit(record(canceled)).unwrap();
        let refusal = late.uninterrupted(async { Ok(()) }).await.unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::UserCanceled);
    }

    #[tokio::test]
    async fn a_drain_refuses_new_statements_and_waits_for_running_ones() {
        let runtime = QueryRuntime::new().unwrap();
        let (finish, finished) = oneshot::channel();
        let work = admit(&runtime).spawn(async move { Ok(finished.await.unwrap()) });
        let mut drain = Box::pin(runtime.drain(Duration::from_secs(3600)));
        assert!(futures::poll!(&mut drain).is_pending());
        let refusal = runtime.admit(record(runtime.cancellation())).err();
        assert_eq!(refusal, Some(shutting_down()));
        finish.send(7).unwrap();
        assert_eq!(work.await, Ok(7));
        drain.await;
    }

    #[tokio::test]
    async fn a_drain_cancels_what_outlasts_the_grace_period() {
        let runtime = QueryRuntime::new().unwrap();
        let work = admit(&runtime).spawn(pending::<Result<()>>());
        runtime.drain(Duration::ZERO).await;
        assert_eq!(work.await, Err(shutting_down()));
    }
}
