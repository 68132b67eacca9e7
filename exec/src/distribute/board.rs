//! What the stages of one query hand to each other on one worker.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::shared::KeptRows;

/// Each task's session has it as an extension.
#[derive(Default)]
pub struct Board {
    filters: Mutex<HashMap<u64, PhysicalExprRef>>,
    /// By the id of their operator, and their partition.
    rows: Mutex<HashMap<(usize, usize), Arc<KeptRows>>>,
}

impl Board {
    pub(crate) fn of(context: &TaskContext) -> Result<Arc<Self>> {
        let board = context.session_config().get_extension();
        board.ok_or_else(|| internal_datafusion_err!("A task has no board"))
    }

    /// Makes all the decoded copies of a runtime filter one again.
    pub(crate) fn link(&self, id: u64, copy: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let columns = copy.children().into_iter().cloned().collect();
        let first = Arc::clone(self.filters.lock().entry(id).or_insert(copy));
        first.with_new_children(columns)
    }

    pub(crate) fn keep(&self, id: usize, partition: usize, rows: KeptRows) {
        self.rows.lock().insert((id, partition), Arc::new(rows));
    }

    pub(crate) fn kept(&self, id: usize, partition: usize) -> Result<Arc<KeptRows>> {
        let rows = self.rows.lock().get(&(id, partition)).cloned();
        rows.ok_or_else(|| internal_datafusion_err!("Rows were read before they were kept"))
    }
}
