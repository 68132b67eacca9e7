//! Builds the joins of the chosen tree. Each condition goes to the lowest join that it can.

use datafusion::common::JoinType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::Leaves;
use super::graph::{Class, Graph, Member};
use super::search::{Split, Tree};
use crate::logical::columns::Columns;
use crate::logical::estimate::Estimate;
use crate::logical::tree::{Join, Node, Op};

/// Takes the leaves out of the graph.
pub(super) fn assemble(graph: &mut Graph, tree: &Tree, columns: &Columns) -> Node {
    let Some(Split { build, probe, .. }) = &tree.split else {
        return std::mem::take(&mut graph.leaves[tree.leaves.trailing_zeros() as usize].node);
    };
    let estimate = Some(Estimate {
        rows: tree.rows.count,
        cost: tree.cost,
        floor: tree.floor,
    });
    let builds_right = graph.pending(build.leaves).is_some();
    let (left, right) = if builds_right {
        (probe, build)
    } else {
        (build, probe)
    };
    let inputs = vec![
        assemble(graph, left, columns),
        assemble(graph, right, columns),
    ];
    let (left, right) = (left.leaves, right.leaves);
    let (join, above) = match graph.pending(right) {
        Some(attachment) => {
            let join = Join {
                builds_right,
                ..attachment.join.clone()
            };
            let above = graph.conditions.iter().filter(|c| c.spans(left, right));
            (
                join,
                above.map(|condition| condition.expr.clone()).collect(),
            )
        }
        None => (inner_join(graph, left, right, columns), Vec::new()),
    };
    let joined = Node {
        op: Op::Join(join),
        inputs,
        estimate,
    };
    Node {
        estimate,
        ..joined.filter(above)
    }
}

fn inner_join(graph: &Graph, left: Leaves, right: Leaves, columns: &Columns) -> Join {
    let mut join = Join::new(JoinType::Inner);
    for class in &graph.classes {
        let (ours, theirs) = (unequated(class, left), unequated(class, right));
        let (Some(first), Some(second)) = (ours.first(), theirs.first()) else {
            continue;
        };
        let pairs = ours.iter().map(|member| [member, second]);
        let pairs = pairs.chain(theirs[1..].iter().map(|member| [first, member]));
        join.keys
            .extend(pairs.map(|pair| pair.map(|member| columns.expr(member.column))));
    }
    let mut null_safe = Vec::new();
    for condition in graph.conditions.iter().filter(|c| c.spans(left, right)) {
        let is_reversed = condition.is_key(right, left);
        match &condition.expr {
            Expr::BinaryExpr(BinaryExpr {
                left: a,
                op,
                right: b,
            }) if is_reversed || condition.is_key(left, right) => {
                let key = if is_reversed { [b, a] } else { [a, b] };
                let key = key.map(|operand| Expr::clone(operand));
                match op {
                    Operator::Eq => join.keys.push(key),
                    _ => null_safe.push((key, condition.expr.clone())),
                }
            }
            other => join.filter.push(other.clone()),
        }
    }
    // One flag says for all of a join's keys whether NULL matches NULL.
    let (keys, conditions): (Vec<_>, Vec<_>) = null_safe.into_iter().unzip();
    if join.keys.is_empty() && !keys.is_empty() {
        (join.keys, join.nulls_are_equal) = (keys, true);
    } else {
        join.filter.extend(conditions);
    }
    join
}

/// The members that a join has to compare. Those of several leaves are equal already.
fn unequated(class: &Class, leaves: Leaves) -> Vec<&Member> {
    let present = class
        .members
        .iter()
        .filter(|member| member.leaf & leaves != 0);
    let are_equal = (class.equal & leaves).count_ones() > 1;
    present
        .take(if are_equal { 1 } else { usize::MAX })
        .collect()
}
