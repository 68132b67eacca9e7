//! The library's calls, sent over our links, with errors that name the worker.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use hyper::header::HeaderValue;
use hyper::{HeaderMap, Request};
use sandbar_common::{Error, error};
use tokio::sync::SetOnce;
use tonic::Status;
use tonic::body::Body;
use url::{Host, Url};
use uuid::Uuid;

use super::links::Links;
use super::protocol::{ATTEMPT_HEADER, blame};

/// The library gives up on a task whose plan has not come within ten seconds, in these words.
const PLAN_IS_LATE: &str = "timed-out while waiting for the plan";

/// The calls of one attempt.
#[derive(Clone)]
pub struct Channels {
    links: Arc<Links>,
    pub(super) attempt: HeaderValue,
    /// Once set, every stream of the attempt fails with it.
    pub(super) failure: Arc<SetOnce<Error>>,
}

impl Channels {
    pub fn new(links: &Arc<Links>, attempt: Uuid) -> Result<Self, Error> {
        let attempt = HeaderValue::try_from(attempt.to_string());
        Ok(Self {
            links: Arc::clone(links),
            attempt: attempt.map_err(|cause| error!(Internal, "Invalid attempt: {cause}"))?,
            failure: Arc::default(),
        })
    }
}

pub(super) fn address_of(url: &Url) -> Result<SocketAddr, Error> {
    let host = match url.host() {
        Some(Host::Ipv4(host)) => Some(IpAddr::V4(host)),
        Some(Host::Ipv6(host)) => Some(IpAddr::V6(host)),
        _ => None,
    };
    let address = host.zip(url.port_or_known_default()).map(SocketAddr::from);
    address.ok_or_else(|| error!(Internal, "{url} is not the address of a worker"))
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (channels, worker) = (self.clone(), address_of(url)?);
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let (links, attempt) = (Arc::clone(&channels.links), channels.attempt.clone());
            request.headers_mut().insert(ATTEMPT_HEADER, attempt);
            async move {
                Ok::<_, tonic::transport::Error>(match links.send(worker, request).await {
                    Ok(response) => response.map(Body::new),
                    Err(status) => status.into_http(),
                })
            }
            .boxed()
        });
        Ok(Box::new(Channel {
            client: create_worker_client(BoxCloneSyncChannel::new(service)),
            worker,
            failure: Arc::clone(&self.failure),
        }))
    }
}

struct Channel {
    client: Box<dyn WorkerChannel>,
    worker: SocketAddr,
    failure: Arc<SetOnce<Error>>,
}

impl Channel {
    /// A stream that is cut short ends in an error, since tonic insists on the closing status.
    fn watch<T: Send + 'static>(
        &self,
        mut messages: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let (worker, failure) = (self.worker, Arc::clone(&self.failure));
        let mut failed = async move { failure.wait().await.for_wire() }
            .boxed()
            .fuse();
        let watched = stream::poll_fn(move |cx| match failed.poll_unpin(cx) {
            Poll::Ready(error) => Poll::Ready(Some(Err(error))),
            Poll::Pending => (messages.poll_next_unpin(cx)).map_err(|error| explain(worker, error)),
        });
        watched.boxed()
    }
}

/// Leaves the errors of the plan itself as they are.
fn explain(worker: SocketAddr, error: DataFusionError) -> DataFusionError {
    let status = match &error {
        DataFusionError::External(cause) => cause.downcast_ref::<Status>().cloned(),
        DataFusionError::Execution(message) if message.contains(PLAN_IS_LATE) => {
            Some(Status::unavailable("its plan did not reach it in time"))
        }
        _ => None,
    };
    status.map_or(error, |status| blame(worker, &status).for_wire())
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let call = (self.client).coordinator_channel(headers, plan, messages, metrics, context);
        let answers = call.await.map_err(|error| explain(self.worker, error))?;
        Ok(self.watch(answers))
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let call = self.client.execute_task(headers, request, metrics, context);
        let partitions = call.await.map_err(|error| explain(self.worker, error))?;
        Ok(Vec::from_iter(
            partitions.into_iter().map(|it| self.watch(it)),
        ))
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        let answer = self.client.get_worker_info(request).await;
        answer.map_err(|error| explain(self.worker, error))
    }
}
