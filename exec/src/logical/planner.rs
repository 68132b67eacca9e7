//! Walks a query from its scans up, estimates each operator, and calls the rules that go by cost.

use datafusion::common::Result;

use super::Host;
use super::columns::{ColumnSet, Columns};
use super::estimate::{self, Estimate};
use super::tree::{Node, Op, Query, Root};
use crate::{Rule, Rules};

pub(super) struct Planner<'a> {
    pub host: &'a dyn Host,
    pub rules: Rules,
    pub columns: Columns,
    roots: Vec<Root>,
}

impl<'a> Planner<'a> {
    pub fn run(query: Query, rules: Rules, host: &'a dyn Host) -> Result<Query> {
        let mut planner = Self {
            host,
            rules,
            columns: query.columns,
            roots: query.roots,
        };
        for root in 0..planner.roots.len() {
            planner.plan_root(root)?;
        }
        Ok(Query {
            columns: planner.columns,
            roots: planner.roots,
            main: query.main,
        })
    }

    fn plan_root(&mut self, index: usize) -> Result<()> {
        let root = &mut self.roots[index];
        let (node, needed) = (std::mem::take(&mut root.node), root.needed());
        self.roots[index].node = self.plan(node, &needed)?;
        Ok(())
    }

    /// A node that is planned already stays as it is.
    pub fn plan(&mut self, node: Node, needed: &ColumnSet) -> Result<Node> {
        if node.estimate.is_some() {
            return Ok(node);
        }
        if self.is_join_graph(&node) {
            return self.order_joins(node, needed);
        }
        let node = self.plan_as_written(node, needed)?;
        // After its joins, whose order offers the places for an earlier aggregate.
        match node.op {
            Op::Aggregate(_) if self.rules.is_enabled(Rule::EagerAggregation) => {
                self.aggregate_early(node, needed)
            }
            _ => Ok(node),
        }
    }

    /// Plans the inputs, and only estimates the operator itself, which is not a join.
    pub fn plan_as_written(&mut self, mut node: Node, needed: &ColumnSet) -> Result<Node> {
        let below = node.needs(needed, &self.columns);
        for input in &mut node.inputs {
            *input = self.plan(std::mem::take(input), &below)?;
        }
        node.estimate = Some(match &node.op {
            Op::Shared(root, outputs) => {
                self.plan_root(*root)?;
                let root = &self.roots[*root];
                for (id, position) in outputs {
                    let mut facts = self.columns[root.outputs[*position].0].facts.clone();
                    facts.reaches_scan = false;
                    self.columns[*id].facts = facts;
                }
                Estimate::of_stored(root.node.estimate().rows)
            }
            _ => estimate::estimate(&node, needed, &mut self.columns),
        });
        Ok(node)
    }
}
