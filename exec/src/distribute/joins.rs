//! Chooses how a join's two sides meet: the build side goes to the probe rows, or both are shuffled.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::Bounds;
use super::exchange::positions;
use super::operators::{Unpack, Way};
use super::owners::OwnedKey;
use super::place::{Keys, Placed, Placer, Spread};
use crate::Plan;
use crate::Rule;
use crate::logical::JoinRows;
use crate::operator::Operator;
use crate::physical::arrays::columns_of;
use crate::physical::runtime_filters::Reach;
use crate::physical::{HashAggregateExec, JoinSpec, NullKeys, SharedHashJoinExec};

// What a row costs, in nanoseconds, besides [`BYTE`].
const BUILD: f64 = 20.0;
const SHUFFLE: f64 = 12.0;
/// To send a key to one worker, and to filter by it there.
const KEY: f64 = 6.0;
/// Of the stages that a shuffled join has more, on each worker.
const STAGES: f64 = 1e6;
/// To send what is one byte before it is packed.
const BYTE: f64 = 0.5;
/// To merge a group's states, for each byte of its keys.
const MERGE: f64 = 1.2;

pub(super) fn width(schema: &Schema) -> f64 {
    let width = |data_type: &DataType| match data_type.primitive_width() {
        Some(width) => width,
        None if data_type.is_nested() => 128,
        None => 32,
    };
    let widths = schema.fields().iter().map(|it| width(it.data_type()));
    widths.sum::<usize>() as f64
}

/// Whether the plan above may count on the order of these rows, or on their partitions.
fn is_arranged(plan: &Plan) -> bool {
    let is_mixed = plan.is::<HashAggregateExec>() || plan.is::<CoalescePartitionsExec>();
    plan.output_ordering().is_some()
        || matches!(plan.output_partitioning(), Partitioning::Hash(..))
        || !is_mixed && plan.children().pop().is_some_and(is_arranged)
}

