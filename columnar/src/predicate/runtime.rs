//! Follows the filters whose values become known, or tighten, while a query runs.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};

use super::Predicate;

pub struct RuntimeFilters {
    filters: Vec<PhysicalExprRef>,
    hints: Vec<PhysicalExprRef>,
    schema: SchemaRef,
    /// With the sum of the hints' generations when it was made.
    current: Mutex<Option<(u64, Arc<Predicate>)>>,
}

impl RuntimeFilters {
    /// The arguments are those of [`Predicate::with_hints`].
    pub fn new(filters: &[PhysicalExprRef], hints: &[PhysicalExprRef], schema: &SchemaRef) -> Self {
        Self {
            filters: filters.to_vec(),
            hints: hints.to_vec(),
            schema: Arc::clone(schema),
            current: Mutex::default(),
        }
    }

    pub fn has_hints(&self) -> bool {
        !self.hints.is_empty()
    }

    /// The same predicate until a hint changes.
    pub fn current(&self) -> Result<Arc<Predicate>> {
        let generations = self.hints.iter().map(snapshot_generation);
        let generation = generations.fold(0, u64::wrapping_add);
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, predicate)) = current.as_ref().filter(|(made, _)| *made == generation) {
            return Ok(Arc::clone(predicate));
        }
        let hints = self.hints.iter().map(|hint| self.as_it_stands(hint));
        let hints = hints.collect::<Result<Vec<_>>>()?;
        let predicate = Arc::new(Predicate::with_hints(&self.filters, &hints, &self.schema));
        *current = Some((generation, Arc::clone(&predicate)));
        Ok(predicate)
    }

    fn as_it_stands(&self, hint: &PhysicalExprRef) -> Result<PhysicalExprRef> {
        let no_rows = RecordBatch::new_empty(Arc::clone(&self.schema));
        let fill_in = |expr: PhysicalExprRef| {
            let result = expr
                .is::<ScalarSubqueryExpr>()
                .then(|| expr.evaluate(&no_rows));
            Ok(match result {
                Some(Ok(ColumnarValue::Scalar(value))) => Transformed::yes(lit(value)),
                _ => Transformed::no(expr),
            })
        };
        snapshot_physical_expr(Arc::clone(hint))?
            .transform(fill_in)
            .data()
    }
}
