//! Decides, from the scans up, whether each node runs on the workers or on the coordinator.
//!
//! A node goes to the workers only if it is known to give the right rows there. Any other gets its
//! inputs back as the single-node plan would have had them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::{replace_children_if_necessary, reset_plan_states};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use foldhash::HashMap;
use itertools::Either;

use super::Layout;
use super::exchange::{is_known, positions};
use super::operators::{Keep, Kept, Share};
use crate::Plan;
use crate::compact::Compact;
use crate::operator::{Operator, partitions};
use crate::physical::runtime_filters::{Reach, route, routes};
use crate::physical::{HashAggregateExec, SharedHashJoinExec};
use crate::shared::{SharedSubplanExec, Subplan};
use crate::window::HashWindowExec;
use crate::wire::Wire;
use crate::yield_after_fan_out::Dose;

#[derive(Clone)]
pub(super) enum Placed {
    Coordinator(Plan),
    Workers(Spread),
}

/// A plan of which each worker gives a part of the rows.
#[derive(Clone)]
pub(super) struct Spread {
    pub plan: Plan,
    pub keys: Option<Keys>,
    /// What the coordinator must run, in this order, before it sends the plan. Each runs only once.
    pub steps: Vec<Arc<Subplan>>,
    /// A guess for when the optimizer has none: the rows of the largest scan.
    pub rows: f64,
}

/// Rows that agree in these columns are on one worker.
#[derive(Clone, PartialEq)]
pub(super) struct Keys {
    pub columns: Vec<usize>,
    /// Whether that is the worker to which a shuffle by their hash sends any plan's rows.
    pub are_hashed: bool,
}

impl Keys {
    /// `None` unless all are plain columns.
    pub fn of(keys: &[PhysicalExprRef], are_hashed: bool) -> Option<Self> {
        positions(keys).map(|columns| Self {
            columns,
            are_hashed,
        })
    }
}

impl Spread {
    /// The same rows on the same workers, with the same columns first.
    pub fn map(self, above: impl FnOnce(Plan) -> Result<Plan>) -> Result<Self> {
        let plan = above(self.plan)?;
        Ok(Self { plan, ..self })
    }

    /// `plan` leaves the rows of its input number `child`, which this is, on their workers.
    pub fn keys_in(&self, plan: &Plan, child: usize) -> Option<Keys> {
        let (input, output) = (self.plan.schema(), plan.schema());
        let passed = |key: &usize| {
            (0..output.fields().len()).find(|at| {
                output.field(*at).data_type() == input.field(*key).data_type()
                    && routes(plan, *at).contains(&(child, *key))
            })
        };
        let keys = self.keys.as_ref()?;
        let columns = keys.columns.iter().map(passed).collect::<Option<_>>()?;
        Some(Keys { columns, ..*keys })
    }

    /// One with no keys, that needs all that its `inputs` need.
    pub fn over<'a>(plan: Plan, inputs: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut steps, mut rows) = (Vec::new(), 0.0_f64);
        for input in inputs {
            steps.extend_from_slice(&input.steps);
            rows = rows.max(input.rows);
        }
        Self {
            plan,
            keys: None,
            steps,
            rows,
        }
    }
}

pub(super) struct Placer<'a> {
    pub layout: &'a Layout<'a>,
    pub root: &'a Plan,
    pub stages: usize,
    /// For kept rows and for steps.
    ids: usize,
    /// By the address of the subplan.
    shared: HashMap<usize, Either<Arc<Subplan>, Spread>>,
    /// By the address of a join: the bytes of the keys that its rows are then grouped by.
    pub grouped: HashMap<usize, f64>,
}

impl<'a> Placer<'a> {
    pub fn new(layout: &'a Layout<'a>, root: &'a Plan) -> Self {
        Self {
            layout,
            root,
            stages: 0,
            ids: 0,
            shared: HashMap::default(),
            grouped: HashMap::default(),
        }
    }

