//! Results as a table, CSV or JSON lines, a batch at a time.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use sandbar_common::Result;

use super::table::Table;
use crate::text::{self, Column, json};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// RFC 4180, with a header
    Csv,
    /// One object on each line
    Json,
}

pub struct Printer {
    schema: SchemaRef,
    zone: Tz,
    style: Style,
}

enum Style {
    Table(Table),
    /// The header waits for the first rows, so that a query that fails at once prints nothing.
    Csv {
        header: Vec<u8>,
    },
    Json {
        members: Fields,
    },
}

impl Printer {
    pub fn new(format: Format, schema: SchemaRef, zone: Tz) -> Self {
        let fields = schema.fields();
        let style = match format {
            Format::Table => Style::Table(Table::new(fields)),
            Format::Json => Style::Json {
                members: with_distinct_names(fields),
            },
            Format::Csv => {
                let mut header = Vec::new();
                write_csv_record(fields, &mut header, |field, out| {
                    out.extend_from_slice(field.name().as_bytes());
                    true
                });
                Style::Csv { header }
            }
        };
        Self {
            schema,
            zone,
            style,
        }
    }

    /// What can be printed now.
    pub fn render(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let rows = batch.num_rows();
        let arrays = || self.schema.fields().iter().zip(batch.columns());
        let columns = || -> Result<Vec<Column>> {
            arrays()
                .map(|(field, array)| text::column(field, array, self.zone))
                .collect()
        };
        match &mut self.style {
            Style::Table(table) => Ok(table.add(&columns()?, rows)),
            Style::Csv { header } => {
                let (columns, mut out) = (columns()?, mem::take(header));
                for row in 0..rows {
                    write_csv_record(&columns, &mut out, |column, out| {
                        let has_value = !column.is_null(row);
                        has_value.then(|| column.write(row, out)).is_some()
                    });
                }
                Ok(out)
            }
            Style::Json { members } => json_lines(members, batch, self.zone),
        }
    }

    /// What `render` has held back.
    pub fn flush(&mut self) -> Vec<u8> {
        match &mut self.style {
            Style::Table(table) => table.take_page().into_bytes(),
            Style::Csv { .. } | Style::Json { .. } => Vec::new(),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self.style {
            Style::Table(table) => table.finish(),
            Style::Csv { header } => header,
            Style::Json { .. } => Vec::new(),
        }
    }
}

/// `write` says whether there was a value. NULL stays empty, and an empty string is quoted.
fn write_csv_record<T>(
    values: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> bool,
) {
    for (position, value) in values.into_iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        let start = out.len();
        if write(value, out)
            && (out.len() == start || out[start..].iter().any(|byte| b",\"\r\n".contains(byte)))
        {
            let text = out.split_off(start);
            out.push(b'"');
            for byte in text {
                out.extend((byte == b'"').then_some(b'"'));
                out.push(byte);
            }
            out.push(b'"');
        }
    }
    out.push(b'\n');
}

fn json_lines(members: &Fields, batch: &RecordBatch, zone: Tz) -> Result<Vec<u8>> {
    let members = members.iter().zip(batch.columns()).map(|(member, array)| {
        member
            .as_ref()
            .clone()
            .with_data_type(array.data_type().clone())
            .with_nullable(true)
    });
    let (members, rows): (Fields, _) = (members.collect(), batch.num_rows());
    let objects =
        StructArray::try_new_with_length(members.clone(), batch.columns().to_vec(), None, rows)?;
    let field = Field::new("row", DataType::Struct(members), false);
    let objects = json::column(&field, &(Arc::new(objects) as ArrayRef), zone)?;
    let mut out = Vec::new();
    for row in 0..rows {
        objects.write(row, &mut out);
        out.push(b'\n');
    }
    Ok(out)
}

/// A JSON reader keeps only one of two members with the same name, so a second `a` becomes `a_2`.
fn with_distinct_names(fields: &Fields) -> Fields {
    let given: HashSet<_> = fields.iter().map(|field| field.name()).collect();
    let mut used = HashSet::new();
    let renamed = fields.iter().map(|field| {
        let mut name = field.name().clone();
        let mut number = 1;
        while used.contains(&name) || (number > 1 && given.contains(&name)) {
            number += 1;
            name = format!("{}_{number}", field.name());
        }
        used.insert(name.clone());
        field.as_ref().clone().with_name(name)
    });
    renamed.collect()
}
