//! The change feed: the rows that a range of commits inserted, deleted and updated.
//!
//! [`range`] finds the commits and [`files`] the files that hold their changes, each under a
//! [`definition`] of the table whose columns must fit those of the range's last version. The
//! ordinary scan reads the files, so a feed is pruned, shared out and cached like a table. A
//! [`Follower`] does the same for one commit after another.

mod definition;
mod files;
mod follower;
mod range;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, col, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use sandbar_common::{Result, bail};

pub use follower::{FollowStart, Follower, Ignore};
pub use range::{ChangeRange, ChangeStart};

use super::files::FileSet;
use super::scan::{DeltaProvider, ScanColumn};
use super::schema::{Column, instant_type};
use super::snapshot::Snapshot;
use files::ChangedFile;

const CHANGE_TYPE: &str = "_change_type";
const COMMIT_VERSION: &str = "_commit_version";
const COMMIT_TIMESTAMP: &str = "_commit_timestamp";

impl Snapshot {
    /// The changes in `range`, with the columns of its last version. `self` is the latest version.
    pub async fn changes(self: &Arc<Self>, range: ChangeRange) -> Result<Arc<dyn TableProvider>> {
        let versions = range.resolve(self).await?;
        let last = self.version_for_changes(*versions.end()).await?;
        ensure_names_are_free(&last)?;
        let files = files::list(self, &last, versions).await?;
        Ok(provider_of(&last, files, true))
    }
}

fn ensure_names_are_free(table: &Snapshot) -> Result<()> {
    for name in [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP] {
        if table.schema().column_with_name(name).is_some() {
            bail!(
                NotSupported,
                "The table at {} has a column named {name}, which the change feed needs",
                table.location()
            );
        }
    }
    Ok(())
}

/// Unless it `shows_removals`, change files give only the rows that have come to be.
fn provider_of(
    table: &Arc<Snapshot>,
    files: Vec<ChangedFile>,
    shows_removals: bool,
) -> Arc<dyn TableProvider> {
    let (recorded, derived): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|file| file.change_type.is_none());
    let scan = |files| scan_of(table, files);
    match (recorded.is_empty(), derived.is_empty()) {
        (true, _) => Arc::new(scan(derived)),
        (_, true) if shows_removals => Arc::new(scan(recorded)),
        _ => {
            let is =
                |name: &str| col(CHANGE_TYPE).eq(lit(ScalarValue::Utf8View(Some(name.into()))));
            Arc::new(BothScans {
                scans: [scan(recorded), scan(derived)],
                filter: (!shows_removals).then(|| is("insert").or(is("update_postimage"))),
            })
        }
    }
}

/// Either every one of `files` has a change type, or each holds the types of its rows.
fn scan_of(snapshot: &Arc<Snapshot>, files: Vec<ChangedFile>) -> DeltaProvider {
    let per_file = |name: &str, values: ArrayRef| {
        let field = Field::new(name, values.data_type().clone(), true);
        ScanColumn::PerFile(Arc::new(field), values)
    };
    let types: Option<Vec<_>> = files.iter().map(|file| file.change_type).collect();
    let versions = Int64Array::from_iter_values(files.iter().map(|file| file.version as i64));
    let times = TimestampMicrosecondArray::from_iter_values(files.iter().map(|file| file.time));
    let mut columns = ScanColumn::all_of(snapshot.table_schema());
    columns.extend([
        match types {
            Some(types) => per_file(CHANGE_TYPE, Arc::new(StringViewArray::from(types))),
            None => ScanColumn::Stored(Arc::new(Column::unmapped(CHANGE_TYPE, DataType::Utf8View))),
        },
        per_file(COMMIT_VERSION, Arc::new(versions)),
        per_file(
            COMMIT_TIMESTAMP,
            Arc::new(times.with_data_type(instant_type())),
        ),
    ]);
    let files = files.into_iter().map(|changed| Arc::new(changed.file));
    DeltaProvider::of_files(snapshot, FileSet::new(files.collect()), columns)
}

/// The scans of change files and of data files, which differ in where `_change_type` comes from.
#[derive(Debug)]
struct BothScans {
    scans: [DeltaProvider; 2],
    filter: Option<Expr>,
}

#[async_trait]
impl TableProvider for BothScans {
    fn schema(&self) -> SchemaRef {
        self.scans[0].schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        self.scans[0].supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let filters = Vec::from_iter(filters.iter().chain(&self.filter).cloned());
        let mut scans = Vec::new();
        for part in &self.scans {
            scans.push(part.scan(session, projection, &filters, limit).await?);
        }
        UnionExec::try_new(scans)
    }
}
