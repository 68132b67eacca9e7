//! Reads files into sketches. Values are hashed as Trino hashes them, so its sketches merge with ours.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use datafusion::catalog::{Session, TableProvider};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use futures::TryStreamExt;
use sandbar_common::{Error, Result, error};
use tokio::task::JoinSet;
use twox_hash::XxHash64;

use super::ColumnStatistics;
use crate::delta::ScanProgress;
use crate::delta::files::{DataFile, FileSet, Totals};
use crate::delta::maintenance::UpkeepProgress;
use crate::delta::scan::{DeltaProvider, ScanColumn};
use crate::delta::schema::Column;
use crate::delta::snapshot::Snapshot;

/// Trino holds a decimal of more digits in two words.
const SHORT_DECIMAL_DIGITS: u8 = 18;

/// An entry for each of `columns`.
pub(super) async fn collect(
    snapshot: &Arc<Snapshot>,
    files: Vec<Arc<DataFile>>,
    columns: &[Arc<Column>],
    session: &dyn Session,
    context: Arc<TaskContext>,
    progress: &UpkeepProgress,
) -> Result<Vec<ColumnStatistics>> {
    let rows = Totals::of(&files).rows;
    let read = columns.iter().cloned().map(ScanColumn::Stored).collect();
    let table = DeltaProvider::of_files(&snapshot.without_cache(), FileSet::new(files), read);
    let scan = table.scan(session, None, &[], None).await?;
    let watched = Arc::clone(&scan);
    let _reporting = progress.follow(rows, move || ScanProgress::of(&watched).rows_scanned);
    let mut totals = vec![ColumnStatistics::default(); columns.len()];
    let mut tasks = JoinSet::new();
    for mut batches in execute_stream_partitioned(scan, context)? {
        let mut found = totals.clone();
        tasks.spawn(async move {
            while let Some(batch) = batches.try_next().await? {
                for (found, values) in found.iter_mut().zip(batch.columns()) {
                    found.add(values)?;
                }
            }
            Ok::<_, Error>(found)
        });
    }
    while let Some(found) = tasks.join_next().await {
        let found = found.map_err(|cause| error!(Internal, "ANALYZE failed: {cause}"))??;
        for (total, found) in totals.iter_mut().zip(&found) {
            total.merge(found);
        }
    }
    Ok(totals)
}

impl ColumnStatistics {
    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let sketch = &mut self.ndv_summary;
        match values.data_type() {
            DataType::Null => {}
            DataType::Utf8View => {
                self.add_bytes(values.as_string_view().iter().flatten().map(str::as_bytes));
            }
            DataType::Binary => self.add_bytes(values.as_binary::<i32>().iter().flatten()),
            // Adding zero makes a negative zero positive.
            DataType::Float64 => {
                let values = values.as_primitive::<Float64Type>().iter().flatten();
                sketch.extend(values.map(|value| hash((value + 0.0).to_bits() as i64)));
            }
            DataType::Float32 => {
                let values = values.as_primitive::<Float32Type>().iter().flatten();
                sketch.extend(values.map(|value| hash(((value + 0.0).to_bits() as i32).into())));
            }
            &DataType::Decimal128(digits, _) => {
                let values = values.as_primitive::<Decimal128Type>().iter().flatten();
                sketch.extend(values.map(|value| match digits <= SHORT_DECIMAL_DIGITS {
                    true => hash(value as i64),
                    false => hash(value as i64) ^ hash((value >> 64) as i64),
                }));
            }
            // Trino's instants are milliseconds. Finer ones still count as distinct here.
            DataType::Timestamp(_, Some(_)) => {
                let values = values.as_primitive::<TimestampMicrosecondType>().iter();
                let shortened = |micros: i64| (micros / 1000) ^ ((micros % 1000) << 52);
                sketch.extend(values.flatten().map(|micros| hash(shortened(micros))));
            }
            _ => {
                let values = cast(values, &DataType::Int64)?;
                sketch.extend(
                    values
                        .as_primitive::<Int64Type>()
                        .iter()
                        .flatten()
                        .map(hash),
                );
            }
        }
        Ok(())
    }

    fn add_bytes<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let size = self.total_size_in_bytes.get_or_insert_default();
        self.ndv_summary.extend(values.map(|value| {
            *size += value.len() as u64;
            XxHash64::oneshot(0, value)
        }));
    }
}

fn hash(value: i64) -> u64 {
    XxHash64::oneshot(0, &value.to_le_bytes())
}
