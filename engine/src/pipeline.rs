//! DataFusion's stages from a logical plan to a stream, set up once and shared by all statements.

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
use sandbar_exec::{Host, Rules, ScanEstimate};

/// Both parts hold the function registries, which are too large to copy for each statement.
pub(crate) struct Pipeline {
    pub state: SessionState,
    pub task_context: Arc<TaskContext>,
    rules: Rules,
}

impl Pipeline {
    pub fn new(
        environment: Arc<RuntimeEnv>,
        task_concurrency: usize,
        time_zone: &str,
        rules: Rules,
    ) -> Self {
        let config = SessionConfig::new()
            .with_target_partitions(task_concurrency)
            .with_create_default_catalog_and_schema(false);
        let builder = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(environment)
            .with_default_features();
        let builder = sandbar_sql_ext::configure(builder, time_zone);
        let mut state = sandbar_exec::configure(builder, &rules).build();
        state.execution_props_mut().config_options = Some(Arc::clone(state.config_options()));
        Self {
            task_context: state.task_ctx(),
            state,
            rules,
        }
    }

    /// One whose joins sort their inputs, and can thus spill.
    pub fn with_sorting_joins(&self) -> Result<Self> {
        let mut state = self.state.clone();
        Ok(Self {
            task_context: crate::write::sort_joins(&mut state)?,
            state,
            rules: self.rules,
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
        let state = &self.state;
        let statement = PerStatement {
            state,
            start_time,
            aliases: Arc::default(),
        };
        let plan = state
            .optimizer()
            .optimize(analyzed, &statement, |_, _| {})?;
        Ok(sandbar_exec::create_physical_plan(plan, state, self.rules, self).await?)
    }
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
