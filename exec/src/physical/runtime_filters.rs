//! Connects each join, top-N and scalar subquery to every scan whose rows its values can rule out.
//!
//! A probe row whose key the build side lacks, or is NULL, adds nothing to most joins. So neither
//! does any row below that the key's value comes from, nor a row that could only join with such a
//! one. Filters therefore travel through projections and groupings, and across lower joins into
//! their build sides, whose own filters then get tighter. A scan is free to ignore any of them.
//!
//! DataFusion's own routing finds columns by name, and loses rows where two have the same.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::{CastExpr, Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterPushdownResult, ChildPushdownResult, FilterPushdownPhase,
};
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use datafusion_distributed::{BroadcastExec, NetworkBoundaryExt};
use itertools::Itertools;
use sandbar_columnar::can_widen;

use super::aggregate::HashAggregateExec;
use super::join::{JoinSpec, NullKeys, SharedHashJoinExec};
use super::subscriber::Subscriber;
use crate::distribute::operators::{Keep, Pack, Share, Stage, Unpack};
use crate::operator::Operator;
use crate::yield_after_fan_out::Dose;
use crate::{Rule, Rules};

/// How far down a join's filters go in a cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Stage,
    /// Into earlier stages too, whose rows go to all workers. Each must have the whole build side.
    Worker,
}

/// Comes last, when no other rule will move a join or a scan.
#[derive(Debug)]
pub(super) struct RouteRuntimeFilters(pub(super) Rules);

impl PhysicalOptimizerRule for RouteRuntimeFilters {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let route = |node| route(node, Reach::Stage, self.0, options).map(Transformed::yes);
        plan.transform_up(route).data()
    }

    fn name(&self) -> &str {
        "route_runtime_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Connects one node, whose inputs are connected already.
pub(crate) fn route(
    node: Arc<dyn ExecutionPlan>,
    reach: Reach,
    rules: Rules,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(join) = node.downcast_ref::<SharedHashJoinExec>()
        && rules.is_enabled(Rule::RuntimeFilters)
        && ignores_unmatched_probe_rows(&join.spec)
    {
        return connect_join(join, reach, options);
    }
    let conditions = conditions_of(&node, rules);
    if conditions.is_empty() {
        return Ok(node);
    }
    let input = Arc::clone(node.children()[0]);
    let input = conditions
        .iter()
        .try_fold(input, |input, condition| offer(input, condition, options))?;
    replace_children_if_necessary(node, vec![input])
}

/// What a node with one input asks of its rows, with values that are not yet known.
fn conditions_of(node: &Arc<dyn ExecutionPlan>, rules: Rules) -> Vec<PhysicalExprRef> {
    if let Some(sort) = node.downcast_ref::<SortExec>() {
        // Moving this filter renumbers only half of a key that shares a column with another.
        let mut columns = sort
            .expr()
            .iter()
            .flat_map(|key| collect_columns(&key.expr));
        let is_movable = columns.all_unique() && rules.is_enabled(Rule::TopN);
        let mut thresholds = sort.dynamic_expressions_produced();
        thresholds.retain(|_| is_movable);
        return thresholds;
    }
    let filter = node
        .downcast_ref::<FilterExec>()
        .filter(|_| rules.is_enabled(Rule::RuntimeFilters));
    let conditions = filter
        .into_iter()
        .flat_map(|filter| split_conjunction(filter.predicate()));
    let has_subquery = |it: &&PhysicalExprRef| {
        it.exists(|expr| Ok(expr.is::<ScalarSubqueryExpr>()))
            .unwrap_or(false)
    };
    conditions.filter(has_subquery).cloned().collect()
}

fn connect_join(
    join: &SharedHashJoinExec,
    reach: Reach,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let ([left, mut right], mut filters) = (join.inputs(), Vec::new());
    for (_, key) in &join.spec.on {
        let (mut subscribers, schema) = (Vec::new(), right.schema());
        let data_type = key.data_type(&schema)?;
        if let Some(column) = column_under(key, &schema).filter(|_| can_filter(&data_type)) {
            right = subscribe(right, column, reach, options, &mut subscribers)?;
        }
        filters.push(subscribers);
    }
    Ok(join.rebuilt([left, right], filters.into()))
}

/// Takes a condition down to each input that has all of its columns, in the same types.
fn offer(
    node: Arc<dyn ExecutionPlan>,
    condition: &PhysicalExprRef,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut children: Vec<_> = node.children().into_iter().cloned().collect();
    if node.fetch().is_some() || node.is_network_boundary() || collect_columns(condition).is_empty()
    {
        return Ok(node);
    } else if children.is_empty() {
        return Ok(listening(&node, Arc::clone(condition), options)?.unwrap_or(node));
    }
    let schema = node.schema();
    for (position, child) in children.iter_mut().enumerate() {
        let (input, mut has_all) = (child.schema(), true);
        let moved = Arc::clone(condition).transform_up(|expr| {
            let Some(column) = expr.downcast_ref::<Column>().map(Column::index) else {
                return Ok(Transformed::no(expr));
            };
            let is_same = |(child, at): &(usize, usize)| {
                *child == position
                    && input.field(*at).data_type() == schema.field(column).data_type()
            };
            let route = routes(&node, column).into_iter().find(is_same);
            has_all &= route.is_some();
            Ok(route.map_or(Transformed::no(expr), |(_, at)| {
                Transformed::yes(column_of(&input, at))
            }))
        })?;
        if has_all {
            *child = offer(Arc::clone(child), &moved.data, options)?;
        }
    }
    replace_children_if_necessary(node, children)
}

fn column_of(schema: &SchemaRef, at: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(at).name(), at))
}