    pub fn next_id(&mut self) -> usize {
        self.ids += 1;
        self.ids
    }

    /// A plan for the coordinator that runs only once, however many ask for it.
    pub fn once(&mut self, plan: Plan) -> Arc<Subplan> {
        Arc::new(Subplan::new(self.next_id(), plan))
    }

    pub fn travels(&self, node: &Plan) -> bool {
        Wire::carries(self.layout.extensions, node)
    }

    /// `node` over other inputs, with its runtime filters connected.
    pub fn rebuilt(&self, node: &Plan, inputs: Vec<Plan>, reach: Reach) -> Result<Plan> {
        self.routed(
            replace_children_if_necessary(Arc::clone(node), inputs)?,
            reach,
        )
    }

    pub fn routed(&self, node: Plan, reach: Reach) -> Result<Plan> {
        route(node, reach, self.layout.rules, self.layout.options)
    }

    pub fn place(&mut self, node: &Plan) -> Result<Placed> {
        if let Some(reader) = node.downcast_ref::<SharedSubplanExec>() {
            return self.shared(reader.subplan());
        } else if node.children().is_empty() {
            return self.leaf(node);
        } else if node.is::<RecursiveQueryExec>() {
            // It runs its input many times, and a stage can run only once.
            return self.untouched(node).map(Placed::Coordinator);
        } else if node.is::<ScalarSubqueryExec>() {
            return self.with_subqueries(node);
        } else if let Some(placed) = self.clustered_aggregate(node)? {
            return Ok(placed);
        }
        self.note_grouping(node);
        let inputs = node.children().into_iter().map(|child| self.place(child));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let spread = match inputs.last() {
            Some(Placed::Workers(_)) if self.travels(node) => self.on_workers(node, &inputs)?,
            _ => None,
        };
        match spread {
            // On one partition, a limit is that of the whole.
            Some(Placed::Workers(spread)) if node.fetch().is_some() && partitions(node) == 1 => {
                self.merged(spread, node)
            }
            Some(placed) => Ok(placed),
            None => self.with_gathered(node, inputs),
        }
    }

    fn untouched(&self, node: &Plan) -> Result<Plan> {
        let inputs = node.children().into_iter().map(|it| self.untouched(it));
        self.rebuilt(node, inputs.collect::<Result<_>>()?, Reach::Stage)
    }

    fn with_gathered(&mut self, node: &Plan, inputs: Vec<Placed>) -> Result<Placed> {
        let inputs = inputs.into_iter().zip(node.children());
        let inputs = inputs.map(|(placed, child)| self.on_coordinator(placed, child));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        // Partitions that were merged early may be in another order, if one has a key constant.
        if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>()
            && partitions(&inputs[0]) != partitions(merge.input())
        {
            let all = Arc::new(CoalescePartitionsExec::new(inputs.remove(0)));
            let sort = SortExec::new(merge.expr().clone(), all).with_fetch(merge.fetch());
            return Ok(Placed::Coordinator(Arc::new(sort)));
        }
        self.rebuilt(node, inputs, Reach::Stage)
            .map(Placed::Coordinator)
    }

    /// The rows of `original`, in the order and the partitions that the plan above may count on.
    pub fn on_coordinator(&mut self, placed: Placed, original: &Plan) -> Result<Plan> {
        let plan = match placed {
            Placed::Coordinator(plan) => plan,
            Placed::Workers(spread) => self.gather(spread, original, None)?,
        };
        let hashed = original.output_partitioning();
        let is_lost = partitions(&plan) != hashed.partition_count();
        match hashed {
            Partitioning::Hash(keys, _) if is_lost && keys.iter().all(is_known) => {
                Ok(Arc::new(RepartitionExec::try_new(plan, hashed.clone())?))
            }
            _ => Ok(plan),
        }
    }

    /// The end of `node`, which has one partition, and of which each worker has done a part.
    fn merged(&mut self, spread: Spread, node: &Plan) -> Result<Placed> {
        let gathered = self.gather(spread, node, node.fetch());
        gathered.map(Placed::Coordinator)
    }

