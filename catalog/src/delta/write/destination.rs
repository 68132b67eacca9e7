//! What all the files of one write share: their columns, their format and their limits.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use delta_kernel::schema::StructType;
use parquet::file::properties::WriterProperties;
use sandbar_common::{Result, bail};

use super::blueprint::Blueprint;
use super::layout::{conform, conform_update, positions_in_files, stored_field};
use super::staging::Staging;
use super::statistics::IndexedColumns;
use super::{not_null, partition};
use crate::delta::schema::TableSchema;

/// The bounds on a writer's share of the memory, which is of half the pool.
const LEAST_MEMORY: usize = 4 << 20;
const MOST_MEMORY: usize = 1 << 30;
/// S3 takes no smaller part of an upload.
const SMALLEST_PART: usize = 5 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::delta) enum Content {
    Rows,
    /// Rows of the change feed, which have `_change_type` as their last column.
    Changes,
}

/// Where the rows of a write come from.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::delta) enum Source {
    New,
    /// Some are in the table already, and keep their ids if it tracks rows.
    Table,
}

pub(in crate::delta) struct Destination {
    pub(super) schema: Arc<TableSchema>,
    declared: Arc<StructType>,
    pub(super) staging: Arc<Staging>,
    pub(super) context: Arc<TaskContext>,
    pub(super) content: Content,
    /// The positions of the table's columns that files hold.
    pub(super) stored: Vec<usize>,
    /// Whether the rows' ids and commit versions follow those columns.
    pub(super) keeps_ids: bool,
    pub(super) file_schema: SchemaRef,
    pub(super) indexed: IndexedColumns,
    pub(super) properties: Arc<WriterProperties>,
    pub(super) file_size: usize,
    pub(super) row_group_size: usize,
    pub(super) part_size: usize,
    pub(super) open_partitions: usize,
    /// For one writer.
    pub(super) memory: usize,
}

/// New rows, taken apart.
pub(super) struct Rows {
    pub(super) partition_columns: Vec<ArrayRef>,
    pub(super) stored: RecordBatch,
}

impl Destination {
    pub(in crate::delta) fn new(
        blueprint: &Blueprint,
        staging: &Arc<Staging>,
        context: &Arc<TaskContext>,
        content: Content,
        source: Source,
    ) -> Result<Arc<Self>> {
        let (table, schema, options) =
            (&blueprint.definition, &blueprint.schema, blueprint.options);
        let (declared, mode) = (table.logical_schema(), table.column_mapping_mode());
        let stored = positions_in_files(table, schema);
        let declared = Vec::from_iter(stored.iter().filter_map(|at| declared.field_at_index(*at)));
        let partitions = stored
            .iter()
            .filter(|at| schema.partitioned_by.contains(at));
        let own_columns = stored.len() - partitions.count();
        if own_columns == 0 {
            bail!(
                NotSupported,
                "Cannot write the table at {}: all its columns are partition columns",
                blueprint.table.storage.root()
            );
        }
        let fields = declared.iter();
        let fields = fields.map(|field| stored_field(field, mode, DataType::Utf8View));
        let mut fields = fields.collect::<Result<Vec<_>>>()?;
        let mut indexed = IndexedColumns::default();
        if content == Content::Changes {
            fields.push(Field::new("_change_type", DataType::Utf8View, true));
        } else {
            let columns = declared.iter().copied().zip(&fields).take(own_columns);
            indexed = IndexedColumns::new(columns, table.table_properties(), &blueprint.clustering);
        }
        let tracking = schema.tracking.as_ref();
        let tracking = tracking.filter(|_| content == Content::Rows && source == Source::Table);
        for column in tracking.into_iter().flatten() {
            fields.push(Field::new(&column.physical_name, DataType::Int64, true));
        }
        let writers = context.session_config().target_partitions().max(1);
        let memory = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(pool) => (pool / 2 / writers).clamp(LEAST_MEMORY, MOST_MEMORY),
            _ => MOST_MEMORY,
        };
        Ok(Arc::new(Self {
            schema: Arc::clone(schema),
            declared: table.logical_schema(),
            staging: Arc::clone(staging),
            context: Arc::clone(context),
            content,
            stored,
            keeps_ids: tracking.is_some(),
            file_schema: Arc::new(Schema::new(fields)),
            indexed,
            properties: Arc::new(options.parquet_properties()),
            file_size: options.file_size,
            row_group_size: options.row_group_size.min(memory / 2),
            part_size: options.part_size.max(SMALLEST_PART),
            open_partitions: options.open_partitions,
            memory,
        }))
    }

    /// How many tasks can work at once.
    pub(super) fn parallelism(&self) -> usize {
        self.context.session_config().target_partitions()
    }

    pub(super) fn reserve_memory(&self) -> MemoryReservation {
        MemoryConsumer::new("DeltaWriter").register(self.context.memory_pool())
    }

    /// Checks new rows, which have all the table's columns. Those of an update go on with its
    /// [carried columns](crate::delta::Snapshot::carried_columns).
    pub(super) fn accept(&self, columns: &[ArrayRef]) -> Result<Rows> {
        let (declared, schema) = (&self.declared, &self.schema);
        let (given, wanted) = (columns.len(), schema.columns.len());
        if given != wanted + schema.carried().count() && (given != wanted || self.keeps_ids) {
            bail!(Internal, "Rows of {given} columns for a table of {wanted}");
        }
        let carried = &columns[wanted..];
        let mut stored = Vec::new();
        for (at, field) in self.stored.iter().zip(self.file_schema.fields()) {
            let mut verbatim = schema.verbatim.iter().zip(carried);
            let old = verbatim.find(|((position, _), _)| position == at);
            let old = old.map(|(_, old)| conform(old, field.data_type()));
            let old = old.transpose()?;
            stored.push(conform_update(
                &columns[*at],
                field.data_type(),
                old.as_ref(),
            )?);
        }
        // An updated row gets the version of this commit.
        let ids = carried.last().filter(|_| self.keeps_ids).cloned();
        let tracking = ids.map(|ids| (new_null_array(&DataType::Int64, ids.len()), ids));
        let tracking = tracking.iter().flat_map(|(versions, ids)| [ids, versions]);
        let batch = self.file_batch(stored.iter().chain(tracking))?;
        let partition_columns = schema.partitioned_by.iter();
        let partition_columns = partition_columns
            .map(|at| conform(&columns[*at], schema.columns[*at].data_type()))
            .collect::<Result<Vec<_>>>()?;
        let positions = self.stored.iter().chain(&schema.partitioned_by);
        for (at, array) in positions.zip(stored.iter().chain(&partition_columns)) {
            if let Some(field) = declared.field_at_index(*at) {
                not_null::check(&field.name, array, &field.data_type, field.nullable)?;
            }
        }
        Ok(Rows {
            partition_columns,
            stored: batch,
        })
    }

    /// Fails as writing these new rows would.
    pub(in crate::delta) fn check(&self, columns: &[ArrayRef]) -> Result<()> {
        let rows = self.accept(columns)?;
        if !rows.partition_columns.is_empty() {
            partition::group(&[rows.partition_columns.as_slice()], &self.schema)?;
        }
        Ok(())
    }

    /// `columns` are those of [`Self::file_schema`].
    pub(super) fn file_batch<'a>(
        &self,
        columns: impl Iterator<Item = &'a ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = columns.zip(self.file_schema.fields());
        let columns = columns.map(|(array, field)| conform(array, field.data_type()));
        let columns = columns.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(
            Arc::clone(&self.file_schema),
            columns,
        )?)
    }
}