/// The scan with a hint added, if it takes it.
fn listening(
    scan: &Arc<dyn ExecutionPlan>,
    filter: PhysicalExprRef,
    options: &ConfigOptions,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let child_results = Vec::new();
    let offer = ChildPushdownResult {
        parent_filters: vec![ChildFilterPushdownResult {
            filter,
            child_results,
        }],
        self_filters: Vec::new(),
    };
    let answer = scan.handle_child_pushdown_result(FilterPushdownPhase::Post, offer, options)?;
    Ok(answer.updated_node)
}

fn ignores_unmatched_probe_rows(join: &JoinSpec) -> bool {
    join.null_keys == NullKeys::Unequal && !join.keeps_unmatched_probe_rows()
}

fn can_filter(data_type: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Timestamp, Utf8View};
    match data_type {
        Decimal128(..) => can_widen(data_type),
        other => other.is_signed_integer() || matches!(other, Date32 | Timestamp(..) | Utf8View),
    }
}

/// The column whose values an expression has, in the same type or a wider integer.
fn column_under(expr: &PhysicalExprRef, input: &SchemaRef) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else {
        return expr.downcast_ref::<Column>().map(Column::index);
    };
    let (from, to) = (cast.expr().data_type(input).ok()?, cast.cast_type());
    let widens = from.is_signed_integer()
        && to.is_signed_integer()
        && from.primitive_width() <= to.primitive_width();
    column_under(cast.expr(), input).filter(|_| widens)
}

fn subscribe(
    node: Arc<dyn ExecutionPlan>,
    column: usize,
    reach: Reach,
    options: &ConfigOptions,
    subscribers: &mut Vec<Subscriber>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut children: Vec<_> = node.children().into_iter().cloned().collect();
    if node.fetch().is_some() || reach == Reach::Stage && node.is_network_boundary() {
        return Ok(node);
    } else if children.is_empty() {
        return subscribe_scan(node, column, options, subscribers);
    }
    let earlier = subscribers.len();
    for (child, column) in routes(&node, column) {
        let input = Arc::clone(&children[child]);
        children[child] = subscribe(input, column, reach, options, subscribers)?;
    }
    if let Some(mut stage) = Stage::of(&node).cloned() {
        let filters = subscribers[earlier..]
            .iter()
            .map(|it| Arc::clone(&it.filter));
        stage.awaited.extend(filters);
        return Ok(stage.over(children));
    }
    replace_children_if_necessary(node, children)
}

