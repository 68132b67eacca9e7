//! A table with a row for each commit, which reads the log from its end, and only as far as the
//! query takes rows.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::Result;

use crate::delta::history::{CONCURRENT_COMMITS, LogListing};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::TableAccess;

const VERSION: &str = "version";
/// The commits in the first batch. Each further one has twice as many, up to the table's limit.
const FIRST_BATCH: usize = 10;
/// The versions that filters are applied to at a time.
const FILTER_WINDOW: usize = 8192;

/// The columns after `version`.
pub(super) trait CommitColumns: Debug + Send + Sync + 'static {
    type Row: Send;
    const MAX_BATCH: usize;

    /// `None` if the log does not hold the commit.
    fn read(
        table: &TableAccess,
        version: u64,
    ) -> impl Future<Output = Result<Option<Self::Row>>> + Send;

    fn columns(rows: &[Self::Row]) -> Result<Vec<(Field, ArrayRef)>>;
}

#[derive(Debug)]
pub(super) struct CommitTable<C> {
    table: Arc<TableAccess>,
    newest: u64,
    schema: SchemaRef,
    /// On the version alone.
    filters: Vec<PhysicalExprRef>,
    columns: PhantomData<C>,
}

impl<C: CommitColumns> CommitTable<C> {
    pub(super) fn new(snapshot: &Snapshot) -> Result<Self> {
        Ok(Self {
            table: Arc::clone(snapshot.table()),
            newest: snapshot.kernel().version(),
            schema: batch_of(&[], C::columns(&[])?)?.schema(),
            filters: Vec::new(),
            columns: PhantomData,
        })
    }
}

fn batch_of(versions: &[u64], columns: Vec<(Field, ArrayRef)>) -> Result<RecordBatch> {
    let versions = Int64Array::from_iter_values(versions.iter().map(|version| *version as i64));
    let versions = (
        Field::new(VERSION, DataType::Int64, false),
        Arc::new(versions) as ArrayRef,
    );
    let (fields, arrays): (Vec<_>, Vec<_>) = [versions].into_iter().chain(columns).unzip();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

#[async_trait]
impl<C: CommitColumns> TableProvider for CommitTable<C> {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let support = filters.iter().map(|filter| {
            let on_version = filter
                .column_refs()
                .iter()
                .all(|column| column.name == VERSION);
            match on_version && !filter.is_volatile() {
                true => TableProviderFilterPushDown::Inexact,
                false => TableProviderFilterPushDown::Unsupported,
            }
        });
        Ok(support.collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let input = DFSchema::try_from(self.schema.project(&[0])?)?;
        // A filter with a subquery cannot be planned here, and is left to the query.
        let plan = |filter: &Expr| session.create_physical_expr(filter.clone(), &input).ok();
        let source = Self {
            table: Arc::clone(&self.table),
            schema: Arc::clone(&self.schema),
            filters: filters.iter().filter_map(plan).collect(),
            ..*self
        };
        let position = projection.map_or(Some(0), |read| read.iter().position(|at| *at == 0));
        let descending = SortOptions {
            descending: true,
            nulls_first: false,
        };
        let order = position
            .map(|at| PhysicalSortExpr::new(Arc::new(Column::new(VERSION, at)), descending));
        let (source, order): (Arc<dyn PartitionStream>, _) =
            (Arc::new(source), LexOrdering::new(order));
        let exec = StreamingTableExec::try_new(
            Arc::clone(&self.schema),
            vec![source],
            projection,
            order,
            false,
            limit,
        )?;
        Ok(Arc::new(exec))
    }
}

impl<C: CommitColumns> PartitionStream for CommitTable<C> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let walk = Walk {
            table: Arc::clone(&self.table),
            filters: self.filters.clone(),
            candidates: Box::new((0..=self.newest).rev()),
            is_listed: false,
            wanted: VecDeque::new(),
            batch_size: FIRST_BATCH,
        };
        let batches = stream::try_unfold(walk, |mut walk| async move {
            Ok(walk.next_batch::<C>().await?.map(|batch| (batch, walk)))
        });
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches.fuse(),
        ))
    }
}

/// Counts versions down. Only when one is missing is the log listed, to find any older ones.
struct Walk {
    table: Arc<TableAccess>,
    filters: Vec<PhysicalExprRef>,
    candidates: Box<dyn Iterator<Item = u64> + Send>,
    is_listed: bool,
    /// The candidates that have passed the filters.
    wanted: VecDeque<u64>,
    batch_size: usize,
}

impl Walk {
    async fn next_batch<C: CommitColumns>(&mut self) -> Result<Option<RecordBatch>> {
        while self.wanted.is_empty() {
            let window: Vec<_> = self.candidates.by_ref().take(FILTER_WINDOW).collect();
            if window.is_empty() {
                return Ok(None);
            }
            self.wanted = self.filter(&window)?;
            tokio::task::consume_budget().await;
        }
        let asked: Vec<_> = self
            .wanted
            .drain(..self.batch_size.min(self.wanted.len()))
            .collect();
        self.batch_size = C::MAX_BATCH.min(self.batch_size * 2);
        let table = &*self.table;
        let reads = stream::iter(asked.clone()).map(|version| C::read(table, version));
        let rows: Vec<_> = reads.buffered(CONCURRENT_COMMITS).try_collect().await?;
        let found = asked
            .iter()
            .zip(rows)
            .filter_map(|(version, row)| Some((*version, row?)));
        let (versions, rows): (Vec<_>, Vec<_>) = found.unzip();
        if versions.len() < asked.len()
            && !self.is_listed
            && let Some(&oldest_asked) = asked.last()
        {
            let listed = LogListing::read(table).await?.commits.into_iter().rev();
            self.candidates = Box::new(listed.filter(move |version| *version < oldest_asked));
            self.wanted.clear();
            self.is_listed = true;
        }
        batch_of(&versions, C::columns(&rows)?).map(Some)
    }

    /// A filter may fail on a version that the log does not hold, so the query decides then.
    fn filter(&self, versions: &[u64]) -> Result<VecDeque<u64>> {
        let mut batch = batch_of(versions, Vec::new())?;
        for filter in &self.filters {
            let passed = filter
                .evaluate(&batch)
                .and_then(|it| it.into_array(batch.num_rows()));
            if let Some(passed) = passed.ok().as_ref().and_then(|it| it.as_boolean_opt()) {
                batch = filter_record_batch(&batch, passed)?;
            }
        }
        let versions = batch.column(0).as_primitive::<Int64Type>().values();
        Ok(versions.iter().map(|version| *version as u64).collect())
    }
}
