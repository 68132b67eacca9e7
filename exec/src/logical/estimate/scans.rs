//! Asks each table about its scan, and about the columns that decide the plan.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use futures::future::join_all;
use itertools::Itertools;

use super::Facts;
use crate::logical::Host;
use crate::logical::columns::{ColumnSet, Columns, Id};
use crate::logical::tree::{Node, Op, Query, Scan};

/// The size of a table that does not tell.
const UNKNOWN_ROWS: f64 = 1000.0;

pub(in crate::logical) async fn estimate_scans(query: &mut Query, host: &dyn Host) {
    let (mut scans, mut decisive) = (Vec::new(), ColumnSet::new());
    for root in &mut query.roots {
        collect(&mut root.node, &query.columns, &mut scans, &mut decisive);
    }
    // The scans of one table take turns, so that the later ones find its sample read.
    let by_table = scans
        .into_iter()
        .into_group_map_by(|scan| scan.table.table_name.clone());
    let mut tables = Vec::new();
    for scans in by_table.into_values() {
        tables.push(estimate_table(scans, &decisive, host));
    }
    for (id, facts) in join_all(tables).await.into_iter().flatten() {
        query.columns[id].facts = facts;
    }
}

fn collect<'a>(
    node: &'a mut Node,
    columns: &Columns,
    scans: &mut Vec<&'a mut Scan>,
    decisive: &mut ColumnSet,
) {
    let more = match &node.op {
        Op::Join(join) => columns.used_by(join.exprs()),
        Op::Filter(conditions) => columns.used_by(conditions),
        Op::Aggregate(aggregate) => {
            // Their bounds tell whether a sum can overflow.
            let mut arguments = columns.used_by(node.exprs());
            arguments.retain(|id| *columns.type_of(*id) == DataType::Int64);
            arguments.extend(&aggregate.keys);
            arguments
        }
        Op::Compute(definitions) => {
            let wanted = definitions.iter().filter(|(id, _)| decisive.contains(id));
            columns.used_by(wanted.map(|(_, expr)| expr))
        }
        Op::Union(outputs) => {
            let wanted = outputs.iter().filter(|(id, _)| decisive.contains(id));
            wanted.flat_map(|(_, sources)| sources).copied().collect()
        }
        _ => ColumnSet::new(),
    };
    decisive.extend(more);
    if let Op::Scan(scan) = &mut node.op {
        scans.push(scan);
    }
    for input in &mut node.inputs {
        collect(input, columns, scans, decisive);
    }
}

async fn estimate_table(
    scans: Vec<&mut Scan>,
    decisive: &ColumnSet,
    host: &dyn Host,
) -> Vec<(Id, Facts)> {
    let mut facts = Vec::new();
    for scan in scans {
        let (ids, positions): (Vec<_>, Vec<_>) = scan
            .columns
            .iter()
            .copied()
            .filter(|(id, _)| decisive.contains(id))
            .unzip();
        let filters = unnormalize_cols(scan.table.filters.clone());
        let table = source_as_provider(&scan.table.source).ok();
        let estimate = match &table {
            Some(table) => host.estimate(table.as_ref(), &positions, &filters).await,
            None => None,
        };
        (scan.scanned_rows, scan.rows) = match &estimate {
            Some(estimate) => (estimate.scanned_rows, estimate.rows),
            None => {
                let stated =
                    table.and_then(|table| table.statistics()?.num_rows.get_value().copied());
                let rows = stated.map_or(UNKNOWN_ROWS, |rows| rows as f64);
                (rows, rows / (1 + filters.len()) as f64)
            }
        };
        if let Some(fetch) = scan.table.fetch {
            scan.rows = scan.rows.min(fetch as f64);
        }
        for (id, _) in &scan.columns {
            facts.push((*id, Facts::of_unknown(scan.rows)));
        }
        if let Some(estimate) = estimate.map(Arc::new) {
            for (position, id) in ids.into_iter().enumerate() {
                facts.push((id, Facts::of_scanned(&estimate, position)));
            }
        }
    }
    facts
}
