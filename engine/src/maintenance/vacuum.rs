//! `VACUUM` and `CALL system.vacuum`.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use sandbar_catalog::Catalog;
use sandbar_catalog::delta::{AsOf, VacuumRetention};
use sandbar_common::ErrorCode::InvalidProcedureArgument;
use sandbar_common::settings::parse_duration;
use sandbar_common::{Result, TableName, error};
use sandbar_sql_ext::{Constant, Invocation};

use crate::rows::Output;
use crate::run::{Request, Response};

pub(super) fn listing_schema() -> SchemaRef {
    let path = Field::new("path", DataType::Utf8View, true);
    Arc::new(Schema::new(vec![path]))
}

impl Request {
    pub(super) async fn vacuum(
        &self,
        name: &TableName,
        retain_hours: Option<&Constant>,
        dry_run: bool,
    ) -> Result<Response> {
        let asked = retain_hours.map(|hours| self.hours(hours)).transpose()?;
        if !dry_run {
            self.delete_old_files(name, asked).await?;
            return Ok(Response::Done("VACUUM"));
        }
        let snapshot = self.snapshot(name, AsOf::Latest).await?;
        let paths = snapshot.files_to_vacuum(self.retention(name, asked)?);
        let paths = StringViewArray::from_iter_values(paths.await?);
        let rows = RecordBatch::try_new(listing_schema(), vec![Arc::new(paths)])?;
        let plan = MemorySourceConfig::try_new_exec(&[vec![rows]], listing_schema(), None)?;
        let context = Arc::clone(&self.pipeline.task_context);
        Ok(Response::Rows(Output::new(listing_schema(), plan, context)))
    }

    pub async fn call_vacuum(&self, catalog: &Catalog, call: &Invocation) -> Result<()> {
        let parameters = ["schema_name", "table_name", "retention"];
        let [schema, table, retention] = call.bind(parameters, InvalidProcedureArgument)?;
        let (schema, table) = self.named_table(schema, table)?;
        let retention = self.text("retention", retention, InvalidProcedureArgument)?;
        let retention = parse_duration(&retention)
            .map_err(|problem| error!(InvalidProcedureArgument, "retention: {problem}"))?;
        let name = TableName::new(catalog.name(), &schema, &table);
        self.delete_old_files(&name, Some(retention)).await
    }

    async fn delete_old_files(&self, name: &TableName, asked: Option<Duration>) -> Result<()> {
        self.ensure_autocommit("VACUUM")?;
        let snapshot = self.snapshot(name, AsOf::Latest).await?;
        let (retention, progress) = (self.retention(name, asked)?, self.reported_progress());
        snapshot.vacuum(retention, &progress).await
    }

    fn retention(&self, name: &TableName, asked: Option<Duration>) -> Result<VacuumRetention> {
        let author = self.author(&name.catalog)?;
        let least = author.settings.vacuum_min_retention;
        Ok(VacuumRetention { asked, least })
    }

    fn hours(&self, hours: &Constant) -> Result<Duration> {
        let value = self.evaluate(hours)?;
        let hours = value.and_then(|value| value.cast_to(&DataType::Float64).ok());
        let hours = hours.and_then(|hours| f64::try_from(hours).ok());
        let period = hours.and_then(|hours| Duration::try_from_secs_f64(hours * 3600.0).ok());
        period.ok_or_else(|| {
            error!(
                InvalidProcedureArgument,
                "RETAIN needs a number of hours that is 0 or more"
            )
        })
    }
}
