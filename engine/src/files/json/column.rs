//! Builds a column from the JSON of its values, a level of nesting at a time.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ListArray, MapArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;
use sandbar_common::names::field_type_name;
use sandbar_common::{Error, ErrorCode, Result, error};
use sandbar_sql_ext::Session;

use super::records::Value;
use super::shape::{Keys, Shape};
use crate::files::values::{Guess, Misfit, Spelling, TextRule, missing, shown};

const SAMPLE_ADVICE: &str = ". The type was guessed from the first rows: pass sample_all => true, \
                             or declare it with types";

pub(super) struct Column {
    pub field: FieldRef,
    is_guessed: bool,
    reading: Reading,
}

enum Reading {
    Text(TextRule),
    Array(Box<Column>),
    Map(TextRule, Box<Column>),
    Row(Row),
}

/// The fields of objects.
pub(super) struct Row {
    pub columns: Vec<Column>,
    keys: Keys,
    is_guessed: bool,
}

impl Column {
    pub fn new(
        name: &str,
        shape: &Shape,
        declared: Option<&Field>,
        spelling: &Spelling,
    ) -> Result<Self> {
        let inner = |name: &str, shape: &Shape, declared: Option<&FieldRef>| {
            Self::new(name, shape, declared.map(AsRef::as_ref), spelling)
        };
        let element = Field::LIST_FIELD_DEFAULT_NAME;
        let reading = match (declared.map(Field::data_type), shape) {
            (None, Shape::Array(shape)) => Reading::Array(inner(element, shape, None)?.into()),
            (Some(DataType::List(field)), _) => {
                let shape = match shape {
                    Shape::Array(element) => element,
                    _ => &Shape::Unknown,
                };
                Reading::Array(inner(element, shape, Some(field))?.into())
            }
            (None, Shape::Object(object)) if !object.fields.is_empty() => {
                let fields = object.fields.iter();
                let columns = fields.map(|(name, shape)| inner(name, shape, None));
                Reading::Row(Row::new(columns.collect::<Result<_>>()?, true))
            }
            (Some(DataType::Struct(fields)), _) => {
                let column = |it: &FieldRef| inner(it.name(), shape.field(it.name()), Some(it));
                let columns = fields.iter().map(column).collect::<Result<_>>()?;
                Reading::Row(Row::new(columns, false))
            }
            (Some(DataType::Map(entries, _)), _)
                if let DataType::Struct(pair) = entries.data_type()
                    && let [key, value] = &pair[..] =>
            {
                let key = TextRule::new(key.name(), &Guess::default(), Some(key), spelling)?;
                Reading::Map(
                    key,
                    inner(value.name(), &Shape::Unknown, Some(value))?.into(),
                )
            }
            (_, Shape::Bare(guess) | Shape::String(guess)) => {
                Reading::Text(TextRule::new(name, guess, declared, spelling)?)
            }
            _ => Reading::Text(TextRule::new(name, &Guess::default(), declared, spelling)?),
        };
        let data_type = match &reading {
            Reading::Text(rule) => rule.field().data_type().clone(),
            Reading::Array(element) => DataType::List(Arc::clone(&element.field)),
            Reading::Map(key, value) => DataType::Map(entries(key, value), false),
            Reading::Row(row) => DataType::Struct(row.fields()),
        };
        let is_nullable = declared.is_none_or(Field::is_nullable);
        Ok(Self {
            field: Arc::new(Field::new(name, data_type, is_nullable)),
            is_guessed: declared.is_none(),
            reading,
        })
    }

    /// Each value is valid JSON.
    pub fn read(&self, values: &[&str], session: &Session) -> Result<ArrayRef, Misfit> {
        let nulls = || NullBuffer::from_iter(values.iter().map(|json| *json != "null"));
        if !self.field.is_nullable()
            && let Some(row) = values.iter().position(|json| *json == "null")
        {
            return Err(missing(row));
        }
        let built: Result<ArrayRef, ArrowError> = match &self.reading {
            Reading::Text(rule) => {
                let texts = values.iter().enumerate().map(|(row, json)| text(row, json));
                let texts = texts.collect::<Result<Vec<_>, _>>()?;
                return rule.read(texts.iter().map(Option::as_deref), session);
            }
            Reading::Row(row) => {
                let members = row.members(values, |at, json| self.misfit(at, json))?;
                let read = |(column, values): (&Column, &Vec<&str>)| {
                    let values = column.read(values, session);
                    values.map_err(|misfit| misfit.within(column.field.name()))
                };
                let children = row.columns.iter().zip(&members).map(read);
                let children = children.collect::<Result<_, _>>()?;
                StructArray::try_new(row.fields(), children, Some(nulls())).map(shared)
            }
            Reading::Array(element) => {
                let (offsets, _, elements) = self.flatten(values)?;
                let elements = element.read(&elements, session);
                let elements = elements.map_err(|misfit| misfit.among(&offsets))?;
                let field = Arc::clone(&element.field);
                ListArray::try_new(field, offsets, elements, Some(nulls())).map(shared)
            }
            Reading::Map(key, value) => {
                let (offsets, keys, members) = self.flatten(values)?;
                let keys = key.read(keys.iter().map(|key| Some(key.as_ref())), session);
                let pair = keys.and_then(|keys| Ok(vec![keys, value.read(&members, session)?]));
                let pair = pair.map_err(|misfit| misfit.among(&offsets))?;
                let fields = Fields::from([Arc::clone(key.field()), Arc::clone(&value.field)]);
                StructArray::try_new(fields, pair, None).and_then(|pairs| {
                    let entries = entries(key, value);
                    MapArray::try_new(entries, offsets, pairs, Some(nulls()), false).map(shared)
                })
            }
        };
        built.map_err(|cause| Misfit {
            row: 0,
            cause: cause.into(),
        })
    }

