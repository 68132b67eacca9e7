//! The columns and nested fields that messages have and their table lacks.

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use sandbar_common::{Result, bail};

use super::messages::{Computed, Messages, take_apart};
use super::shape::{Object, Shape, name_of};
use crate::files::values::{Spelling, TextRule};

/// Keys that are really data, such as ids, would add a column with each message.
const MAX_FIELDS: usize = 1000;

/// What the `chosen` messages would add to a table. A column that it has is given with only its
/// new fields.
pub(crate) fn additions(
    table: &Schema,
    messages: &dyn Messages,
    chosen: &[usize],
) -> Result<Vec<Field>> {
    let (mut object, mut members) = (Object::default(), Vec::new());
    let names = Vec::from_iter(messages.computed_keys().iter().map(|key| name_of(key)));
    for message in chosen {
        let mut computed = Computed::default();
        let json = take_apart(messages.payload(*message).unwrap_or_default(), &mut members)?;
        messages.compute(*message, json, &members, &mut computed)?;
        for (at, name) in names.iter().enumerate() {
            if let Some(json) = computed.get(at) {
                members.retain(|(key, _)| name_of(key) != *name);
                object.field(name).observe(json, 1, None);
            }
        }
        for (key, json) in &members {
            object.field(key).observe(json, 1, None);
        }
    }
    let mut count = table.flattened_fields().len();
    let before = count;
    let added = new_fields(table.fields(), &object, &mut count)?;
    if count > MAX_FIELDS.max(before) {
        bail!(
            BadMessage,
            "Its new keys would give the table over {MAX_FIELDS} columns and nested fields"
        );
    }
    Ok(added)
}

/// `count` grows by one for each field that is new.
fn new_fields(known: &Fields, object: &Object, count: &mut usize) -> Result<Vec<Field>> {
    let mut added = Vec::new();
    for (name, shape) in &object.fields {
        let known = known.find(name).map(|(_, field)| field.data_type());
        if let Some(data_type) = new_part(name, known, shape, count)? {
            *count += usize::from(known.is_none());
            added.push(Field::new(name, data_type, true));
        }
    }
    Ok(added)
}

/// `None` if nothing is new, or if the values so far, such as `[]`, tell no type.
fn new_part(
    name: &str,
    known: Option<&DataType>,
    shape: &Shape,
    count: &mut usize,
) -> Result<Option<DataType>> {
    let row = |fields: Vec<Field>| (!fields.is_empty()).then(|| DataType::Struct(fields.into()));
    let array = |element| DataType::new_list(element, true);
    Ok(match (known, shape) {
        (None, Shape::Object(object)) => row(new_fields(&Fields::empty(), object, count)?),
        (Some(DataType::Struct(known)), Shape::Object(object)) => {
            row(new_fields(known, object, count)?)
        }
        (None, Shape::Array(shape)) => new_part(name, None, shape, count)?.map(array),
        (Some(DataType::List(known)), Shape::Array(shape)) => {
            new_part(name, Some(known.data_type()), shape, count)?.map(array)
        }
        (Some(DataType::Struct(_)), Shape::Mixed) => {
            bail!(BadMessage, "'{name}' has too many keys to be fields")
        }
        (None, Shape::Bare(guess)) => {
            let rule = TextRule::new(name, guess, None, &Spelling::default())?;
            Some(rule.field().data_type().clone())
        }
        // That these strings look like dates says nothing of the next.
        (None, Shape::String(_) | Shape::Mixed) => Some(DataType::Utf8View),
        (Some(_), _) | (None, Shape::Unknown) => None,
    })
}