    /// `None` if the node must run on the coordinator. Its last input is on the workers.
    fn on_workers(&mut self, node: &Plan, inputs: &[Placed]) -> Result<Option<Placed>> {
        let input = match inputs {
            _ if node.is::<UnionExec>() => return self.union(node, inputs),
            [build, Placed::Workers(probe)] => {
                let joined = match node.downcast_ref::<SharedHashJoinExec>() {
                    Some(join) => self.join(join, build.clone(), probe.clone())?,
                    None => self.stock_join(node, build.clone(), probe.clone())?,
                };
                return Ok(joined.map(Placed::Workers));
            }
            [Placed::Workers(input)] => input.clone(),
            _ => return Ok(None),
        };
        if let Some(aggregate) = node.downcast_ref::<HashAggregateExec>() {
            return self.aggregate(node, aggregate, input).map(Some);
        } else if node.is::<SortPreservingMergeExec>() {
            return self.merged(input, node).map(Some);
        } else if let Some(sort) = node.downcast_ref::<SortExec>()
            && partitions(node) == 1
        {
            let sort = SortExec::new(sort.expr().clone(), Arc::clone(&input.plan))
                .with_preserve_partitioning(true)
                .with_fetch(sort.fetch());
            let sorted = input.map(|_| self.routed(Arc::new(sort), Reach::Stage))?;
            return self.merged(sorted, node).map(Some);
        }
        let is_ordered = node.output_ordering().is_some();
        let spread = if node.is::<CoalescePartitionsExec>() && !is_ordered {
            input
        } else if let Some(repartition) = node.downcast_ref::<RepartitionExec>() {
            match repartition.partitioning() {
                Partitioning::Hash(keys, _) if !is_ordered => self.repartition(input, keys)?,
                _ => return Ok(None),
            }
        } else if self.is_partition_wise(node) {
            let plan = self.rebuilt(node, vec![Arc::clone(&input.plan)], Reach::Stage)?;
            let keys = input.keys_in(&plan, 0);
            Spread {
                plan,
                keys,
                ..input
            }
        } else {
            return Ok(None);
        };
        Ok(Some(Placed::Workers(spread)))
    }

