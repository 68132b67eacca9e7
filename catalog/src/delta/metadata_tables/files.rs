//! `$files` and `$partitions`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, StringViewArray, StructArray, TimestampMicrosecondArray, UInt32Array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Fields};
use sandbar_common::Result;

use super::computed::ComputedTable;
use super::summary::{Group, group_by, summarize};
use crate::delta::HIDDEN_COLUMNS;
use crate::delta::files::{DataFile, FileSet, LoggedColumn, Totals};
use crate::delta::schema::{Column, instant_type};
use crate::delta::snapshot::Snapshot;

pub(super) async fn files(snapshot: &Arc<Snapshot>) -> Result<ComputedTable> {
    let set = Arc::clone(snapshot.files().await?);
    let numbers = |number: fn(&DataFile) -> Option<i64>| -> Int64Array {
        set.files().iter().map(|file| number(file)).collect()
    };
    let mut table = ComputedTable::new(set.files().len());
    let (owner, listed) = (Arc::clone(snapshot), Arc::clone(&set));
    table.add_lazy("path", DataType::Utf8View, move || {
        let paths = listed
            .files()
            .iter()
            .map(|file| owner.display_path(file).map(Some));
        Ok(Arc::new(paths.collect::<Result<StringViewArray>>()?))
    });
    if let Some(partition) = partition_of_each(snapshot, &set)? {
        table.add("partition", partition);
    }
    table.add("size", numbers(|file| file.size.try_into().ok()));
    let times: TimestampMicrosecondArray =
        numbers(|file| file.modified_millis.checked_mul(1000)).reinterpret_cast();
    table.add("modification_time", times.with_data_type(instant_type()));
    table.add(
        "record_count",
        numbers(|file| file.statistics.num_records?.try_into().ok()),
    );
    table.add(
        "deleted_record_count",
        numbers(|file| Some(file.deleted.as_ref().map_or(0, |it| it.cardinality))),
    );
    add_data(&mut table, snapshot, set, None);
    Ok(table)
}

/// A row for each file, with the partition and hidden columns as a scan shows them.
pub(super) async fn constants(snapshot: &Snapshot) -> Result<ComputedTable> {
    let set = snapshot.files().await?;
    let files = || set.files().iter();
    let mut table = ComputedTable::new(files().len());
    for column in snapshot.table_schema().partition_columns() {
        table.add(column.field.name(), set.partition_values(column)?.values);
    }
    let [path, size, time] = HIDDEN_COLUMNS;
    let paths = files().map(|file| snapshot.display_path(file).map(Some));
    table.add(path, paths.collect::<Result<StringViewArray>>()?);
    let sizes = files().map(|file| file.size as i64);
    table.add(size, Int64Array::from_iter_values(sizes));
    let micros = files().map(|file| file.modified_millis.saturating_mul(1000));
    let times = TimestampMicrosecondArray::from_iter_values(micros);
    table.add(time, times.with_data_type(instant_type()));
    Ok(table)
}

/// As in Trino, a table that is not partitioned has no rows here.
pub(super) async fn partitions(snapshot: &Snapshot) -> Result<ComputedTable> {
    let set = Arc::clone(snapshot.files().await?);
    let partition = partition_of_each(snapshot, &set)?;
    let groups = partition
        .as_ref()
        .map_or(Ok(Vec::new()), |it| group_by(it.columns()))?;
    let mut table = ComputedTable::new(groups.len());
    if let Some(partition) = partition {
        let firsts = UInt32Array::from_iter_values(groups.iter().map(|group| group[0] as u32));
        table.add("partition", take(&partition, &firsts, None)?);
    }
    let totals = groups
        .iter()
        .map(|group| Totals::of(group.iter().map(|at| &set.files()[*at])));
    let totals: Vec<_> = totals.collect();
    table.add(
        "file_count",
        Int64Array::from_iter_values(totals.iter().map(|it| it.files as i64)),
    );
    table.add(
        "total_size",
        totals
            .iter()
            .map(|it| i64::try_from(it.bytes).ok())
            .collect::<Int64Array>(),
    );
    add_data(&mut table, snapshot, set, Some(groups));
    Ok(table)
}

/// A row of partition values for each file; `None` if the table is not partitioned.
fn partition_of_each(snapshot: &Snapshot, set: &FileSet) -> Result<Option<StructArray>> {
    let mut columns = Vec::new();
    for column in snapshot.table_schema().partition_columns() {
        let field = Field::new(column.field.name(), nested_type(column), true);
        let values = cast(&set.partition_values(column)?.values, field.data_type())?;
        columns.push((Arc::new(field), values));
    }
    Ok((!columns.is_empty()).then(|| columns.into()))
}

/// The column `data`: the statistics of each stored column, for each file or each of `groups`.
fn add_data(
    table: &mut ComputedTable,
    snapshot: &Snapshot,
    set: Arc<FileSet>,
    groups: Option<Vec<Group>>,
) {
    let columns = stored_columns(snapshot);
    if columns.is_empty() {
        return;
    }
    let field =
        |column: &Arc<Column>| Field::new_struct(column.field.name(), metrics(column), true);
    let fields: Fields = columns.iter().map(field).collect();
    table.add_lazy("data", DataType::Struct(fields.clone()), move || {
        let mut rows: Vec<ArrayRef> = Vec::new();
        for (column, mut logged) in columns
            .iter()
            .zip(LoggedColumn::parse(set.files(), &columns)?)
        {
            if let Some(groups) = &groups {
                logged = summarize(&logged, set.files(), groups)?;
            }
            let bound = |values| cast(values, &nested_type(column));
            let values = vec![
                bound(&logged.min)?,
                bound(&logged.max)?,
                Arc::new(logged.null_count),
            ];
            rows.push(Arc::new(StructArray::try_new(
                metrics(column),
                values,
                None,
            )?));
        }
        Ok(Arc::new(StructArray::try_new(fields.clone(), rows, None)?))
    });
}

pub(super) fn stored_columns(snapshot: &Snapshot) -> Vec<Arc<Column>> {
    let schema = snapshot.table_schema();
    let stored = schema
        .columns
        .iter()
        .enumerate()
        .filter(|(at, _)| !schema.partitioned_by.contains(at));
    stored.map(|(_, column)| Arc::clone(column)).collect()
}

fn metrics(column: &Column) -> Fields {
    let bound = |name| Field::new(name, nested_type(column), true);
    vec![
        bound("min"),
        bound("max"),
        Field::new("null_count", DataType::Int64, true),
    ]
    .into()
}

/// Strings are views only at the top level.
fn nested_type(column: &Column) -> DataType {
    match column.data_type() {
        DataType::Utf8View => DataType::Utf8,
        other => other.clone(),
    }
}
