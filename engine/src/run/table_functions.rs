//! The table functions: a table's change feed, in Trino's and Spark's forms, and number series.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, col, lit};
use sandbar_catalog::delta::{AsOf, ChangeRange, ChangeStart};
use sandbar_common::ErrorCode::InvalidFunctionArgument;
use sandbar_common::{Error, Result, TableName, bail};
use sandbar_sql_ext::{Constant, Invocation, parse_table_name};

use super::arguments::{is_integer, version};
use super::follow::{FOLLOW_CHANGES, misplaced};
use super::{Request, Scope};
use crate::access::{Origin, conceal};

/// The type of a parameter that is passed to any of them, unless the client declares another.
pub(super) const PARAMETER_TYPE: DataType = DataType::Int64;

impl Request {
    pub(super) async fn table_function(
        &self,
        call: &Invocation,
        scope: &Scope,
    ) -> Result<Arc<dyn TableProvider>> {
        let (table, range) = match (call.name.schema(), call.name.table()) {
            (Some("system"), "table_changes") => self.trino_changes(call, scope)?,
            (None, "table_changes") => self.spark_changes(call, scope)?,
            (None, FOLLOW_CHANGES) => {
                let place = "beside another table, or in a write, a view or EXPLAIN";
                return Err(misplaced(place));
            }
            (None | Some("builtin"), "sequence") => return self.sequence(call),
            (None, "generate_series" | "range") => return self.series(call),
            _ => bail!(
                FunctionNotFound,
                "Table function '{}' not registered. There are system.table_changes, \
                 table_changes, follow_changes, read_csv, read_json, read_parquet, sequence, \
                 generate_series and range",
                call.name
            ),
        };
        let rights = self.rights_in(scope);
        rights.ensure_function(&table.catalog, call.name.table(), scope.is_lent())?;
        rights.ensure_select(&table, scope)?;
        let latest = self.snapshot(&table, AsOf::Latest).await?;
        let changes = latest.changes(range).await;
        let changes = changes.map_err(|error| self.concealed(&table, scope, error))?;
        if !rights.guard_data() {
            return Ok(changes);
        }
        // The feed has the columns of its last version, which no newer commit can have moved.
        let last = self.snapshot(&table, range.end).await?;
        let last = std::cmp::min_by_key(last, latest, |it| it.version());
        self.protect(&table, changes, Origin::Delta(&last), scope)
            .await
    }

    /// The errors of a change feed name files and columns.
    pub(super) fn concealed(&self, table: &TableName, scope: &Scope, error: Error) -> Error {
        let rights = self.rights_in(scope);
        match rights.guard_data() && !rights.grant(table).is_whole() {
            true => conceal(table, error),
            false => error,
        }
    }

    /// The start is exclusive, and NULL is the same as no bound.
    fn trino_changes(&self, call: &Invocation, scope: &Scope) -> Result<(TableName, ChangeRange)> {
        let parameters = [
            "schema_name",
            "table_name",
            "since_version",
            "until_version",
        ];
        let [schema, table, since, until] = call.bind(parameters, InvalidFunctionArgument)?;
        let table = TableName::new(
            self.catalog(scope.catalog(&call.name)?)?.name(),
            &self.text("schema_name", schema, InvalidFunctionArgument)?,
            &self.text("table_name", table, InvalidFunctionArgument)?,
        );
        let bound = |argument| -> Result<Option<i64>> {
            self.given(argument)?.as_ref().map(version).transpose()
        };
        let start = match bound(since)? {
            Some(version) => ChangeStart::AfterVersion(version),
            None => ChangeStart::Beginning,
        };
        let range = ChangeRange {
            start,
            end: bound(until)?.map_or(AsOf::Latest, AsOf::Version),
        };
        Ok((table, range))
    }

