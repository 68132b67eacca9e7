//! Computes a value beneath the joins that would otherwise carry the wider columns it is made from.
//!
//! It then sees rows that the joins drop, so it must not be able to fail.

use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::Host;
use super::columns::{ColumnSet, Columns, Id};
use super::estimate::cost::width;
use super::tree::{Definition, Node, Op, Query, has_subquery};

/// A value is computed for at most this many times the rows that it was.
const MOST_GROWTH: f64 = 1.25;
/// From one operator, since each makes the plan deeper.
const MOST_MOVES: usize = 8;

/// Takes a planned query.
pub(super) fn project_early(query: &mut Query, host: &dyn Host) -> Result<()> {
    let mut mover = Mover {
        columns: &mut query.columns,
        host,
    };
    for root in &mut query.roots {
        let needed = root.needed();
        mover.visit(&mut root.node, &needed)?;
    }
    Ok(())
}

struct Mover<'a> {
    columns: &'a mut Columns,
    host: &'a dyn Host,
}

impl Mover<'_> {
    /// The inputs come first, so that a value can follow those that it is made from.
    fn visit(&mut self, node: &mut Node, needed: &ColumnSet) -> Result<()> {
        let below = node.needs(needed, self.columns);
        for input in &mut node.inputs {
            self.visit(input, &below)?;
        }
        let (shared, mut moves) = (self.shared_columns(node, needed), 0);
        for (id, slot) in values(&mut node.op) {
            let own = &self.columns.used_by([&*slot]) - &shared;
            let is_dead = id.is_some_and(|id| !needed.contains(&id));
            if own.is_empty() || is_dead || moves == MOST_MOVES || !self.may_move(slot) {
                continue;
            }
            let id = id.map_or_else(|| self.columns.add_for("argument", slot), Ok)?;
            let path = self.place(&node.inputs[0], own, id, slot);
            if !path.is_empty() {
                let value = std::mem::replace(slot, self.columns.expr(id));
                compute_above(node.inputs[0].at(&path), (id, value));
                moves += 1;
            }
        }
        if let Op::Compute(definitions) = &mut node.op {
            definitions.retain(|(id, value)| self.columns.id(value) != Some(*id));
        }
        Ok(())
    }

    /// The columns that the operator needs for more than one of its expressions.
    fn shared_columns(&self, node: &Node, needed: &ColumnSet) -> ColumnSet {
        let exprs = node.exprs().into_iter();
        let uses = exprs.flat_map(|expr| self.columns.used_by([expr]));
        let mut shared: ColumnSet = uses.duplicates().collect();
        match &node.op {
            Op::Aggregate(aggregate) => shared.extend(&aggregate.keys),
            _ => shared.extend(needed),
        }
        shared
    }

    fn may_move(&self, value: &Expr) -> bool {
        !matches!(value, Expr::Column(_))
            && !value.is_volatile()
            && !has_subquery(value)
            && !self.host.can_fail(value)
    }

    /// The path to the lowest input of a join where `value` is narrower than the columns that it
    /// replaces. Above `top`, nothing else reads its `own` columns.
    fn place(&self, top: &Node, mut own: ColumnSet, id: Id, value: &Expr) -> Vec<usize> {
        let used = self.columns.used_by([value]);
        let is_suitable = |input: &Node| {
            input.estimate().rows <= top.estimate().rows * MOST_GROWTH
                && used.is_subset(&input.outputs())
        };
        let (mut node, mut path, mut depth) = (top, Vec::new(), 0);
        loop {
            // An outer join would pad the value with NULL, which it need not be for padded columns.
            let sides = match &node.op {
                Op::Join(join) if join.kind == JoinType::Inner => 2,
                Op::Join(join) if join.kind != JoinType::Full => 1,
                Op::Compute(_) | Op::Filter(_) => 1,
                _ => break,
            };
            own = &own - &self.columns.used_by(node.exprs());
            if width(own.iter().copied(), self.columns) <= width([id], self.columns) {
                break;
            }
            let Some(side) = node.inputs.iter().take(sides).position(is_suitable) else {
                break;
            };
            path.push(side);
            if matches!(node.op, Op::Join(_)) {
                depth = path.len();
            }
            node = &node.inputs[side];
        }
        path.truncate(depth);
        path
    }
}

/// What an operator computes for each row, with the column that holds it if there is one.
fn values(op: &mut Op) -> impl Iterator<Item = (Option<Id>, &mut Expr)> {
    let (definitions, calls): (&mut [_], &mut [_]) = match op {
        Op::Compute(definitions) => (definitions, &mut []),
        Op::Aggregate(aggregate) => (&mut [], &mut aggregate.calls),
        _ => (&mut [], &mut []),
    };
    let arguments = calls.iter_mut().flat_map(|(_, call)| match call {
        // With `DISTINCT`, an order must stay written as the argument is.
        Expr::AggregateFunction(call) if call.params.order_by.is_empty() => {
            &mut call.params.args[..]
        }
        _ => &mut [],
    });
    let defined = definitions.iter_mut().map(|(id, value)| (Some(*id), value));
    defined.chain(arguments.map(|value| (None, value)))
}

fn compute_above(node: &mut Node, definition: Definition) {
    *node = Node {
        estimate: node.estimate,
        ..std::mem::take(node).compute(vec![definition])
    };
}
