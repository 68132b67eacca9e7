//! How much of a subplan's cost a runtime filter on one of its columns could save.

use datafusion::common::JoinType;

use crate::logical::columns::{Columns, Id};
use crate::logical::tree::{Join, Node, Op};

/// What the planned `node` would still cost if a filter on `id` let no row pass.
pub(in crate::logical) fn floor(node: &Node, id: Id, columns: &Columns) -> f64 {
    let estimate = node.estimate();
    let of_input = |input: usize, id: Id| floor(&node.inputs[input], id, columns);
    let left = match &node.op {
        _ if !columns[id].facts.reaches_scan => estimate.cost,
        Op::Scan(_) => estimate.floor,
        Op::Compute(definitions) => {
            let value = definitions.iter().find(|(own, _)| *own == id);
            let source = value.and_then(|(_, expr)| columns.used_by([expr]).pop_first());
            of_input(0, source.unwrap_or(id))
        }
        Op::Union(outputs) => {
            let sources = outputs.iter().filter(|(own, _)| *own == id);
            let sources = sources.flat_map(|(_, sources)| sources.iter().enumerate());
            sources.map(|(input, id)| of_input(input, *id)).sum()
        }
        Op::Join(join) => {
            let side = usize::from(!node.inputs[0].outputs().contains(&id));
            let key = join
                .keys
                .iter()
                .find(|key| columns.id(&key[side]) == Some(id));
            let other = node.inputs[1 - side].estimate();
            let of_other = match key.and_then(|key| columns.id(&key[1 - side])) {
                Some(equal) => of_input(1 - side, equal),
                None if filters_from(join, side) => other.floor,
                None => other.cost,
            };
            of_input(side, id) + of_other
        }
        Op::Filter(_) | Op::Window(_) | Op::Aggregate(_) | Op::Sort(_, None) => of_input(0, id),
        _ => estimate.cost,
    };
    left.min(estimate.cost)
}

/// Whether the join builds on `side`, and filters its other input by that.
fn filters_from(join: &Join, side: usize) -> bool {
    let drops_unmatched = match join.kind {
        JoinType::Inner | JoinType::LeftSemi => true,
        JoinType::Full => false,
        _ => side == 0,
    };
    drops_unmatched && side == usize::from(join.builds_right) && !join.keys.is_empty()
}
