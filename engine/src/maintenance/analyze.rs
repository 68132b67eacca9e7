//! `ANALYZE` and `CALL system.drop_extended_stats`.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::common::ScalarValue;
use futures::FutureExt;
use sandbar_catalog::Catalog;
use sandbar_catalog::delta::{Analysis, AnalyzeOptions, AsOf};
use sandbar_common::ErrorCode::{InvalidAnalyzeProperty, InvalidProcedureArgument};
use sandbar_common::{Result, TableName, bail};
use sandbar_sql_ext::{Constant, Invocation};

use crate::run::arguments::texts;
use crate::run::{Request, Response};
use crate::write::Effect;

impl Request {
    pub(super) async fn analyze_table(
        &self,
        name: &TableName,
        properties: &Invocation,
    ) -> Result<Response> {
        let options = self.analyze_options(properties)?;
        let mut change = self.change(name, "ANALYZE")?;
        let analysis = Analysis::plan(self.snapshot(name, AsOf::Latest).await?, options).await?;
        let (pipeline, progress) = (Arc::clone(&self.pipeline), self.reported_progress());
        let run = async move {
            let context = Arc::clone(&pipeline.task_context);
            analysis.run(&pipeline.state, context, &progress).await
        };
        change.defer(Effect::SameRows, run.boxed())?;
        self.finish(change).await?;
        Ok(Response::Done("ANALYZE"))
    }

    pub async fn drop_extended_stats(&self, catalog: &Catalog, call: &Invocation) -> Result<()> {
        let [schema, table] = call.bind(["schema_name", "table_name"], InvalidProcedureArgument)?;
        let (schema, table) = self.named_table(schema, table)?;
        let name = TableName::new(catalog.name(), &schema, &table);
        let mut change = self.change(&name, "drop_extended_stats")?;
        let snapshot = self.snapshot(&name, AsOf::Latest).await?;
        let run = async move { snapshot.drop_extended_statistics().await };
        change.defer(Effect::SameRows, run.boxed())?;
        self.finish(change).await
    }

    fn analyze_options(&self, properties: &Invocation) -> Result<AnalyzeOptions> {
        let names = ["mode", "files_modified_after", "columns"];
        let [mode, after, columns] = properties.bind(names, InvalidAnalyzeProperty)?;
        let mode = mode.map(|_| self.text("mode", mode, InvalidAnalyzeProperty));
        let is_full_refresh = match mode.transpose()?.map(|it| it.to_lowercase()).as_deref() {
            None | Some("incremental") => false,
            Some("full_refresh") => true,
            Some(other) => bail!(
                InvalidAnalyzeProperty,
                "mode is 'incremental' or 'full_refresh', not '{other}'"
            ),
        };
        let after = after.map(|time| self.evaluate(time)).transpose()?.flatten();
        Ok(AnalyzeOptions {
            is_full_refresh,
            files_modified_after: after.map(|time| self.instant(&time)).transpose()?,
            columns: columns.map(|list| self.column_names(list)).transpose()?,
        })
    }

    fn column_names(&self, list: &Constant) -> Result<BTreeSet<String>> {
        if let Some(ScalarValue::List(list)) = self.evaluate(list)?
            && list.null_count() == 0
            && let Some(names) = texts(&list.value(0))
        {
            return Ok(names.iter().map(|name| name.to_lowercase()).collect());
        }
        bail!(
            InvalidAnalyzeProperty,
            "columns must be an array of names, such as ARRAY['a', 'b']"
        )
    }
}
