//! Where statements run, and how they are stopped.
//!
//! Query work has its own runtime, so that a heavy scan cannot stall logins or cancellation.

use std::any::Any;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use sandbar_common::{Error, Result, error};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinError;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// Planning recurses as deep as the parser's limits allow. Only the pages used cost memory.
const STACK_BYTES: usize = 256 << 20;

pub(crate) struct QueryRuntime {
    /// Taken only when dropped.
    runtime: Option<Runtime>,
    handle: Handle,
    statements: TaskTracker,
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

    pub fn admit(&self, canceled: CancellationToken) -> Result<Running> {
        // Counted before the check, so that `drain` cannot miss it.
        let _counted = self.statements.token();
        if self.statements.is_closed() {
            return Err(shutting_down());
        }
        let (handle, shutdown) = (self.handle.clone(), self.shutdown.clone());
        Ok(Running {
            handle,
            canceled,
            shutdown,
            is_committing: Arc::default(),
            _counted,
        })
    }

    pub async fn drain(&self, grace: Duration) {
        self.statements.close();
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
pub(crate) struct Running {
    handle: Handle,
    canceled: CancellationToken,
    shutdown: CancellationToken,
    /// Set by whichever comes first: a cancellation, or the step that cannot be taken back.
    is_committing: Arc<OnceLock<bool>>,
    _counted: TaskTrackerToken,
}

impl Running {
    /// Starts `work` on the query runtime. It stops when the statement is canceled, even if nobody
    /// is waiting for it, or when the returned future is dropped.
    pub fn spawn<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = spawn(&self.handle, self.clone().unless_canceled(work));
        // The task may be in a long step, such as planning, and the client should not wait for it.
        self.clone().unless_canceled(task)
    }

    pub fn canceled(self) -> WaitForCancellationFutureOwned {
        self.canceled.cancelled_owned()
    }

    /// Runs `work` to its end, whatever becomes of the statement. From now on that cannot be
    /// canceled, so a client that is told of a cancellation knows that nothing was done.
    pub async fn uninterrupted(
        &self,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        if !self
            .is_committing
            .get_or_init(|| !self.canceled.is_cancelled())
        {
            return Err(self.cancellation());
        }
        let counted = self.clone();
        let task = self.handle.spawn(async move {
            let _until_it_ends = counted;
            work.await
        });
        outcome(task.await)
    }

    async fn unless_canceled<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        if let Some(result) = self.canceled.run_until_cancelled(&mut work).await {
            return result;
        }
        match self.is_committing.get_or_init(|| false) {
            true => work.await,
            false => Err(self.cancellation()),
        }
    }

    fn cancellation(&self) -> Error {
        match self.shutdown.is_cancelled() {
            true => shutting_down(),
            false => error!(UserCanceled, "Query was canceled"),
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

fn panicked(panic: Box<dyn Any + Send>) -> Error {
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

    fn admit(runtime: &QueryRuntime) -> Running {
        runtime.admit(runtime.cancellation()).unwrap()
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
            let mut work = Some(runtime.admit(canceled.clone()).unwrap().spawn(async move {
                let _held = held;
                pending::<Result<()>>().await
            }));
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
        let running = runtime.admit(canceled.clone()).unwrap();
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

        let late = runtime.admit(canceled).unwrap();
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
        let refusal = runtime.admit(runtime.cancellation()).err();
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
