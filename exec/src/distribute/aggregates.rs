//! Brings the rows of each group to one worker, as states where that makes them fewer.

use std::ptr;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator as Op;
use datafusion::logical_expr::Operator::{And, Gt, GtEq, Lt, LtEq, Or};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNotNullExpr, IsNullExpr, lit};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;

use super::exchange::positions;
use super::joins::width;
use super::place::{Placed, Placer, Spread};
use crate::Plan;
use crate::physical::arrays::columns_of;
use crate::physical::runtime_filters::{Reach, routes};
use crate::physical::{HashAggregateExec, SharedHashJoinExec};

/// The coordinator merges so many in the time that one more stage would take.
const MAX_GATHERED_STATES: f64 = 20_000.0;

impl Placer<'_> {
    pub fn aggregate(
        &mut self,
        node: &Plan,
        aggregate: &HashAggregateExec,
        input: Spread,
    ) -> Result<Placed> {
        let keys = aggregate.common_keys();
        let columns = Vec::from_iter(keys.chunks(1).filter_map(positions).flatten());
        if self.are_together(&input, &columns) {
            let plan = self.rebuilt(node, vec![Arc::clone(&input.plan)], Reach::Stage)?;
            let keys = input.keys_in(&plan, 0);
            return Ok(Placed::Workers(Spread {
                plan,
                keys,
                ..input
            }));
        }
        let partial = aggregate.partial(Arc::clone(&input.plan));
        let keys = Vec::from_iter(columns_of(&partial.schema()).take(aggregate.key_count()));
        let states = Spread::over(Arc::clone(&partial), [&input]);
        if keys.is_empty() || self.ends_with_few_groups(node, keys.len()) {
            let states = self.gather(states, &partial, None)?;
            return Ok(Placed::Coordinator(aggregate.merging(states)));
        }
        let shuffled = self.shuffle(states, &keys)?;
        let merged = shuffled.map(|states| Ok(aggregate.merging(states)));
        merged.map(Placed::Workers)
    }

    /// Whether the aggregate's rows are bound for the coordinator, and its states are few.
    fn ends_with_few_groups(&self, node: &Plan, keys: usize) -> bool {
        let groups = self.layout.sizes.groups(&node.schema().fields()[..keys]);
        last_aggregate(self.root).is_some_and(|last| Arc::ptr_eq(last, node))
            && groups.is_some_and(|it| it * self.layout.workers as f64 <= MAX_GATHERED_STATES)
    }

    /// If `node` groups a join's rows by that join's keys and more, a shuffle for the join would
    /// serve it too.
    pub fn note_grouping(&mut self, node: &Plan) {
        let Some(aggregate) = node.downcast_ref::<HashAggregateExec>() else {
            return;
        };
        let below = |node: &Plan, columns: Vec<usize>| {
            let routes = columns.into_iter().flat_map(|column| routes(node, column));
            Vec::from_iter(routes)
        };
        let keys = Vec::from_iter(0..aggregate.key_count());
        let key_width = node.schema().project(&keys).map_or(0.0, |it| width(&it));
        let (mut columns, mut input) = (below(node, keys), node.children()[0]);
        loop {
            columns = below(input, columns.into_iter().map(|it| it.1).collect());
            if !input.is::<ProjectionExec>() {
                break;
            }
            input = input.children()[0];
        }
        let is_grouped = |side: usize, key: &PhysicalExprRef| {
            let column = key.downcast_ref().map(Column::index);
            column.is_some_and(|column| columns.contains(&(side, column)))
        };
        if let Some(join) = input.downcast_ref::<SharedHashJoinExec>()
            && (join.spec.on.iter())
                .all(|(left, right)| is_grouped(0, left) || is_grouped(1, right))
        {
            self.grouped.insert(ptr::from_ref(join).addr(), key_width);
        }
    }

    /// 0 unless [`Self::note_grouping`] has found the join.
    pub fn grouped_width(&self, join: &SharedHashJoinExec) -> f64 {
        let width = self.grouped.get(&ptr::from_ref(join).addr());
        width.copied().unwrap_or(0.0)
    }

    /// Where a table's files are sorted by a key, nearly all of a worker's groups are its own. It
    /// finishes those, and a second scan finds the rows of the few that may be another's too.
    pub fn clustered_aggregate(&mut self, node: &Plan) -> Result<Option<Placed>> {
        let Some(aggregate) = node.downcast_ref::<HashAggregateExec>() else {
            return Ok(None);
        };
        if self.layout.workers < 2 || !aggregate.is_plain() {
            return Ok(None);
        }
        for key in 0..aggregate.key_count() {
            let Some((path, column)) = self.path_to_scan(node, key) else {
                continue;
            };
            let Some((scan, above)) = path.split_last() else {
                continue;
            };
            let Some(ranges) = self.layout.tables.contested(scan, column)? else {
                continue;
            };
            let Some(key) = columns_of(&scan.schema()).nth(column) else {
                continue;
            };
            let mut part = |filter| -> Result<Option<Spread>> {
                let Placed::Workers(mut rows) =
                    self.leaf(&self.layout.tables.filtered(scan, filter)?)?
                else {
                    return Ok(None);
                };
                for step in above[1..].iter().rev() {
                    rows = rows.map(|plan| self.rebuilt(step, vec![plan], Reach::Stage))?;
                }
                Ok(Some(rows))
            };
            let (Some(own), Some(contested)) =
                (part(outside(&key, &ranges))?, part(inside(&key, &ranges))?)
            else {
                continue;
            };
            let own = own.map(|plan| self.rebuilt(node, vec![plan], Reach::Stage))?;
            let Placed::Workers(contested) = self.aggregate(node, aggregate, contested)? else {
                continue;
            };
            let both = UnionExec::try_new(vec![contested.plan, Arc::clone(&own.plan)])?;
            return Ok(Some(Placed::Workers(Spread::over(both, [&own]))));
        }
        Ok(None)
    }

    /// The nodes from `node` down to the scan that a column is from, if they only filter and compute.
    fn path_to_scan(&self, node: &Plan, mut column: usize) -> Option<(Vec<Plan>, usize)> {
        let (mut path, mut node) = (Vec::new(), node);
        loop {
            path.push(Arc::clone(node));
            let [child] = node.children()[..] else {
                let tables = &self.layout.tables;
                let is_scan = tables.hidden(node).is_none() && tables.size(node).is_some();
                return is_scan.then_some((path, column));
            };
            let is_plain = path.len() == 1
                || node.is::<ProjectionExec>()
                || node.is::<FilterExec>()
                || node.is::<CooperativeExec>();
            if !is_plain || node.fetch().is_some() || !self.travels(node) {
                return None;
            }
            (column, node) = (routes(node, column).pop()?.1, child);
        }
    }
}