    /// The elements of arrays, or the keys and values of objects, end to end.
    fn flatten<'a>(&self, values: &[&'a str]) -> Result<Flattened<'a>, Misfit> {
        let (mut lengths, mut keys, mut inner) = (Vec::new(), Vec::new(), Vec::new());
        for (row, json) in values.iter().enumerate() {
            let before = inner.len();
            match (parse(row, json)?, &self.reading) {
                (Value::Null, _) => {}
                (Value::Array(elements), Reading::Array(_)) => {
                    inner.extend(elements.into_iter().map(|element| element.get()));
                }
                (Value::Object(members), Reading::Map(..)) => {
                    let mut sorted = Vec::from_iter(members.iter().map(|(key, _)| &key.0));
                    sorted.sort_unstable();
                    if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
                        return Err(repeated(row, pair[0]));
                    }
                    for (key, value) in members {
                        keys.push(key.0);
                        inner.push(value.get());
                    }
                }
                _ => return Err(self.misfit(row, json)),
            }
            lengths.push(inner.len() - before);
        }
        Ok((OffsetBuffer::from_lengths(lengths), keys, inner))
    }

    fn misfit(&self, row: usize, json: &str) -> Misfit {
        let advice = if self.is_guessed { SAMPLE_ADVICE } else { "" };
        let (json, data_type) = (shown(json), field_type_name(&self.field));
        let cause = error!(
            InvalidCastArgument,
            "{json} does not fit {data_type}{advice}"
        );
        Misfit { row, cause }
    }
}

type Flattened<'a> = (OffsetBuffer<i32>, Vec<Cow<'a, str>>, Vec<&'a str>);

impl Row {
    pub fn new(columns: Vec<Column>, is_guessed: bool) -> Self {
        Self {
            keys: Keys::new(columns.iter().map(|column| column.field.name().as_str())),
            columns,
            is_guessed,
        }
    }

    pub fn fields(&self) -> Fields {
        let fields = self.columns.iter();
        fields.map(|column| Arc::clone(&column.field)).collect()
    }

    /// For each column, its value in each object.
    pub fn members<'a>(
        &self,
        objects: &[&'a str],
        not_an_object: impl Fn(usize, &str) -> Misfit,
    ) -> Result<Vec<Vec<&'a str>>, Misfit> {
        let mut columns = vec![vec!["null"; objects.len()]; self.columns.len()];
        let mut last_rows = vec![None; self.columns.len()];
        for (row, json) in objects.iter().enumerate() {
            let members = match parse(row, json)? {
                Value::Null => continue,
                Value::Object(members) => members,
                _ => return Err(not_an_object(row, json)),
            };
            for (at, (key, value)) in members.into_iter().enumerate() {
                // Most files give the keys in one order.
                let is_in_order = self
                    .columns
                    .get(at)
                    .is_some_and(|it| *it.field.name() == key.0);
                let position = is_in_order.then_some(at);
                let Some(position) = position.or_else(|| self.keys.position(&key.0)) else {
                    return Err(self.unknown(row, &key.0));
                };
                if last_rows[position].replace(row) == Some(row) {
                    return Err(repeated(row, &key.0));
                }
                columns[position][row] = value.get();
            }
        }
        Ok(columns)
    }

    fn unknown(&self, row: usize, key: &str) -> Misfit {
        let why = match self.is_guessed {
            true => "is not in the first rows, which gave the columns. Pass sample_all => true",
            false => "is no field of the declared row",
        };
        let cause = error!(BadFile, "Key '{}' {why}", shown(key));
        Misfit { row, cause }
    }
}

impl Misfit {
    fn within(self, field: &str) -> Self {
        let cause = self.cause.context(format!("field '{field}'"));
        Self { cause, ..self }
    }

    /// From the position of an element to that of its array.
    fn among(self, offsets: &OffsetBuffer<i32>) -> Self {
        let row = offsets[1..].partition_point(|end| *end as usize <= self.row);
        Self { row, ..self }
    }
}

fn entries(key: &TextRule, value: &Column) -> FieldRef {
    let pair = [Arc::clone(key.field()), Arc::clone(&value.field)];
    Arc::new(Field::new_struct("entries", pair, false))
}

fn shared(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn parse(row: usize, json: &str) -> Result<Value<'_>, Misfit> {
    Value::of(json).map_err(|_| {
        let message = format!("{} has an escape that is no Unicode character", shown(json));
        let cause = Error::new(ErrorCode::BadFile, message);
        Misfit { row, cause }
    })
}

/// A string without its quotes, and anything else as it is written.
fn text(row: usize, json: &str) -> Result<Option<Cow<'_, str>>, Misfit> {
    if json.starts_with('"')
        && let Value::String(text) = parse(row, json)?
    {
        return Ok(Some(text));
    }
    Ok((json != "null").then_some(Cow::Borrowed(json)))
}

fn repeated(row: usize, key: &str) -> Misfit {
    let cause = error!(
        BadFile,
        "Key '{}' is in one object twice. The names of columns ignore case",
        shown(key)
    );
    Misfit { row, cause }
}
