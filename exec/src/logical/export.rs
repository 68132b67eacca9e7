//! From a [`Query`] back to DataFusion's plan, in which each operator gives only what is read.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result, Spans};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    self as stock, Expr, Filter, Limit, LogicalPlan, LogicalPlanBuilder, Projection, Sort,
    Subquery, TableScan, Union, Window, lit,
};
use foldhash::HashMap;
use itertools::Itertools;

use super::Host;
use super::columns::{ColumnSet, Columns, Id};
use super::tree::{Aggregate, Definition, Join, Node, Op, Query, Root, Scan};
use crate::shared::SharedTable;

pub(super) fn export(query: Query, host: &dyn Host) -> Result<LogicalPlan> {
    let mut exporter = Exporter {
        host,
        columns: query.columns,
        roots: &query.roots,
        subqueries: HashMap::default(),
        shared: HashMap::default(),
    };
    host.finish(exporter.root(query.main)?)
}

struct Exporter<'a> {
    host: &'a dyn Host,
    columns: Columns,
    roots: &'a [Root],
    /// These two are by root.
    subqueries: HashMap<usize, Arc<LogicalPlan>>,
    shared: HashMap<usize, Arc<SharedTable>>,
}

/// A plan, and our column for each of its fields.
struct Exported {
    plan: Arc<LogicalPlan>,
    ids: Vec<Id>,
}

impl Exported {
    fn new(plan: LogicalPlan, ids: Vec<Id>) -> Self {
        let plan = Arc::new(plan);
        Self { plan, ids }
    }
}

