//! Aggregates part of a join's input before the join, where that leaves it far fewer rows.
//!
//! The early aggregate groups by every column that is read above it, so the joins treat all the rows
//! of a group alike, and the original aggregate only has to merge. But it also sees rows that the
//! joins would have dropped. So none of its calls may be able to fail, by overflow or otherwise.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{JoinType, Result};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, lit, when};

use super::columns::{ColumnSet, Id};
use super::planner::Planner;
use super::tree::{Aggregate, Definition, Node, Op};

/// It takes 10^12 values of this many digits to overflow a sum.
const NARROW_DECIMAL_DIGITS: u8 = 26;
/// An early aggregate is tried only if it keeps at most this share of its rows,
const MOST_GROUPS: f64 = 0.5;
/// at this many places,
const MOST_TRIALS: usize = 2;
/// and is taken if the cost falls to this share, which allows for errors in the estimates.
const WORTHWHILE: f64 = 0.8;
/// Each projection that is put into the calls can double their size.
const MOST_PROJECTIONS: usize = 4;

/// A place for the early aggregate.
struct Cut {
    path: Vec<usize>,
    keys: Vec<Id>,
    saved_rows: f64,
}

/// The calls of an aggregate, over the columns of the joins beneath it.
struct Calls {
    calls: Vec<Definition>,
    arguments: ColumnSet,
    /// Whether a row that an outer join pads with NULLs counts for nothing.
    ignore_padding: bool,
}

