//! What all sessions share: catalogs, memory and the threads that run queries.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use parking_lot::Mutex;
use sandbar_catalog::Catalogs;
use sandbar_catalog::delta::{ColumnCache, finish_upkeep};
use sandbar_common::settings::Settings;
use sandbar_common::{Result, error};
use sandbar_exec::{Rule, Rules};
use sandbar_sql_ext::time::UTC;

use crate::cluster::nodes::Cluster;
use crate::maintenance::Background;
use crate::pipeline::Pipeline;
use crate::queries::Registry;
use crate::running::QueryRuntime;
use crate::{
    Access, MaintenanceStats, NodeInfo, NodeState, Queries, Session, SessionOptions, Stats,
};

const MAX_CACHED_PIPELINES: usize = 64;

pub struct Engine {
    pub(crate) catalogs: Catalogs,
    pub(crate) access: Access,
    pub(crate) runtime: QueryRuntime,
    pub(crate) registry: Arc<Registry>,
    pub(crate) cache: Arc<ColumnCache>,
    /// `None` without workers.
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) maintenance: Background,
    pub(crate) max_temporary_size: u64,
    http_uri: OnceLock<String>,
    environment: Arc<RuntimeEnv>,
    task_concurrency: usize,
    /// Those of a new session.
    pub(crate) rules: Rules,
    /// By time zone and rules, the only things in which sessions' pipelines differ.
    pipelines: Mutex<HashMap<(String, Rules), Arc<Pipeline>>>,
}

impl Engine {
    pub async fn start(settings: &Settings) -> Result<Arc<Self>> {
        let rules = settings.disabled_rules.join(",").parse().map_err(|name| {
            error!(
                ConfigurationInvalid,
                "optimizer.disabled-rules cannot have '{name}'. It must be {}",
                Rule::ACCEPTED
            )
        })?;
        let cluster = Cluster::start(settings).await?;
        // A plan for one partition has none of the exchanges at which it is cut into stages.
        let least_concurrency = if cluster.is_some() { 2 } else { 1 };
        let runtime = QueryRuntime::new()?;
        let cache = ColumnCache::new(settings);
        let environment = RuntimeEnvBuilder::new().with_memory_pool(cache.memory_pool());
        let registry = Arc::new(Registry::new(settings, cache.memory_pool())?);
        runtime.detach(Registry::render_plans(Arc::downgrade(&registry)));
        let opening = (settings.clone(), Arc::clone(&cache));
        let catalogs = runtime.spawn(async move { Catalogs::open(&opening.0, opening.1).await });
        let engine = Self {
            catalogs: catalogs.await?,
            access: Access::new(settings)?,
            registry,
            cache,
            cluster,
            maintenance: Background::default(),
            max_temporary_size: settings.limits.max_temporary_size.0,
            http_uri: OnceLock::new(),
            runtime,
            environment: environment.build_arc()?,
            task_concurrency: settings.task_concurrency.max(least_concurrency),
            rules,
            pipelines: Mutex::default(),
        };
        // So that the first statement does not pay for it.
        engine.pipeline(UTC, rules);
        Ok(Arc::new(engine))
    }

    pub fn session(self: &Arc<Self>, options: SessionOptions) -> Result<Arc<Session>> {
        Session::new(Arc::clone(self), options).map(Arc::new)
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// The statements that `user` may see: queued, running and recently ended.
    pub fn queries<'a>(&'a self, user: &'a str) -> Queries<'a> {
        Queries { engine: self, user }
    }

    pub fn stats(&self) -> Stats {
        let cache = self.cache.usage();
        let (distributed, retries) = self.cluster.as_deref().map_or((0, 0), Cluster::counts);
        Stats {
            cache_bytes: cache.bytes,
            cache_hits: cache.hits,
            cache_misses: cache.misses,
            distributed,
            retries,
            ..self.registry.stats()
        }
    }

    pub fn maintenance_stats(&self) -> MaintenanceStats {
        self.maintenance.stats()
    }

    /// This server, and then its workers.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let this = NodeInfo {
            id: Some(self.registry.node_id.clone()),
            version: Some(env!("CARGO_PKG_VERSION")),
            uri: self.http_uri.get().cloned(),
            is_coordinator: true,
            state: NodeState::answering(self.runtime.is_draining()),
            problem: None,
            load: None,
        };
        let workers = self.cluster.iter().flat_map(|cluster| cluster.nodes());
        std::iter::once(this).chain(workers).collect()
    }

    /// Gives `system.runtime.nodes` the server's address, once that is bound.
    pub fn set_http_uri(&self, uri: String) {
        self.http_uri.get_or_init(|| uri);
    }

    /// Refuses new statements, gives the running ones `grace` to finish, then cancels them.
    /// Checkpoints that are being written are finished.
    pub async fn drain(&self, grace: Duration) {
        self.maintenance.stop();
        self.runtime.drain(grace).await;
        finish_upkeep(None).await;
    }

    pub(crate) fn pipeline(&self, time_zone: &str, rules: Rules) -> Arc<Pipeline> {
        let key = (time_zone.to_owned(), rules);
        if let Some(pipeline) = self.pipelines.lock().get(&key) {
            return Arc::clone(pipeline);
        }
        let environment = Arc::clone(&self.environment);
        let (concurrency, cluster) = (self.task_concurrency, self.cluster.clone());
        let pipeline = Pipeline::new(environment, concurrency, time_zone, rules, cluster);
        let pipeline = Arc::new(pipeline);
        let mut pipelines = self.pipelines.lock();
        if pipelines.len() >= MAX_CACHED_PIPELINES {
            pipelines.clear();
        }
        pipelines.insert(key, Arc::clone(&pipeline));
        pipeline
    }
}
