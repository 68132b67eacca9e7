//! Builds a column from the JSON of its values, a level of nesting at a time.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ListArray, MapArray, StringViewArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;
use sandbar_common::names::field_type_name;
use sandbar_common::{Error, ErrorCode, Result, error};
use sandbar_sql_ext::{Session, Type};

use super::direct;
use super::records::{Value, unquoted};
use super::row::{Row, UnknownKeys};
use super::shape::Shape;
use crate::files::values::{Guess, Misfit, Spelling, TextRule, missing, shown};

const SAMPLE_ADVICE: &str = ". The type was guessed from the first rows: pass sample_all => true, \
                             or declare it with types";

pub(super) struct Column {
    pub field: FieldRef,
    is_guessed: bool,
    is_of_message: bool,
    reading: Reading,
}

enum Reading {
    Text(TextRule),
    /// A message's date or timestamp, of this type.
    Moment(DataType),
    /// A message's value for a column of type `json`.
    Verbatim,
    Array(Box<Column>),
    Map(TextRule, Box<Column>),
    Row(Row),
}

/// What the columns of one batch share while they are read.
pub(super) struct Pass<'s> {
    pub session: &'s Session,
    /// Set when a message has a value for which there is no field.
    pub has_unknown_keys: Cell<bool>,
}

impl<'s> Pass<'s> {
    pub fn new(session: &'s Session) -> Self {
        Self {
            session,
            has_unknown_keys: Cell::new(false),
        }
    }
}

impl Column {
    pub fn new(
        name: &str,
        shape: &Shape,
        declared: Option<&Field>,
        spelling: &Spelling,
    ) -> Result<Self> {
        let inner = |name: &str, shape: &Shape, part: Option<(usize, &FieldRef)>| {
            let part = declared.zip(part);
            let part = part.map(|(whole, (at, part))| typed_part(whole, at, part));
            Self::new(name, shape, part.as_ref(), spelling)
        };
        let element = Field::LIST_FIELD_DEFAULT_NAME;
        let reading = match (declared.map(Field::data_type), shape) {
            (None, Shape::Array(shape)) => Reading::Array(inner(element, shape, None)?.into()),
            (Some(DataType::List(field)), _) => {
                let shape = match shape {
                    Shape::Array(element) => element,
                    _ => &Shape::Unknown,
                };
                Reading::Array(inner(element, shape, Some((0, field)))?.into())
            }
            (None, Shape::Object(object)) if !object.fields.is_empty() => {
                let fields = object.fields.iter();
                let columns = fields.map(|(name, shape)| inner(name, shape, None));
                Reading::Row(Row::new(
                    columns.collect::<Result<_>>()?,
                    UnknownKeys::Unsampled,
                ))
            }
            (Some(DataType::Struct(fields)), _) => {
                let column = |(at, it): (usize, &FieldRef)| {
                    inner(it.name(), shape.field(it.name()), Some((at, it)))
                };
                let columns = fields.iter().enumerate().map(column);
                let columns = columns.collect::<Result<_>>()?;
                let unknown = match spelling.is_of_messages {
                    true => UnknownKeys::Noted,
                    false => UnknownKeys::Undeclared,
                };
                Reading::Row(Row::new(columns, unknown))
            }
            (Some(DataType::Map(entries, _)), _)
                if let DataType::Struct(pair) = entries.data_type()
                    && let [key, value] = &pair[..] =>
            {
                let key = TextRule::new(key.name(), &Guess::default(), Some(key), spelling)?;
                Reading::Map(
                    key,
                    inner(value.name(), &Shape::Unknown, Some((1, value)))?.into(),
                )
            }
            (Some(data_type), _) if spelling.is_of_messages && data_type.is_temporal() => {
                Reading::Moment(data_type.clone())
            }
            _ if spelling.is_of_messages && declared.map(Type::of) == Some(Type::Json) => {
                Reading::Verbatim
            }
            (_, Shape::Bare(guess) | Shape::String(guess)) => {
                Reading::Text(TextRule::new(name, guess, declared, spelling)?)
            }
            _ => Reading::Text(TextRule::new(name, &Guess::default(), declared, spelling)?),
        };
        let of_type = |data_type| Field::new(name, data_type, true);
        let field = match &reading {
            Reading::Text(rule) => of_type(rule.field().data_type().clone()),
            Reading::Moment(data_type) => of_type(data_type.clone()),
            Reading::Verbatim => Type::Json.field(name),
            Reading::Array(element) => of_type(DataType::List(Arc::clone(&element.field))),
            Reading::Map(key, value) => of_type(DataType::Map(entries(key, value), false)),
            Reading::Row(row) => of_type(DataType::Struct(row.fields())),
        };
        let is_nullable = declared.is_none_or(Field::is_nullable);
        Ok(Self {
            field: Arc::new(field.with_nullable(is_nullable)),
            is_of_message: spelling.is_of_messages,
            is_guessed: declared.is_none(),
            reading,
        })
    }

