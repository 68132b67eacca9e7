//! What an `INSERT` would compute and check, for one batch at a time.
//!
//! The expressions are those of that statement's plan. They are evaluated here and not by
//! operators, so that a failure can be traced to its row.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExprRef;
use sandbar_common::{Result, error};
use sandbar_sql_ext::dml::{Target, WritePlan};
use sandbar_sql_ext::{Session, guard_conditions};

use crate::files::json::MessageColumns;
use crate::pipeline::Pipeline;

pub(super) struct Rules {
    given: SchemaRef,
    /// For each optional column, its position and the value for a message that has none.
    fallbacks: Vec<(usize, PhysicalExprRef)>,
    /// The plan's projections, from the first. The last has the table's columns.
    steps: Vec<(Vec<PhysicalExprRef>, SchemaRef)>,
    check: Option<PhysicalExprRef>,
}

impl Rules {
    pub fn new(
        target: &Target,
        columns: &MessageColumns,
        pipeline: &Pipeline,
        session: &Arc<Session>,
    ) -> Result<Self> {
        let plan_for = |fields: Fields| -> Result<WritePlan> {
            let rows = LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: Arc::new(DFSchema::try_from(Schema::new(fields))?),
            });
            let mut plan = target.append_by_name(session, rows)?;
            plan.rows = guard_conditions(pipeline.analyze(plan.rows)?)?;
            Ok(plan)
        };
        let compile = |expr: &Expr, schema: &DFSchema| -> Result<PhysicalExprRef> {
            Ok(pipeline.state.create_physical_expr(expr.clone(), schema)?)
        };
        let given = columns.fields();
        let plan = plan_for(given.clone())?;
        let (mut steps, mut node) = (Vec::new(), &plan.rows);
        while let LogicalPlan::Projection(projection) = node {
            node = projection.input.as_ref();
            let values = projection.expr.iter().map(|it| compile(it, node.schema()));
            let fields = projection.schema.fields().iter();
            let fields = fields.map(|it| it.as_ref().clone().with_nullable(true));
            let schema = Arc::new(Schema::new(Fields::from_iter(fields)));
            steps.insert(0, (values.collect::<Result<_>>()?, schema));
        }
        let mut fallbacks = Vec::new();
        if !columns.optional().is_empty() {
            let nothing_given = plan_for(Fields::empty())?.rows;
            for column in columns.optional() {
                let position = target.schema.index_of(given[*column].name())?;
                let value = origin(&nothing_given, position)?;
                fallbacks.push((*column, compile(&value, &DFSchema::empty())?));
            }
        }
        let check = plan.check.as_ref();
        Ok(Self {
            given: Arc::new(Schema::new(given)),
            fallbacks,
            steps,
            check: check
                .map(|it| compile(it, plan.rows.schema()))
                .transpose()?,
        })
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(self.steps.last().map_or(&self.given, |(_, schema)| schema))
    }

    /// From what [`MessageColumns`] has read to the table's columns.
    pub fn apply(&self, read: &RecordBatch) -> Result<RecordBatch> {
        let (given, masks) = read.columns().split_at(self.given.fields().len());
        let mut given = given.to_vec();
        for ((column, fallback), mask) in self.fallbacks.iter().zip(masks) {
            let are_missing = mask.as_boolean();
            if are_missing.true_count() > 0 {
                given[*column] = zip(are_missing, &evaluate(fallback, read)?, &given[*column])?;
            }
        }
        let mut batch = RecordBatch::try_new(Arc::clone(&self.given), given)?;
        for (values, schema) in &self.steps {
            let columns = values.iter().map(|value| evaluate(value, &batch));
            batch = RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?)?;
        }
        if let Some(check) = &self.check {
            evaluate(check, &batch)?;
        }
        Ok(batch)
    }
}

/// The expression that gives a column, in projections which all have the table's columns.
fn origin(mut plan: &LogicalPlan, column: usize) -> Result<Expr> {
    while let LogicalPlan::Projection(projection) = plan {
        match projection.expr[column].clone().unalias() {
            Expr::Column(_) => plan = projection.input.as_ref(),
            value => return Ok(value),
        }
    }
    Err(error!(Internal, "A column of an insert has no value"))
}

fn evaluate(value: &PhysicalExprRef, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(value.evaluate(batch)?.into_array(batch.num_rows())?)
}
