//! Marks a scan of which each worker reads only its share. Without it, each reads the whole.

use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;

use crate::Plan;
use crate::distribute::Tables;
use crate::operator::{Batches, Operator};

#[derive(Debug)]
pub(crate) struct Share {
    tables: Arc<dyn Tables>,
    /// Made only when the plan is sent, as the scan is replaced for each filter that it gets.
    shares: OnceLock<Vec<Plan>>,
}

impl Share {
    pub fn new(tables: &Arc<dyn Tables>) -> Self {
        let (tables, shares) = (Arc::clone(tables), OnceLock::new());
        Self { tables, shares }
    }

    /// What a task runs in place of `node`, if that is one of these.
    pub fn for_task(node: &Plan, task: usize) -> Result<Option<Plan>> {
        let Some(share) = Self::of(node) else {
            return Ok(None);
        };
        if share.shares.get().is_none() {
            let shares = share.tables.split(node.children()[0])?;
            share.shares.get_or_init(|| shares);
        }
        match share.shares.get().and_then(|shares| shares.get(task)) {
            Some(share) => Ok(Some(Arc::clone(share))),
            None => internal_err!("A scan has no share for task {task}"),
        }
    }
}

/// A copy is for another scan.
impl Clone for Share {
    fn clone(&self) -> Self {
        Self::new(&self.tables)
    }
}

impl Operator for Share {
    const NAME: &str = "ShareExec";

    fn execute(&self, _: &[Plan], _: usize, _: Arc<TaskContext>) -> Result<Batches> {
        internal_err!("Only a worker reads a share of a scan")
    }
}
