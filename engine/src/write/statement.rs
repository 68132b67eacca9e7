//! Plans, describes and runs `INSERT`, `UPDATE`, `DELETE`, `TRUNCATE` and `MERGE`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use sandbar_catalog::delta::{AsOf, Operation, Snapshot, TableChange, Transaction};
use sandbar_common::{Result, bail, error};
use sandbar_sql_ext::dml::{Method, Planned, Verb, Write, WritePlan};
use sandbar_sql_ext::{guard_conditions, infer_parameter_types};

use crate::run::{Request, Response, infer_relation_parameters};

impl Request {
    pub async fn write(&self, write: &Write) -> Result<Response> {
        let name = self.qualify(&write.table)?;
        let mut change = self.change(&name, write.verb().name())?;
        let transaction = self.open(&mut change).await?;
        let count = match self.is_replay(&name).await? {
            true => 0,
            false => self.stage(write, transaction).await?,
        };
        self.finish(change).await?;
        Ok(match write.verb() {
            // Postgres once had the new row's identifier there.
            Verb::Insert => Response::Count("INSERT 0", count),
            Verb::Truncate => Response::Done("TRUNCATE TABLE"),
            verb => Response::Count(verb.name(), count),
        })
    }

    /// Fills in those of the parameters' `types` that the statement implies.
    pub async fn describe_write(
        &self,
        write: &Write,
        types: &mut [Option<DataType>],
    ) -> Result<()> {
        let table = self.read_target(write).await?;
        infer_relation_parameters(&write.query, types);
        // As for a query, an error that is not about an unknown type comes again below.
        if types.contains(&None)
            && let Ok(Planned::Ready(plan)) = self.plan_write(write, &table, types).await
        {
            infer_parameter_types(&plan.rows, types)?;
        }
        let or_text = |known: &Option<DataType>| known.clone().or(Some(DataType::Utf8));
        let types: Vec<_> = types.iter().map(or_text).collect();
        self.plan_write(write, &table, &types).await.map(drop)
    }

    /// What the statement would do, and the plan of the rows that it would do that with.
    pub async fn explain_write(&self, write: &Write) -> Result<(String, Arc<dyn ExecutionPlan>)> {
        let table = self.read_target(write).await?;
        let Planned::Ready(plan) = self.plan_write(write, &table, &self.types()).await? else {
            bail!(
                NotSupported,
                "EXPLAIN cannot show a statement that adds columns"
            );
        };
        let verb = match plan.method {
            Method::Append => "Add these rows to",
            Method::Overwrite(_) | Method::OverwriteTouched => "With these rows, overwrite",
            Method::ChangeRows {
                is_by_partition: true,
            } => "Without reading them, remove the files of these rows from",
            Method::ChangeRows { .. } => "Change these rows of",
        };
        let (name, plan) = (self.qualify(&write.table)?, self.bound(*plan)?);
        let rows = self.explain_rows(&name, &table, &plan).await?;
        Ok((format!("{verb} {name}"), rows))
    }

    /// Gives the number of rows that were added, changed or deleted.
    pub(super) async fn stage(&self, write: &Write, transaction: &Transaction) -> Result<u64> {
        let (table, plan) = self.evolve(write, transaction, &self.types()).await?;
        let operation = operation(write, &table, &plan.method);
        let plan = self.bound(plan)?;
        match &plan.method {
            Method::Overwrite(partitions) if !partitions.is_empty() => {
                let state = &self.pipeline.state;
                let deleted = transaction.delete_partitions(operation.clone(), partitions, state);
                let undecided = || error!(Internal, "The log does not tell a partition's files");
                deleted.await?.ok_or_else(undecided)?;
            }
            Method::ChangeRows {
                is_by_partition: true,
            } => {
                let (filters, state) = (filters(&plan.rows)?, &self.pipeline.state);
                let deleted = transaction.delete_partitions(operation.clone(), &filters, state);
                if let Some(count) = deleted.await? {
                    return Ok(count);
                }
            }
            _ => {}
        }
        self.write_rows(transaction, &operation, table, &plan).await
    }

    /// Plans the statement, once the table has the columns that it adds.
    pub(super) async fn evolve(
        &self,
        write: &Write,
        transaction: &Transaction,
        types: &[Option<DataType>],
    ) -> Result<(Arc<Snapshot>, WritePlan)> {
        let mut table = transaction.snapshot().await?;
        loop {
            let columns = match self.plan_write(write, &table, types).await? {
                Planned::Ready(plan) => return Ok((table, *plan)),
                Planned::NeedsColumns(columns) => columns,
            };
            let (before, name) = (table.schema(), columns[0].name().clone());
            for column in columns {
                let change = TableChange::EvolveSchema(vec![column]);
                transaction.alter(change).await?;
            }
            table = transaction.snapshot().await?;
            if table.schema() == before {
                bail!(TypeMismatch, "Cannot add the fields of column '{name}'");
            }
        }
    }

    async fn plan_write(
        &self,
        write: &Write,
        table: &Arc<Snapshot>,
        types: &[Option<DataType>],
    ) -> Result<Planned> {
        let mut target = self.target(self.qualify(&write.table)?.to_string(), table);
        target.evolves = match write.verb() {
            Verb::Insert | Verb::Merge => write.evolves() || self.variables.evolves_schemas(),
            _ => false,
        };
        let mut sources = match write.filled_columns(&target) {
            Some(columns) if !target.evolves => {
                self.sources_to_load(&write.query, &columns, false).await?
            }
            None if !target.evolves && matches!(write.verb(), Verb::Insert) => {
                let columns = target.schema.fields();
                self.sources_to_load(&write.query, columns, true).await?
            }
            _ => self.sources(&write.query).await?,
        };
        if let Some(source) = write.target_relation().and_then(|it| sources.get_mut(it)) {
            source.table = table.provider_with_row_ids(!source.hidden_columns.is_empty());
        }
        let state = &self.pipeline.state;
        write.plan(state, &self.context, &sources, types, &target)
    }

    async fn read_target(&self, write: &Write) -> Result<Arc<Snapshot>> {
        let name = self.qualify(&write.table)?;
        self.snapshot(&name, AsOf::Latest).await
    }

    fn types(&self) -> Vec<Option<DataType>> {
        let values = self.values().iter();
        values.map(|value| Some(value.data_type())).collect()
    }

    /// The plan with the parameters' values, analyzed.
    fn bound(&self, mut plan: WritePlan) -> Result<WritePlan> {
        if !self.values().is_empty() {
            plan.rows = plan.rows.with_param_values(self.values().to_vec())?;
        }
        plan.rows = self.pipeline.analyze(plan.rows)?;
        Ok(plan)
    }
}

/// What the table's history will say, in Spark's words.
pub(super) fn operation(write: &Write, table: &Snapshot, method: &Method) -> Operation {
    let predicate = Vec::from_iter(&write.predicate);
    match write.verb() {
        Verb::Insert => {
            let appends = matches!(method, Method::Append);
            Operation::new("WRITE")
                .with("mode", if appends { "Append" } else { "Overwrite" })
                .with_json("partitionBy", &table.partition_columns())
        }
        Verb::Truncate => Operation::new("TRUNCATE"),
        verb => Operation::new(verb.name()).with_json("predicate", &predicate),
    }
}

/// The conditions of the plan's one filter, if it has one.
fn filters(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut found = Vec::new();
    guard_conditions(plan.clone())?.apply(|node| {
        if let LogicalPlan::Filter(filter) = node {
            found = split_conjunction_owned(filter.predicate.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
