//! The writer as a node of a physical plan, so that workers can run it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{TryFutureExt, stream};
use sandbar_common::bail;
use sandbar_common::settings::WriteSettings;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::blueprint::{Blueprint, RemoteBlueprint};
use super::destination::{Content, Destination, Source};
use super::new_rows::write_rows;
use super::staging::Staging;
use crate::Catalogs;
use crate::delta::snapshot::Snapshot;
use crate::delta::wire::{FileMessage, to_bytes};

const FILES_PER_BATCH: usize = 256;

/// Writes the rows of all its input's partitions, and then gives a [`FileMessage`] for each file.
/// If it fails or is dropped before that, it deletes them.
#[derive(Debug)]
pub(in crate::delta) struct FileWriterExec {
    input: Arc<dyn ExecutionPlan>,
    blueprint: Arc<Blueprint>,
    transaction: Uuid,
    properties: Arc<PlanProperties>,
}

impl Snapshot {
    /// A [file writer](crate::delta::Transaction::file_writer) of no transaction, for `EXPLAIN`.
    pub async fn file_writer_to_show(
        &self,
        rows: Arc<dyn ExecutionPlan>,
        settings: &WriteSettings,
    ) -> sandbar_common::Result<Arc<dyn ExecutionPlan>> {
        let blueprint = Arc::new(Blueprint::of(self, settings).await?);
        Ok(Arc::new(FileWriterExec::new(rows, blueprint, Uuid::nil())))
    }
}

impl FileWriterExec {
    pub(in crate::delta) fn new(
        input: Arc<dyn ExecutionPlan>,
        blueprint: Arc<Blueprint>,
        transaction: Uuid,
    ) -> Self {
        let schema = Schema::new(vec![Field::new("file", DataType::Binary, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            input,
            blueprint,
            transaction,
            properties: Arc::new(properties),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::delta) struct WriterMessage {
    blueprint: RemoteBlueprint,
    transaction: u128,
}

impl WriterMessage {
    pub(in crate::delta) fn of(writer: &FileWriterExec) -> Result<Self> {
        Ok(Self {
            blueprint: writer.blueprint.to_remote()?,
            transaction: writer.transaction.as_u128(),
        })
    }

    pub(in crate::delta) fn into_writer(
        self,
        input: Arc<dyn ExecutionPlan>,
        catalogs: &Catalogs,
    ) -> Result<FileWriterExec> {
        let blueprint = Arc::new(self.blueprint.open(catalogs)?);
        let transaction = Uuid::from_u128(self.transaction);
        Ok(FileWriterExec::new(input, blueprint, transaction))
    }
}

impl DisplayAs for FileWriterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let location = self.blueprint.table.storage.root();
        write!(f, "{}: location={location}", self.name())
    }
}

impl ExecutionPlan for FileWriterExec {
    fn name(&self) -> &str {
        "FileWriterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(input) = children.pop() else {
            bail!(Internal, "A file writer needs an input");
        };
        let blueprint = Arc::clone(&self.blueprint);
        Ok(Arc::new(Self::new(input, blueprint, self.transaction)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let store = Arc::clone(self.blueprint.table.log.store());
        let staging = Staging::on_behalf_of(self.transaction, store);
        let destination = Destination::new(
            &self.blueprint,
            &staging,
            &context,
            Content::Rows,
            Source::New,
        )?;
        let (input, schema) = (Arc::clone(&self.input), self.schema());
        let write = async move {
            let files = write_rows(&input, &destination).await?;
            let mut batches = Vec::new();
            for files in files.chunks(FILES_PER_BATCH) {
                let mut reports = BinaryBuilder::new();
                for file in files {
                    reports.append_value(to_bytes(&FileMessage::to_commit(file))?);
                }
                let batch =
                    RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(reports.finish())])?;
                batches.push(Ok::<_, DataFusionError>(batch));
            }
            // From here on the coordinator may commit them, so only it may delete them.
            staging.spare(&Vec::from_iter(files.iter().map(|it| it.path.to_string())));
            Ok::<_, DataFusionError>(stream::iter(batches))
        };
        let batches = write.try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
