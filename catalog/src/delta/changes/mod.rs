//! The change feed: the rows that a range of commits inserted, deleted and updated.
//!
//! [`range`] finds the commits and [`files`] the files that hold their changes, each under a
//! [`definition`] of the table whose columns must fit those of the range's last version. The
//! ordinary scan reads the files, so a feed is pruned, shared out and cached like a table.

mod definition;
mod files;
mod range;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use sandbar_common::{Result, bail};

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
        for name in [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP] {
            if last.schema().column_with_name(name).is_some() {
                bail!(
                    NotSupported,
                    "The table at {} has a column named {name}, which the change feed needs",
                    self.location()
                );
            }
        }
        let files = files::list(self, &last, versions).await?;
        let (recorded, derived): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|file| file.change_type.is_none());
        let scan = |files| scan_of(&last, files);
        Ok(match (recorded.is_empty(), derived.is_empty()) {
            (true, _) => Arc::new(scan(derived)),
            (_, true) => Arc::new(scan(recorded)),
            _ => Arc::new(BothScans([scan(recorded), scan(derived)])),
        })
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
struct BothScans([DeltaProvider; 2]);

#[async_trait]
impl TableProvider for BothScans {
    fn schema(&self) -> SchemaRef {
        self.0[0].schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        self.0[0].supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let mut scans = Vec::new();
        for part in &self.0 {
            scans.push(part.scan(session, projection, filters, limit).await?);
        }
        UnionExec::try_new(scans)
    }
}
