//! Where a table's files are sorted by a join's key, their bounds tell which workers have a value.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion_distributed::NetworkBoundaryExt;

use super::Bounds;
use super::operators::{Owners, Share, Way};
use super::place::{Placer, Spread};
use crate::Plan;
use crate::operator::Operator;
use crate::physical::runtime_filters::routes;
use crate::physical::{JoinSpec, NullKeys};

/// Sorting rows by their keys' owners must save at least the rest of a broadcast.
const MAX_SHARE_OF_WORKERS: f64 = 0.8;

pub(super) struct OwnedKey {
    /// Among the join's keys.
    position: usize,
    owners: Arc<Owners>,
    /// The workers that have a value, on average.
    pub copies: f64,
}

impl Placer<'_> {
    /// The one of a join's keys whose values on the `probe` side are on the fewest workers.
    pub fn owned_key(
        &self,
        join: &JoinSpec,
        probe: &Spread,
        kind: Bounds,
    ) -> Result<Option<OwnedKey>> {
        if join.null_keys != NullKeys::Unequal {
            return Ok(None);
        }
        let mut best = None;
        let mut most = self.layout.workers as f64 * MAX_SHARE_OF_WORKERS;
        for (position, (_, key)) in join.on.iter().enumerate() {
            if let Some(column) = key.downcast_ref().map(Column::index)
                && let Some((scan, column)) = shared_scan(&probe.plan, column)
                && let Some(bounds) = self.layout.tables.bounds(scan, column, kind)?
                && bounds.copies <= most
            {
                most = bounds.copies;
                best = Some(OwnedKey {
                    position,
                    owners: Arc::new(Owners::new(&bounds.by_worker)),
                    copies: bounds.copies,
                });
            }
        }
        Ok(best)
    }

    /// `keys` are all of one side's, and `way` is [`Way::EveryOwner`] or [`Way::OneOwner`].
    pub fn send_to_owners(
        &mut self,
        rows: Spread,
        keys: &[PhysicalExprRef],
        owned: &OwnedKey,
        way: fn(Arc<Owners>) -> Way,
    ) -> Result<Spread> {
        let key = &keys[owned.position..=owned.position];
        self.send(rows, key, way(Arc::clone(&owned.owners)))
    }
}

/// The scan from whose shares a column comes without leaving its worker, and its position there.
fn shared_scan(node: &Plan, column: usize) -> Option<(&Plan, usize)> {
    let children = node.children();
    // With a second route, a broadcast's filters would thin another input too.
    match routes(node, column)[..] {
        _ if node.is_network_boundary() => None,
        [(_, column)] if Share::of(node).is_some() => Some((children[0], column)),
        [(child, column)] if child + 1 == children.len() => shared_scan(children[child], column),
        _ => None,
    }
}
