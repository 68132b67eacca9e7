//! What the stages of one query hand to each other on one worker.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::physical::arrays::used_size;
use crate::shared::KeptRows;

/// No pool counts them, and they cannot spill.
const MAX_PARKED_BYTES: usize = 32 << 20;

/// Each task's session has it as an extension.
#[derive(Default)]
pub struct Board {
    filters: Mutex<HashMap<u64, PhysicalExprRef>>,
    /// By the id of their operator, and their partition.
    rows: Mutex<HashMap<(usize, usize), Arc<KeptRows>>>,
    parked: Mutex<Parked>,
}

/// Rows that a worker shuffles to itself, with their sizes. Only their tickets take that way.
#[derive(Default)]
struct Parked {
    rows: HashMap<u64, (RecordBatch, usize)>,
    bytes: usize,
    last_ticket: u64,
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

    /// Gives a ticket, which is never 0, and the rows' size. `None` if there is no room.
    pub(crate) fn park(&self, rows: &RecordBatch) -> Option<(u64, usize)> {
        let (size, parked) = (used_size(rows), &mut *self.parked.lock());
        (parked.bytes + size <= MAX_PARKED_BYTES).then(|| {
            parked.bytes += size;
            parked.last_ticket += 1;
            parked.rows.insert(parked.last_ticket, (rows.clone(), size));
            (parked.last_ticket, size)
        })
    }

    pub(crate) fn redeem(&self, ticket: u64) -> Result<RecordBatch> {
        let mut parked = self.parked.lock();
        let found = parked.rows.remove(&ticket);
        let (rows, size) = found.ok_or_else(|| internal_datafusion_err!("A ticket has no rows"))?;
        parked.bytes -= size;
        Ok(rows)
    }

    pub(crate) fn keep(&self, id: usize, partition: usize, rows: KeptRows) {
        self.rows.lock().insert((id, partition), Arc::new(rows));
    }

    pub(crate) fn kept(&self, id: usize, partition: usize) -> Result<Arc<KeptRows>> {
        let rows = self.rows.lock().get(&(id, partition)).cloned();
        rows.ok_or_else(|| internal_datafusion_err!("Rows were read before they were kept"))
    }
}
