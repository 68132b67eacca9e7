//! The rows of the last step of `WITH RECURSIVE`. Each step reads them once, so this is where the
//! steps are counted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use sandbar_common::bail;

#[derive(Debug)]
pub(super) struct WorkTable {
    rows: CteWorkTable,
    max_depth: u32,
}

impl WorkTable {
    pub fn new(name: &str, schema: SchemaRef, max_depth: u32) -> Self {
        let rows = CteWorkTable::new(name, schema);
        Self { rows, max_depth }
    }
}

#[async_trait]
impl TableProvider for WorkTable {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(DepthLimitExec {
            input: self.rows.scan(state, projection, filters, limit).await?,
            depth: Arc::default(),
            max_depth: self.max_depth,
        }))
    }
}

#[derive(Clone, Debug)]
struct DepthLimitExec {
    input: Arc<dyn ExecutionPlan>,
    /// How many steps made the rows that are read next. Each step runs a new copy of the plan.
    depth: Arc<AtomicU64>,
    max_depth: u32,
}

impl DisplayAs for DepthLimitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: max_depth={}", self.name(), self.max_depth)
    }
}

impl ExecutionPlan for DepthLimitExec {
    fn name(&self) -> &str {
        "DepthLimitExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            ..Self::clone(&self)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if self.depth.fetch_add(1, Ordering::Relaxed) > u64::from(self.max_depth) {
            bail!(
                NotSupported,
                "Recursion depth limit exceeded ({}). Raise it with SET SESSION max_recursion_depth",
                self.max_depth
            );
        }
        self.input.execute(partition, context)
    }
}