    /// Each value is valid JSON.
    pub fn read(&self, values: &[&str], pass: &Pass) -> Result<ArrayRef, Misfit> {
        let nulls = || NullBuffer::from_iter(values.iter().map(|json| *json != "null"));
        if !self.field.is_nullable()
            && let Some(row) = values.iter().position(|json| *json == "null")
        {
            return Err(missing(row));
        }
        let built: Result<ArrayRef, ArrowError> = match &self.reading {
            Reading::Text(rule) => return self.read_texts(rule, values, pass.session),
            Reading::Moment(data_type) => {
                let moments = direct::moments(data_type, values);
                return moments.map_err(|row| self.misfit(row, values[row]));
            }
            Reading::Verbatim => {
                let texts = values.iter().map(|json| (*json != "null").then_some(*json));
                Ok(shared(StringViewArray::from_iter(texts)))
            }
            Reading::Row(row) => {
                let members = row.members(values, pass, |at, json| self.misfit(at, json))?;
                let read = |(column, values): (&Column, &Vec<&str>)| {
                    let values = column.read(values, pass);
                    values.map_err(|misfit| misfit.within(column.field.name()))
                };
                let children = row.columns.iter().zip(&members).map(read);
                let children = children.collect::<Result<_, _>>()?;
                StructArray::try_new(row.fields(), children, Some(nulls())).map(shared)
            }
            Reading::Array(element) => {
                let (offsets, _, elements) = self.flatten(values)?;
                let elements = element.read(&elements, pass);
                let elements = elements.map_err(|misfit| misfit.among(&offsets))?;
                let field = Arc::clone(&element.field);
                ListArray::try_new(field, offsets, elements, Some(nulls())).map(shared)
            }
            Reading::Map(key, value) => {
                let (offsets, keys, members) = self.flatten(values)?;
                let keys = key.read(keys.iter().map(|key| Some(key.as_ref())), pass.session);
                let pair = keys.and_then(|keys| Ok(vec![keys, value.read(&members, pass)?]));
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

    fn read_texts(
        &self,
        rule: &TextRule,
        values: &[&str],
        session: &Session,
    ) -> Result<ArrayRef, Misfit> {
        if let Some(array) = direct::plain(rule.field(), self.is_guessed, values) {
            return Ok(array);
        }
        let texts = values.iter().enumerate().map(|(row, json)| text(row, json));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        // In a file, a blank stands for a missing value.
        let is_blank =
            |text: &Option<Cow<str>>| text.as_ref().is_some_and(|it| it.trim().is_empty());
        if self.is_of_message
            && !matches!(
                self.field.data_type(),
                DataType::Utf8View | DataType::Binary
            )
            && let Some(row) = texts.iter().position(is_blank)
        {
            return Err(self.misfit(row, values[row]));
        }
        rule.read(texts.iter().map(Option::as_deref), session)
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
                    let mut sorted = Vec::from_iter(members.iter().map(|(key, _)| key));
                    sorted.sort_unstable();
                    if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
                        return Err(repeated(row, pair[0]));
                    }
                    for (key, value) in members {
                        keys.push(key);
                        inner.push(value);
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

/// Only the outermost field says which of its parts are `json`.
fn typed_part(whole: &Field, position: usize, part: &Field) -> Field {
    match Type::of(whole).children().get(position) {
        Some(ty) if **ty != Type::of(part) => {
            ty.field(part.name()).with_nullable(part.is_nullable())
        }
        _ => part.clone(),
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
    Value::of(json).map_err(|_| bad_escape(row, json))
}

pub(super) fn bad_escape(row: usize, json: &str) -> Misfit {
    let message = format!("{} has an escape that is no Unicode character", shown(json));
    let cause = Error::new(ErrorCode::BadFile, message);
    Misfit { row, cause }
}

/// A string without its quotes, and anything else as it is written.
#[inline]
pub(super) fn text(row: usize, json: &str) -> Result<Option<Cow<'_, str>>, Misfit> {
    match json.as_bytes().first() {
        Some(b'"') => unquoted(json).map(Some).map_err(|_| bad_escape(row, json)),
        Some(b'n') => Ok(None),
        _ => Ok(Some(Cow::Borrowed(json))),
    }
}

pub(super) fn repeated(row: usize, key: &str) -> Misfit {
    let cause = error!(
        BadFile,
        "Key '{}' is in one object twice. The names of columns ignore case",
        shown(key)
    );
    Misfit { row, cause }
}
