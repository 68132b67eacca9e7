//! Reads messages, each of which is one object, into the columns of a table.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use sandbar_common::{Result, error};
use sandbar_sql_ext::Session;

use super::column::{Column, Pass};
use super::records::{Member, read_members};
use super::row::{Row, UnknownKeys, is_absent};
use super::shape::Shape;
use crate::files::values::Spelling;
use crate::ingest::Rows;

/// Messages, with the members that are computed for them.
pub trait Messages {
    fn count(&self) -> usize;

    /// `None` for a message that stands for no row.
    fn payload(&self, message: usize) -> Option<&[u8]>;

    fn computed_keys(&self) -> &[String];

    /// Adds a value for each of [`Self::computed_keys`]. `members` are those of `json`.
    fn compute(
        &self,
        message: usize,
        json: &str,
        members: &[Member],
        values: &mut Computed,
    ) -> Result<()>;
}

/// JSON values, end to end. An empty one leaves the message's own member as it is.
#[derive(Default)]
pub struct Computed {
    text: String,
    ranges: Vec<Range<usize>>,
}

impl Computed {
    /// Adds the value that `write` appends.
    pub fn push(&mut self, write: impl FnOnce(&mut String) -> Result<()>) -> Result<()> {
        let start = self.text.len();
        write(&mut self.text)?;
        self.ranges.push(start..self.text.len());
        Ok(())
    }

    pub(super) fn get(&self, index: usize) -> Option<&str> {
        Some(&self.text[self.ranges[index].clone()]).filter(|json| !json.is_empty())
    }
}

pub(crate) struct MessageColumns {
    row: Row,
    /// The columns for which a missing key is not a NULL.
    optional: Vec<usize>,
    /// The columns, and then for each optional one whether its key is missing.
    schema: SchemaRef,
    session: Session,
}

impl MessageColumns {
    pub fn new(fields: &[Field], optional: Vec<usize>) -> Result<Self> {
        let spelling = Spelling {
            is_of_messages: true,
            ..Spelling::default()
        };
        let column = |it: &Field| Column::new(it.name(), &Shape::Unknown, Some(it), &spelling);
        let columns = fields.iter().map(column).collect::<Result<_>>()?;
        let row = Row::new(columns, UnknownKeys::Noted);
        let mut fields = row.fields().to_vec();
        let mask = Arc::new(Field::new("is_missing", DataType::Boolean, false));
        fields.extend(optional.iter().map(|_| Arc::clone(&mask)));
        Ok(Self {
            row,
            optional,
            schema: Arc::new(Schema::new(fields)),
            session: Session::default(),
        })
    }

    pub fn fields(&self) -> Fields {
        self.row.fields()
    }

    pub fn optional(&self) -> &[usize] {
        &self.optional
    }

    pub fn read(&self, messages: &dyn Messages) -> Result<Rows> {
        let (pass, keys) = (Pass::new(&self.session), messages.computed_keys());
        let mut computed = Computed::default();
        let (mut cells, mut members) = (self.row.cells(messages.count()), Vec::new());
        let (mut good, mut bad) = (Vec::with_capacity(messages.count()), Vec::new());
        for message in 0..messages.count() {
            let Some(payload) = messages.payload(message) else {
                continue;
            };
            let row = good.len();
            let read = take_apart(payload, &mut members).and_then(|json| {
                messages.compute(message, json, &members, &mut computed)?;
                cells.fill(row, &members, &pass).map_err(|it| it.cause)
            });
            match read {
                Ok(()) => good.push(message),
                Err(cause) => {
                    cells.clear(row);
                    computed.ranges.truncate(row * keys.len());
                    bad.push((message, cause));
                }
            }
        }
        let mut cells: Vec<Vec<&str>> = cells.columns;
        for (at, key) in keys.iter().enumerate() {
            let values = (0..good.len()).map(|row| computed.get(row * keys.len() + at));
            let Some(column) = self.row.keys.position(key) else {
                pass.has_unknown_keys
                    .update(|has| has || values.flatten().next().is_some());
                continue;
            };
            for (cell, value) in cells[column].iter_mut().zip(values) {
                *cell = value.unwrap_or(cell);
            }
        }
        let mut rows = Rows::sift(&good, bad, |rows| self.batch(&cells, rows, &pass))?;
        rows.has_unknown_keys = pass.has_unknown_keys.get();
        Ok(rows)
    }

    fn batch(&self, cells: &[Vec<&str>], rows: Range<usize>, pass: &Pass) -> Result<RecordBatch> {
        let mut arrays = Vec::<ArrayRef>::new();
        for (column, values) in self.row.columns.iter().zip(cells) {
            let array = column.read(&values[rows.clone()], pass);
            let name = column.field.name();
            arrays.push(array.map_err(|it| it.cause.context(format!("Column '{name}'")))?);
        }
        for column in &self.optional {
            let are_missing = cells[*column][rows.clone()].iter().map(|it| is_absent(it));
            arrays.push(Arc::new(BooleanArray::from(Vec::from_iter(are_missing))));
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), arrays)?)
    }
}

/// Gives the message's text, and makes `members` its own.
pub(super) fn take_apart<'a>(payload: &'a [u8], members: &mut Vec<Member<'a>>) -> Result<&'a str> {
    let text = match payload.is_ascii() {
        // SAFETY: ASCII is UTF-8. For a short text, that test is much the quicker.
        true => Ok(unsafe { str::from_utf8_unchecked(payload) }),
        false => str::from_utf8(payload),
    };
    let text = text.map_err(|cause| error!(BadMessage, "It is not UTF-8: {cause}"))?;
    let json = text.strip_prefix('\u{feff}').unwrap_or(text);
    let read = read_members(json, members);
    read.map_err(|cause| error!(BadMessage, "It is not a JSON object: {cause}"))?;
    Ok(json)
}
