//! The statements that are queued, running or recently ended, and the limits that hold them.
//!
//! Each has a [`Record`]. It waits its turn in [`admission`], draws on [`memory`] and [`spill`],
//! and at its end leaves a line in the [`audit`] log and its [`plan`] in the history.

mod admission;
mod audit;
mod info;
pub(crate) mod limits;
mod memory;
mod plan;
mod record;
mod registry;
mod spill;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use sandbar_common::{Error, Result, bail, error};

use crate::Engine;
pub(crate) use admission::Lane;
pub use info::{QueryInfo, QueryState, Stats};
pub(crate) use plan::shows_all_metrics;
pub use plan::{Metric, MetricUnit, PlanNode};
pub(crate) use record::{Record, Submission};
pub(crate) use registry::Registry;

/// The statements that one user may see.
pub struct Queries<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) user: &'a str,
}

impl Queries<'_> {
    /// The newest come first.
    pub fn list(&self) -> Vec<QueryInfo> {
        let records = self.engine.registry.records().into_iter();
        let visible = records.filter(|record| self.may_view(record));
        visible.map(|record| self.info(&record)).collect()
    }

    pub fn get(&self, id: &str) -> Option<QueryInfo> {
        self.visible(id).map(|record| self.info(&record))
    }

    /// The operators with what they have done so far, each before its inputs. Empty if the
    /// statement has no plan that the user may see.
    pub fn plan(&self, id: &str) -> Option<Arc<[PlanNode]>> {
        let record = self.visible(id)?;
        let plan = self.may_inspect(&record).then(|| record.plan());
        Some(plan.unwrap_or_default())
    }

    pub fn kill(&self, id: &str, message: Option<&str>) -> Result<()> {
        let Some(record) = self.engine.registry.find(id) else {
            bail!(NotFound, "Target query not found: {id}");
        };
        if !self.engine.access.may_kill_query(self.user, &record.user) {
            bail!(PermissionDenied, "Access Denied: Cannot kill query");
        }
        record.stop(match message {
            Some(message) => error!(AdministrativelyKilled, "Query killed. Message: {message}"),
            None => error!(AdministrativelyKilled, "Query killed. No message provided."),
        })
    }

    fn visible(&self, id: &str) -> Option<Arc<Record>> {
        let record = self.engine.registry.find(id);
        record.filter(|record| self.may_view(record))
    }

    fn may_view(&self, record: &Record) -> bool {
        self.engine.access.may_view_query(self.user, &record.user)
    }

    fn may_inspect(&self, record: &Record) -> bool {
        self.engine
            .access
            .may_inspect_query(self.user, &record.user)
    }

    fn info(&self, record: &Record) -> QueryInfo {
        let mut info = record.info();
        if let Some(error) = &mut info.error
            && !self.may_inspect(record)
        {
            *error = Error::new(error.code(), "Only the query's owner may see the message");
        }
        info
    }
}

/// A protocol's view of a statement that it has submitted. Holding it keeps nothing running.
#[derive(Clone)]
pub struct QueryHandle(pub(crate) Arc<Record>);

impl QueryHandle {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn info(&self) -> QueryInfo {
        self.0.info()
    }

    /// Makes the statement fail with `error`. False if it has ended, or is committing.
    pub fn cancel(&self, error: Error) -> bool {
        self.0.stop(error).is_ok()
    }
}
