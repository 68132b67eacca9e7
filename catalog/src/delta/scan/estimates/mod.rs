//! What the optimizer is told of a scan, when a query has joins to order.
//!
//! Row counts and bounds come from the log. Selectivities and distinct counts come from a
//! [`sample`] of a few blocks, which is [`read`] once and kept in a [`memo`] of its own, so that
//! plans are the same on a first query, a repeat, and with the column cache off.

mod memo;
mod read;
mod sample;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;
use sandbar_columnar::{ColumnEstimate, ColumnSummary, Predicate, Sample, ScanEstimate};

use super::DeltaProvider;
use super::plan::{ScanPlan, Source};
pub use memo::{SAMPLE_BYTES, forget_samples};
use sample::BlockSample;

/// `None` unless the table is a Delta table that may be planned by its statistics. Errors are left
/// for the scan itself to report.
pub async fn estimate_scan(
    table: &dyn TableProvider,
    session: &dyn Session,
    columns: &[usize],
    filters: &[Expr],
) -> Option<ScanEstimate> {
    let provider = table.downcast_ref::<DeltaProvider>()?;
    let plan = provider
        .plan(session, columns.to_vec(), filters, None)
        .await;
    let plan = Arc::new(plan.ok()?);
    if !plan.table.options.use_statistics_for_planning {
        return None;
    }
    let summaries = plan.summaries().ok()?;
    let mut sample = read::read(&plan).await;
    let scanned_rows = plan.totals.rows as f64;

    let (mut share, mut kept) = (1.0, vec![None; plan.sources.len()]);
    for (used, filters) in by_columns(&plan.filters) {
        let sampled = sample
            .as_mut()
            .and_then(|sample| sample.filter(&plan, &used, &filters));
        let own = sampled.unwrap_or_else(|| {
            let predicate = Predicate::new(&filters, &plan.schema);
            let guess = predicate.selectivity(plan.totals.rows as usize, &summaries);
            share *= guess;
            guess
        });
        if let [column] = used[..] {
            kept[column] = Some(own);
        }
    }
    share *= sample.as_ref().map_or(1.0, BlockSample::passing_share);

    let columns =
        (0..columns.len()).map(|at| column(&plan, at, &summaries[at], sample.as_ref(), kept[at]));
    Some(ScanEstimate {
        table_rows: (plan.files.totals().rows as f64).max(1.0),
        scanned_rows: scanned_rows.max(1.0),
        rows: (scanned_rows * share).max(1.0),
        columns: columns.collect(),
        sample: sample.map(|sample| Arc::new(sample) as _),
    })
}

/// The two ends of a range are no independent tests.
fn by_columns(filters: &[PhysicalExprRef]) -> BTreeMap<Vec<usize>, Vec<PhysicalExprRef>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for filter in filters {
        let used = collect_columns(filter)
            .into_iter()
            .map(|column| column.index());
        groups
            .entry(used.sorted().collect())
            .or_default()
            .push(Arc::clone(filter));
    }
    groups
}

/// `kept` is the share that the column's own filters keep, if it has any.
fn column(
    plan: &ScanPlan,
    at: usize,
    summary: &ColumnSummary,
    sample: Option<&BlockSample>,
    kept: Option<f64>,
) -> ColumnEstimate {
    let bounds = summary.integer_bounds();
    let range = bounds.map(|(min, max)| (min as f64, max as f64));
    let most = match plan.sources[at] {
        Source::PerFile(_) => plan.totals.files as f64,
        _ => plan.totals.rows as f64,
    };
    let most = range.map_or(most, |(min, max)| most.min(max - min + 1.0));
    let sampled = sample.and_then(|sample| sample.distinct(&[at]));
    let null_share = sample
        .filter(|_| kept.is_none())
        .map(|sample| sample.null_share(at));
    let fits = |bound: i128| i32::try_from(bound).is_ok();
    ColumnEstimate {
        distinct: sampled.map_or(most, |distinct| distinct.min(most)).max(1.0),
        kept: kept.unwrap_or(1.0).max(f64::EPSILON),
        null_share: null_share.unwrap_or(0.0),
        range,
        fits_32_bits: summary.is_complete
            && bounds.is_some_and(|(min, max)| fits(min) && fits(max)),
    }
}
