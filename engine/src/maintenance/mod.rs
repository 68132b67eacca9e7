//! Runs [`Maintenance`] statements and procedures.
//!
//! Each is checked at once and acts when its change is finished, which inside a transaction is at
//! `COMMIT`. A vacuum cannot be undone, so it is refused there. [`background`] needs no statement.

mod analyze;
mod background;
mod optimize;
mod vacuum;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use futures::FutureExt;
use sandbar_catalog::delta::{AsOf, Layout, Restore, Snapshot, Transaction, UpkeepProgress};
use sandbar_common::{Result, TableName, bail};
use sandbar_sql_ext::time::{UTC, timestamp_type};
use sandbar_sql_ext::{FileFilter, Invocation, Maintenance, MaintenanceAction, TimeTravel};

use crate::run::{Request, Response};
use crate::write::Effect;
pub use background::MaintenanceStats;
pub(crate) use background::{Background, Status};

impl Request {
    pub async fn maintain(&self, statement: &Maintenance) -> Result<Response> {
        let (name, files) = (self.qualify(&statement.table)?, statement.files.as_ref());
        let (tag, layout) = match &statement.action {
            MaintenanceAction::Execute(call) if call.name.table() == "checkpoint" => {
                return self.checkpoint(&name, call, files).await;
            }
            MaintenanceAction::Execute(call) => ("ALTER TABLE", self.table_procedure(call)?),
            MaintenanceAction::Optimize { is_full: true, .. } => ("OPTIMIZE", Layout::Recluster),
            MaintenanceAction::Optimize { zorder_by, .. } if zorder_by.is_empty() => {
                ("OPTIMIZE", Layout::Compact { threshold: None })
            }
            MaintenanceAction::Optimize { zorder_by, .. } => {
                ("OPTIMIZE", Layout::ZOrder(zorder_by.clone()))
            }
            MaintenanceAction::Purge => ("REORG", Layout::Purge),
            MaintenanceAction::Vacuum {
                retain_hours,
                dry_run,
            } => return self.vacuum(&name, retain_hours.as_ref(), *dry_run).await,
            MaintenanceAction::Restore(target) => return self.restore(&name, target).await,
            MaintenanceAction::Analyze(properties) => {
                return self.analyze_table(&name, properties).await;
            }
        };
        self.rewrite(tag, &name, layout, files).await
    }

    /// Also fills in those of the parameters' `types` that the statement implies.
    pub async fn describe_maintenance(
        &self,
        statement: &Maintenance,
        types: &mut [Option<DataType>],
    ) -> Result<Option<SchemaRef>> {
        if let Some(files) = &statement.files {
            self.describe_query(&files.query, types).await?;
        }
        let typed = match &statement.action {
            MaintenanceAction::Restore(TimeTravel::Version(it)) => Some((it, DataType::Int64)),
            MaintenanceAction::Restore(TimeTravel::Timestamp(time)) => {
                Some((time, timestamp_type(Some(UTC))))
            }
            MaintenanceAction::Vacuum { retain_hours, .. } => {
                retain_hours.as_ref().map(|it| (it, DataType::Float64))
            }
            _ => None,
        };
        if let Some((constant, data_type)) = typed
            && let Some(slot) = constant.as_parameter().and_then(|at| types.get_mut(at))
        {
            slot.get_or_insert(data_type);
        }
        Ok(statement.returns_rows().then(vacuum::listing_schema))
    }

    async fn restore(&self, name: &TableName, target: &TimeTravel) -> Result<Response> {
        let mut change = self.change(name, "RESTORE")?;
        let (transaction, latest) = self.begin_maintenance(name).await?;
        let target = self.snapshot(name, self.as_of(Some(target))?).await?;
        let restore = Restore::plan(transaction, &latest, target).await?;
        let context = Arc::clone(&self.pipeline.task_context);
        change.defer(Effect::Other, restore.run(context).boxed())?;
        self.finish(change).await?;
        Ok(Response::Done("RESTORE"))
    }

    async fn checkpoint(
        &self,
        name: &TableName,
        call: &Invocation,
        files: Option<&FileFilter>,
    ) -> Result<Response> {
        if !call.arguments.is_empty() || files.is_some() {
            bail!(
                InvalidProcedureArgument,
                "checkpoint takes no arguments and no WHERE clause"
            );
        }
        let mut change = self.change(name, "ALTER TABLE")?;
        let snapshot = self.snapshot(name, AsOf::Latest).await?;
        let settings = self.author(&name.catalog)?.settings;
        let write = async move { snapshot.checkpoint(&settings).await };
        change.defer(Effect::SameRows, write.boxed())?;
        self.finish(change).await?;
        Ok(Response::Done("ALTER TABLE"))
    }

    /// A transaction of its own, and the version that it is based on.
    async fn begin_maintenance(&self, name: &TableName) -> Result<(Transaction, Arc<Snapshot>)> {
        let snapshot = self.snapshot(name, AsOf::Latest).await?;
        let catalog = self.catalog(Some(&name.catalog))?;
        let table = catalog.table(&name.schema, &name.table).await?;
        let transaction = table.begin(Arc::clone(&snapshot), self.author(&name.catalog)?)?;
        Ok((transaction, snapshot))
    }

    fn reported_progress(&self) -> UpkeepProgress {
        let progress = UpkeepProgress::default();
        let watched = progress.clone();
        self.report_progress(Arc::new(move || watched.now()));
        progress
    }
}
