//! `CAST(json AS ...)`, a level at a time: the texts of a column are split into those of its
//! children, and the scalars go to the ordinary casts.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, StringViewArray, StringViewBuilder,
    StructArray, new_empty_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Error, Result, bail, error};

use super::cast_to::is_scalar;
use super::excerpt;
use super::reader::{Malformed, Reader, Token};
use crate::functions::Session;
use crate::functions::nested::{Keys, NO_VALUE, Picked, Seen, chain, entries, pick};
use crate::semantics::cast_array;
use crate::types::{RowField, Type};

pub fn can_cast_from_json(ty: &Type) -> bool {
    match ty {
        Type::Json => true,
        Type::Array(element) => can_cast_from_json(element),
        Type::Map(key, value) => is_scalar(key) && can_cast_from_json(value),
        Type::Row(fields) => fields.iter().all(|field| can_cast_from_json(&field.ty)),
        other => is_scalar(other),
    }
}

pub fn cast_from_json(values: &ArrayRef, to: &Type, session: &Session) -> Result<ArrayRef> {
    let texts: Vec<_> = values.as_string_view().iter().collect();
    convert(&texts, to, session).map_err(|cause| {
        error!(
            InvalidCastArgument,
            "Cannot cast JSON to {to}: {}",
            cause.message()
        )
    })
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        error!(JsonInputConversion, "The text is not valid JSON")
    }
}

fn convert(texts: &[Option<&str>], to: &Type, session: &Session) -> Result<ArrayRef> {
    match to {
        Type::Json => Ok(Arc::new(StringViewArray::from_iter(texts.iter().copied()))),
        Type::Array(element) => {
            let mut elements = Vec::new();
            let shape = containers(texts, '[', |reader| {
                while reader.has_element()? {
                    elements.push(Some(reader.raw_value()?));
                }
                Ok(elements.len())
            })?;
            shape.wrap(to, convert(&elements, element, session)?)
        }
        Type::Map(key, value) => {
            let (mut keys, mut values) = (Scalars::new(key), Vec::new());
            let shape = containers(texts, '{', |reader| {
                while let Some(key) = reader.key()? {
                    keys.push_text(&key.decoded());
                    values.push(Some(reader.raw_value()?));
                }
                Ok(values.len())
            })?;
            let keys = keys.finish(session)?;
            let encoded = Keys::new(&keys)?;
            let mut seen = Seen::new(&encoded);
            if !shape
                .row_numbers()
                .into_iter()
                .zip(0..)
                .all(|(row, at)| seen.insert(row as usize, at))
            {
                bail!(InvalidCastArgument, "Duplicate map keys are not allowed");
            }
            shape.wrap(
                to,
                entries(to, vec![keys, convert(&values, value, session)?])?,
            )
        }
        Type::Row(fields) => rows(texts, to, fields, session),
        Type::Varchar(Some(length)) => {
            let strings = convert(texts, &Type::VARCHAR, session)?;
            let mut all = strings.as_string_view().iter().flatten();
            match all.find(|string| string.chars().count() > *length as usize) {
                Some(long) => bail!(InvalidCastArgument, "'{}' is too long", excerpt(long)),
                None => Ok(strings.clone()),
            }
        }
        _ => {
            let mut scalars = Scalars::new(to);
            for text in texts {
                scalars.push(Reader::new(text.unwrap_or("null")).token()?)?;
            }
            scalars.finish(session)
        }
    }
}

fn nulls(texts: &[Option<&str>]) -> NullBuffer {
    texts
        .iter()
        .map(|text| text.is_some_and(|text| text != "null"))
        .collect()
}

