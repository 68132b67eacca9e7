//! What all sessions share: catalogs, memory and the threads that run queries.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use parking_lot::Mutex;
use sandbar_catalog::Catalogs;
use sandbar_catalog::delta::{ColumnCache, finish_upkeep};
use sandbar_common::settings::Settings;
use sandbar_common::{Result, error};
use sandbar_exec::{Rule, Rules};
use sandbar_sql_ext::time::UTC;

use crate::pipeline::Pipeline;
use crate::running::QueryRuntime;
use crate::{Session, SessionOptions};

const MAX_CACHED_PIPELINES: usize = 64;

pub struct Engine {
    pub(crate) catalogs: Catalogs,
    pub(crate) runtime: QueryRuntime,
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
        let runtime = QueryRuntime::new()?;
        let cache = ColumnCache::new(settings);
        let environment = RuntimeEnvBuilder::new().with_memory_pool(cache.memory_pool());
        let catalog_settings = settings.clone();
        let catalogs = runtime.spawn(async move { Catalogs::open(&catalog_settings, cache).await });
        let engine = Self {
            catalogs: catalogs.await?,
            runtime,
            environment: environment.build_arc()?,
            task_concurrency: settings.task_concurrency,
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

    /// Refuses new statements, gives the running ones `grace` to finish, then cancels them.
    /// Checkpoints that are being written are finished.
    pub async fn drain(&self, grace: Duration) {
        self.runtime.drain(grace).await;
        finish_upkeep(None).await;
    }

    pub(crate) fn pipeline(&self, time_zone: &str, rules: Rules) -> Arc<Pipeline> {
        let key = (time_zone.to_owned(), rules);
        if let Some(pipeline) = self.pipelines.lock().get(&key) {
            return Arc::clone(pipeline);
        }
        let environment = Arc::clone(&self.environment);
        let pipeline = Pipeline::new(environment, self.task_concurrency, time_zone, rules);
        let pipeline = Arc::new(pipeline);
        let mut pipelines = self.pipelines.lock();
        if pipelines.len() >= MAX_CACHED_PIPELINES {
            pipelines.clear();
        }
        pipelines.insert(key, Arc::clone(&pipeline));
        pipeline
    }
}
