//! What a scan reports to `EXPLAIN ANALYZE` and to progress displays.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};
use serde::{Deserialize, Serialize};

use super::exec::DeltaScanExec;
use super::plan::ScanPlan;
use crate::delta::files::Totals;

/// Files that are never opened.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Skipped {
    files: usize,
    bytes: u64,
}

impl Skipped {
    pub(super) fn add_difference(&mut self, before: Totals, after: Totals) {
        self.files += before.files - after.files;
        self.bytes += before.bytes - after.bytes;
    }
}

#[derive(Debug)]
pub(super) struct ScanMetrics {
    pub(super) set: ExecutionPlanMetricsSet,
    pub(super) files_scanned: Count,
    pub(super) files_skipped: Count,
    pub(super) row_groups_skipped: Count,
    pub(super) page_rows_skipped: Count,
    /// Of skipped files and row groups.
    pub(super) bytes_skipped: Count,
    pub(super) bytes_read: Count,
    /// Of the columns that this scan put in the cache.
    pub(super) bytes_cached: Count,
    /// Each is one column of one row group.
    pub(super) cache_hits: Count,
    pub(super) cache_misses: Count,
    pub(super) rows_scanned: Count,
}

impl ScanMetrics {
    pub(super) fn new(plan: &ScanPlan) -> Self {
        let set = ExecutionPlanMetricsSet::new();
        let count = |name| {
            let builder = MetricBuilder::new(&set).with_type(MetricType::Summary);
            builder.global_counter(name)
        };
        let metrics = Self {
            files_scanned: count("files_scanned"),
            files_skipped: count("files_skipped"),
            row_groups_skipped: count("row_groups_skipped"),
            page_rows_skipped: count("page_rows_skipped"),
            bytes_skipped: count("bytes_skipped"),
            bytes_read: count("bytes_read"),
            bytes_cached: count("bytes_cached"),
            cache_hits: count("cache_hits"),
            cache_misses: count("cache_misses"),
            rows_scanned: count("rows_scanned"),
            set,
        };
        metrics.skip_files(plan.skipped);
        metrics
    }

    pub(super) fn skip_files(&self, Skipped { files, bytes }: Skipped) {
        self.files_skipped.add(files);
        self.bytes_skipped.add(bytes as usize);
    }
}

/// How far the scans of a plan have come.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScanProgress {
    pub rows_scanned: u64,
    /// The rows of the files that planning left. Fewer are scanned if more can be skipped.
    pub rows_total: u64,
}

impl ScanProgress {
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Self {
        // A scan that runs on workers is shown by a stand-in, which has the sums of their metrics.
        let rows_scanned = || plan.metrics()?.sum_by_name("rows_scanned");
        let own = plan.downcast_ref::<DeltaScanExec>().map(|scan| Self {
            rows_scanned: rows_scanned().map_or(0, |rows| rows.as_usize() as u64),
            rows_total: scan.plan.totals.rows,
        });
        let below = plan.children().into_iter().map(Self::of);
        below.fold(own.unwrap_or_default(), |sum, part| Self {
            rows_scanned: sum.rows_scanned + part.rows_scanned,
            rows_total: sum.rows_total.saturating_add(part.rows_total),
        })
    }
}
