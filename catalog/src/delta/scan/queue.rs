//! The work that the partitions of one execution share.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::UInt32Array;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use futures::FutureExt;
use parking_lot::Mutex;
use sandbar_columnar::{Predicate, RuntimeFilters};
use sandbar_common::error;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::file::{ColumnBlocks, OpenFile, RowGroup};
use super::metrics::{ScanMetrics, Skipped};
use super::plan::ScanPlan;

/// The blocks in a slice of a cached row group.
const SLICE_BLOCKS: usize = 8;
/// Runtime filters prune this many files at a time, since they may tighten as the query runs.
const PRUNING_WINDOW: usize = 256;
/// The most files that are being opened, or row groups that are waiting, at one time.
const MAX_LOOKAHEAD: usize = 32;

pub(super) struct Work {
    pub(super) row_group: RowGroup,
    pub(super) columns: Vec<ColumnBlocks>,
    /// The blocks to scan, if every column is at hand.
    pub(super) slice: Option<Range<usize>>,
}

pub(super) enum Next {
    Work(Work),
    /// Files are being opened; [`WorkQueue::changed`] tells when one is.
    NotYet,
    Done,
}

pub(super) struct WorkQueue {
    pub(super) plan: Arc<ScanPlan>,
    pub(super) metrics: Arc<ScanMetrics>,
    pub(super) changed: Notify,
    hints: Arc<[PhysicalExprRef]>,
    filters: RuntimeFilters,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many of the plan's files have been moved to `window`.
    files_taken: usize,
    window: VecDeque<u32>,
    /// The predicate that `window` was last pruned by.
    pruned_by: Option<Arc<Predicate>>,
    opened: usize,
    opening: usize,
    ready: VecDeque<Result<Work>>,
    tasks: JoinSet<()>,
}

impl std::fmt::Debug for WorkQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WorkQueue")
    }
}

impl WorkQueue {
    pub(super) fn new(
        plan: &Arc<ScanPlan>,
        hints: &[PhysicalExprRef],
        metrics: &Arc<ScanMetrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            plan: Arc::clone(plan),
            metrics: Arc::clone(metrics),
            changed: Notify::new(),
            hints: hints.into(),
            filters: RuntimeFilters::new(&plan.filters, hints, &plan.schema),
            state: Mutex::default(),
        })
    }

    pub(super) fn predicate_for(&self, file: &OpenFile) -> Result<Arc<Predicate>> {
        file.own_filters.as_ref().unwrap_or(&self.filters).current()
    }

    pub(super) fn next(self: &Arc<Self>) -> Result<Next> {
        loop {
            let mut state = self.state.lock();
            // Looking further ahead the more files have been needed keeps a `LIMIT` cheap.
            let lookahead = match self.plan.limit {
                Some(_) => MAX_LOOKAHEAD.min(state.opened.saturating_sub(state.opening).max(1)),
                None => MAX_LOOKAHEAD,
            };
            if state.opening + state.ready.len() < lookahead
                && let Some(file) = self.next_file(&mut state)?
            {
                state.opened += 1;
                state.opening += 1;
                drop(state);
                self.open(file);
                continue;
            }
            return Ok(match state.ready.pop_front() {
                Some(work) => Next::Work(work?),
                None if state.opening > 0 => Next::NotYet,
                None => Next::Done,
            });
        }
    }

    fn next_file(&self, state: &mut State) -> Result<Option<u32>> {
        let selected = self.plan.selected.values();
        loop {
            if state.window.is_empty() {
                let end = selected.len().min(state.files_taken + PRUNING_WINDOW);
                state.window.extend(&selected[state.files_taken..end]);
                (state.files_taken, state.pruned_by) = (end, None);
            }
            if state.window.is_empty() || !self.filters.has_hints() {
                return Ok(state.window.pop_front());
            }
            let predicate = self.filters.current()?;
            if !state
                .pruned_by
                .as_ref()
                .is_some_and(|last| Arc::ptr_eq(last, &predicate))
            {
                state.window = self.prune(&predicate, &state.window)?;
                state.pruned_by = Some(predicate);
            }
            if let Some(file) = state.window.pop_front() {
                return Ok(Some(file));
            }
        }
    }

    fn prune(&self, predicate: &Predicate, window: &VecDeque<u32>) -> Result<VecDeque<u32>> {
        let candidates = UInt32Array::from_iter_values(window.iter().copied());
        let kept = self.plan.prune(predicate, &candidates)?;
        let (kept, _) = self.plan.settle(&predicate.hints(), kept)?;
        let [before, after] = [&candidates, &kept].map(|files| self.plan.totals_of(files));
        let mut skipped = Skipped::default();
        skipped.add_difference(before, after);
        self.metrics.skip_files(skipped);
        Ok(kept.values().iter().copied().collect())
    }

    /// A file that needs I/O is opened in a task, which goes on however slowly our rows are read.
    fn open(self: &Arc<Self>, file: u32) {
        let (plan, metrics) = (Arc::clone(&self.plan), Arc::clone(&self.metrics));
        let hints = Arc::clone(&self.hints);
        let open = move || {
            OpenFile::open(
                Arc::clone(&plan),
                Arc::clone(&metrics),
                Arc::clone(&hints),
                file,
            )
        };
        if OpenFile::is_cached(&self.plan, file)
            && let Some(opened) = open().now_or_never()
        {
            return self.finish_opening(|| self.split(&opened?));
        }
        let queue = Arc::downgrade(self);
        let mut state = self.state.lock();
        while state.tasks.try_join_next().is_some() {}
        state.tasks.spawn(async move {
            let opened = AssertUnwindSafe(open()).catch_unwind().await;
            if let Some(queue) = queue.upgrade() {
                let opened = || opened.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                queue.finish_opening(|| queue.split(&opened()?));
            }
        });
    }

    /// Other partitions wait for this, so even a panic has to reach the queue.
    fn finish_opening(&self, split: impl FnOnce() -> Result<Vec<Work>>) {
        let work = std::panic::catch_unwind(AssertUnwindSafe(split)).unwrap_or_else(|_| {
            let location = self.plan.table.storage.root();
            Err(error!(
                BadData,
                "The footer of a data file of the table at {location} cannot be decoded"
            )
            .into())
        });
        let mut state = self.state.lock();
        state.opening -= 1;
        match work {
            Ok(work) => state.ready.extend(work.into_iter().map(Ok)),
            Err(error) => state.ready.push_front(Err(error)),
        }
        drop(state);
        self.changed.notify_waiters();
    }

    fn split(&self, file: &Arc<OpenFile>) -> Result<Vec<Work>> {
        let mut work = Vec::new();
        for row_group in file.row_groups(&*self.predicate_for(file)?) {
            let columns = row_group.columns_at_hand();
            let part = |slice| Work {
                row_group: row_group.clone(),
                columns: columns.clone(),
                slice,
            };
            if columns
                .iter()
                .any(|column| matches!(column, ColumnBlocks::Decoded(_)))
            {
                work.push(part(None));
            } else {
                let end = row_group.blocks();
                let starts = (0..end).step_by(SLICE_BLOCKS);
                work.extend(starts.map(|start| part(Some(start..end.min(start + SLICE_BLOCKS)))));
            }
        }
        Ok(work)
    }
}
