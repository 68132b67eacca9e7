//! One statement with many rows of parameters, as one commit.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use sandbar_catalog::delta::Transaction;
use sandbar_common::Result;
use sandbar_sql_ext::Statement;
use sandbar_sql_ext::dml::{Method, Verb, Write};

use super::statement::operation;
use crate::run::Request;

impl Request {
    /// `runs` have a column for each parameter. Their types may differ.
    pub async fn write_each(&mut self, write: &Arc<Write>, runs: &[RecordBatch]) -> Result<u64> {
        self.authorize(&Statement::Write(Arc::clone(write))).await?;
        let count = self.write_all(write, runs).await;
        count.map_err(|error| self.redact(error))
    }

    async fn write_all(&mut self, write: &Write, runs: &[RecordBatch]) -> Result<u64> {
        let name = self.qualify(&write.table)?;
        let mut change = self.change(&name, write.verb().name())?;
        let transaction = self.open(&mut change).await?;
        if self.is_replay(&name).await? {
            return self.finish(change).await.map(|()| 0);
        }
        let mut count = 0;
        for alike in runs.chunk_by(|a, b| a.schema_ref() == b.schema_ref()) {
            if let Some(inserted) = self.insert_at_once(write, transaction, alike).await? {
                count += inserted;
                continue;
            }
            for batch in alike {
                for row in 0..batch.num_rows() {
                    let values = batch.columns().iter();
                    let values = values.map(|column| ScalarValue::try_from_array(column, row));
                    self.parameters = Some(values.collect::<Result<_, _>>()?);
                    count += self.stage(write, transaction).await?;
                }
            }
        }
        self.finish(change).await.map(|()| count)
    }

    /// An `INSERT` of one row that reads no table takes the parameters as a table.
    async fn insert_at_once(
        &self,
        write: &Write,
        transaction: &Transaction,
        runs: &[RecordBatch],
    ) -> Result<Option<u64>> {
        let reads_nothing = write.verb() == Verb::Insert && write.query.relations().is_empty();
        let Some(first) = runs.first().filter(|_| reads_nothing) else {
            return Ok(None);
        };
        let types = first
            .columns()
            .iter()
            .map(|it| Some(it.data_type().clone()));
        let types: Vec<_> = types.collect();
        let (table, mut plan) = self.evolve(write, transaction, &types).await?;
        match over_parameters(&plan.rows, runs)? {
            Some(rows)
                if matches!(plan.method, Method::Append)
                    && rows.get_parameter_names()?.is_empty() =>
            {
                plan.rows = self.pipeline.analyze(rows)?;
            }
            _ => return Ok(None),
        }
        let operation = operation(write, &table, &plan.method);
        let written = self.write_rows(transaction, &operation, table, &plan);
        written.await.map(Some)
    }
}

/// If `plan` only computes one row, the plan that computes one for each row of `runs`.
fn over_parameters(plan: &LogicalPlan, runs: &[RecordBatch]) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Projection(projection) = plan else {
        return Ok(None);
    };
    let mut columns = projection.expr.clone();
    let input = match projection.input.as_ref() {
        LogicalPlan::EmptyRelation(one) if one.produce_one_row => {
            let as_column = |part: Expr| {
                Ok(match part {
                    Expr::Placeholder(it) => Transformed::yes(Column::from_name(it.id).into()),
                    other => Transformed::no(other),
                })
            };
            let replaced = columns
                .into_iter()
                .map(|it| Ok(it.transform(as_column)?.data));
            columns = replaced.collect::<Result<_>>()?;
            parameter_table(runs)?
        }
        input => match over_parameters(input, runs)? {
            Some(input) => input,
            None => return Ok(None),
        },
    };
    let projection = Projection::try_new(columns, Arc::new(input))?;
    Ok(Some(LogicalPlan::Projection(projection)))
}

/// Its columns are `$1`, `$2` and so on.
fn parameter_table(runs: &[RecordBatch]) -> Result<LogicalPlan> {
    let columns = runs.iter().take(1).flat_map(RecordBatch::columns).zip(1..);
    let fields = columns.map(|(it, n)| Field::new(format!("${n}"), it.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let renamed = runs.iter().map(|it| {
        let options = RecordBatchOptions::new().with_row_count(Some(it.num_rows()));
        RecordBatch::try_new_with_options(Arc::clone(&schema), it.columns().into(), &options)
    });
    let batches = renamed.collect::<Result<_, _>>()?;
    let table = provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?));
    Ok(LogicalPlanBuilder::scan("parameters", table, None)?.build()?)
}
