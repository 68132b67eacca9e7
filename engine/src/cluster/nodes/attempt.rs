//! One try at running a query on a set of workers.
//!
//! It holds a lease on each: a call that stays open. The worker keeps the attempt's state for that
//! long and no longer, and the server learns at once when a worker is lost.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::DataFusionError;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{CompressionType, DistributedExt};
use futures::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Incoming;
use sandbar_common::settings::Compression;
use sandbar_common::{Error, Result, error};
use sandbar_sql_ext::time::UTC;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use uuid::Uuid;

use super::channels::{Channels, address_of};
use super::links::broken;
use super::protocol::{ATTEMPT_HEADER, LEASE, Terms, blame};
use super::{Cluster, Node};
use crate::queries::Record;

/// Dropping it ends the attempt on the workers.
pub(crate) struct Attempt {
    channels: Channels,
    compression: Compression,
    _leases: Vec<AbortOnDropHandle<()>>,
}

impl Cluster {
    /// The tasks will have the zone and the number of partitions that `config` has.
    pub async fn begin(
        &self,
        workers: &[Node],
        record: &Record,
        config: &SessionConfig,
    ) -> Result<Attempt> {
        let time_zone = config.options().execution.time_zone.as_deref();
        let terms = serde_json::to_vec(&Terms {
            query_id: record.id.clone(),
            time_zone: time_zone.unwrap_or(UTC).to_owned(),
            partitions: config.target_partitions(),
            limits: record.limits.session,
        });
        let terms = Bytes::from(terms.map_err(|cause| error!(Internal, "{cause}"))?);
        let channels = Channels::new(&self.links, Uuid::new_v4())?;
        let mut leases = Vec::with_capacity(workers.len());
        for worker in workers {
            leases.push(self.lease(address_of(&worker.url)?, &channels, terms.clone()));
        }
        let _leases = try_join_all(leases).await?;
        Ok(Attempt {
            channels,
            compression: self.compression,
            _leases,
        })
    }

    async fn lease(
        &self,
        worker: SocketAddr,
        channels: &Channels,
        terms: Bytes,
    ) -> Result<AbortOnDropHandle<()>> {
        let request = Request::post(LEASE).header(ATTEMPT_HEADER, channels.attempt.clone());
        let request = request.body(Body::new(Full::new(terms)));
        let lease = self.links.call(worker, request).await;
        let lease = lease.map_err(|status| blame(worker, &status))?;
        let failure = Arc::clone(&channels.failure);
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            // The first failure is the cause of the others.
            failure.set(revocation(worker, lease).await).ok();
        })))
    }
}

impl Attempt {
    /// Makes the network operators that run with `config` part of this attempt.
    pub fn configure(&self, config: &mut SessionConfig) -> Result<()> {
        config.set_distributed_channel_resolver(self.channels.clone());
        Ok(config.set_distributed_compression(match self.compression {
            Compression::None => None,
            Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
            Compression::Zstd => Some(CompressionType::ZSTD),
        })?)
    }
}

/// Waits until the worker is lost, or stops the attempt.
async fn revocation(worker: SocketAddr, mut lease: Incoming) -> Error {
    match lease.frame().await {
        Some(Ok(ref frame)) if let Some(text) = frame.data_ref() => {
            let error = DataFusionError::Execution(String::from_utf8_lossy(text).into_owned());
            Error::from(error).context(format_args!("Worker {worker}"))
        }
        Some(Err(cause)) => blame(worker, &broken(&cause)),
        _ => error!(RemoteHostGone, "Worker {worker} has given up the query"),
    }
}