    /// Both ends are inclusive, and each is a version or a point in time.
    fn spark_changes(&self, call: &Invocation, scope: &Scope) -> Result<(TableName, ChangeRange)> {
        let [table, start, end] = call.bind(["table", "start", "end"], InvalidFunctionArgument)?;
        let table = self.table_in_text("table", table, scope)?;
        if start.is_none() {
            bail!(InvalidFunctionArgument, "Argument 'start' is missing");
        }
        let start = match self.optional(start)? {
            Some(value) if is_integer(&value) => ChangeStart::AtVersion(version(&value)?),
            Some(value) => ChangeStart::AtTimestamp(self.instant(&value)?),
            None => ChangeStart::Beginning,
        };
        let end = match self.optional(end)? {
            Some(value) if is_integer(&value) => AsOf::Version(version(&value)?),
            Some(value) => AsOf::Timestamp(self.instant(&value)?),
            None => AsOf::Latest,
        };
        Ok((table, ChangeRange { start, end }))
    }

    /// The table whose name, as SQL would write it, is the argument's text.
    pub(super) fn table_in_text(
        &self,
        parameter: &str,
        argument: Option<&Constant>,
        scope: &Scope,
    ) -> Result<TableName> {
        let text = self.text(parameter, argument, InvalidFunctionArgument)?;
        let table = parse_table_name(&text).map_err(|e| e.context("In the name of the table"))?;
        self.qualify(&scope.complete(&table)?)
    }

    /// `None` also for NULL.
    pub(super) fn given(&self, argument: Option<&Constant>) -> Result<Option<ScalarValue>> {
        Ok(self.optional(argument)?.filter(|value| !value.is_null()))
    }

    fn optional(&self, argument: Option<&Constant>) -> Result<Option<ScalarValue>> {
        argument.map_or(Ok(None), |constant| self.evaluate(constant))
    }

    fn series(&self, call: &Invocation) -> Result<Arc<dyn TableProvider>> {
        let name = call.name.table();
        let mut arguments = Vec::new();
        for argument in &call.arguments {
            if argument.name.is_some() {
                bail!(InvalidFunctionArgument, "{name} takes no named arguments");
            }
            // To describe a series, any number will do.
            let value = self
                .evaluate(&argument.value)?
                .unwrap_or(ScalarValue::from(1i64));
            if !is_integer(&value) && !value.is_null() {
                bail!(
                    TypeMismatch,
                    "The arguments of {name} in FROM must be integers"
                );
            }
            arguments.push(lit(value.cast_to(&DataType::Int64)?));
        }
        self.numbers(name, &arguments)
    }

    /// Trino's series, from 0 in steps of 1 unless it says otherwise.
    fn sequence(&self, call: &Invocation) -> Result<Arc<dyn TableProvider>> {
        let [start, stop, step] = call.bind(["start", "stop", "step"], InvalidFunctionArgument)?;
        if stop.is_none() {
            bail!(InvalidFunctionArgument, "Argument 'stop' is missing");
        }
        let number = |argument, default: i64| -> Result<i64> {
            match self.optional(argument)? {
                None => Ok(default),
                Some(value) if is_integer(&value) && !value.is_null() => {
                    Ok(value.cast_to(&DataType::Int64)?.try_into()?)
                }
                Some(_) => bail!(
                    InvalidFunctionArgument,
                    "The arguments of sequence must be integers"
                ),
            }
        };
        let (start, step) = (number(start, 0)?, number(step, 1)?);
        // To describe a series, any end will do.
        let stop = number(stop, start)?;
        if step == 0 || (start != stop && (start < stop) != (step > 0)) {
            bail!(
                InvalidFunctionArgument,
                "A step of {step} does not lead from {start} to {stop}"
            );
        }
        let series = self.numbers("generate_series", &[start, stop, step].map(lit))?;
        let named = LogicalPlanBuilder::scan("series", provider_as_source(series), None)?
            .project([col("value").alias("sequential_number")])?;
        Ok(Arc::new(ViewTable::new(named.build()?, None)))
    }

    fn numbers(&self, name: &str, arguments: &[Expr]) -> Result<Arc<dyn TableProvider>> {
        let state = &self.pipeline.state;
        let Some(function) = state.table_functions().get(name) else {
            bail!(FunctionNotFound, "Table function '{name}' not registered");
        };
        Ok(function.create_table_provider_with_args(TableFunctionArgs::new(arguments, state))?)
    }
}
