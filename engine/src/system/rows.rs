//! Makes a system table's rows from a list of things, a column at a time.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray, new_null_array,
};
use datafusion::arrow::datatypes::SchemaRef;
use sandbar_common::{Result, TableName};
use sandbar_sql_ext::time::{UTC, timestamp_type};

pub(super) struct Rows<'a, T> {
    things: &'a [T],
    columns: Vec<(&'a str, ArrayRef)>,
}

impl<'a, T> Rows<'a, T> {
    pub fn of(things: &'a [T]) -> Self {
        let columns = Vec::new();
        Self { things, columns }
    }

    /// Three columns: a catalog, a schema and a table.
    pub fn names(self, labels: [&'a str; 3], name: impl Fn(&'a T) -> &'a TableName) -> Self {
        self.text(labels[0], |thing| &name(thing).catalog)
            .text(labels[1], |thing| &name(thing).schema)
            .text(labels[2], |thing| &name(thing).table)
    }

    pub fn text(self, name: &'a str, value: impl Fn(&'a T) -> &'a str) -> Self {
        self.text_or_null(name, |thing| Some(value(thing)))
    }

    pub fn text_or_null<S: AsRef<str>>(
        self,
        name: &'a str,
        value: impl Fn(&'a T) -> Option<S>,
    ) -> Self {
        let values: StringArray = self.things.iter().map(value).collect();
        self.with(name, values)
    }

    pub fn number<N: Into<Option<i64>>>(self, name: &'a str, value: impl Fn(&'a T) -> N) -> Self {
        let values: Int64Array = self.things.iter().map(|it| value(it).into()).collect();
        self.with(name, values)
    }

    pub fn double(self, name: &'a str, value: impl Fn(&'a T) -> Option<f64>) -> Self {
        let values: Float64Array = self.things.iter().map(value).collect();
        self.with(name, values)
    }

    pub fn flag<B: Into<Option<bool>>>(self, name: &'a str, value: impl Fn(&'a T) -> B) -> Self {
        let flags = self.things.iter().map(|it| value(it).into());
        self.with(
            name,
            BooleanArray::from(Vec::<Option<bool>>::from_iter(flags)),
        )
    }

    pub fn moment(self, name: &'a str, value: impl Fn(&'a T) -> Option<DateTime<Utc>>) -> Self {
        let micros = |it| value(it).map(|moment| moment.timestamp_micros());
        let values: TimestampMicrosecondArray = self.things.iter().map(micros).collect();
        self.with(name, values.with_data_type(timestamp_type(Some(UTC))))
    }

    fn with(mut self, name: &'a str, values: impl Array + 'static) -> Self {
        self.columns.push((name, Arc::new(values)));
        self
    }

    /// The columns that were not given are NULL.
    pub fn finish(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = schema.fields().iter().map(|field| {
            match self.columns.iter().find(|(name, _)| name == field.name()) {
                Some((_, values)) => Arc::clone(values),
                None => new_null_array(field.data_type(), self.things.len()),
            }
        });
        Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect())?)
    }
}
