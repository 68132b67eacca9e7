//! Spark's `char(n)` and `varchar(n)`, which a table holds as strings with a note of the type.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray};
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType};
use sandbar_common::{Result, bail};

use super::{Rule, RuleKind};
use crate::functions::{Bound, Call};
use crate::semantics::{Builder, Recipe};
use crate::stored;
use crate::types::Typed;
use crate::types::layout::rebuild;

/// Those of the columns of type `char`, by name.
pub(super) fn lengths(rules: &[Rule]) -> HashMap<&str, usize> {
    let typed = rules.iter().filter(|rule| rule.kind == RuleKind::CharType);
    let lengths = typed.filter_map(|rule| match stored::data_type(&rule.text).ok()? {
        DataType::Char(Some(CharacterLength::IntegerLength { length, .. })) => {
            Some((rule.name.as_str(), length as usize))
        }
        _ => None,
    });
    lengths.collect()
}

/// Pads each `char`, and refuses text that is too long by more than spaces.
pub(super) fn fit(builder: &Builder, value: Typed, rule: &Rule) -> Result<Typed> {
    stored::data_type(&rule.text).map_err(|error| rule.cannot_apply(error))?;
    let recipe = Recipe::Fit {
        column: rule.name.clone(),
        declared: rule.text.clone(),
    };
    let name = format!("fit[{} {}]", rule.name, rule.text);
    Ok(Bound::new(name, value.ty.clone(), builder.session, recipe).call(vec![value]))
}

pub fn fit_texts(call: &Call, declared: &str, column: &str) -> Result<ArrayRef> {
    let mut types = call.cache(stored::data_type);
    fit_all(&call.array(0)?, types.get(declared)?, column)
}

fn fit_all(values: &ArrayRef, declared: &DataType, column: &str) -> Result<ArrayRef> {
    let children: Vec<&DataType> = match declared {
        DataType::Char(Some(CharacterLength::IntegerLength { length, .. }))
        | DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => {
            let Some(texts) = values.as_string_view_opt() else {
                bail!(InvalidTable, "Column '{column}' holds no {declared}");
            };
            let is_padded = matches!(declared, DataType::Char(_));
            let fit = |text| fit_one(text, *length as usize, is_padded, column);
            let fitted = texts.iter().map(|text| text.map(fit).transpose());
            return Ok(Arc::new(fitted.collect::<Result<StringViewArray>>()?));
        }
        DataType::Array(ArrayElemTypeDef::AngleBracket(element)) => vec![element.as_ref()],
        DataType::Map(key, value) => vec![key.as_ref(), value.as_ref()],
        DataType::Struct(fields, _) => fields.iter().map(|field| &field.field_type).collect(),
        _ => return Ok(Arc::clone(values)),
    };
    rebuild(
        values,
        values.data_type(),
        |position, child, _| match children.get(position) {
            Some(declared) => fit_all(child, declared, column),
            None => Ok(Arc::clone(child)),
        },
    )
}

fn fit_one<'a>(text: &'a str, most: usize, is_padded: bool, column: &str) -> Result<Cow<'a, str>> {
    Ok(match text.char_indices().nth(most) {
        Some((end, _)) if text[end..].bytes().all(|byte| byte == b' ') => text[..end].into(),
        Some(_) => bail!(
            ConstraintViolation,
            "Column '{column}' takes at most {most} characters, not {}",
            text.chars().count()
        ),
        None if is_padded => {
            let padding = " ".repeat(most - text.chars().count());
            [text, &padding].concat().into()
        }
        None => text.into(),
    })
}