impl Placer<'_> {
    /// `None` if it is better joined on the coordinator.
    pub fn join(
        &mut self,
        join: &SharedHashJoinExec,
        build: Placed,
        probe: Spread,
    ) -> Result<Option<Spread>> {
        let ([left, right], spec) = (join.inputs(), &join.spec);
        if let Placed::Workers(build) = &build
            && let Some(joined) = self.beside_build_rows(join, build, &probe)?
        {
            return Ok(Some(joined));
        }
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = spec.on.iter().cloned().unzip();
        let rows = self.layout.sizes.join(&build_keys[0], &probe_keys[0]);
        let rows = rows.unwrap_or(JoinRows {
            build: match &build {
                Placed::Workers(build) => build.rows,
                Placed::Coordinator(_) => 0.0,
            },
            probe: probe.rows,
            matched: probe.rows,
        });
        // A build row that nothing matches on one worker may have its match on another.
        let may_broadcast = !spec.emits_leftovers() || self.layout.workers == 1;
        let must_broadcast = self.layout.workers == 1
            || may_broadcast && (spec.null_keys == NullKeys::Unknown || is_arranged(&right));
        let owned = self.owned_key(spec, &probe, Bounds::Certain)?;
        let workers = self.layout.workers as f64;
        let copies = owned.as_ref().map_or(workers, |it| it.copies);
        let bytes = rows.build * width(&left.schema());
        let fits = |copies: f64| bytes * copies / workers <= self.layout.max_broadcast as f64;
        let (build, reach) = match build {
            Placed::Coordinator(_) if !(may_broadcast && fits(workers)) => return Ok(None),
            Placed::Coordinator(_) => (self.everywhere(build, &left)?, Reach::Worker),
            Placed::Workers(build) => {
                let sides = [(&build, &build_keys), (&probe, &probe_keys)];
                let are_placed = sides
                    .map(|(side, keys)| side.keys.is_some() && side.keys == Keys::of(keys, true));
                let shuffle = self.plan_shuffle(join, rows, are_placed, copies);
                let cost = rows.build * (copies - 1.0) * BUILD
                    + self.sent(bytes * copies) * BYTE
                    + rows.build.min(rows.matched) * self.grouped_width(join) * MERGE;
                if !(must_broadcast || may_broadcast && fits(copies) && cost <= shuffle.cost) {
                    let shuffled = self.shuffled(join, [build, probe], shuffle, owned);
                    return shuffled.map(Some);
                }
                match owned {
                    Some(owned) if self.replica(&left)?.is_none() => {
                        let sent = self.send_to_owners(build, &build_keys, &owned, Way::EveryOwner);
                        // A worker has only some build rows, whose filters hold for its own scans.
                        (sent?, Reach::Stage)
                    }
                    _ => {
                        let build = self.everywhere(Placed::Workers(build), &left)?;
                        (build, Reach::Worker)
                    }
                }
            }
        };
        let inputs = [&build, &probe].map(|side| Arc::clone(&side.plan));
        let plan = self.routed(join.over(inputs, self.shares(reach)), reach)?;
        Ok(Some(Spread {
            keys: probe.keys_in(&plan, 1),
            ..Spread::over(plan, [&build, &probe])
        }))
    }

    /// No row moves if every worker can read the whole probe side. `None` if that would give
    /// probe rows by themselves more than once, or if the build side can be read everywhere.
    fn beside_build_rows(
        &self,
        join: &SharedHashJoinExec,
        build: &Spread,
        probe: &Spread,
    ) -> Result<Option<Spread>> {
        use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi};
        let [left, right] = join.inputs();
        let is_for_build_rows = matches!(
            join.spec.join_type,
            Inner | Left | LeftSemi | LeftAnti | LeftMark
        );
        if !is_for_build_rows || self.layout.workers == 1 || is_arranged(&right) {
            return Ok(None);
        }
        let Some(whole) = self.replica(&right)? else {
            return Ok(None);
        };
        if !join.spec.emits_leftovers() && self.replica(&left)?.is_some() {
            return Ok(None);
        }
        let plan = join.over([Arc::clone(&build.plan), whole], self.layout.workers);
        let plan = self.routed(plan, Reach::Stage)?;
        Ok(Some(Spread {
            keys: build.keys_in(&plan, 0),
            ..Spread::over(plan, [build, probe])
        }))
    }

    /// Filters stop at their stage when no worker has all the build rows.
    fn shares(&self, reach: Reach) -> usize {
        match reach {
            Reach::Stage => self.layout.workers,
            Reach::Worker => 1,
        }
    }

    /// The part of an `amount` that is for other workers than those that have it.
    fn sent(&self, amount: f64) -> f64 {
        amount * (1.0 - 1.0 / self.layout.workers as f64)
    }

    fn plan_shuffle(
        &self,
        join: &SharedHashJoinExec,
        rows: JoinRows,
        are_placed: [bool; 2],
        key_copies: f64,
    ) -> Shuffle {
        let cost = |side: Plan| SHUFFLE + self.sent(width(&side.schema())) * BYTE;
        let [build, probe] = join.inputs().map(cost);
        let (workers, spec) = (self.layout.workers as f64, &join.spec);
        let unless_placed = |side: usize, cost: f64| if are_placed[side] { 0.0 } else { cost };
        let plain = unless_placed(0, rows.build * build) + unless_placed(1, rows.probe * probe);
        let reduced =
            rows.build * (build + key_copies * KEY) + unless_placed(1, rows.matched * probe);
        let key_bytes = rows.build * (spec.on.len() * size_of::<i64>()) as f64;
        let is_reduced = reduced < plain
            && key_bytes <= self.layout.max_broadcast as f64
            && !spec.keeps_unmatched_probe_rows()
            && spec
                .on
                .iter()
                .all(|(key, _)| positions(std::slice::from_ref(key)).is_some())
            && self.layout.rules.is_enabled(Rule::RuntimeFilters);
        let only_keys = Some(Vec::from_iter(0..join.inputs()[1].schema().fields().len()));
        let probe_keys = Vec::from_iter(spec.on.iter().map(|(_, key)| Arc::clone(key)));
        let sends_matched_keys = spec.only_marks_build_rows()
            && positions(&probe_keys) == only_keys
            && rows.build * key_copies < rows.matched;
        Shuffle {
            sends_matched_keys,
            cost: workers * STAGES + if is_reduced { reduced } else { plain },
            are_placed,
            is_reduced,
        }
    }

    fn shuffled(
        &mut self,
        join: &SharedHashJoinExec,
        [mut build, mut probe]: [Spread; 2],
        shuffle: Shuffle,
        owned: Option<OwnedKey>,
    ) -> Result<Spread> {
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = join.spec.on.iter().cloned().unzip();
        let likely = self.owned_key(&join.spec, &probe, Bounds::Likely)?;
        if shuffle.is_reduced {
            let columns = positions(&build_keys).unwrap_or_default();
            let (keep, kept) = self.keep(&build.plan, columns, true)?;
            build.plan = keep;
            probe = self.reduced(&join.spec, probe, kept, shuffle, owned.as_ref())?;
        }
        // A probe side starts once a worker has all its build rows. If those come by a shuffle,
        // every worker has by then kept its keys.
        let moves = [
            shuffle.is_reduced || !shuffle.are_placed[0],
            !shuffle.are_placed[1],
        ];
        let likely = likely.filter(|_| moves == [true; 2]);
        let mut send = |side: Spread, keys, moves: bool| match &likely {
            Some(owned) => self.send_to_owners(side, keys, owned, Way::OneOwner),
            None if moves => self.shuffle(side, keys),
            None => Ok(side),
        };
        let build = send(build, &build_keys, moves[0])?;
        let probe = send(probe, &probe_keys, moves[1])?;
        let inputs = [&build, &probe].map(|side| Arc::clone(&side.plan));
        let plan = self.routed(join.over(inputs, self.layout.workers), Reach::Stage)?;
        Ok(Spread {
            keys: probe.keys_in(&plan, 1).or_else(|| build.keys_in(&plan, 0)),
            ..Spread::over(plan, [&build, &probe])
        })
    }

    /// Only the probe rows that have one of the `kept` keys, which also reach their scans.
    fn reduced(
        &mut self,
        spec: &JoinSpec,
        probe: Spread,
        kept: Plan,
        shuffle: Shuffle,
        owned: Option<&OwnedKey>,
    ) -> Result<Spread> {
        let kept_keys = Vec::from_iter(columns_of(&kept.schema()));
        let kept = Spread::over(kept, []);
        let (kept, reach) = match owned {
            Some(owned) => {
                let sent = self.send_to_owners(kept, &kept_keys, owned, Way::EveryOwner);
                (sent?, Reach::Stage)
            }
            None => (self.broadcast(kept)?, Reach::Worker),
        };
        let probe_keys = spec.on.iter().map(|(_, key)| Arc::clone(key));
        let on = kept_keys.into_iter().zip(probe_keys).collect();
        let kind = match shuffle.sends_matched_keys {
            true => JoinType::LeftSemi,
            false => JoinType::RightSemi,
        };
        probe.map(|probe| {
            let (inputs, shares) = ([kept.plan, probe], self.shares(reach));
            let semi = SharedHashJoinExec::semi(kind, inputs, on, spec.null_keys, shares)?;
            self.routed(semi, reach)
        })
    }

    /// One of DataFusion's. `None` if it must run on the coordinator.
    pub fn stock_join(
        &mut self,
        node: &Plan,
        build: Placed,
        probe: Spread,
    ) -> Result<Option<Spread>> {
        use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
        let hash = node.downcast_ref::<HashJoinExec>();
        let join_type = match (hash, node.downcast_ref::<NestedLoopJoinExec>()) {
            (Some(join), _) if join.null_aware => return Ok(None),
            (Some(join), _) => join.join_type,
            (_, Some(join)) => *join.join_type(),
            _ if node.is::<CrossJoinExec>() => Inner,
            _ => return Ok(None),
        };
        let build = if hash.is_some_and(|join| join.mode == PartitionMode::Partitioned) {
            // Both are fresh from a shuffle, or one might only have been repartitioned in place.
            let is_shuffled = |side: &Spread| Unpack::of(&side.plan).is_some();
            match build {
                Placed::Workers(build) if is_shuffled(&build) && is_shuffled(&probe) => build,
                _ => return Ok(None),
            }
        } else if matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark) {
            let build = self.everywhere(build, node.children()[0])?;
            build.map(|plan| Ok(Arc::new(CoalescePartitionsExec::new(plan))))?
        } else {
            return Ok(None);
        };
        let inputs = [&build, &probe].map(|side| Arc::clone(&side.plan));
        let plan = self.rebuilt(node, inputs.into(), Reach::Stage)?;
        Ok(Some(Spread::over(plan, [&build, &probe])))
    }
}

#[derive(Clone, Copy)]
struct Shuffle {
    cost: f64,
    /// Whether each side is on its keys' workers already.
    are_placed: [bool; 2],
    /// Whether the build side's keys are broadcast first, to thin the probe side.
    is_reduced: bool,
    /// Whether those of the keys that have a match then stand for the probe rows, which are more.
    sends_matched_keys: bool,
}
