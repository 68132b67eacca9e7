//! Puts our aggregation in place of DataFusion's pair of a partial and a final one. Distinct counts
//! become two of ours, the second of which merges the states of the first.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{case, lit};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateMode, PhysicalGroupBy, aggregate_expressions, evaluate_group_by,
};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use super::HashAggregateExec;
use super::spec::{Aggregate, AggregateSpec, Grouping};
use crate::physical::arrays::{batch_of, columns_of};
use crate::physical::keys::KeyColumn;

/// Comes before distributions are enforced, so that nothing is repartitioned for the stock pair.
#[derive(Debug)]
pub(crate) struct ReplaceAggregates;

impl PhysicalOptimizerRule for ReplaceAggregates {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| match Stock::of(&node) {
            Some(stock) => stock.replace().map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "replace_aggregates"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct Stock<'a> {
    node: &'a Arc<dyn ExecutionPlan>,
    partial: &'a AggregateExec,
}

impl<'a> Stock<'a> {
    /// The stock pair stays for nested keys, for a `DISTINCT` that a limit ends early, for
    /// aggregates that need their input sorted, and where there is nothing to hash.
    fn of(node: &'a Arc<dyn ExecutionPlan>) -> Option<Self> {
        let last = node.downcast_ref::<AggregateExec>()?;
        let partial = last.input().downcast_ref::<AggregateExec>()?;
        let stock = Self { node, partial };
        let is_pair = matches!(
            last.mode(),
            AggregateMode::Final | AggregateMode::FinalPartitioned
        ) && *partial.mode() == AggregateMode::Partial;
        let functions = partial.aggr_expr();
        let needs_order = |it: &Arc<AggregateFunctionExpr>| {
            !it.order_bys().is_empty() && it.order_sensitivity().hard_requires()
        };
        let hashes = !partial.group_expr().expr().is_empty()
            || (!partial.group_expr().has_grouping_set()
                && functions.iter().any(|it| stock.is_distinct_count(it)));
        let is_ours = is_pair
            && hashes
            && last.limit_options().or(partial.limit_options()).is_none()
            && !functions.iter().any(needs_order)
            && stock
                .key_fields()
                .iter()
                .all(|key| KeyColumn::supports(key.data_type()));
        is_ours.then_some(stock)
    }

    fn is_distinct_count(&self, function: &AggregateFunctionExpr) -> bool {
        let is_key = |value: &PhysicalExprRef| {
            let data_type = value.data_type(&self.partial.input().schema());
            data_type.is_ok_and(|data_type| KeyColumn::supports(&data_type))
        };
        function.is_distinct()
            && function.fun().name() == "count"
            && matches!(&function.expressions()[..], [value] if is_key(value))
    }

    /// With the column that numbers the grouping sets, if there is one.
    fn key_fields(&self) -> Vec<FieldRef> {
        let count = self.partial.group_expr().num_group_exprs();
        self.partial
            .schema()
            .fields()
            .iter()
            .take(count)
            .cloned()
            .collect()
    }

    fn replace(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let (group_by, functions) = (self.partial.group_expr(), self.partial.aggr_expr());
        let inputs = aggregate_expressions(functions, &AggregateMode::Partial, 0)?;
        let aggregates = functions.iter().zip(inputs).zip(self.partial.filter_expr());
        let source = self.partial.input_schema();
        let aggregates = aggregates.map(|((function, inputs), filter)| {
            aggregate(function, &source, inputs, filter.clone())
        });
        let aggregates = aggregates.collect::<Result<Vec<_>>>()?;
        let (input, keys) = (Arc::clone(self.partial.input()), group_by.input_exprs());
        if group_by.has_grouping_set() {
            self.roll_up(input, keys, aggregates)
        } else if functions
            .iter()
            .any(|function| self.is_distinct_count(function))
        {
            self.count_distinct(input, keys, aggregates)
        } else {
            self.last_step(input, keys, Grouping::PLAIN, aggregates)
        }
    }

    /// Groups by all the keys, and makes each set from the smallest set that has all of its keys.
    fn roll_up(
        &self,
        input: Arc<dyn ExecutionPlan>,
        mut keys: Vec<PhysicalExprRef>,
        aggregates: Vec<Aggregate>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let group_by = self.partial.group_expr();
        let columns = Vec::from_iter(columns_of(&self.partial.schema()));
        let mut sets = Vec::from_iter(group_by.groups().iter().zip(set_ids(group_by)?));
        sets.sort_by_key(|(absent, _)| absent.iter().filter(|it| **it).count());
        let has_finest = !sets[0].0.contains(&true);
        keys.push(Arc::clone(&sets[0].1));
        let sets = &sets[usize::from(has_finest)..];

        // From the coarsest on, so that each is complete when it is handed to its source.
        let mut derived = Vec::from_iter((0..=sets.len()).map(|_| Vec::new()));
        for (at, (absent, id)) in sets.iter().enumerate().rev() {
            let choices = columns.iter().zip(group_by.null_expr()).zip(*absent);
            let chosen =
                choices.map(|((key, (null, _)), is_absent)| if *is_absent { null } else { key });
            let set = Grouping {
                is_result: true,
                coarser: derived.pop().unwrap_or_default(),
            };
            let has_its_keys = |(other, _): &(&Vec<bool>, PhysicalExprRef)| {
                other
                    .iter()
                    .zip(*absent)
                    .all(|(theirs, ours)| !theirs || *ours)
            };
            let source = sets[..at]
                .iter()
                .rposition(has_its_keys)
                .map_or(0, |at| at + 1);
            derived[source].push((chosen.chain([id]).cloned().collect(), set));
        }
        let grouping = Grouping {
            is_result: has_finest,
            coarser: derived.pop().unwrap_or_default(),
        };
        self.last_step(input, keys, grouping, aggregates)
    }

