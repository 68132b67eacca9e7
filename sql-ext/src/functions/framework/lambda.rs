//! An expression that a kernel evaluates when and where it chooses: the body of a lambda, of `TRY`,
//! or a condition that others guard.
//!
//! What the body takes from around it is captured: those expressions become further arguments of
//! the call, so DataFusion's optimizer sees ordinary calls.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::Bound;
use crate::types::layout::conform;
use crate::types::{Type, Typed};

/// A worker only evaluates it, and so gets none of the logical expressions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lambda {
    #[serde(skip)]
    body: Option<Expr>,
    #[serde(with = "crate::wire::compiled")]
    compiled: Compiled,
    #[serde(skip)]
    pub captures: Vec<Expr>,
    pub capture_count: usize,
}

#[derive(Debug)]
pub struct Compiled {
    pub expr: PhysicalExprRef,
    /// The parameters, and then the captures.
    pub schema: SchemaRef,
}

impl Lambda {
    /// A parameter, numbered after those of the lambdas around its own.
    pub fn variable(number: usize, ty: &Type) -> Typed {
        let field = Arc::new(Field::new("", ty.arrow(), true));
        Typed::new(
            Expr::ScalarVariable(field, vec![format!("${number}")]),
            ty.clone(),
        )
    }

    /// `variables` are the parameters as they stand in `body`. `around` has the other columns.
    pub fn new(variables: &[Expr], body: Expr, around: &DFSchema) -> Result<Self> {
        let mut inputs = variables.to_vec();
        let body = body.transform_down(|expr| {
            if !is_captured(&expr) {
                return Ok(Transformed::no(expr));
            }
            let position = inputs
                .iter()
                .position(|known| *known == expr)
                .unwrap_or_else(|| {
                    inputs.push(expr);
                    inputs.len() - 1
                });
            let column = Expr::Column(Column::from_name(format!("${position}")));
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        })?;
        let mut fields = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            fields.push(Field::new(
                format!("${position}"),
                input.get_type(around)?,
                true,
            ));
        }
        let schema = Arc::new(Schema::new(fields));
        let columns = Arc::new(DFSchema::try_from(Arc::clone(&schema))?);
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_schema(Arc::clone(&columns))
                .build(),
        );
        let simplified = simplifier.simplify(simplifier.coerce(body.data.clone(), &columns)?)?;
        let guarded = crate::semantics::guard(simplified, &columns)?.data;
        let expr = create_physical_expr(
            &guarded,
            &columns,
            &ExecutionProps::new(),
            &PhysicalPlanningContext::default(),
        )?;
        let captures = inputs.split_off(variables.len());
        Ok(Self {
            body: Some(body.data),
            compiled: Compiled { expr, schema },
            capture_count: captures.len(),
            captures,
        })
    }

    pub fn is_volatile(&self) -> bool {
        self.body.as_ref().is_some_and(Expr::is_volatile)
    }

    /// For a lambda that captures nothing.
    pub fn apply(&self, parameters: &[ArrayRef]) -> Result<ArrayRef> {
        self.evaluate(
            parameters,
            parameters.first().map_or(0, |first| first.len()),
        )
    }

    /// `columns` are the parameters, and then the captures.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let Compiled { expr, schema } = &self.compiled;
        let columns = columns.iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| conform(column, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(schema),
            columns.collect::<Result<_>>()?,
            &options,
        )?;
        Ok(expr.evaluate(&batch)?.into_array(rows)?)
    }
}

fn is_captured(expr: &Expr) -> bool {
    use Expr::*;
    matches!(
        expr,
        Column(_)
            | OuterReferenceColumn(..)
            | ScalarVariable(..)
            | Placeholder(_)
            | AggregateFunction(_)
            | WindowFunction(_)
            | ScalarSubquery(_)
            | Exists(_)
            | InSubquery(_)
            | SetComparison(_)
    ) || Bound::of(expr).is_some_and(|bound| bound.is_group_key)
}

impl fmt::Display for Lambda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Some(body) => body.fmt(f),
            None => write!(f, "{}", self.compiled.expr),
        }
    }
}

impl PartialEq for Lambda {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.compiled, &other.compiled);
        self.body == other.body
            && ours.schema == theirs.schema
            && (self.body.is_some() || ours.expr.eq(&theirs.expr))
    }
}

impl Eq for Lambda {}
