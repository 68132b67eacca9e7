//! Stands between the library's coordinator and a worker, to send plans in our own form and to
//! keep what the tasks report.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, MaybeEncoded, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
    get_distributed_channel_resolver,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hyper::HeaderMap;
use sandbar_common::Error;
use sandbar_exec::Reports;
use sandbar_exec::wire::Wire;
use tokio::sync::mpsc::UnboundedSender;
use url::{Position, Url};

use super::StageCodec;

pub(super) struct Sender {
    channels: Arc<dyn ChannelResolver + Send + Sync>,
    reports: Arc<Reports>,
    failures: UnboundedSender<Error>,
}

impl Sender {
    /// Wraps the channels that `context` has.
    pub fn new(
        context: &TaskContext,
        reports: Arc<Reports>,
        failures: UnboundedSender<Error>,
    ) -> Self {
        Self {
            channels: get_distributed_channel_resolver(context),
            reports,
            failures,
        }
    }
}

#[async_trait]
impl ChannelResolver for Sender {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(Box::new(Channel {
            worker: self.channels.get_worker_client_for_url(url).await?,
            reports: Arc::clone(&self.reports),
            failures: self.failures.clone(),
        }))
    }
}

struct Channel {
    worker: Box<dyn WorkerChannel>,
    reports: Arc<Reports>,
    failures: UnboundedSender<Error>,
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let (task, reports) = (request.task_key, Arc::clone(&self.reports));
        let address =
            request.target_worker_url[Position::BeforeHost..Position::AfterPort].to_owned();
        let failures = self.failures.clone();
        let report_failure = move |error: DataFusionError| {
            let error = Error::from(error);
            failures.send(error.clone()).ok();
            DataFusionError::from(error)
        };
        if let MaybeEncoded::Decoded(plan) = &request.plan {
            let sealed = Wire::seal(&StageCodec::for_sending(), plan, task.task_number);
            request.plan = MaybeEncoded::Decoded(sealed.map_err(&report_failure)?);
        }
        let answers =
            (self.worker).coordinator_channel(headers, request, messages, metrics, context);
        let answers = answers
            .await
            .map_err(&report_failure)?
            .inspect_ok(move |answer| {
                if let WorkerToCoordinatorMsg::TaskMetrics(done) = answer {
                    let metrics = done.pre_order_plan_metrics.clone();
                    reports.add(task.stage_id, address.clone(), metrics);
                }
            });
        Ok(answers.map_err(report_failure).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let streams = self.worker.execute_task(headers, request, metrics, context);
        streams.await
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.worker.get_worker_info(request).await
    }
}