impl Exporter<'_> {
    fn root(&mut self, index: usize) -> Result<LogicalPlan> {
        let root = &self.roots[index];
        let exported = self.node(&root.node, &root.needed())?;
        self.rename(exported, &root.outputs)
    }

    /// The plan's fields are those of `needed` that the node has, under our names.
    fn node(&mut self, node: &Node, needed: &ColumnSet) -> Result<Exported> {
        let below = node.needs(needed, &self.columns);
        let mut inputs = Vec::new();
        for input in &node.inputs {
            inputs.push(self.node(input, &below)?);
        }
        let exported = self.operator(node, inputs, needed)?;
        self.project(exported, |id| needed.contains(&id), &[])
    }

    fn operator(
        &mut self,
        node: &Node,
        mut inputs: Vec<Exported>,
        needed: &ColumnSet,
    ) -> Result<Exported> {
        Ok(match &node.op {
            Op::Scan(scan) => table_scan(scan, needed)?,
            Op::Filter(conditions) => {
                let Exported { plan, ids } = inputs.remove(0);
                let all = self.conditions(conditions)?.unwrap_or_else(|| lit(true));
                Exported::new(LogicalPlan::Filter(Filter::try_new(all, plan)?), ids)
            }
            Op::Compute(definitions) => {
                let live = definitions.iter().filter(|(id, _)| needed.contains(id));
                let live = live.cloned().collect_vec();
                self.project(inputs.remove(0), |id| needed.contains(&id), &live)?
            }
            Op::Window(calls) => {
                let Exported { plan, mut ids } = inputs.remove(0);
                ids.extend(calls.iter().map(|(id, _)| *id));
                let window = Window::try_new(self.aliased(calls)?, plan)?;
                Exported::new(LogicalPlan::Window(window), ids)
            }
            Op::Join(join) => self.join(join, inputs.remove(0), inputs.remove(0))?,
            Op::Aggregate(aggregate) => self.aggregate(aggregate, inputs.remove(0))?,
            Op::Union(outputs) => {
                let mut plans = Vec::new();
                for (at, input) in inputs.into_iter().enumerate() {
                    let names = outputs.iter();
                    let names = names.map(|(id, sources)| (sources[at], self.columns.column(*id)));
                    plans.push(Arc::new(self.rename(input, &names.collect_vec())?));
                }
                let union = LogicalPlan::Union(Union::try_new_with_loose_types(plans)?);
                Exported::new(union, outputs.iter().map(|(id, _)| *id).collect())
            }
            Op::Sort(keys, fetch) => {
                let Exported { plan: input, ids } = inputs.remove(0);
                let (mut expr, fetch) = (keys.clone(), *fetch);
                for key in &mut expr {
                    key.expr = self.expr(&key.expr)?;
                }
                Exported::new(LogicalPlan::Sort(Sort { expr, input, fetch }), ids)
            }
            Op::Limit { skip, fetch } => {
                let Exported { plan: input, ids } = inputs.remove(0);
                let (skip, fetch) = (skip.clone(), fetch.clone());
                Exported::new(LogicalPlan::Limit(Limit { skip, fetch, input }), ids)
            }
            Op::Shared(root, outputs) => self.shared(*root, outputs)?,
            Op::Other {
                plan,
                inputs: names,
                outputs,
            } => {
                let mut inputs = inputs.into_iter().zip(names);
                let plan = LogicalPlan::clone(plan).map_children(|old| match inputs.next() {
                    Some((input, names)) => self.rename(input, names).map(Transformed::yes),
                    None => Ok(Transformed::no(old)),
                })?;
                Exported::new(plan.data, outputs.clone())
            }
        })
    }

    fn join(&mut self, join: &Join, left: Exported, right: Exported) -> Result<Exported> {
        let (mut left, left_keys) = self.with_keys(left, join.keys.iter().map(|key| &key[0]))?;
        let (mut right, right_keys) = self.with_keys(right, join.keys.iter().map(|key| &key[1]))?;
        let mut on = left_keys.into_iter().zip(right_keys).collect_vec();
        let (mut kind, mut ids) = (join.kind, left.ids.clone());
        // `NOT IN` has no mirror image, and its operator builds on the subquery anyway.
        if join.builds_right && !join.is_null_aware {
            std::mem::swap(&mut left, &mut right);
            on.iter_mut().for_each(|(a, b)| std::mem::swap(a, b));
            kind = kind.swap();
        }
        if matches!(join.kind, JoinType::Inner | JoinType::Left | JoinType::Full) {
            ids = [left.ids, right.ids].concat();
        }
        ids.extend(join.mark);
        let nulls = match join.nulls_are_equal {
            true => NullEquality::NullEqualsNull,
            false => NullEquality::NullEqualsNothing,
        };
        let join = stock::Join::try_new(
            left.plan,
            right.plan,
            on,
            self.conditions(&join.filter)?,
            kind,
            JoinConstraint::On,
            nulls,
            join.is_null_aware,
        )?;
        Ok(Exported::new(LogicalPlan::Join(join), ids))
    }

    /// Gives each key a column.
    fn with_keys<'e>(
        &mut self,
        input: Exported,
        keys: impl Iterator<Item = &'e Expr>,
    ) -> Result<(Exported, Vec<Expr>)> {
        let (mut columns, mut computed) = (Vec::new(), Vec::new());
        for key in keys {
            let id = match self.columns.id(key) {
                Some(id) => id,
                None => {
                    let id = self.columns.add_for("key", key)?;
                    computed.push((id, key.clone()));
                    id
                }
            };
            columns.push(self.columns.expr(id));
        }
        Ok((self.project(input, |_| true, &computed)?, columns))
    }

    fn aggregate(&mut self, aggregate: &Aggregate, input: Exported) -> Result<Exported> {
        let mut ids = aggregate.keys.clone();
        let keys = match aggregate.sets.as_deref() {
            Some((id, sets)) => {
                ids.push(*id);
                vec![sets.clone()]
            }
            None => ids.iter().map(|id| self.columns.expr(*id)).collect(),
        };
        ids.extend(aggregate.calls.iter().map(|(id, _)| *id));
        let plan = stock::Aggregate::try_new(input.plan, keys, self.aliased(&aggregate.calls)?)?;
        Ok(Exported::new(LogicalPlan::Aggregate(plan), ids))
    }

    fn shared(&mut self, root: usize, outputs: &[(Id, usize)]) -> Result<Exported> {
        let table = match self.shared.get(&root) {
            Some(table) => Arc::clone(table),
            None => Arc::new(SharedTable::new(root, self.host.finish(self.root(root)?)?)),
        };
        self.shared.insert(root, Arc::clone(&table));
        let scan = LogicalPlanBuilder::scan("shared", provider_as_source(table), None)?.build()?;
        let fields = scan.schema().columns();
        let exprs = outputs.iter();
        let exprs =
            exprs.map(|(id, at)| Expr::Column(fields[*at].clone()).alias(self.columns.name(*id)));
        let plan = Projection::try_new(exprs.collect(), Arc::new(scan))?;
        let ids = outputs.iter().map(|(id, _)| *id).collect();
        Ok(Exported::new(LogicalPlan::Projection(plan), ids))
    }

    /// Keeps some columns, gives them our names, and adds others.
    fn project(
        &mut self,
        input: Exported,
        keeps: impl Fn(Id) -> bool,
        added: &[Definition],
    ) -> Result<Exported> {
        let schema = input.plan.schema();
        let has_our_name = |at: usize| {
            let (table, field) = schema.qualified_field(at);
            table.is_none() && field.name() == self.columns.name(input.ids[at])
        };
        let kept = input.ids.iter().positions(|id| keeps(*id)).collect_vec();
        if added.is_empty()
            && kept.len() == input.ids.len()
            && kept.iter().all(|at| has_our_name(*at))
        {
            return Ok(input);
        }
        let exprs = kept.iter().map(|&at| {
            let column = Expr::Column(Column::from(schema.qualified_field(at)));
            match has_our_name(at) {
                true => column,
                false => column.alias(self.columns.name(input.ids[at])),
            }
        });
        let mut exprs = exprs.collect_vec();
        exprs.extend(self.aliased(added)?);
        let ids = kept.iter().map(|at| input.ids[*at]);
        let ids = ids.chain(added.iter().map(|(id, _)| *id)).collect();
        let plan = LogicalPlan::Projection(Projection::try_new(exprs, input.plan)?);
        Ok(Exported::new(plan, ids))
    }

    fn rename(&self, input: Exported, outputs: &[(Id, Column)]) -> Result<LogicalPlan> {
        let exprs = outputs.iter().map(|(id, wanted)| {
            let column = self.columns.expr(*id);
            column.alias_qualified(wanted.relation.clone(), &wanted.name)
        });
        Projection::try_new(exprs.collect(), input.plan).map(LogicalPlan::Projection)
    }

    fn aliased(&mut self, definitions: &[Definition]) -> Result<Vec<Expr>> {
        let definitions = definitions.iter();
        definitions
            .map(|(id, expr)| Ok(self.expr(expr)?.alias(self.columns.name(*id))))
            .collect()
    }

    fn conditions(&mut self, conditions: &[Expr]) -> Result<Option<Expr>> {
        let conditions = conditions.iter().map(|condition| self.expr(condition));
        Ok(conjunction(conditions.collect::<Result<Vec<_>>>()?))
    }

    /// Puts the subqueries back.
    fn expr(&mut self, expr: &Expr) -> Result<Expr> {
        let exported = expr.clone().transform_up(|part| {
            let root = match &part {
                Expr::Placeholder(placeholder) => placeholder.id.parse::<usize>().ok(),
                _ => None,
            };
            let Some(root) = root else {
                return Ok(Transformed::no(part));
            };
            let subquery = match self.subqueries.get(&root) {
                Some(plan) => Arc::clone(plan),
                None => Arc::new(self.root(root)?),
            };
            self.subqueries.insert(root, Arc::clone(&subquery));
            Ok(Transformed::yes(Expr::ScalarSubquery(Subquery {
                subquery,
                outer_ref_columns: Vec::new(),
                spans: Spans::new(),
            })))
        });
        Ok(exported?.data)
    }
}

fn table_scan(scan: &Scan, needed: &ColumnSet) -> Result<Exported> {
    let live = scan.columns.iter().filter(|(id, _)| needed.contains(id));
    let (ids, positions): (Vec<_>, Vec<_>) = live.copied().unzip();
    let mut table = TableScan::clone(&scan.table);
    let schema = table.source.schema().project(&positions)?;
    table.projected_schema = Arc::new(DFSchema::try_from(schema)?);
    table.projection = Some(positions);
    Ok(Exported::new(LogicalPlan::TableScan(table), ids))
}