/// The one whose rows are only filtered, computed on and sorted before they are the result.
fn last_aggregate(node: &Plan) -> Option<&Plan> {
    match node.children()[..] {
        _ if node.is::<HashAggregateExec>() => Some(node),
        [main, ..] if node.is::<ScalarSubqueryExec>() => last_aggregate(main),
        [only] if !node.is::<UnnestExec>() => last_aggregate(only),
        _ => None,
    }
}

fn binary(left: PhysicalExprRef, operator: Op, right: PhysicalExprRef) -> PhysicalExprRef {
    Arc::new(BinaryExpr::new(left, operator, right))
}

fn compare(key: &PhysicalExprRef, operator: Op, bound: &ScalarValue) -> PhysicalExprRef {
    binary(Arc::clone(key), operator, lit(bound.clone()))
}

/// In one of the ranges, or NULL.
fn inside(key: &PhysicalExprRef, ranges: &[(ScalarValue, ScalarValue)]) -> PhysicalExprRef {
    let is_null = Arc::new(IsNullExpr::new(Arc::clone(key))) as PhysicalExprRef;
    ranges.iter().fold(is_null, |any, (first, last)| {
        let within = binary(compare(key, GtEq, first), And, compare(key, LtEq, last));
        binary(any, Or, within)
    })
}

/// All that [`inside`] is not.
fn outside(key: &PhysicalExprRef, ranges: &[(ScalarValue, ScalarValue)]) -> PhysicalExprRef {
    let is_value = Arc::new(IsNotNullExpr::new(Arc::clone(key))) as PhysicalExprRef;
    ranges.iter().fold(is_value, |all, (first, last)| {
        let beside = binary(compare(key, Lt, first), Or, compare(key, Gt, last));
        binary(all, And, beside)
    })
}