    fn is_partition_wise(&self, node: &Plan) -> bool {
        // With several partitions, a repartition beneath has brought each group's rows together.
        let has_whole_groups = partitions(node) > 1;
        if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            use AggregateMode::{FinalPartitioned, Partial, SinglePartitioned};
            // It keeps an order only if it knows its input to have one, which a worker may not.
            return node.output_ordering().is_none()
                && match aggregate.mode() {
                    Partial => true,
                    FinalPartitioned | SinglePartitioned => has_whole_groups,
                    _ => false,
                };
        }
        node.is::<HashWindowExec>() && has_whole_groups
            || node.is::<ProjectionExec>()
            || node.is::<FilterExec>()
            || node.is::<SortExec>()
            || node.is::<LocalLimitExec>()
            || node.is::<UnnestExec>()
            || node.is::<CooperativeExec>()
            || Dose::of(node).is_some()
            || Compact::of(node).is_some_and(|compact| !compact.reserves)
            || self.layout.tables.is_partition_wise(node)
    }

    fn union(&mut self, node: &Plan, inputs: &[Placed]) -> Result<Option<Placed>> {
        let mut spreads = Vec::new();
        for input in inputs {
            match input {
                Placed::Workers(spread) => spreads.push(spread),
                Placed::Coordinator(_) => return Ok(None),
            }
        }
        let plans = spreads.iter().map(|it| Arc::clone(&it.plan)).collect();
        let plan = self.rebuilt(node, plans, Reach::Stage)?;
        Ok(Some(Placed::Workers(Spread::over(plan, spreads))))
    }

    pub fn leaf(&mut self, leaf: &Plan) -> Result<Placed> {
        let tables = &self.layout.tables;
        if let Some(rows) = tables.hidden(leaf) {
            return self.behind(leaf, &rows);
        }
        let Some(size) = tables.size(leaf).filter(|_| self.travels(leaf)) else {
            return Ok(Placed::Coordinator(Arc::clone(leaf)));
        };
        Ok(Placed::Workers(Spread {
            plan: Share::new(tables).over([tables.whole(leaf)?]),
            keys: None,
            steps: Vec::new(),
            rows: size.rows as f64,
        }))
    }

    /// The library cannot find stages in a hidden plan, so one that has any gathers its own rows.
    fn behind(&mut self, leaf: &Plan, rows: &Plan) -> Result<Placed> {
        let (tables, stages) = (&self.layout.tables, self.stages);
        Ok(match self.place(rows)? {
            Placed::Workers(spread) if self.stages == stages && spread.steps.is_empty() => {
                Placed::Workers(Spread {
                    rows: tables.size(leaf).map_or(spread.rows, |it| it.rows as f64),
                    ..Spread::over(tables.hide(leaf, spread.plan)?, [])
                })
            }
            placed => Placed::Coordinator(tables.hide(leaf, self.on_coordinator(placed, rows)?)?),
        })
    }

    /// The coordinator runs the subqueries, and their values go to the workers as constants.
    fn with_subqueries(&mut self, node: &Plan) -> Result<Placed> {
        let children = node.children();
        let mut inputs = vec![Arc::new(EmptyExec::new(node.schema())) as Plan];
        for subquery in &children[1..] {
            let placed = self.place(subquery)?;
            inputs.push(self.on_coordinator(placed, subquery)?);
        }
        let with = |inputs| replace_children_if_necessary(Arc::clone(node), inputs);
        Ok(match self.place(children[0])? {
            Placed::Workers(mut spread) => {
                spread.steps.insert(0, self.once(with(inputs)?));
                Placed::Workers(spread)
            }
            Placed::Coordinator(plan) => {
                inputs[0] = plan;
                Placed::Coordinator(with(inputs)?)
            }
        })
    }

    /// Each worker keeps the rows that it has computed, for all the readers.
    fn shared(&mut self, subplan: &Arc<Subplan>) -> Result<Placed> {
        let address = Arc::as_ptr(subplan).addr();
        if !self.shared.contains_key(&address) {
            let placed = match self.place(&reset_plan_states(Arc::clone(&subplan.plan))?)? {
                Placed::Coordinator(plan) => Either::Left(self.once(plan)),
                Placed::Workers(spread) => Either::Right(self.kept_first(spread)?),
            };
            self.shared.insert(address, placed);
        }
        Ok(match self.shared[&address].clone() {
            Either::Left(subplan) => Placed::Coordinator(Arc::new(SharedSubplanExec::new(subplan))),
            Either::Right(kept) => Placed::Workers(kept),
        })
    }

    fn kept_first(&mut self, spread: Spread) -> Result<Spread> {
        let columns = (0..spread.plan.schema().fields().len()).collect();
        let (keep, kept) = self.keep(&spread.plan, columns, false)?;
        let (keys, rows) = (spread.keys.clone(), spread.rows);
        let keeping = self.gather(spread.map(|_| Ok(keep))?, &kept, None)?;
        Ok(Spread {
            plan: kept,
            keys,
            steps: vec![self.once(keeping)],
            rows,
        })
    }

    /// The operator that keeps `columns` of `plan`, and the one that reads them.
    pub fn keep(&mut self, plan: &Plan, columns: Vec<usize>, passes: bool) -> Result<(Plan, Plan)> {
        let id = self.next_id();
        let kept = Kept {
            id,
            schema: Arc::new(plan.schema().project(&columns)?),
            partitions: partitions(plan),
        };
        let keep = Keep {
            id,
            columns,
            passes,
        };
        Ok((keep.over([Arc::clone(plan)]), kept.over([])))
    }
}