impl Planner<'_> {
    /// Takes a planned aggregate, and returns it or a cheaper plan.
    pub(super) fn aggregate_early(&mut self, node: Node, needed: &ColumnSet) -> Result<Node> {
        let Op::Aggregate(aggregate) = &node.op else {
            return Ok(node);
        };
        let mut calls = aggregate.calls.clone();
        let mut above: ColumnSet = aggregate.keys.iter().copied().collect();
        let (mut input, mut path) = (&node.inputs[0], vec![0]);
        while let Op::Compute(definitions) = &input.op {
            if input.is_volatile() || path.len() > MOST_PROJECTIONS {
                return Ok(node);
            }
            let value = |id| Some(definitions.iter().find(|(own, _)| *own == id)?.1.clone());
            for (_, call) in &mut calls {
                *call = self.columns.replace(call, value)?;
            }
            above = input.needs(&above, &self.columns);
            input = &input.inputs[0];
            path.push(0);
        }
        let Some(calls) = self.splittable(calls) else {
            return Ok(node);
        };
        let mut cuts = Vec::new();
        self.find_cuts(input, &mut path, &above, &calls, &mut cuts);
        cuts.sort_by(|a, b| b.saved_rows.total_cmp(&a.saved_rows));
        let (mut best, mut least) = (None, node.estimate().cost * WORTHWHILE);
        for cut in cuts.into_iter().take(MOST_TRIALS) {
            let split = self.split(node.clone(), cut, &calls.calls, needed)?;
            if split.estimate().cost < least {
                (least, best) = (split.estimate().cost, Some(split));
            }
        }
        Ok(best.unwrap_or(node))
    }

    fn splittable(&self, calls: Vec<Definition>) -> Option<Calls> {
        let mut ignore_padding = true;
        for (_, call) in &calls {
            let Expr::AggregateFunction(AggregateFunction { func, params }) = call else {
                return None;
            };
            let [argument] = &params.args[..] else {
                return None;
            };
            let mut exprs = params.filter.as_deref().into_iter().chain([argument]);
            let is_safe = match func.name() {
                "count" | "min" | "max" => true,
                "sum" | "sum_as_double" => self.is_small(argument),
                _ => false,
            };
            if !is_safe
                || params.distinct
                || !params.order_by.is_empty()
                || exprs.any(|expr| self.host.can_fail(expr) || expr.is_volatile())
            {
                return None;
            }
            ignore_padding &= match argument {
                Expr::Cast(cast) => cast.expr.try_as_col().is_some(),
                other => other.try_as_col().is_some(),
            };
        }
        Some(Calls {
            arguments: self.columns.used_by(calls.iter().map(|(_, call)| call)),
            calls,
            ignore_padding,
        })
    }

    /// Whether a sum of these values is sure not to overflow.
    fn is_small(&self, value: &Expr) -> bool {
        match (value.get_type(&self.columns), value) {
            (Ok(DataType::Decimal128(digits, _)), _) => digits <= NARROW_DECIMAL_DIGITS,
            (Ok(DataType::Float64 | DataType::Int8 | DataType::Int16 | DataType::Int32), _) => true,
            (Ok(DataType::Int64), Expr::Cast(cast)) => {
                cast.expr
                    .get_type(&self.columns)
                    .is_ok_and(|of| of.is_integer())
                    && self.is_small(&cast.expr)
            }
            (Ok(DataType::Int64), Expr::Case(case)) => {
                let results = case.when_then_expr.iter().map(|(_, then)| then);
                results
                    .chain(&case.else_expr)
                    .all(|result| self.is_small(result))
            }
            (Ok(DataType::Int64), Expr::Literal(constant, _)) => {
                constant.cast_to(&DataType::Int32).is_ok()
            }
            (Ok(DataType::Int64), column) => {
                let origin = self
                    .columns
                    .id(column)
                    .and_then(|id| self.columns[id].facts.origin.as_ref());
                origin.is_some_and(|(scan, position)| scan.columns[*position].fits_32_bits)
            }
            _ => false,
        }
    }

    /// Looks beneath `node`, above which the columns `above` are read.
    fn find_cuts(
        &self,
        node: &Node,
        path: &mut Vec<usize>,
        above: &ColumnSet,
        calls: &Calls,
        cuts: &mut Vec<Cut>,
    ) {
        let sides = match &node.op {
            _ if node.is_volatile() => 0,
            Op::Filter(_) => 1,
            Op::Join(join) => match join.kind {
                JoinType::Full => 0,
                JoinType::Inner => 2,
                JoinType::Left if calls.ignore_padding => 2,
                _ => 1,
            },
            _ => 0,
        };
        let above = node.needs(above, &self.columns);
        for (side, input) in node.inputs.iter().enumerate().take(sides) {
            let outputs = input.outputs();
            if !calls.arguments.is_subset(&outputs) {
                continue;
            }
            path.push(side);
            let keys: Vec<_> = outputs.intersection(&above).copied().collect();
            // Without keys, there would be a row even if the input has none.
            if matches!(node.op, Op::Join(_))
                && !keys.is_empty()
                && keys.iter().all(|id| self.columns.is_plain(*id))
            {
                let rows = input.estimate().rows;
                let groups = self.columns.groups(&keys, rows);
                if groups <= rows * MOST_GROUPS {
                    let (path, saved_rows) = (path.clone(), rows - groups);
                    cuts.push(Cut {
                        path,
                        keys,
                        saved_rows,
                    });
                }
            }
            self.find_cuts(input, path, &above, calls, cuts);
            path.pop();
        }
    }

    fn split(
        &mut self,
        mut node: Node,
        cut: Cut,
        calls: &[Definition],
        needed: &ColumnSet,
    ) -> Result<Node> {
        let (mut early, mut merges, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for (id, call) in calls {
            let Expr::AggregateFunction(AggregateFunction { func, .. }) = call else {
                continue;
            };
            let data_type = self.columns.type_of(*id).clone();
            let part = self
                .columns
                .add(&format!("partial_{}", func.name()), &data_type);
            early.push((part, call.clone()));
            let part = self.columns.expr(part);
            if func.name() == "count" {
                // The sum of no counts is NULL.
                let total = self.columns.add("total_count", &data_type);
                merges.push((total, merge(sum_udaf(), part)));
                let total = self.columns.expr(total);
                counts.push((
                    *id,
                    when(total.clone().is_not_null(), total).otherwise(lit(0_i64))?,
                ));
            } else {
                merges.push((*id, merge(Arc::clone(func), part)));
            }
        }
        if let Op::Aggregate(aggregate) = &mut node.op {
            aggregate.calls = merges;
        }
        // The joins above the cut are ordered again, now that one of their inputs is smaller.
        for depth in 0..cut.path.len() {
            node.at(&cut.path[..depth]).estimate = None;
        }
        let input = node.at(&cut.path);
        let op = Op::Aggregate(Aggregate {
            keys: cut.keys,
            calls: early,
            sets: None,
        });
        *input = self.plan_as_written(Node::new(op, vec![std::mem::take(input)]), needed)?;
        let merged = self.plan_as_written(node, needed)?;
        self.plan(merged.compute(counts), needed)
    }
}

fn merge(function: Arc<AggregateUDF>, parts: Expr) -> Expr {
    let call = AggregateFunction::new_udf(function, vec![parts], false, None, Vec::new(), None);
    Expr::AggregateFunction(call)
}
