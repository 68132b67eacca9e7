//! The files of one call, as a table.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandbar_common::Result;

use super::{Input, Kind};

pub(super) const BATCH_ROWS: usize = 8192;
/// A row of two bytes still has a value in every column, so bytes alone do not bound a batch.
pub(super) const MAX_BATCH_VALUES: usize = 1 << 21;

/// For a guess at the rows of a text, compressed or not, which picks the sides of a join.
const BYTES_PER_VALUE: u64 = 6;

/// A column that has one value for each file.
pub(super) type Constant = (FieldRef, ArrayRef);

/// What can be read on its own.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub file: usize,
    pub row_group: usize,
}

/// The wanted columns of some rows.
pub(super) struct Decoded {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

pub(super) trait Format: Send + Sync {
    fn fields(&self) -> Vec<FieldRef>;

    /// `None` is one part for each file.
    fn parts(&self) -> Option<Vec<Part>> {
        None
    }

    /// `None` if only reading the files tells.
    fn rows(&self) -> Option<u64> {
        None
    }

    /// The part's rows in order, decoded by up to `tasks` tasks. `columns` ascend.
    fn read(
        self: Arc<Self>,
        part: Part,
        columns: Arc<[usize]>,
        tasks: usize,
    ) -> BoxStream<'static, Result<Decoded>>;
}

#[derive(Clone)]
pub(super) struct FileTable {
    kind: Kind,
    input: Arc<Input>,
    format: Arc<dyn Format>,
    /// The columns after those of the format.
    constants: Arc<[ArrayRef]>,
    schema: SchemaRef,
}

impl FileTable {
    pub fn new(
        kind: Kind,
        input: Arc<Input>,
        format: Arc<dyn Format>,
        constants: Vec<Constant>,
    ) -> Self {
        let (added, constants): (Vec<_>, Vec<_>) = constants.into_iter().unzip();
        let fields = format.fields().into_iter().chain(added);
        let fields = fields.map(|field| field.as_ref().clone().with_nullable(true));
        Self {
            kind,
            input,
            format,
            constants: constants.into(),
            schema: Arc::new(Schema::new(Vec::from_iter(fields))),
        }
    }

    fn first_constant(&self) -> usize {
        self.schema.fields().len() - self.constants.len()
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        let bytes: u64 = self.input.files.iter().map(|file| file.meta.size).sum();
        let guess = bytes / (BYTES_PER_VALUE * self.first_constant().max(1) as u64);
        let rows = Precision::Inexact(self.format.rows().unwrap_or(guess) as usize);
        Some(Statistics::new_unknown(&self.schema).with_num_rows(rows))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let all = || (0..self.schema.fields().len()).collect();
        let projection: Vec<_> = projection.cloned().unwrap_or_else(all);
        let schema = Arc::new(self.schema.project(&projection)?);
        let mut decoded = projection.clone();
        decoded.retain(|column| *column < self.first_constant());
        decoded.sort_unstable();
        decoded.dedup();

        let whole_files = || (0..self.input.files.len()).map(|file| Part { file, row_group: 0 });
        let parts = self.format.parts();
        let parts = parts.unwrap_or_else(|| whole_files().collect());
        let cores = state.config().target_partitions().max(1);
        // A limit is usually a look at the first rows.
        let count = parts
            .len()
            .clamp(1, if limit.is_some() { 1 } else { cores });
        let scan = Arc::new(Scan {
            table: self.clone(),
            schema: Arc::clone(&schema),
            projection,
            decoded: decoded.into(),
            tasks: cores.div_ceil(count) + 1,
        });
        let partition = |index| {
            let parts = parts.iter().copied().skip(index).step_by(count).collect();
            let scan = Arc::clone(&scan);
            Arc::new(Partition { scan, parts }) as Arc<dyn PartitionStream>
        };
        let partitions = (0..count).map(partition).collect();
        let plan = StreamingTableExec::try_new(schema, partitions, None, None, false, limit)?;
        Ok(Arc::new(plan))
    }
}

struct Scan {
    table: FileTable,
    schema: SchemaRef,
    projection: Vec<usize>,
    /// Those of `projection` that the format gives.
    decoded: Arc<[usize]>,
    tasks: usize,
}

impl Scan {
    fn batch(&self, file: usize, decoded: Decoded) -> Result<RecordBatch> {
        let column = |column: &usize| match self.decoded.binary_search(column) {
            Ok(position) => Ok(Arc::clone(&decoded.columns[position])),
            Err(_) => {
                let values = &self.table.constants[column - self.table.first_constant()];
                ScalarValue::try_from_array(values, file)?.to_array_of_size(decoded.rows)
            }
        };
        let columns = self.projection.iter().map(column);
        let columns = columns.collect::<DataFusionResult<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(decoded.rows));
        let schema = Arc::clone(&self.schema);
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }
}

struct Partition {
    scan: Arc<Scan>,
    parts: Vec<Part>,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.scan.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = Arc::clone(&self.scan);
        let batches = stream::iter(self.parts.clone()).flat_map(move |part| {
            let (format, scan) = (Arc::clone(&scan.table.format), Arc::clone(&scan));
            let rows = format.read(part, Arc::clone(&scan.decoded), scan.tasks);
            rows.map(move |decoded| scan.batch(part.file, decoded?))
        });
        let batches = batches.map_err(DataFusionError::from);
        let schema = Arc::clone(&self.scan.schema);
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

impl fmt::Debug for FileTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, files) = (self.kind.function(), self.input.files.len());
        write!(f, "{function} of {files} files")
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scan.table.fmt(f)
    }
}