    /// Groups by the keys and each counted value in turn, the others being NULL, then counts groups.
    fn count_distinct(
        &self,
        input: Arc<dyn ExecutionPlan>,
        keys: Vec<PhysicalExprRef>,
        aggregates: Vec<Aggregate>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (counts, others): (Vec<_>, Vec<_>) = aggregates
            .into_iter()
            .partition(|it| self.is_distinct_count(&it.function));
        let (mut fields, mut blank, mut values) = (self.key_fields(), keys.clone(), Vec::new());
        for count in counts {
            let value = Arc::clone(&count.inputs[0]);
            let data_type = value.data_type(&input.schema())?;
            blank.push(lit(ScalarValue::try_from(&data_type)?));
            fields.push(Arc::new(Field::new(
                format!("distinct_{}", values.len()),
                data_type,
                true,
            )));
            values.push(match count.filter {
                Some(filter) => case(None, vec![(filter, value)], None)?,
                None => value,
            });
        }
        let sets = values.into_iter().zip(keys.len()..).map(|(value, at)| {
            let mut set = blank.clone();
            set[at] = value;
            set
        });
        let distinct = first_step(&fields, sets.collect(), others)?;

        let mut states = columns_of(&distinct.state_schema);
        let keys = states.by_ref().take(keys.len()).collect();
        let mut values = Vec::from_iter(states.by_ref().take(distinct.key_sets.len())).into_iter();
        let (mut others, mut aggregates) = (distinct.aggregates.iter(), Vec::new());
        for function in self.partial.aggr_expr() {
            if self.is_distinct_count(function) {
                let value = Vec::from_iter(values.next());
                let count = AggregateExprBuilder::new(count_udaf(), value.clone());
                let count = count
                    .schema(Arc::clone(&distinct.state_schema))
                    .alias(function.name());
                let count = Arc::new(count.build()?);
                aggregates.push(aggregate(&count, &distinct.state_schema, value, None)?);
            } else {
                aggregates.extend(others.next().map(|other| other.merging(&mut states)));
            }
        }
        self.last_step(
            HashAggregateExec::over(input, Arc::new(distinct)),
            keys,
            Grouping::PLAIN,
            aggregates,
        )
    }

    fn last_step(
        &self,
        input: Arc<dyn ExecutionPlan>,
        keys: Vec<PhysicalExprRef>,
        grouping: Grouping,
        aggregates: Vec<Aggregate>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let group_by = self.partial.group_expr();
        let has_total = group_by.expr().is_empty()
            || group_by
                .groups()
                .iter()
                .any(|absent| !absent.contains(&false));
        let spec = AggregateSpec {
            grouping,
            result_schema: Some(self.node.schema()),
            without_input: has_total.then(|| self.over_no_rows()).transpose()?,
            ..first_step(&self.key_fields(), vec![keys], aggregates)?
        };
        Ok(HashAggregateExec::over(input, Arc::new(spec)))
    }

    fn over_no_rows(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let nothing = Arc::new(EmptyExec::new(self.partial.input().schema()));
        let partial =
            replace_children_if_necessary(Arc::clone(self.node.children()[0]), vec![nothing])?;
        replace_children_if_necessary(Arc::clone(self.node), vec![partial])
    }
}

fn first_step(
    keys: &[FieldRef],
    key_sets: Vec<Vec<PhysicalExprRef>>,
    aggregates: Vec<Aggregate>,
) -> Result<AggregateSpec> {
    let mut fields = keys.to_vec();
    for aggregate in &aggregates {
        fields.extend(aggregate.function.state_fields()?);
    }
    let fields = fields
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true));
    Ok(AggregateSpec {
        key_sets,
        grouping: Grouping::PLAIN,
        aggregates,
        state_schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        result_schema: None,
        without_input: None,
        may_repeat: false,
    })
}

fn aggregate(
    function: &Arc<AggregateFunctionExpr>,
    source: &SchemaRef,
    inputs: Vec<PhysicalExprRef>,
    filter: Option<PhysicalExprRef>,
) -> Result<Aggregate> {
    Ok(Aggregate {
        function: Arc::clone(function),
        source: Arc::clone(source),
        inputs,
        filter,
        merges: false,
        state_columns: function.state_fields()?.len(),
    })
}

/// What `grouping()` reads for each set, as DataFusion numbers them.
fn set_ids(group_by: &PhysicalGroupBy) -> Result<Vec<PhysicalExprRef>> {
    let nulls = group_by.null_expr().to_vec();
    let on_nulls = PhysicalGroupBy::new(nulls.clone(), nulls, group_by.groups().to_vec(), true);
    let one_row: RecordBatch = batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
    let sets = evaluate_group_by(&on_nulls, &one_row)?;
    let ids = sets.iter().filter_map(|keys| keys.last());
    ids.map(|id| ScalarValue::try_from_array(id, 0).map(lit))
        .collect()
}
