//! Gets the files of an insert: by writing its rows, or from the workers that have.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::TryStreamExt;
use sandbar_common::{Result, bail};

use super::destination::Destination;
use super::staging::Staging;
use super::tasks::{Tasks, read_ahead};
use super::writer::Writer;
use crate::delta::files::{DataFile, StoredFile};
use crate::delta::scan::reading_once;
use crate::delta::table::TableAccess;
use crate::delta::wire::{FileMessage, damaged, from_bytes};

const FILES_CHECKED_AT_ONCE: usize = 32;

/// The plan of an insert or an overwrite.
pub enum NewRows {
    /// It gives all the table's columns, by position.
    Unwritten(Arc<dyn ExecutionPlan>),
    /// It gives the output of the transaction's [file writer](crate::delta::Transaction::file_writer),
    /// from one attempt. Its metric `retries` counts any others.
    Written(Arc<dyn ExecutionPlan>),
}

impl NewRows {
    pub fn plan(&self) -> &Arc<dyn ExecutionPlan> {
        match self {
            Self::Unwritten(plan) | Self::Written(plan) => plan,
        }
    }
}

impl From<Arc<dyn ExecutionPlan>> for NewRows {
    fn from(plan: Arc<dyn ExecutionPlan>) -> Self {
        Self::Unwritten(plan)
    }
}

/// Each partition of `plan` has a writer of its own.
pub(in crate::delta) async fn write_rows(
    plan: &Arc<dyn ExecutionPlan>,
    destination: &Arc<Destination>,
) -> Result<Vec<Arc<DataFile>>> {
    let (mut tasks, context) = (Tasks::new(usize::MAX), reading_once(&destination.context));
    for partition in 0..plan.output_partitioning().partition_count() {
        let mut batches = read_ahead(plan.execute(partition, Arc::clone(&context))?);
        let mut writer = Writer::new(destination);
        let drain = async move {
            while let Some(batch) = batches.try_next().await? {
                writer.write(batch.columns()).await?;
            }
            Ok(writer)
        };
        tasks.start(drain).await?;
    }
    Writer::finish_all(tasks.finish().await?).await
}

/// Runs a plan of [`NewRows::Written`]. `staging` answers for the files from then on.
pub(in crate::delta) async fn receive_files(
    plan: &Arc<dyn ExecutionPlan>,
    table: &TableAccess,
    staging: &Staging,
    context: &Arc<TaskContext>,
) -> Result<Vec<Arc<DataFile>>> {
    let reported = adopt_reported(plan, table, staging, context).await;
    let retries = plan.metrics().and_then(|all| all.sum_by_name("retries"));
    let was_retried = retries.is_some_and(|count| count.as_usize() > 0);
    if reported.is_err() || was_retried {
        staging.adopt_strays().await;
    }
    let files = reported?;
    ensure_visible(table, &files).await?;
    Ok(files)
}

async fn adopt_reported(
    plan: &Arc<dyn ExecutionPlan>,
    table: &TableAccess,
    staging: &Staging,
    context: &Arc<TaskContext>,
) -> Result<Vec<Arc<DataFile>>> {
    let mut batches = execute_stream(Arc::clone(plan), Arc::clone(context))?;
    let mut files = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let reports = batch.columns().first();
        let Some(reports) = reports.and_then(|it| it.as_binary_opt::<i32>()) else {
            return Err(damaged("it is not a list of files"));
        };
        for report in reports.iter().flatten() {
            let file = from_bytes::<FileMessage>(report)?.into_file(table)?;
            staging.adopt(&file.path)?;
            files.push(file);
        }
    }
    Ok(files)
}

/// A location may be another place to a worker, such as a folder on its own disk. Committing what
/// it wrote there would lose the rows.
async fn ensure_visible(table: &TableAccess, files: &[Arc<DataFile>]) -> Result<()> {
    let mut checks = Tasks::new(FILES_CHECKED_AT_ONCE);
    for file in files {
        let stored = StoredFile::data(table, file)?;
        let check = async move {
            if !stored.exists().await? {
                bail!(
                    FilesystemError,
                    "A worker wrote {}, but the server finds no such file. All nodes must share \
                     the table's storage",
                    stored.url()
                );
            }
            Ok(())
        };
        checks.start(check).await?;
    }
    checks.finish().await.map(drop)
}
