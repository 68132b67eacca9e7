//! `OPTIMIZE`, `ALTER TABLE .. EXECUTE optimize` and `REORG TABLE`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use futures::{FutureExt, TryStreamExt};
use sandbar_catalog::delta::{FileChoice, HIDDEN_COLUMNS, Layout, Rewrite, Snapshot};
use sandbar_common::ErrorCode::{ColumnNotFound, InvalidProcedureArgument};
use sandbar_common::cast::cast_exactly;
use sandbar_common::settings::parse_data_size;
use sandbar_common::{Result, TableName, bail, error};
use sandbar_sql_ext::{FileFilter, Invocation, Source};

use crate::run::{Request, Response};
use crate::write::Effect;

const THRESHOLD: &str = "file_size_threshold";
const DEFAULT_THRESHOLD: &str = "100MB";

impl Request {
    pub(super) fn table_procedure(&self, call: &Invocation) -> Result<Layout> {
        if call.name.table() != "optimize" {
            bail!(
                ProcedureNotFound,
                "Table procedure not registered: {}. There are optimize and checkpoint",
                call.name
            );
        }
        let threshold = match call.bind([THRESHOLD], InvalidProcedureArgument)? {
            [None] => DEFAULT_THRESHOLD.to_owned(),
            [given] => self.text(THRESHOLD, given, InvalidProcedureArgument)?,
        };
        let threshold = parse_data_size(&threshold)
            .map_err(|problem| error!(InvalidProcedureArgument, "{THRESHOLD}: {problem}"))?;
        let threshold = Some(threshold.0);
        Ok(Layout::Compact { threshold })
    }

    pub(super) async fn rewrite(
        &self,
        tag: &'static str,
        name: &TableName,
        layout: Layout,
        files: Option<&FileFilter>,
    ) -> Result<Response> {
        let mut change = self.change(name, tag)?;
        let (transaction, snapshot) = self.begin_maintenance(name).await?;
        let choice = match files {
            Some(filter) => Some(self.choose_files(&snapshot, filter).await?),
            None => None,
        };
        let rewrite = Rewrite::plan(transaction, snapshot, layout, choice).await?;
        let (pipeline, progress) = (Arc::clone(&self.pipeline), self.reported_progress());
        let run = async move {
            let context = Arc::clone(&pipeline.task_context);
            rewrite.run(&pipeline.state, context, &progress).await
        };
        change.defer(Effect::SameRows, run.boxed())?;
        self.finish(change).await?;
        Ok(Response::Done(tag))
    }

    /// Runs the filter on a table that has a row for each file.
    async fn choose_files(&self, snapshot: &Snapshot, filter: &FileFilter) -> Result<FileChoice> {
        let files = Source {
            table: snapshot.constants_of_files().await?,
            hidden_columns: &HIDDEN_COLUMNS,
        };
        let analyzed = match self.analyze(&filter.query, &[files], self.values()) {
            Err(error) if error.code() == ColumnNotFound => {
                // A column that the table lacks altogether gets its usual error.
                self.plan_query(&filter.query).await?;
                let hidden = HIDDEN_COLUMNS.map(|name| format!("\"{name}\""));
                bail!(
                    NotSupported,
                    "This WHERE clause chooses whole files, so it can name only these columns: {}",
                    [&snapshot.partition_columns()[..], &hidden]
                        .concat()
                        .join(", ")
                );
            }
            analyzed => analyzed?,
        };
        let (mut batches, mut paths) = (self.start(analyzed).await?.batches, HashSet::new());
        while let Some(batch) = batches.try_next().await? {
            let found = cast_exactly(batch.column(0), &DataType::Utf8View)?;
            paths.extend(found.as_string_view().iter().flatten().map(str::to_owned));
        }
        let condition = filter.condition.clone();
        Ok(FileChoice { paths, condition })
    }
}
