//! Makes one subplan of two that give the same rows, with the columns of both.

use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use foldhash::HashMap;

use crate::logical::columns::{Columns, Id};
use crate::logical::tree::{Aggregate, Definition, Join, Node, Op};

pub(super) struct Fusion<'a> {
    columns: &'a Columns,
    /// For a column of theirs, the one of ours with the same values.
    same: HashMap<Id, Id>,
}

impl<'a> Fusion<'a> {
    pub fn new(columns: &'a Columns) -> Self {
        let same = HashMap::default();
        Self { columns, same }
    }

    /// The column of the fused subplan for one of theirs.
    pub fn counterpart(&self, id: Id) -> Id {
        self.same.get(&id).copied().unwrap_or(id)
    }

    /// Adds to `ours` the columns that only `theirs` has. If their rows may differ, this returns
    /// false and leaves `ours` unusable.
    pub fn fuse(&mut self, ours: &mut Node, theirs: &Node) -> Result<bool> {
        if let Op::Compute(definitions) | Op::Window(definitions) = &theirs.op {
            if !self.fuse(ours, &theirs.inputs[0])? {
                return Ok(false);
            }
            let chain = std::iter::successors(Some(&*ours), |node| node.inputs.first());
            let known = chain
                .take_while(|node| adds_columns(node))
                .flat_map(Node::definitions);
            let missing = self.missing(definitions, &known.collect::<Vec<_>>())?;
            if !missing.is_empty() {
                let op = match theirs.op {
                    Op::Window(_) => Op::Window(missing),
                    _ => Op::Compute(missing),
                };
                *ours = Node::new(op, vec![std::mem::take(ours)]);
            }
            return Ok(true);
        }
        if adds_columns(ours) {
            return self.fuse(&mut ours.inputs[0], theirs);
        }
        if ours.inputs.len() != theirs.inputs.len() {
            return Ok(false);
        }
        for (ours, theirs) in ours.inputs.iter_mut().zip(&theirs.inputs) {
            if !self.fuse(ours, theirs)? {
                return Ok(false);
            }
        }
        self.fuse_operators(&mut ours.op, &theirs.op)
    }

    fn fuse_operators(&mut self, ours: &mut Op, theirs: &Op) -> Result<bool> {
        Ok(match (ours, theirs) {
            (Op::Scan(ours), Op::Scan(theirs)) => {
                self.unite(&mut ours.columns, theirs.columns.clone());
                // As in DataFusion, one name stands for one table throughout a statement.
                let (a, b) = (&ours.table, &theirs.table);
                (&a.table_name, &a.filters, a.fetch) == (&b.table_name, &b.filters, b.fetch)
                    && a.source.schema() == b.source.schema()
            }
            (Op::Shared(our_root, ours), Op::Shared(their_root, theirs)) => {
                self.unite(ours, theirs.clone());
                *our_root == *their_root
            }
            (Op::Union(ours), Op::Union(theirs)) => {
                let sources = |ids: &[Id]| ids.iter().map(|id| self.counterpart(*id)).collect();
                let theirs = theirs.iter().map(|(id, ids)| (*id, sources(ids))).collect();
                self.unite(ours, theirs);
                true
            }
            (Op::Filter(ours), Op::Filter(theirs)) => *ours == self.translate_all(theirs)?,
            (Op::Join(ours), Op::Join(theirs)) => self.fuse_joins(ours, theirs)?,
            (Op::Aggregate(ours), Op::Aggregate(theirs)) => self.fuse_aggregates(ours, theirs)?,
            _ => false,
        })
    }

    fn fuse_joins(&mut self, ours: &Join, theirs: &Join) -> Result<bool> {
        self.same.extend(theirs.mark.zip(ours.mark));
        let form = |join: &Join| {
            (
                join.kind,
                join.keys.len(),
                join.nulls_are_equal,
                join.is_null_aware,
            )
        };
        Ok(form(ours) == form(theirs) && ours.exprs().eq(&self.translate_all(theirs.exprs())?))
    }

    fn fuse_aggregates(&mut self, ours: &mut Aggregate, theirs: &Aggregate) -> Result<bool> {
        let missing = self.missing(&theirs.calls, &ours.calls.iter().collect::<Vec<_>>())?;
        // Beside another aggregate, one with `DISTINCT` loses its own, faster plan.
        let is_distinct = |(_, call): &Definition| matches!(call, Expr::AggregateFunction(call) if call.params.distinct);
        if !missing.is_empty() && ours.calls.iter().chain(&missing).any(is_distinct) {
            return Ok(false);
        }
        ours.calls.extend(missing);
        let has_same_sets = match (ours.sets.as_deref(), theirs.sets.as_deref()) {
            (Some((our_id, ours)), Some((their_id, theirs))) => {
                self.same.insert(*their_id, *our_id);
                *ours == self.translate(theirs)?
            }
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        let keys = theirs.keys.iter().map(|id| self.counterpart(*id));
        Ok(has_same_sets && keys.eq(ours.keys.iter().copied()))
    }

    /// For columns that are known by where they come from.
    fn unite<T: PartialEq>(&mut self, ours: &mut Vec<(Id, T)>, theirs: Vec<(Id, T)>) {
        for (id, source) in theirs {
            match ours.iter().find(|(_, own)| *own == source) {
                Some((own, _)) => _ = self.same.insert(id, *own),
                None => ours.push((id, source)),
            }
        }
    }

    /// Those of `theirs` that are not `known`, over our columns.
    fn missing(&mut self, theirs: &[Definition], known: &[&Definition]) -> Result<Vec<Definition>> {
        let mut missing = Vec::new();
        for (id, expr) in theirs {
            let expr = self.translate(expr)?;
            match known.iter().find(|(_, own)| *own == expr) {
                Some((own, _)) => _ = self.same.insert(*id, *own),
                None => missing.push((*id, expr)),
            }
        }
        Ok(missing)
    }

    fn translate(&self, expr: &Expr) -> Result<Expr> {
        self.columns
            .replace(expr, |id| Some(self.columns.expr(*self.same.get(&id)?)))
    }

    fn translate_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.translate(expr)).collect()
    }
}

fn adds_columns(node: &Node) -> bool {
    matches!(node.op, Op::Compute(_) | Op::Window(_))
}
