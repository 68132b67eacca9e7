//! Partition values as the log spells them, and the folders that are named after them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Float32Type, Float64Type, TimestampMicrosecondType};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use foldhash::HashMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sandbar_common::{Result, bail, error};

use super::statistics::{date_text, time_text};
use crate::delta::files::DataFile;
use crate::delta::schema::{Column, TableSchema};

/// Physical names with their values, in the order of partitioning. NULLs are left out.
pub(in crate::delta) type Partition = Arc<[(String, String)]>;

/// Where a row is: its batch, and its place in that.
pub(super) type RowIndex = (usize, usize);

const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const ESCAPED_IN_LOG: &AsciiSet = &ESCAPED_IN_NAME.remove(b'/').remove(b'=');
/// File systems limit a name's length. Readers take values from the log, so a name may be cut.
const LONGEST_FOLDER_NAME: usize = 120;

/// A file's partition, whichever of the equal forms its writer chose for NULL and the names.
pub(in crate::delta) fn partition_of(file: &DataFile, schema: &TableSchema) -> Partition {
    let logged = &file.partition_values;
    let value = |column: &Arc<Column>| {
        let at = column.position_by_name(logged.iter().map(|(name, _)| name.as_str()))?;
        let (_, text) = &logged[at];
        (!text.is_empty()).then(|| (column.physical_name.clone(), text.clone()))
    };
    schema.partition_columns().filter_map(value).collect()
}

/// Ends in `/`, unless it is empty.
pub(super) fn folder(partition: &Partition, schema: &TableSchema) -> String {
    let mut folder = String::new();
    for column in schema.partition_columns() {
        let name = &column.physical_name;
        let value = partition.iter().find(|(other, _)| other == name);
        let value = value.map_or("__HIVE_DEFAULT_PARTITION__", |(_, value)| value.as_str());
        let mut part = format!(
            "{}={}",
            utf8_percent_encode(name, ESCAPED_IN_NAME),
            utf8_percent_encode(value, ESCAPED_IN_NAME)
        );
        if part.len() > LONGEST_FOLDER_NAME {
            // The cut must not fall within an escaped character.
            part = part.replace('%', "");
            part.truncate(LONGEST_FOLDER_NAME);
        }
        folder.extend([part.as_str(), "/"]);
    }
    folder
}

/// The log holds a file's path as a URI.
pub(super) fn logged_path(key: &str) -> Arc<str> {
    utf8_percent_encode(key, ESCAPED_IN_LOG).to_string().into()
}

/// The rows of each partition, in their order. Each of `batches` has the partition columns.
pub(super) fn group(
    batches: &[&[ArrayRef]],
    schema: &TableSchema,
) -> Result<Vec<(Partition, Vec<RowIndex>)>> {
    let fields = schema.partition_columns();
    let fields = fields.map(|column| SortField::new(column.data_type().clone()));
    let converter = RowConverter::new(fields.collect())?;
    let mut positions: HashMap<Box<[u8]>, usize> = HashMap::default();
    let mut groups: Vec<(Partition, Vec<RowIndex>)> = Vec::new();
    for (batch, columns) in batches.iter().enumerate() {
        let keys = converter.convert_columns(columns)?;
        for (row, key) in keys.iter().enumerate() {
            let position = match positions.get(key.data()) {
                Some(position) => *position,
                None => {
                    groups.push((partition_at(columns, row, schema)?, Vec::new()));
                    positions.insert(key.data().into(), groups.len() - 1);
                    groups.len() - 1
                }
            };
            groups[position].1.push((batch, row));
        }
    }
    Ok(groups)
}

fn partition_at(arrays: &[ArrayRef], row: usize, schema: &TableSchema) -> Result<Partition> {
    let present = schema.partition_columns().zip(arrays);
    let present = present.filter(|(_, array)| array.is_valid(row));
    let values = present.map(|(column, array)| {
        let name = column.field.name();
        let text = text_of(array.as_ref(), row)
            .map_err(|cause| cause.context(format!("Cannot write partition column {name}")))?;
        Ok((column.physical_name.clone(), text))
    });
    values.collect()
}

fn text_of(array: &dyn Array, row: usize) -> Result<String> {
    let out_of_range = || error!(NotSupported, "the year is not between 1 and 9999");
    let text = match array.data_type() {
        DataType::Date32 => {
            date_text(array.as_primitive::<Date32Type>().value(row)).ok_or_else(out_of_range)?
        }
        // Without the zone, Spark would take an instant for a time in its session's.
        DataType::Timestamp(_, zone) => {
            let format = match zone {
                Some(_) => "%Y-%m-%dT%H:%M:%S%.6fZ",
                None => "%Y-%m-%d %H:%M:%S%.6f",
            };
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            time_text(micros, format).ok_or_else(out_of_range)?
        }
        DataType::Float32 => float_text(&array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => float_text(&array.as_primitive::<Float64Type>().value(row)),
        DataType::Binary => String::from_utf8(array.as_binary::<i32>().value(row).to_vec())
            .map_err(|_| error!(NotSupported, "a binary value must be valid UTF-8"))?,
        _ => array_value_to_string(array, row)?,
    };
    if text.is_empty() {
        bail!(
            NotSupported,
            "Delta would read an empty value back as NULL. To store NULL, use nullif(value, '')"
        );
    }
    Ok(text)
}

/// In a form that Java reads too.
fn float_text(value: &dyn std::fmt::Debug) -> String {
    format!("{value:?}").replace("inf", "Infinity")
}
