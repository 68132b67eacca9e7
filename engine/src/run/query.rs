//! Plans and describes queries.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use sandbar_common::Result;
use sandbar_sql_ext::{Query, Source, infer_parameter_types};

use super::{Request, follow, followed, relations};
use crate::rows::Output;

/// A plan whose types are final, and the columns that its client sees.
pub(crate) struct Analyzed {
    pub plan: LogicalPlan,
    pub schema: SchemaRef,
}

impl Analyzed {
    pub fn new(plan: LogicalPlan, names: impl IntoIterator<Item = String>) -> Self {
        // Whether a column can be NULL is a guess that the optimizer may revise.
        let fields = plan.schema().fields().iter().zip(names);
        let fields =
            fields.map(|(field, name)| field.as_ref().clone().with_name(name).with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { plan, schema }
    }
}

impl Request {
    pub(crate) async fn plan_query(&self, query: &Query) -> Result<Analyzed> {
        self.analyze(query, &self.sources(query).await?, self.values())
    }

    /// For rows that go to the client.
    pub(crate) async fn plan_result(&self, query: &Query) -> Result<Analyzed> {
        if !self.session.client.takes_every_type {
            return self.plan_query(query).await;
        }
        let (sources, values) = (self.sources(query).await?, self.values());
        let types: Vec<_> = values.iter().map(|value| Some(value.data_type())).collect();
        let plan = query.plan_exact(&self.pipeline.state, &self.context, &sources, &types)?;
        self.bind(query, plan, &sources, values)
    }

    /// Also fills in those of the parameters' `types` that the query implies.
    pub(crate) async fn describe_query(
        &self,
        query: &Query,
        types: &mut [Option<DataType>],
    ) -> Result<SchemaRef> {
        let sources = match followed(query) {
            Some(call) => vec![self.followed_source(call).await?],
            None => self.sources(query).await?,
        };
        relations::infer_parameter_types(query, types);
        // Some functions cannot be planned on an unknown type, and then their argument is text.
        // Any other error comes again below.
        if types.contains(&None)
            && let Ok(plan) = query.plan(&self.pipeline.state, &self.context, &sources, types)
        {
            infer_parameter_types(&plan, types)?;
        }
        let nulls = text_unless_known(types)
            .into_iter()
            .map(ScalarValue::try_from);
        let analyzed = self.analyze(query, &sources, &nulls.collect::<Result<Vec<_>, _>>()?)?;
        match followed(query) {
            Some(_) => follow::marked_schema(&analyzed),
            None => Ok(analyzed.schema),
        }
    }

    pub(crate) fn analyze(
        &self,
        query: &Query,
        sources: &[Source],
        values: &[ScalarValue],
    ) -> Result<Analyzed> {
        let types: Vec<_> = values.iter().map(|value| Some(value.data_type())).collect();
        let plan = query.plan(&self.pipeline.state, &self.context, sources, &types)?;
        self.bind(query, plan, sources, values)
    }

    fn bind(
        &self,
        query: &Query,
        mut plan: LogicalPlan,
        sources: &[Source],
        values: &[ScalarValue],
    ) -> Result<Analyzed> {
        let names = query.column_names(plan.schema());
        if !values.is_empty() {
            plan = plan.with_param_values(values.to_vec())?;
        }
        self.ensure_columns(&plan, sources)?;
        Ok(Analyzed::new(self.pipeline.analyze(plan)?, names))
    }

    /// A query can be optimized while its client comes back for the rows. Not a new one, since
    /// drivers report an error that comes with the rows poorly, and not in a transaction, which
    /// must know what was read before it can commit.
    pub(crate) async fn start_result(&self, query: &Query) -> Result<Output> {
        if let Some(call) = followed(query) {
            return Box::pin(self.follow(query, call)).await;
        }
        let analyzed = self.plan_result(query).await?;
        if !self.session.client.fetches_rows_later || self.in_transaction() {
            return self.start(analyzed).await;
        }
        let (optimized, text) = (&self.session.optimized, self.running.record().text());
        if optimized.knows(text) {
            return Ok(Output::later(
                Arc::clone(&analyzed.schema),
                self.start(analyzed),
            ));
        }
        let output = self.start(analyzed).await?;
        optimized.remember(text);
        Ok(output)
    }

    /// Optimizes the plan, which leaves it ready to run.
    pub(crate) fn start(&self, analyzed: Analyzed) -> BoxFuture<'static, Result<Output>> {
        let (pipeline, start_time) = (Arc::clone(&self.pipeline), self.start_time);
        Box::pin(async move {
            let plan = pipeline.optimize(analyzed.plan, start_time).await?;
            let plan = pipeline.distribute(plan)?;
            Ok(Output::new(
                analyzed.schema,
                plan,
                Arc::clone(&pipeline.task_context),
            ))
        })
    }
}

pub(super) fn text_unless_known(types: &[Option<DataType>]) -> Vec<DataType> {
    types
        .iter()
        .map(|known| known.clone().unwrap_or(DataType::Utf8))
        .collect()
}