fn subscribe_scan(
    scan: Arc<dyn ExecutionPlan>,
    at: usize,
    options: &ConfigOptions,
    subscribers: &mut Vec<Subscriber>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = scan.schema();
    let column = column_of(&schema, at);
    let filter = Arc::new(DynamicFilterPhysicalExpr::new(
        vec![Arc::clone(&column)],
        lit(true),
    ));
    let Some(listening) = listening(&scan, Arc::clone(&filter) as _, options)? else {
        return Ok(scan);
    };
    let statistics = StatisticsContext::new().compute(scan.as_ref(), &StatisticsArgs::new())?;
    subscribers.push(Subscriber {
        column,
        data_type: schema.field(at).data_type().clone(),
        schema,
        rows: statistics.num_rows.get_value().copied(),
        filter,
    });
    Ok(listening)
}

/// The children, and their columns, to which a filter on an output column also applies.
pub(crate) fn routes(node: &Arc<dyn ExecutionPlan>, column: usize) -> Vec<(usize, usize)> {
    let children = node.children();
    let only_child = |expr: &PhysicalExprRef| {
        Vec::from_iter(column_under(expr, &children[0].schema()).map(|at| (0, at)))
    };
    let side_by_side = |at: usize| match at.checked_sub(children[0].schema().fields().len()) {
        None => vec![(0, at)],
        Some(at) => vec![(1, at)],
    };
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        only_child(&projection.expr()[column].expr)
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        vec![(
            0,
            filter
                .projection()
                .as_ref()
                .map_or(column, |kept| kept[column]),
        )]
    } else if let Some(aggregate) = node.downcast_ref::<HashAggregateExec>() {
        aggregate
            .key_behind(column)
            .map_or_else(Vec::new, only_child)
    } else if let Some(join) = node.downcast_ref::<SharedHashJoinExec>() {
        routes_through_join(&join.spec, column)
    } else if node.is::<CrossJoinExec>() {
        side_by_side(column)
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        match join.join_type() {
            JoinType::Inner => side_by_side(
                join.projection()
                    .as_ref()
                    .map_or(column, |kept| kept[column]),
            ),
            _ => Vec::new(),
        }
    } else if node.is::<UnionExec>()
        || node.is::<InterleaveExec>()
        || node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<CooperativeExec>()
        || Dose::of(node).is_some()
        || node.is::<SortExec>()
        || moves_rows(node)
    {
        (0..children.len()).map(|child| (child, column)).collect()
    } else {
        Vec::new()
    }
}

/// Whether it is a part of the way from one stage to the next.
fn moves_rows(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.is_network_boundary()
        || node.is::<BroadcastExec>()
        || Stage::of(node).is_some()
        || Share::of(node).is_some()
        || Pack::of(node).is_some()
        || Unpack::of(node).is_some()
        || Keep::of(node).is_some()
}

/// A filter may only remove rows from a join's result. Removing the partner of a row that an outer
/// or anti join keeps would make a new one, on which an expression further up could fail.
fn routes_through_join(join: &JoinSpec, column: usize) -> Vec<(usize, usize)> {
    use JoinType::{Full, Inner, Left, LeftSemi, Right, RightSemi};
    let origin = &join.origins[column];
    let child = match (origin.side, join.join_type) {
        (JoinSide::None, _) | (_, Full) | (JoinSide::Left, Right) | (JoinSide::Right, Left) => {
            return Vec::new();
        }
        (JoinSide::Left, _) => 0,
        (JoinSide::Right, _) => 1,
    };
    let mut routes = vec![(child, origin.index)];
    if matches!(join.join_type, Inner | LeftSemi | RightSemi) {
        routes.extend(join.equal_columns(origin).map(|equal| (1 - child, equal)));
    }
    routes
}