/// `read` takes the children of a container, and returns how many it has taken from all of them.
fn containers<'a>(
    texts: &[Option<&'a str>],
    bracket: char,
    mut read: impl FnMut(&mut Reader<'a>) -> Result<usize>,
) -> Result<Picked> {
    Picked::new(texts.len(), Some(nulls(texts)), |row, out| {
        let text = texts[row].unwrap_or_default();
        if !text.starts_with(bracket) {
            bail!(
                InvalidCastArgument,
                "Expected '{bracket}', found {}",
                excerpt(text)
            );
        }
        let mut reader = Reader::new(text);
        reader.token()?;
        out.extend(out.len() as u32..read(&mut reader)? as u32);
        Ok(())
    })
}

/// A row comes from an array of its fields, or from an object whose keys name some of them.
fn rows(
    texts: &[Option<&str>],
    to: &Type,
    fields: &[RowField],
    session: &Session,
) -> Result<ArrayRef> {
    let names: Option<Vec<_>> = fields.iter().map(|field| field.name.as_deref()).collect();
    let mut columns = vec![vec![None; texts.len()]; fields.len()];
    for (row, text) in texts.iter().enumerate() {
        let text = text.unwrap_or("null");
        let mut reader = Reader::new(text);
        match (reader.token()?, &names) {
            (Token::Null, _) => {}
            (Token::Array, _) => {
                let mut count = 0;
                while reader.has_element()? {
                    let value = reader.raw_value()?;
                    columns
                        .get_mut(count)
                        .into_iter()
                        .for_each(|it| it[row] = Some(value));
                    count += 1;
                }
                if count != fields.len() {
                    bail!(
                        InvalidCastArgument,
                        "Expected {} elements, found {count}",
                        fields.len()
                    );
                }
            }
            (Token::Object, Some(names)) => {
                while let Some(key) = reader.key()? {
                    let (key, value) = (key.decoded(), reader.raw_value()?);
                    let lowered = || key.chars().flat_map(char::to_lowercase);
                    if let Some(field) = names.iter().position(|name| name.chars().eq(lowered()))
                        && columns[field][row].replace(value).is_some()
                    {
                        bail!(InvalidCastArgument, "Duplicate field: {key}");
                    }
                }
            }
            _ => bail!(InvalidCastArgument, "Not a row: {}", excerpt(text)),
        }
    }
    let columns = columns
        .iter()
        .zip(fields)
        .map(|(texts, field)| convert(texts, &field.ty, session));
    let DataType::Struct(layout) = to.arrow() else {
        bail!(Internal, "Expected a row, found {to}");
    };
    let rows = StructArray::try_new(layout, columns.collect::<Result<_>>()?, Some(nulls(texts)))?;
    Ok(Arc::new(rows))
}

/// JSON scalars on their way to one type, sorted by the type that they are cast from.
pub(super) struct Scalars<'a> {
    to: &'a Type,
    texts: StringViewBuilder,
    doubles: Vec<f64>,
    booleans: Vec<bool>,
    /// For each value, which of the three it is in, and where.
    places: Vec<Option<(usize, u32)>>,
    counts: [u32; 3],
}

impl<'a> Scalars<'a> {
    pub fn new(to: &'a Type) -> Self {
        Self {
            to,
            texts: StringViewBuilder::new(),
            doubles: Vec::new(),
            booleans: Vec::new(),
            places: Vec::new(),
            counts: [0; 3],
        }
    }

    fn place_in(&mut self, source: usize) {
        self.places.push(Some((source, self.counts[source])));
        self.counts[source] += 1;
    }

    fn push_text(&mut self, text: &str) {
        self.texts.append_value(text);
        self.place_in(0);
    }

    pub fn push(&mut self, token: Token) -> Result<()> {
        match (token, self.to) {
            (Token::Null, _) => self.places.push(None),
            (Token::Array | Token::Object, _) => {
                bail!(
                    InvalidCastArgument,
                    "Expected a scalar, found an array or an object"
                )
            }
            (Token::String(text), _) => self.push_text(&text.decoded()),
            (Token::Boolean(value), _) => {
                self.booleans.push(value);
                self.place_in(2);
            }
            (Token::Float(number), Type::Decimal(..) | Type::Real) => self.push_text(number),
            (Token::Float(number), _) | (Token::Integer(number), Type::Boolean | Type::Double) => {
                self.doubles.push(number.parse().or(Err(Malformed))?);
                self.place_in(1);
            }
            (Token::Integer(digits), _) => self.push_text(digits),
        }
        Ok(())
    }

    pub fn finish(mut self, session: &Session) -> Result<ArrayRef> {
        let sources: [(ArrayRef, _); 3] = [
            (Arc::new(self.texts.finish()), Type::VARCHAR),
            (Arc::new(Float64Array::from(self.doubles)), Type::Double),
            (Arc::new(BooleanArray::from(self.booleans)), Type::Boolean),
        ];
        let mut parts = vec![new_empty_array(&self.to.arrow())];
        for (values, from) in sources.iter().filter(|(values, _)| !values.is_empty()) {
            parts.push(cast_array(values, from, self.to, session)?);
        }
        let starts = [0, self.counts[0], self.counts[0] + self.counts[1]];
        let places = self.places.iter();
        let positions = places.map(|it| it.map_or(NO_VALUE, |(source, at)| starts[source] + at));
        pick(&chain(&parts)?, &positions.collect::<Vec<_>>())
    }
}
