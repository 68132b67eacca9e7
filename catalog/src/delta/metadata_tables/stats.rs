//! `SHOW STATS`: a row for each column, then one for the table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use sandbar_common::Result;

use super::computed::ComputedTable;
use super::files::stored_columns;
use super::summary::{group_by, summarize};
use crate::delta::files::{FileSet, LoggedColumn, Totals};
use crate::delta::maintenance::ExtendedStatistics;
use crate::delta::schema::Column;
use crate::delta::snapshot::Snapshot;

#[derive(Default)]
struct Row {
    column_name: Option<String>,
    data_size: Option<f64>,
    distinct_values_count: Option<f64>,
    nulls_fraction: Option<f64>,
    row_count: Option<f64>,
    low_value: Option<String>,
    high_value: Option<String>,
}

pub(super) async fn stats(snapshot: &Snapshot) -> Result<ComputedTable> {
    let (set, schema) = (snapshot.files().await?, snapshot.table_schema());
    let row_count = exact_rows(set.totals());
    let analyzed = ExtendedStatistics::read(snapshot).await?;
    let mut logged = LoggedColumn::parse(set.files(), &stored_columns(snapshot))?.into_iter();
    let mut rows = Vec::new();
    for (position, column) in schema.columns.iter().enumerate() {
        let row = if row_count == Some(0.0) {
            of_no_rows()
        } else if !schema.partitioned_by.contains(&position)
            && let Some(logged) = logged.next()
        {
            let analyzed = analyzed.as_ref().and_then(|it| it.of(column));
            Row {
                data_size: analyzed.and_then(|it| Some(it.total_size_in_bytes? as f64)),
                distinct_values_count: analyzed.map(|it| it.distinct_values()),
                ..of_stored(set, &logged)?
            }
        } else {
            of_partition(set, column)?
        };
        rows.push(Row {
            column_name: Some(column.field.name().clone()),
            ..row
        });
    }
    rows.push(Row {
        row_count,
        ..Row::default()
    });

    let texts = |text: fn(&Row) -> Option<&str>| rows.iter().map(text).collect::<StringViewArray>();
    let numbers =
        |number: fn(&Row) -> Option<f64>| rows.iter().map(number).collect::<Float64Array>();
    let mut table = ComputedTable::new(rows.len());
    table.add("column_name", texts(|row| row.column_name.as_deref()));
    table.add("data_size", numbers(|row| row.data_size));
    table.add(
        "distinct_values_count",
        numbers(|row| row.distinct_values_count),
    );
    table.add("nulls_fraction", numbers(|row| row.nulls_fraction));
    table.add("row_count", numbers(|row| row.row_count));
    table.add("low_value", texts(|row| row.low_value.as_deref()));
    table.add("high_value", texts(|row| row.high_value.as_deref()));
    Ok(table)
}

fn exact_rows(totals: Totals) -> Option<f64> {
    totals.rows_are_exact.then_some(totals.rows as f64)
}

/// What Trino shows for a column of an empty table.
fn of_no_rows() -> Row {
    Row {
        data_size: Some(0.0),
        distinct_values_count: Some(0.0),
        nulls_fraction: Some(1.0),
        ..Row::default()
    }
}

fn of_stored(set: &FileSet, logged: &LoggedColumn) -> Result<Row> {
    let files = set.files();
    let all = summarize(logged, files, &[(0..files.len()).collect()])?;
    // The log's counts of NULLs may include deleted rows, so this count does too.
    let records = files
        .iter()
        .map(|file| Some(file.statistics.num_records? as f64));
    let nulls = all.null_count.iter().next().flatten();
    Ok(Row {
        nulls_fraction: nulls
            .zip(records.sum::<Option<f64>>())
            .map(|(nulls, rows)| nulls as f64 / rows),
        low_value: display_bound(&all.min)?,
        high_value: display_bound(&all.max)?,
        ..Row::default()
    })
}

fn of_partition(set: &FileSet, column: &Arc<Column>) -> Result<Row> {
    let values = set.partition_values(column)?.values;
    let groups = group_by(std::slice::from_ref(&values))?;
    let (nulls, distinct): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| values.is_null(group[0]));
    let nulls = Totals::of(nulls.into_iter().flatten().map(|at| &set.files()[*at]));
    Ok(Row {
        distinct_values_count: Some(distinct.len() as f64),
        nulls_fraction: exact_rows(nulls)
            .zip(exact_rows(set.totals()))
            .map(|(nulls, rows)| nulls / rows),
        ..Row::default()
    })
}

/// Trino has no range for strings, and holds a decimal's as doubles.
fn display_bound(bound: &ArrayRef) -> Result<Option<String>> {
    let bound = match bound.data_type() {
        data_type if data_type.is_string() || bound.logical_null_count() > 0 => return Ok(None),
        DataType::Decimal128(..) => cast(bound, &DataType::Float64)?,
        _ => Arc::clone(bound),
    };
    let options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.3f UTC"));
    Ok(Some(
        ArrayFormatter::try_new(&bound, &options)?
            .value(0)
            .try_to_string()?,
    ))
}
