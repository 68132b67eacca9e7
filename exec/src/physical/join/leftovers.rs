//! The build rows that a join returns after probing: those that matched, or those that did not.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use datafusion::common::{JoinType, Result};

use super::build::BuildSide;
use super::spec::{JoinSpec, Source};
use crate::physical::arrays::batch_of;

/// How far the partitions of the probe side have come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Probing {
    started: usize,
    finished: usize,
    /// A partition was dropped halfway, by a limit or an error, so the marks will never be complete.
    is_abandoned: bool,
}

/// One partition's part in [`Probing`].
pub(super) struct Prober {
    pub(super) build: Arc<BuildSide>,
    is_finished: bool,
}

impl Prober {
    pub(super) fn start(build: Arc<BuildSide>) -> Self {
        build.probing.send_modify(|probing| probing.started += 1);
        let is_finished = false;
        Self { build, is_finished }
    }

    /// Whether this partition is to share in the leftovers. It waits only for partitions that are
    /// running, since one that is not may be waiting for it to end.
    pub(super) async fn finish(&mut self, partitions: usize) -> bool {
        self.is_finished = true;
        self.build
            .probing
            .send_modify(|probing| probing.finished += 1);
        let mut changes = self.build.probing.subscribe();
        let settled = changes.wait_for(|now| {
            now.started < partitions || now.finished == partitions || now.is_abandoned
        });
        settled.await.is_ok_and(|now| now.finished == partitions)
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        if !self.is_finished {
            self.build
                .probing
                .send_modify(|probing| probing.is_abandoned = true);
        }
    }
}

/// The leftovers among the next `limit` build rows that no other partition has taken.
pub(super) fn next_leftovers(
    build: &BuildSide,
    spec: &JoinSpec,
    limit: usize,
) -> Result<Option<RecordBatch>> {
    let start = build.next_leftover.fetch_add(limit, Relaxed);
    if start >= build.rows {
        return Ok(None);
    }
    let range = start..build.rows.min(start + limit);
    let is_matched = |row: usize| build.matched[row].load(Relaxed);
    let is_wanted = |row: &usize| match spec.join_type {
        JoinType::LeftMark => true,
        JoinType::LeftSemi => is_matched(*row),
        _ => !is_matched(*row),
    };
    let rows = UInt32Array::from_iter_values(
        range
            .clone()
            .filter(is_wanted)
            .map(|row| row as u32)
            .collect::<Vec<_>>(),
    );
    let columns = spec.output.sources.iter().zip(spec.output.schema.fields());
    let columns = columns.map(|(source, field)| -> Result<ArrayRef> {
        Ok(match source {
            Source::Build(at) => take(&build.columns[*at], &rows, None)?,
            Source::Probe(_) => new_null_array(field.data_type(), rows.len()),
            Source::Mark => Arc::new(BooleanArray::from(
                range.clone().map(is_matched).collect::<Vec<_>>(),
            )),
        })
    });
    batch_of(
        &spec.output.schema,
        columns.collect::<Result<_>>()?,
        rows.len(),
    )
    .map(Some)
}
