//! Moves rows: between workers by a hash, to every worker, or to the coordinator. Each ends a stage.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, UnKnownColumn};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use datafusion_distributed::{
    BroadcastExec, DistributedExec, NetworkBoundary, NetworkBroadcastExec, NetworkCoalesceExec,
    NetworkShuffleExec, Stage as LibraryStage,
};
use itertools::Itertools;

use super::operators::{After, Collect, Pack, Route, Stage, Unpack, Way, tag_column};
use super::place::{Keys, Placed, Placer, Spread};
use crate::Plan;
use crate::operator::{Operator, partitions, unordered};
use crate::physical::SharedHashJoinExec;
use crate::physical::runtime_filters::Reach;
use crate::shared::SharedSubplanExec;

/// Whether a key of a partitioning can still be computed, as a projection may have dropped it.
pub(super) fn is_known(key: &PhysicalExprRef) -> bool {
    !(key.exists(|part| Ok(part.is::<UnKnownColumn>()))).unwrap_or(true)
}

/// `None` unless all are plain columns.
pub(super) fn positions(keys: &[PhysicalExprRef]) -> Option<Vec<usize>> {
    let position = |key: &PhysicalExprRef| key.downcast_ref().map(Column::index);
    keys.iter().map(position).collect()
}

impl Placer<'_> {
    fn stage(&mut self, plan: Plan) -> Plan {
        self.stages += 1;
        let stage = Stage {
            id: self.stages,
            tasks: self.layout.workers,
            awaited: Vec::new(),
        };
        stage.over([plan])
    }

    /// Gives the boundary the identity of the stage that was made last.
    fn boundary(&self, boundary: impl NetworkBoundary) -> Result<Plan> {
        let LibraryStage::Local(mut stage) = boundary.input_stage().clone() else {
            return internal_err!("A stage was sent before it was planned");
        };
        (stage.query_id, stage.num) = (self.layout.attempt, self.stages);
        Ok(boundary.with_input_stage(LibraryStage::Local(stage))?)
    }

    /// Whether rows that agree in `columns` are on one worker.
    pub fn are_together(&self, spread: &Spread, columns: &[usize]) -> bool {
        let are_among = |keys: &Keys| keys.columns.iter().all(|key| columns.contains(key));
        self.layout.workers == 1 || spread.keys.as_ref().is_some_and(are_among)
    }

    /// Brings rows with equal keys to one partition of one worker.
    pub fn repartition(&mut self, input: Spread, keys: &[PhysicalExprRef]) -> Result<Spread> {
        if !self.are_together(&input, &positions(keys).unwrap_or_default()) {
            return self.shuffle(input, keys);
        }
        let hashed = Partitioning::Hash(keys.to_vec(), self.layout.partitions);
        input.map(|plan| Ok(Arc::new(RepartitionExec::try_new(plan, hashed)?)))
    }

    /// Equal keys of the same types go to the same worker, whichever plan they are from.
    pub fn shuffle(&mut self, input: Spread, keys: &[PhysicalExprRef]) -> Result<Spread> {
        self.send(input, keys, Way::Hash)
    }

    pub fn send(&mut self, input: Spread, keys: &[PhysicalExprRef], way: Way) -> Result<Spread> {
        let (workers, partitions) = (self.layout.workers, self.layout.partitions);
        let together = match way {
            Way::Hash => Keys::of(keys, true),
            Way::OneOwner(_) => Keys::of(keys, false),
            Way::EveryOwner(_) => None,
        };
        let route = Route {
            keys: keys.to_vec(),
            way,
            workers,
            partitions,
        };
        let unpack = Unpack(input.plan.schema());
        let messages = self.stage(Pack(Some(route)).over([input.plan]));
        let by_tag = Partitioning::Hash(vec![tag_column(&messages.schema())], partitions);
        let head = RepartitionExec::try_new(messages, by_tag)?;
        let shuffle = NetworkShuffleExec::try_new(Arc::new(head), workers)?;
        Ok(Spread {
            plan: unpack.over([self.boundary(shuffle)?]),
            keys: together,
            ..input
        })
    }

    /// A plan that gives every worker all the rows of `original`, which is `placed`.
    pub fn everywhere(&mut self, placed: Placed, original: &Plan) -> Result<Spread> {
        match placed {
            Placed::Workers(spread) if self.layout.workers == 1 => Ok(spread),
            Placed::Workers(spread) => match self.replica(original)? {
                Some(plan) => Ok(Spread::over(plan, [&spread])),
                None => self.broadcast(spread),
            },
            Placed::Coordinator(plan) => {
                let rows = Collect::new(plan.schema());
                Ok(Spread {
                    steps: vec![self.once(rows.clone().over([plan]))],
                    ..Spread::over(rows.over([]), [])
                })
            }
        }
    }

    pub fn broadcast(&mut self, input: Spread) -> Result<Spread> {
        let unpack = Unpack(input.plan.schema());
        let head = BroadcastExec::new(self.stage(Pack(None).over([input.plan])), 1);
        let broadcast = NetworkBroadcastExec::try_new(Arc::new(head), self.layout.workers)?;
        Ok(Spread {
            plan: unpack.over([self.boundary(broadcast)?]),
            keys: None,
            ..input
        })
    }

    /// A copy for each worker to run whole, if that reads little and gives all the same rows.
    pub fn replica(&self, node: &Plan) -> Result<Option<Plan>> {
        self.replica_within(node, &mut self.layout.max_replicated.clone())
    }

    fn replica_within(&self, node: &Plan, room: &mut u64) -> Result<Option<Plan>> {
        let tables = &self.layout.tables;
        let mut is_repeatable = node.fetch().is_none();
        node.apply_expressions(&mut |expr| {
            is_repeatable &= !is_volatile(expr);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !is_repeatable || !self.travels(node) {
            return Ok(None);
        } else if node.children().is_empty() {
            let size = tables.size(node).filter(|_| tables.hidden(node).is_none());
            let Some(size) = size.filter(|size| size.bytes < *room) else {
                return Ok(None);
            };
            *room -= size.bytes;
            return tables.whole(node).map(Some);
        }
        let is_plain = node.is::<ProjectionExec>()
            || node.is::<FilterExec>()
            || node.is::<CooperativeExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<SharedHashJoinExec>();
        let mut inputs = Vec::new();
        for child in node.children() {
            match is_plain
                .then(|| self.replica_within(child, room))
                .transpose()?
            {
                Some(Some(input)) => inputs.push(input),
                _ => return Ok(None),
            }
        }
        self.rebuilt(node, inputs, Reach::Stage).map(Some)
    }

    /// The rows of `original` on one partition of the coordinator, in its order.
    pub fn gather(&mut self, input: Spread, original: &Plan, fetch: Option<usize>) -> Result<Plan> {
        let merged = original.downcast_ref().map(SortPreservingMergeExec::expr);
        let sorted = original.downcast_ref().map(SortExec::expr);
        let order = merged.or(sorted).or(original.output_ordering());
        let merge = |input: Plan| -> Plan {
            match order {
                Some(order) => {
                    Arc::new(SortPreservingMergeExec::new(order.clone(), input).with_fetch(fetch))
                }
                None => Arc::new(CoalescePartitionsExec::new(input).with_fetch(fetch)),
            }
        };
        // A task's partitions share a connection, and a merge that waits for one could block it.
        let stage = self.stage(merge(input.plan));
        let tasks = NetworkCoalesceExec::try_new(stage, self.layout.workers, 1)?;
        let remote = DistributedExec::new(merge(self.boundary(tasks)?));

        // A window above finds its partitions' keys by what is known to be sorted, or equal.
        let mut facts = original.equivalence_properties().clone();
        if partitions(original) > 1 {
            facts.clear_per_partition_constants();
            facts.clear_orderings();
            facts.add_orderings(order.cloned());
        }
        let properties = unordered(original.schema(), 1).as_ref().clone();
        let after = After(Arc::new(properties.with_eq_properties(facts)));
        let steps = input.steps.into_iter().unique_by(|step| step.id);
        let steps = steps.map(|step| Arc::new(SharedSubplanExec::new(step)) as Plan);
        let inputs = [Arc::new(remote) as Plan].into_iter().chain(steps);
        Ok(after.over(Vec::from_iter(inputs)))
    }
}
