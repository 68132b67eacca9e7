//! From DataFusion's plan to a [`Query`].

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    Column, DFSchema, JoinType, NullEquality, Result, internal_datafusion_err,
};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as stock, Expr, LogicalPlan, Subquery};
use foldhash::HashMap;
use itertools::Itertools;

use super::columns::Id;
use super::tree::{Aggregate, Definition, Join, Node, Op, Outputs, Query, Root, Scan};

pub(super) fn import(plan: &LogicalPlan) -> Result<Query> {
    let mut importer = Importer::default();
    importer.query.main = importer.root(plan)?;
    Ok(importer.query)
}

#[derive(Default)]
struct Importer {
    query: Query,
    /// Equal subqueries get one root, which DataFusion then runs once.
    subqueries: HashMap<Subquery, usize>,
}

/// An input's schema, and our column for each of its fields.
type Scope<'a> = (&'a DFSchema, Vec<Id>);

impl Importer {
    fn root(&mut self, plan: &LogicalPlan) -> Result<usize> {
        let (node, ids) = self.node(plan)?;
        let outputs = named(&(plan.schema().as_ref(), ids));
        self.query.roots.push(Root { node, outputs });
        Ok(self.query.roots.len() - 1)
    }

    /// Also returns a column for each field of the plan's schema.
    fn node(&mut self, plan: &LogicalPlan) -> Result<(Node, Vec<Id>)> {
        let (mut inputs, mut scopes) = (Vec::new(), Vec::new());
        for input in plan.inputs() {
            let (node, ids) = self.node(input)?;
            inputs.push(node);
            scopes.push((input.schema().as_ref(), ids));
        }
        self.operator(plan, inputs, &scopes)
    }

    fn operator(
        &mut self,
        plan: &LogicalPlan,
        mut inputs: Vec<Node>,
        scopes: &[Scope],
    ) -> Result<(Node, Vec<Id>)> {
        let schema = plan.schema();
        let mut ids = scopes
            .first()
            .map(|(_, ids)| ids.clone())
            .unwrap_or_default();
        let op = match plan {
            LogicalPlan::SubqueryAlias(_) => return Ok((inputs.remove(0), ids)),
            LogicalPlan::Projection(projection) => {
                let (ids, computed) = self.values(projection.expr.iter(), schema, scopes, false)?;
                return Ok((inputs.remove(0).compute(computed), ids));
            }
            LogicalPlan::Aggregate(aggregate) => {
                return self.aggregate(aggregate, inputs.remove(0), scopes);
            }
            LogicalPlan::Join(join) => return self.join(join, inputs, scopes),
            LogicalPlan::TableScan(scan) => {
                ids = self.new_columns(schema, 0);
                let all = || (0..ids.len()).collect();
                let positions: Vec<usize> = scan.projection.clone().unwrap_or_else(all);
                Op::Scan(Scan {
                    table: Arc::new(scan.clone()),
                    columns: ids.iter().copied().zip(positions).collect(),
                    scanned_rows: 0.0,
                    rows: 0.0,
                })
            }
            LogicalPlan::Filter(filter) => Op::Filter(self.conditions(&filter.predicate, scopes)?),
            LogicalPlan::Window(window) => {
                let calls = self.calls(&window.window_expr, schema, scopes)?;
                ids.extend(calls.iter().map(|(id, _)| *id));
                Op::Window(calls)
            }
            LogicalPlan::Union(_) => {
                ids = self.new_columns(schema, 0);
                let sources = |at: usize| scopes.iter().map(|(_, ids)| ids[at]).collect();
                let outputs = ids.iter().enumerate();
                Op::Union(outputs.map(|(at, id)| (*id, sources(at))).collect())
            }
            LogicalPlan::Sort(sort) => {
                let mut keys = sort.expr.clone();
                for key in &mut keys {
                    key.expr = self.expr(&key.expr, scopes)?;
                }
                Op::Sort(keys, sort.fetch)
            }
            LogicalPlan::Limit(limit) => Op::Limit {
                skip: limit.skip.clone(),
                fetch: limit.fetch.clone(),
            },
            _ => {
                ids = self.new_columns(schema, 0);
                Op::Other {
                    plan: Arc::new(plan.clone()),
                    inputs: scopes.iter().map(named).collect(),
                    outputs: ids.clone(),
                }
            }
        };
        Ok((Node::new(op, inputs), ids))
    }

    fn aggregate(
        &mut self,
        aggregate: &stock::Aggregate,
        input: Node,
        scopes: &[Scope],
    ) -> Result<(Node, Vec<Id>)> {
        let schema = &aggregate.schema;
        let (written, set) = match &aggregate.group_expr[..] {
            [whole @ Expr::GroupingSet(set)] => (set.distinct_expr(), Some(whole)),
            keys => (keys.iter().collect(), None),
        };
        // A key of grouping sets is NULL in some, so it is not the column that it is made from.
        let (mut ids, computed) =
            self.values(written.iter().copied(), schema, scopes, set.is_some())?;
        let keys = ids.iter().copied().unique().collect();
        let mut sets = None;
        if let Some(set) = set {
            let set = set.clone().map_children(|key| {
                let position = written.iter().position(|known| **known == key);
                let ours = position.map(|at| self.query.columns.expr(ids[at]));
                Ok(Transformed::yes(ours.unwrap_or(key)))
            })?;
            let id = self.new_column(schema.field(ids.len()));
            ids.push(id);
            sets = Some(Box::new((id, set.data)));
        }
        let calls = self.calls(&aggregate.aggr_expr, schema, scopes)?;
        ids.extend(calls.iter().map(|(id, _)| *id));
        let op = Op::Aggregate(Aggregate { keys, calls, sets });
        Ok((Node::new(op, vec![input.compute(computed)]), ids))
    }

