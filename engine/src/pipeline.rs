//! DataFusion's stages from a logical plan to a stream, set up once and shared by all statements.

use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::common::alias::AliasGenerator;
use datafusion::config::ConfigOptions;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use sandbar_common::Result;
use sandbar_exec::{Host, Plan, Rules, ScanEstimate, Sizes};

use crate::cluster::nodes::Cluster;
use crate::cluster::query::{ClusterExec, scanned_bytes};
use crate::queries::Record;

/// A sort needs room for several batches, so a statement with little memory has smaller ones.
const MEMORY_PER_BATCH_ROW: usize = 4 << 10;
const MIN_BATCH_ROWS: usize = 256;

/// The stages, with a context to run their plans in.
pub(crate) struct Pipeline {
    stages: Arc<Stages>,
    pub task_context: Arc<TaskContext>,
    /// The statement whose memory and disk the context has.
    record: Option<Arc<Record>>,
    pub sizes: Arc<Sizes>,
}

/// The state holds the function registries, which are too large to copy for each statement.
pub(crate) struct Stages {
    pub state: SessionState,
    pub rules: Rules,
    cluster: Option<Arc<Cluster>>,
}

impl Deref for Pipeline {
    type Target = Stages;

    fn deref(&self) -> &Stages {
        &self.stages
    }
}

impl Pipeline {
    pub fn new(
        environment: Arc<RuntimeEnv>,
        task_concurrency: usize,
        time_zone: &str,
        rules: Rules,
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        // A plan for one partition has nothing that could be split among workers.
        let least = if cluster.is_some() { 2 } else { 1 };
        let config = SessionConfig::new()
            .with_target_partitions(task_concurrency.max(least))
            // A statement's pool leaves room for merging, so a sort need not set any aside.
            .with_sort_spill_reservation_bytes(0)
            // A file for each batch that a repartition spills. With two files open, its reader can
            // wait on one for a batch that is in the other, while its writers wait for the reader.
            .set_usize("datafusion.execution.max_spill_file_size_bytes", 1)
            .with_create_default_catalog_and_schema(false);
        let builder = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(environment)
            .with_default_features();
        let builder = sandbar_sql_ext::configure(builder, time_zone);
        let mut state = sandbar_exec::configure(builder, &rules, sandbar_sql_ext::can_fail).build();
        state.execution_props_mut().config_options = Some(Arc::clone(state.config_options()));
        Self {
            task_context: state.task_ctx(),
            stages: Arc::new(Stages {
                state,
                rules,
                cluster,
            }),
            record: None,
            sizes: Arc::default(),
        }
    }

    /// One whose plans run within the statement's limits, and are shown as its own.
    pub fn for_statement(&self, record: &Arc<Record>) -> Result<Self> {
        let mut config = self.state.config().clone();
        let rows = record.max_memory() / (config.target_partitions() * MEMORY_PER_BATCH_ROW);
        if rows < config.batch_size() {
            config = config.with_batch_size(rows.max(MIN_BATCH_ROWS));
            // A sort would join small batches and cut them again, and each would count as the whole.
            config = config.with_sort_in_place_threshold_bytes(0);
        }
        Ok(Self {
            stages: Arc::clone(&self.stages),
            task_context: context_of(config, record.environment(self.state.runtime_env())?),
            record: Some(Arc::clone(record)),
            sizes: Arc::default(),
        })
    }

    /// Checks and coerces types. The result has the types that the query will return.
    pub fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let options = self.state.config_options();
        Ok(self
            .state
            .analyzer()
            .execute_and_check(plan, options, |_, _| {})?)
    }

    pub async fn optimize(
        &self,
        analyzed: LogicalPlan,
        start_time: DateTime<Utc>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (state, record) = (&self.state, self.record.as_deref());
        record.inspect(|record| record.begin_optimizing());
        let statement = PerStatement {
            state,
            start_time,
            aliases: Arc::default(),
        };
        let plan = state
            .optimizer()
            .optimize(analyzed, &statement, |_, _| {})?;
        let plan = crate::pg_catalog::read_catalog_tables(plan, state).await?;
        let plan = sandbar_exec::create_physical_plan(plan, state, self.rules, self).await?;
        record.inspect(|record| record.set_plan(&plan));
        Ok(plan)
    }

    /// Whether the plan reads enough to be worth the workers, and there are any.
    pub fn is_distributed(&self, plan: &Plan) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| {
            scanned_bytes(plan).is_some_and(|bytes| bytes >= cluster.min_scan_size)
                && !cluster.workers().is_empty()
        })
    }

    /// A plan for the same rows that runs on the workers, or else `plan` itself.
    pub fn distribute(&self, plan: Plan) -> Result<Plan> {
        let (Some(cluster), Some(record)) = (&self.cluster, &self.record) else {
            return Ok(plan);
        };
        if !self.is_distributed(&plan) {
            return Ok(plan);
        }
        record.begin_optimizing();
        let plan = Arc::new(ClusterExec::new(plan, cluster, record, self)?) as Plan;
        record.set_plan(&plan);
        Ok(plan)
    }
}

/// A physical plan holds its functions, so running it looks none up.
pub(crate) fn context_of(config: SessionConfig, environment: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        None,
        String::new(),
        config,
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        environment,
    ))
}

#[async_trait]
impl Host for Pipeline {
    async fn estimate(
        &self,
        table: &dyn TableProvider,
        columns: &[usize],
        filters: &[Expr],
    ) -> Option<ScanEstimate> {
        sandbar_catalog::delta::estimate_scan(table, &self.state, columns, filters).await
    }

    fn can_fail(&self, expr: &Expr) -> bool {
        sandbar_sql_ext::can_fail(expr)
    }

    fn sizes(&self) -> Option<&Sizes> {
        let is_needed = self.cluster.is_some() && self.record.is_some();
        is_needed.then_some(&self.sizes)
    }

    fn finish(&self, plan: LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
        Ok(sandbar_sql_ext::guard_conditions(plan)?)
    }
}

/// The little that the optimizer needs afresh for each statement.
struct PerStatement<'a> {
    state: &'a SessionState,
    start_time: DateTime<Utc>,
    aliases: Arc<AliasGenerator>,
}

impl OptimizerConfig for PerStatement<'_> {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        Some(self.start_time)
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.aliases
    }

    fn options(&self) -> Arc<ConfigOptions> {
        Arc::clone(self.state.config_options())
    }

    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        Some(self.state)
    }
}
