//! The estimates that a cluster needs, carried over to the physical plan by the names of the keys.

use arrow::datatypes::FieldRef;
use datafusion::common::JoinType;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::columns::{Columns, Id};
use super::tree::{Aggregate, Join, Node, Op, Query};

/// After the runtime filters of the joins above.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JoinRows {
    pub build: f64,
    pub probe: f64,
    /// The probe rows that have a key of the build side.
    pub matched: f64,
}

/// Those of one statement. A wrong or missing one costs only speed.
#[derive(Debug, Default)]
pub struct Sizes {
    joins: Mutex<HashMap<Vec<String>, JoinRows>>,
    groups: Mutex<HashMap<Vec<String>, f64>>,
}

/// A key, and the share of the rows that a runtime filter on it keeps.
type Thinning = (Id, f64);

fn names<'a>(keys: impl IntoIterator<Item = &'a PhysicalExprRef>) -> Vec<String> {
    let columns = keys.into_iter().flat_map(collect_columns);
    columns.map(|column| column.name().to_owned()).collect()
}

impl Sizes {
    /// Takes the first key of each side.
    pub(crate) fn join(
        &self,
        build: &PhysicalExprRef,
        probe: &PhysicalExprRef,
    ) -> Option<JoinRows> {
        self.joins.lock().get(&names([build, probe])).copied()
    }

    /// The most that an aggregate with these keys is likely to have, however many rows it reads.
    pub(crate) fn groups(&self, keys: &[FieldRef]) -> Option<f64> {
        let names = Vec::from_iter(keys.iter().map(|key| key.name().clone()));
        self.groups.lock().get(&names).copied()
    }

    pub(super) fn note(&self, query: &Query) {
        for root in &query.roots {
            self.note_node(&root.node, &[], &query.columns);
        }
    }

    fn note_node(&self, node: &Node, filters: &[Thinning], columns: &Columns) {
        if let Op::Join(join) = &node.op {
            return self.note_join(node, join, filters, columns);
        } else if let Op::Aggregate(Aggregate { keys, .. }) = &node.op
            && !node.any(&|it| is_unsampled_scan(it, columns))
        {
            let names = keys.iter().map(|id| columns.name(*id).to_owned()).collect();
            let groups = columns.groups(keys, f64::INFINITY);
            self.groups.lock().insert(names, groups);
        }
        for input in &node.inputs {
            self.note_node(input, filters, columns);
        }
    }

    fn note_join(&self, node: &Node, join: &Join, above: &[Thinning], columns: &Columns) {
        let build = usize::from(join.builds_right || join.is_null_aware);
        let (probe, mut filters) = (1 - build, above.to_vec());
        let ids = |[left, right]: &[Expr; 2]| Some([columns.id(left)?, columns.id(right)?]);
        let keys = Vec::from_iter(join.keys.iter().filter_map(ids));
        if matches!(join.kind, JoinType::Inner | JoinType::LeftSemi) {
            for (id, share) in above {
                let equal = keys.iter().filter(|pair| pair.contains(id)).flatten();
                filters.extend(
                    equal
                        .filter(|other| *other != id)
                        .map(|other| (*other, *share)),
                );
            }
        }
        let [build_rows, probe_rows] = [build, probe].map(|at| thinned(&node.inputs[at], &filters));
        self.note_node(&node.inputs[build], &filters, columns);
        let drops_unmatched = match join.kind {
            JoinType::Inner | JoinType::LeftSemi => true,
            JoinType::Full => false,
            _ => probe == 1,
        };
        let mut share = 1.0_f64;
        for pair in keys.iter().filter(|_| drops_unmatched) {
            let [built, probed] = [build, probe].map(|side| columns[pair[side]].facts.distinct);
            let kept = (built.min(build_rows) / probed.min(probe_rows)).min(1.0);
            filters.push((pair[probe], kept));
            share = share.min(kept);
        }
        self.note_node(&node.inputs[probe], &filters, columns);
        if let Some(first) = keys.first() {
            let rows = JoinRows {
                build: build_rows,
                probe: probe_rows,
                matched: probe_rows * share,
            };
            let names = [build, probe].map(|side| columns.name(first[side]).to_owned());
            self.joins.lock().insert(names.into(), rows);
        }
    }
}

fn is_unsampled_scan(node: &Node, columns: &Columns) -> bool {
    let Op::Scan(scan) = &node.op else {
        return false;
    };
    let mut origins = (scan.columns.iter()).flat_map(|(id, _)| &columns[*id].facts.origin);
    origins.all(|(estimate, _)| estimate.sample.is_none())
}

/// Filters on one table tend to keep the same rows, so only the tightest counts.
fn thinned(node: &Node, filters: &[Thinning]) -> f64 {
    let outputs = node.outputs();
    let applied = filters.iter().filter(|(id, _)| outputs.contains(id));
    let share = applied.map(|(_, share)| *share).fold(1.0, f64::min);
    (node.estimate().rows * share).max(1.0)
}