    fn join(
        &mut self,
        join: &stock::Join,
        mut inputs: Vec<Node>,
        scopes: &[Scope],
    ) -> Result<(Node, Vec<Id>)> {
        use JoinType::*;
        let mut ours = Join::new(join.join_type);
        ours.nulls_are_equal = join.null_equality == NullEquality::NullEqualsNull;
        ours.is_null_aware = join.null_aware;
        for (left, right) in &join.on {
            let key = [
                self.expr(left, &scopes[..1])?,
                self.expr(right, &scopes[1..])?,
            ];
            ours.keys.push(key);
        }
        if let Some(filter) = &join.filter {
            ours.filter = self.conditions(filter, scopes)?;
        }
        let (left, right) = (&scopes[0].1, &scopes[1].1);
        let mut ids = match join.join_type {
            Inner | Left | Right | Full => [left.as_slice(), right.as_slice()].concat(),
            LeftSemi | LeftAnti | LeftMark => left.clone(),
            RightSemi | RightAnti | RightMark => right.clone(),
        };
        ours.mark = self.new_columns(&join.schema, ids.len()).pop();
        ids.extend(ours.mark);
        if matches!(ours.kind, Right | RightSemi | RightAnti | RightMark) {
            ours.kind = ours.kind.swap();
            ours.keys.iter_mut().for_each(|key| key.reverse());
            inputs.reverse();
        }
        Ok((Node::new(Op::Join(ours), inputs), ids))
    }

    /// Columns for `exprs`, which are the first fields of `schema`, and those of them that are new.
    fn values<'e>(
        &mut self,
        exprs: impl Iterator<Item = &'e Expr>,
        schema: &DFSchema,
        scopes: &[Scope],
        must_be_new: bool,
    ) -> Result<(Vec<Id>, Vec<Definition>)> {
        let (mut ids, mut computed) = (Vec::new(), Vec::new());
        for (expr, field) in exprs.zip(schema.fields()) {
            let expr = self.expr(expr, scopes)?;
            let known = self.query.columns.id(&expr).filter(|_| !must_be_new);
            let id = known.unwrap_or_else(|| self.new_column(field));
            if known.is_none() {
                computed.push((id, expr));
            }
            ids.push(id);
        }
        Ok((ids, computed))
    }

    /// `calls` are the last fields of `schema`.
    fn calls(
        &mut self,
        calls: &[Expr],
        schema: &DFSchema,
        scopes: &[Scope],
    ) -> Result<Vec<Definition>> {
        let ids = self.new_columns(schema, schema.fields().len() - calls.len());
        let calls = ids.into_iter().zip(calls);
        calls
            .map(|(id, call)| Ok((id, self.expr(call, scopes)?)))
            .collect()
    }

    fn conditions(&mut self, all: &Expr, scopes: &[Scope]) -> Result<Vec<Expr>> {
        let conditions = split_conjunction(all).into_iter();
        conditions
            .map(|condition| self.expr(condition, scopes))
            .collect()
    }

    fn expr(&mut self, expr: &Expr, scopes: &[Scope]) -> Result<Expr> {
        let imported = expr.clone().transform_up(|part| {
            Ok(Transformed::yes(match part {
                Expr::Alias(alias) => *alias.expr,
                Expr::Column(column) => self.query.columns.expr(find(&column, scopes)?),
                Expr::ScalarSubquery(subquery) if subquery.outer_ref_columns.is_empty() => {
                    self.subquery(subquery)?
                }
                other => return Ok(Transformed::no(other)),
            }))
        });
        Ok(imported?.data)
    }

    fn subquery(&mut self, subquery: Subquery) -> Result<Expr> {
        let root = match self.subqueries.get(&subquery) {
            Some(root) => *root,
            None => self.root(&subquery.subquery)?,
        };
        let value = subquery.subquery.schema().field(0);
        let field = Arc::new(Field::new("", value.data_type().clone(), true));
        self.subqueries.insert(subquery, root);
        let placeholder = Placeholder::new_with_field(root.to_string(), Some(field));
        Ok(Expr::Placeholder(placeholder))
    }

    fn new_column(&mut self, field: &Field) -> Id {
        self.query.columns.add(field.name(), field.data_type())
    }

    fn new_columns(&mut self, schema: &DFSchema, first: usize) -> Vec<Id> {
        let fields = schema.fields().iter().skip(first);
        fields.map(|field| self.new_column(field)).collect()
    }
}

fn named((schema, ids): &Scope) -> Outputs {
    ids.iter().copied().zip(schema.columns()).collect()
}

/// A name without a qualifier matches a qualified field only if no field is a better match.
fn find(column: &Column, scopes: &[Scope]) -> Result<Id> {
    let exact = scopes.iter().find_map(|(schema, ids)| {
        let position = schema.iter().position(|(table, field)| {
            *field.name() == column.name && table == column.relation.as_ref()
        });
        Some(ids[position?])
    });
    let loose = || {
        let mut scopes = scopes.iter();
        scopes.find_map(|(schema, ids)| Some(ids[schema.maybe_index_of_column(column)?]))
    };
    let found = exact.or_else(loose);
    found.ok_or_else(|| internal_datafusion_err!("No input has the column {column}"))
}
