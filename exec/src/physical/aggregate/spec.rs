//! What an aggregation computes, apart from its input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::GroupsAccumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;

#[derive(Clone, Debug)]
pub(super) struct AggregateSpec {
    /// Each input row belongs to one group of each set. All sets have the same types. Only the first
    /// is aggregated; the others are there to find distinct keys.
    pub(super) key_sets: Vec<Vec<PhysicalExprRef>>,
    /// What becomes of those groups.
    pub(super) grouping: Grouping,
    pub(super) aggregates: Vec<Aggregate>,
    /// The keys, then the state of each aggregate.
    pub(super) state_schema: SchemaRef,
    /// The keys and the results. `None` if the states are the output, for a second step to merge.
    pub(super) result_schema: Option<SchemaRef>,
    /// Gives the rows that are due even without input, as for `GROUP BY ()`.
    pub(super) without_input: Option<Arc<dyn ExecutionPlan>>,
    /// Whether a group may come out more than once, since a later stage merges the states.
    pub(super) may_repeat: bool,
}

/// One grouping set, and those that are made by merging its groups.
#[derive(Clone, Debug)]
pub(super) struct Grouping {
    /// False for a finest grouping that is none of the query's sets.
    pub(super) is_result: bool,
    /// With their keys, over the state schema.
    pub(super) coarser: Vec<(Vec<PhysicalExprRef>, Grouping)>,
}

impl Grouping {
    pub(super) const PLAIN: Self = Self {
        is_result: true,
        coarser: Vec::new(),
    };

    /// The keys of all the sets that are made from this one.
    pub(super) fn derived<'a>(&'a self) -> Vec<&'a Vec<PhysicalExprRef>> {
        let with_its_own = |(keys, set): &'a (_, Self)| [vec![keys], set.derived()].concat();
        self.coarser.iter().flat_map(with_its_own).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Aggregate {
    pub(super) function: Arc<AggregateFunctionExpr>,
    /// The columns that the function's own arguments name.
    pub(super) source: SchemaRef,
    pub(super) inputs: Vec<PhysicalExprRef>,
    pub(super) filter: Option<PhysicalExprRef>,
    /// Whether the inputs are states rather than arguments.
    pub(super) merges: bool,
    pub(super) state_columns: usize,
}

/// The rows of a batch, as one set of keys sees them.
pub(super) struct Rows {
    pub(super) len: usize,
    pub(super) keys: Vec<ArrayRef>,
    /// One for each aggregate.
    pub(super) inputs: Vec<Input>,
}

#[derive(Clone)]
pub(super) enum Input {
    Arguments(Vec<ArrayRef>, Option<BooleanArray>),
    States(Vec<ArrayRef>),
}

impl AggregateSpec {
    pub(super) fn key_count(&self) -> usize {
        self.key_sets[0].len()
    }

    pub(super) fn output_schema(&self) -> &SchemaRef {
        self.result_schema.as_ref().unwrap_or(&self.state_schema)
    }

    pub(super) fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<Rows>> {
        let len = batch.num_rows();
        let inputs = self
            .aggregates
            .iter()
            .map(|aggregate| aggregate.evaluate(batch));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let sets = self.key_sets.iter().enumerate().map(|(set, keys)| {
            let mut inputs = inputs.clone();
            if set > 0 {
                for input in &mut inputs {
                    if let Input::Arguments(_, filter) = input {
                        *filter = Some(BooleanBuffer::new_unset(len).into());
                    }
                }
            }
            let keys = evaluate_expressions_to_arrays(keys, batch)?;
            Ok(Rows { len, keys, inputs })
        });
        sets.collect()
    }

    /// Takes apart a batch of the state schema.
    pub(super) fn states(&self, batch: &RecordBatch) -> Rows {
        let mut columns = batch.columns().iter().cloned();
        let keys = columns.by_ref().take(self.key_count()).collect();
        let states = |aggregate: &Aggregate| {
            Input::States(columns.by_ref().take(aggregate.state_columns).collect())
        };
        Rows {
            len: batch.num_rows(),
            keys,
            inputs: self.aggregates.iter().map(states).collect(),
        }
    }
}

impl Aggregate {
    /// The same aggregate, on the next of `states`.
    pub(super) fn merging(&self, states: &mut impl Iterator<Item = PhysicalExprRef>) -> Self {
        Self {
            inputs: states.take(self.state_columns).collect(),
            filter: None,
            merges: true,
            ..self.clone()
        }
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<Input> {
        let arrays = evaluate_expressions_to_arrays(&self.inputs, batch)?;
        let filter = evaluate_expressions_to_arrays(&self.filter, batch)?.pop();
        Ok(match self.merges {
            true => Input::States(arrays),
            false => Input::Arguments(arrays, filter.map(|filter| filter.as_boolean().clone())),
        })
    }

    pub(super) fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if self.function.groups_accumulator_supported() {
            return self.function.create_groups_accumulator();
        }
        let function = Arc::clone(&self.function);
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || {
            function.create_accumulator()
        })))
    }

    pub(super) fn is_count(&self) -> bool {
        self.function.fun().name() == "count" && !self.function.is_distinct()
    }
}
