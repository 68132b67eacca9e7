//! Splits a scan among workers.
//!
//! All of a table's files are assigned, and a share is what the query's filters leave of one
//! worker's. So a worker is asked for the same files by every query, and caches only those.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::UInt32Array;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use sandbar_common::{bail, error};
use serde::{Deserialize, Serialize};

use super::exec::DeltaScanExec;
use super::plan::ScanPlan;
use super::value_cuts::ValueCut;
use crate::delta::files::{Assignment, Cut, Placement, Totals};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Share {
    /// By position: the files of which other workers read a part.
    pub(super) cuts: BTreeMap<u32, Cut>,
    /// Those of them that are cut at values.
    pub(super) by_value: BTreeMap<u32, ValueCut>,
    /// On a worker, which has only its own files: their positions among the coordinator's.
    pub(super) numbers: Option<Vec<u32>>,
}

/// The size of the files that a scan reads. `None` unless it is a scan that a worker could run.
pub fn scanned_bytes(plan: &dyn ExecutionPlan) -> Option<u64> {
    shareable_totals(plan).map(|totals| totals.bytes)
}

/// Likewise the rows of those files, before any filter.
pub fn scanned_rows(plan: &dyn ExecutionPlan) -> Option<u64> {
    shareable_totals(plan).map(|totals| totals.rows)
}

fn shareable_totals(plan: &dyn ExecutionPlan) -> Option<Totals> {
    let plan = &plan.downcast_ref::<DeltaScanExec>()?.plan;
    plan.table.storage.address().map(|_| plan.totals)
}

/// A scan for each of `workers`. Together they give the rows and the metrics of `plan`.
pub fn split_scan(
    plan: &dyn ExecutionPlan,
    workers: &[String],
    partitions: usize,
) -> Result<Vec<Arc<dyn ExecutionPlan>>> {
    let scan = DeltaScanExec::of(plan)?;
    let shares = match workers {
        [_] => vec![ScanPlan::clone(&scan.plan)],
        _ => scan.plan.split(workers)?,
    };
    let scans = shares
        .into_iter()
        .map(|share| -> Result<Arc<dyn ExecutionPlan>> {
            let share = DeltaScanExec::with_partitions(share, scan.hints.clone(), partitions)?;
            Ok(Arc::new(share))
        });
    scans.collect()
}

/// The scan with one more filter, which reads only its output columns.
pub fn with_filter(
    plan: &dyn ExecutionPlan,
    filter: PhysicalExprRef,
) -> Result<Arc<dyn ExecutionPlan>> {
    let scan = DeltaScanExec::of(plan)?;
    let mut narrowed = ScanPlan::clone(&scan.plan);
    narrowed.add_filters(&[filter])?;
    let scan = DeltaScanExec::with_partitions(narrowed, scan.hints.clone(), scan.partitions())?;
    Ok(Arc::new(scan))
}

impl DeltaScanExec {
    pub(super) fn of(plan: &dyn ExecutionPlan) -> Result<&Self> {
        let other = || error!(Internal, "{} is not a scan", plan.name()).into();
        plan.downcast_ref::<Self>().ok_or_else(other)
    }
}

impl ScanPlan {
    pub(super) fn assignment(&self, workers: &[String]) -> Result<Arc<Assignment>> {
        if workers.is_empty() || self.share.is_some() {
            bail!(Internal, "Only a whole scan can be split, among workers");
        }
        let location = self.table.storage.root();
        Ok(self.files.assignment(location.as_str(), workers))
    }

    fn split(&self, workers: &[String]) -> Result<Vec<Self>> {
        let assignment = self.assignment(workers)?;
        let by_value = self.value_cuts(&assignment)?;
        let mut parts = vec![(Vec::<u32>::new(), Share::default()); workers.len()];
        for &position in self.selected.values() {
            match assignment.of(position) {
                Placement::Whole(worker) => parts[*worker].0.push(position),
                Placement::Cut(cuts) => {
                    for (worker, cut) in cuts {
                        let (selected, share) = &mut parts[*worker];
                        selected.push(position);
                        share.cuts.insert(position, cut.clone());
                        (share.by_value)
                            .extend(by_value.get(&position).map(|it| (position, it.clone())));
                    }
                }
            }
        }
        // The first share reports all the files that planning ruled out.
        let mut skipped = self.skipped;
        let shares = parts.into_iter().map(|(selected, share)| {
            let mut plan = Self {
                selected: selected.into(),
                skipped: std::mem::take(&mut skipped),
                share: Some(share),
                ..self.clone()
            };
            plan.totals = plan.totals_of(&plan.selected);
            plan
        });
        Ok(shares.collect())
    }

    pub(super) fn cut_of(&self, position: u32) -> Option<&Cut> {
        self.share.as_ref()?.cuts.get(&position)
    }

    pub(super) fn value_cut_of(&self, position: u32) -> Option<&ValueCut> {
        self.share.as_ref()?.by_value.get(&position)
    }

    /// What row ids call the file at `position`.
    pub(super) fn number_of(&self, position: u32) -> u32 {
        let numbers = self.share.as_ref().and_then(|it| it.numbers.as_ref());
        numbers.map_or(position, |numbers| numbers[position as usize])
    }

    /// Of a file that is cut, only our part counts. `positions` ascend.
    pub(super) fn totals_of(&self, positions: &UInt32Array) -> Totals {
        let positions = positions.values();
        let mut totals = Totals::of(positions.iter().map(|at| self.file(*at)));
        let cuts = self.share.iter().flat_map(|share| &share.cuts);
        for (position, cut) in cuts.filter(|(at, _)| positions.binary_search(at).is_ok()) {
            let whole = Totals::of([self.file(*position)]);
            let without_others = |sum: u64, all: u64| sum.saturating_sub(all - cut.part_of(all));
            totals.files -= usize::from(!cut.is_first());
            totals.bytes = without_others(totals.bytes, whole.bytes);
            totals.rows = without_others(totals.rows, whole.rows);
            totals.rows_are_exact = false;
        }
        totals
    }
}
